"""A per-field round answers one question."""

import numpy as np
import pandas as pd
import pytest

from fedgrove import Client, InvalidInput, RoundRefused, StaleUpdateWarning, UploadDropped
from tests.support.federation import in_parallel, npz
from tests.support.proxy import Proxy
from tests.support.servers import sql
from tests.training.sites import model, repace

SIX = {f"x_{name}": "sum" for name in ("n", "nan", "sum", "sumsq")} | {
    "x_min": "min",
    "x_max": "max",
}


def test_sum_needs_no_operator_and_keeps_shapes_and_integers(per_field):
    clients = per_field(3).clients()
    big = 2**61 + 1

    def site(client, kind):
        given = {
            "cases": big,
            "beds": np.array([[3, 4]], kind),
            "dose": np.float32(0.5),
            "ok": True,
        }
        return client.sum(given, label="women", timeout=60)

    for totals in in_parallel(site, clients, ["i1", "u2", "i8"]):
        assert list(totals) == ["cases", "beds", "dose", "ok"]
        assert [each.tolist() for each in totals.values()] == [3 * big, [[9, 12]], 1.5, 3]
        assert [each.dtype for each in totals.values()] == ["i8", "i8", "f8", "i8"]
    assert clients[0].last_result.sites == 3


def test_sums_make_a_protocol_of_several_steps_beside_assigned_fields(per_field):
    records = np.split(np.random.default_rng(0).normal(1e6, 1, 90), 3)

    def variance(client, x):
        first = client.sum({"n": len(x), "total": x.sum()}, label="mean", timeout=60)
        deviations = ((x - first["total"] / first["n"]) ** 2).sum()
        return client.sum({"d": deviations}, label="spread", timeout=60)["d"] / first["n"]

    found = in_parallel(variance, per_field(3, other="max").clients(), records)
    assert found == pytest.approx([np.var(records)] * 3, rel=1e-9)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([1, 2], "Give a dict"),
        ({}, "nothing to send|no columns"),
        ({"ward": "north"}, "'ward' holds text"),
        ({"dose": [1.0, np.nan]}, "'dose' is NaN"),
        ({"n": 2**63}, "'n' does not fit"),
        ({"n": None}, "'n'"),
    ],
)
def test_sum_names_what_it_cannot_add(per_field, given, cause):
    with pytest.raises(InvalidInput, match=cause):
        per_field(1).clients()[0].sum(given)


def test_sum_sends_nothing_to_a_learning_branch(federation):
    with pytest.raises(InvalidInput, match="sum needs a per-field branch"):
        federation(1).clients()[0].sum({"n": 1})


def test_a_sum_that_overflows_is_refused(per_field):
    def site(client):
        with pytest.raises(RoundRefused, match="overflow"):
            client.sum({"n": 2**62}, timeout=60)

    in_parallel(site, per_field().clients())


def test_groups_in_another_order_are_never_pooled(per_field):
    branch = per_field()
    counts = [{np.int64(1): 10, np.int64(0): 200}, {np.int64(0): 300, np.int64(1): 20}]

    def in_own_order(client, own):
        for group, count in own.items():
            with pytest.raises(RoundRefused, match="label_mismatch") as refused:
                client.sum({"n": count}, label=group, timeout=60)
            assert sorted(refused.value.labels) == ["0", "1"]
            assert "'0'" in str(refused.value)
        return [client.sum({"n": own[g]}, label=g, timeout=60)["n"] for g in sorted(own)]

    assert in_parallel(in_own_order, branch.clients(), counts) == [[500, 30]] * 2
    entry = branch.get("/audit", type="aggregator")[0]
    assert (entry["reason"], "site-1" in entry["message"]) == ("label_mismatch", True)


def test_a_label_is_not_combined_with_none_on_a_learning_branch(federation):
    branch = federation(2)
    branch.leaves[0].upload(npz(*model(1)))
    with pytest.raises(RoundRefused, match="no label, 'fold-2'"):
        branch.clients()[1].exchange(model(3), 1, label="fold-2", timeout=60)
    with pytest.raises(InvalidInput, match="label must be"):
        branch.clients()[1].exchange(model(3), 1, label="a\nb")


def test_a_late_file_is_told_and_enters_no_later_question(per_field, tmp_path):
    clients = per_field(3, quorum=2, **SIX).clients(output_dir=tmp_path)

    def upload(client, value):
        client.file_upload(client.save_analytics({"x": [value] * 100}, tmp_path / client.leaf_id))

    def answer(client):
        x = client.read_analytics(client.file_download(client.queue.get(timeout=60)))["x"]
        return x.n, x.mean, client.last_result.sites

    for value in (80, 1):
        upload(clients[0], value)
        upload(clients[1], value)
        with pytest.warns(StaleUpdateWarning, match="closed without it"):
            upload(clients[2], value)
        assert [answer(client) for client in clients] == [(200, value, 2)] * 3


