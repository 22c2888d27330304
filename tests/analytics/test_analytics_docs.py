"""Runs the code of docs/analytics.md, in its order, as an operator and two sites."""

import re
import shlex
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedgrove import RoundRefused
from tests.support.federation import in_parallel

PAGE = (Path(__file__).parents[2] / "docs/analytics.md").read_text()
SETUP, FROM_A_FILE, ASSIGNING = (
    [shlex.split(line)[1:] for line in block.replace("\\\n", "").splitlines()]
    for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
)
DESCRIBE, CHUNKS, TOTALS, OWN_FIELDS, SIX_NUMBERS = re.findall(
    r"```python\n(.*?)```", PAGE, re.DOTALL
)


def test_the_page_works_as_written(cli, operator, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, name = np.random.default_rng(0), f"study-{uuid.uuid4().hex[:8]}"
    records = pd.DataFrame({"age": range(30, 70), "chol": [0, 200] * 20, "ward": ["a", "b"] * 20})
    records.to_csv("site.csv", index=False)
    sites = [
        {"credentials": f"{site}.json", "records": records, "scans": rng.normal(size=(2, 5, 5, 5))}
        for site in ("north", "south")
    ]

    def run(command, site="north"):
        return cli(*({"study": name, "north.json": f"{site}.json"}.get(w, w) for w in command))

    def at_both(code):
        in_parallel(lambda site: exec(code, site), sites)
        return sites[0]

    for command in SETUP:
        run(command)
    assert at_both(DESCRIBE)["pooled"]["ward"].counts == {"a": 40, "b": 40}
    voxels = np.array([site["scans"] for site in sites])
    assert at_both(CHUNKS)["clip"][99.5] == np.percentile(voxels[voxels > 0], 99.5)

    assert "chol: count 20; missing 20" in run(FROM_A_FILE[0])
    for table in in_parallel(run, [FROM_A_FILE[1]] * 2, ["north", "south"]):
        assert "Pooled over 2 sites" in table

    assert at_both(TOTALS)["totals"] == {"n": 40, "years": 2000}

    with pytest.raises(RoundRefused, match="unassigned_field"):
        at_both(OWN_FIELDS)
    for command in ASSIGNING:
        run(command)
    assert at_both(OWN_FIELDS)["plan"]["cases"] == [624]

    at_both("client = Client(credentials)")  # The old ones' queues hold the command's results.
    with pytest.raises(RoundRefused, match="unassigned_field"):
        at_both(SIX_NUMBERS)
    branch = sites[0]["client"].branch_id
    operator.assign(branch, {f.name: f.suggested for f in operator.fields(branch) if f.leaves})
    operator.set_run(branch, "start")
    assert at_both(SIX_NUMBERS)["age"].mean == 49.5
