"""What a site and an operator can read afterwards of what was sent."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.federation import data


def test_a_sites_log_has_a_line_for_everything_that_it_sends(per_field, tmp_path):
    branch, log = per_field(1, cases="sum"), tmp_path / "sent.jsonl"
    (client,) = branch.clients(log=log)
    client.sum({"beds": [73219, 4]}, label="women", timeout=60)
    client.exchange({"cases": np.ones((2, 3))}, 5, timeout=60)
    client.file_upload(path := client.save_fields({"cases": 7}, file_path=tmp_path / "fields"))
    client.send_performance_metrics(None, {"loss": 0.5}, "non-federated")
    rounds = client.describe({"age": np.arange(20.0)}, timeout=60).rounds

    summed, exchanged, uploaded, reported, *steps = map(json.loads, log.read_text().splitlines())
    assert (summed["call"], summed["label"], summed["shapes"]["__fg_sum:beds"]) == (
        "sum",
        "women",
        [2],
    )
    assert (summed["branch_id"], summed["at"][:2]) == (branch.id, "20")
    assert exchanged["shapes"] == {"weighting": [1], "cases": [2, 3]}
    assert uploaded["sha256"] == hashlib.sha256(Path(path).read_bytes()).hexdigest()
    assert json.loads(reported["data"]) == {"loss": 0.5}
    assert [step["label"] for step in steps] == [f"describe, step {n + 1}" for n in range(rounds)]
    assert log.stat().st_mode & 0o077 == 0


def test_nothing_is_sent_if_it_cannot_be_logged(per_field, tmp_path):
    branch = per_field(1)
    with pytest.raises(FileNotFoundError):
        branch.clients(log=tmp_path / "absent" / "sent.jsonl")[0].sum({"n": 1})
    assert branch.get("/aggregations") == []


@pytest.mark.parametrize("by_sdk", [True, False])
def test_equal_reports_are_all_kept(federation, operator, by_sdk):
    branch = federation(1)
    (client,), (leaf,) = branch.clients(), branch.leaves
    client.exchange([np.ones(1)], 1, timeout=60)
    done = str(client.last_result.aggregation_id)

    def report(about, loss, mode):
        if by_sdk:
            return client.send_performance_metrics(about, {"loss": loss}, mode)
        ids = {"leaf_id": leaf.id, "branch_id": branch.id, "tree_id": branch.tree_id}
        body = ids | {"mode": mode, "aggregation_id": about, "data": json.dumps({"loss": loss})}
        return data(leaf.http.post("/performance/analysis", json=body), 201)

    for loss in (1, 2, 1):
        report(None, 7, "non-federated")
        report(done, loss, "test")
    assert [each.data["loss"] for each in operator.metrics(branch.id)] == [1, 7, 2, 7, 1, 7]


def test_the_command_line_lists_all_metrics_and_says_when_it_cuts(federation, cli):
    branch = federation(1)
    (client,) = branch.clients()
    for loss in range(60):
        client.send_performance_metrics(None, {"loss": loss}, "non-federated")
    assert len(cli.json("result", "metrics", branch.name)) == 60
    cut = cli.run("result", "metrics", branch.name, "--limit=50", "--json")
    assert (len(json.loads(cut.stdout)), "Only the newest 50" in cut.stderr) == (50, True)