def test_a_published_clients_late_file_enters_no_later_question(per_field, published, tmp_path):
    branch = per_field(3, quorum=2, **SIX)
    with (
        published(branch.leaves[0]) as first,
        published(branch.leaves[1]) as second,
        published(branch.leaves[2]) as late,
    ):
        for value in (80.0, 1.0):
            for client in (first, second, late):
                path = str(tmp_path / "x.npz")
                client.file_upload(client.save_analytics({"x": np.full(100, value)}, path))
            for client in (first, second, late):
                with np.load(client.file_download(client.queue.get(timeout=60))) as result:
                    assert (result["x_n"], result["x_sum"]) == (200, 200 * value)


def test_a_site_that_was_away_can_ask_a_new_question(per_field, stack):
    branch = per_field(3, quorum=2, n="sum")
    first, _, away = branch.leaves
    branch.round(npz(n=[1]), npz(n=[2]))
    first.upload(npz(n=[10]))
    assert away.client().exchange({"n": [20]}, timeout=60)["n"] == 30

    sql(
        stack,
        "UPDATE lanes SET finished_at = now() - interval '1 h' WHERE branch_id = $1",
        branch.id,
    )
    assert branch.round(npz(n=[100]), npz(n=[200]))["n"] == 300


def test_describe_keeps_its_rounds_from_a_site_that_missed_the_first(per_field, meanwhile):
    branch = per_field(3, quorum=2)
    first, second, late = branch.clients()
    passes = []

    def second_table():
        """Let the late site in between two steps, once the first site has sent its part."""
        passes.append(len(branch.get("/aggregations")))
        if passes[-1] and passes.count(0) == len(passes) - 1:
            branch.await_uploads(1)
            with pytest.raises(UploadDropped, match="quorum must be every leaf"):
                late.describe({"x": np.zeros(20)}, timeout=60)
        yield {"x": np.arange(20.0, 40)}

    other = meanwhile(first.describe, {"x": np.arange(20.0)}, timeout=60)
    for pooled in (second.describe(second_table, timeout=60), other.result()):
        assert (pooled["x"].count, pooled["x"].mean) == (40, 19.5)
    assert max(passes) > 0
    assert branch.get()["run_status"] == "start"


def test_describe_waits_for_a_site_that_gave_up_and_came_back(per_field, meanwhile, patient_sdk):
    branch = per_field()
    hasty, other = branch.clients()
    with pytest.raises(TimeoutError):
        hasty.describe({"weight": np.ones(20)}, timeout=0.3)
    answer = meanwhile(other.describe, {"x": np.arange(20.0)}, timeout=60)
    branch.await_uploads(1)
    assert hasty.describe({"x": np.arange(20.0)}, timeout=60)["x"].count == 40
    assert answer.result()["x"].count == 40


def test_save_analytics_refuses_a_column_that_it_would_give_away(per_field, tmp_path):
    (client,) = per_field(1).clients()
    columns = {"age": [50, 61, 72, 43, 38], "dose": [1.0, 2.0, 3.0, 4.0, np.nan]}
    with pytest.raises(InvalidInput, match=r"'dose' has 4 of the 5 values.*lower min_count"):
        client.save_analytics(columns, tmp_path / "six")
    assert not list(tmp_path.iterdir())
    with np.load(client.save_analytics({"age": [50, 61]}, tmp_path / "six", min_count=2)) as saved:
        assert saved["age_n"] == 2


def test_counts_by_category_are_added_by_name_and_never_by_position(per_field, tmp_path):
    clients = per_field().clients()
    counts = [pd.Series(list(each)).value_counts() for each in ("m" * 9 + "f", "f" * 8 + "mm")]
    for totals in in_parallel(lambda c, own: c.sum(own, timeout=60), clients, counts):
        assert totals == {"m": 11, "f": 9}
    assert in_parallel(lambda c: c.sum({0: 5, 1: 2}, timeout=60), clients)[0] == {0: 10, 1: 4}
    for call in (clients[0].sum, clients[0].exchange, clients[0].save_fields):
        with pytest.raises(InvalidInput, match="'n' has an index"):
            call({"n": counts[0]})


def test_a_leaf_that_was_added_after_an_answer_is_not_late_for_it(per_field):
    branch = per_field(2, n="sum")
    branch.round(npz(n=[100]), npz(n=[100]))
    waiting = branch.leaves[0].upload(npz(n=[1]))
    branch.add_leaf("new").upload(npz(n=[2]))
    assert branch.leaves[0].result(waiting)["n"] == 3


def test_a_leaf_is_not_late_once_every_leaf_is_needed(per_field, operator):
    branch = per_field(3, quorum=2, n="sum")
    branch.round(npz(n=[100]), npz(n=[100]))
    repace(operator, branch, files_per_aggregation="all")
    assert branch.round(*[npz(n=[1])] * 3)["n"] == 3


def test_a_question_that_is_slow_to_arrive_enters_no_later_one(per_field):
    branch = per_field(3, quorum=2, n="sum")

    def others_answer_first(piece):
        if piece.startswith(b"POST /api/v1/file/upload"):
            branch.round(npz(n=[1]), npz(n=[2]))
        return piece

    with Proxy(branch.url) as link:
        link.to_server = others_answer_first
        slow = Client(branch.leaves[2].credentials | {"url": link.url})
        with pytest.raises(UploadDropped, match="other sites filled its round"):
            slow.exchange({"n": [100]}, timeout=60)
