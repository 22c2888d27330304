"""What a per-field round is refused for, and what operators and leaves are told."""

import uuid

import numpy as np
import pytest

from fedgrove import RoundRefused, RunBlocked
from fedgrove_aggregation.operations.catalog import OPERATIONS
from fedgrove_aggregation.refusals.findings import Sender
from fedgrove_aggregation.refusals.layout_checks import LayoutCheck
from fedgrove_aggregation.refusals.messages import refuse
from fedgrove_aggregation.services import Method
from fedgrove_schema.layout import Field, Layout
from tests.support.federation import npz

SECRET = 987654


def named(leaf):
    return f"leaf {leaf.id} ({leaf.credentials['name']})"


@pytest.mark.parametrize(
    ("reason", "assigned", "first", "second", "said"),
    [
        ("unassigned_field", {}, {"x": SECRET}, {"x": 1}, "assigned to 'x', sent by {0}, {1}"),
        ("field_missing", {"x": "sum"}, {}, {"x": SECRET}, "'x' not sent by {0}, but sent by {1}"),
        ("field_absent", {"x": "sum"}, {}, {}, "Remove the operation of 'x'"),
        ("shape_mismatch", {"x": "max"}, {"x": [1, 2, SECRET]}, {"x": [1, 2]},
         "'x' with shape (2,) from {1}, but shape (3,) from {0}"),
        ("dtype_mismatch", {"x": "max"}, {"x": SECRET}, {"x": 4.0},
         "'x' with dtype int64 from {0}, but dtype float64 from {1}"),
        ("must_match", {"x": "must_match"}, {"x": [SECRET]}, {"x": [1]}, f"{{0}} = {SECRET}"),
        ("zero_weighting", {"x": "weighted_mean"}, {"x": SECRET}, {"x": 1}, "needs weightings"),
        ("unsupported_operation", {"x": "sum"}, {"x": str(SECRET)}, {"x": "b"}, "dtype str"),
        ("unsupported_operation", {"x": "pooled_variance"}, {"x": [SECRET]}, {"x": [1]},
         "takes shape (3,), not (1,)"),
        ("overflow", {"x": "sum"}, {"x": 2**63 - 1}, {"x": SECRET}, "64-bit integer"),
        ("non_finite", {"x": "max"}, {"x": float(SECRET)}, {"x": np.inf}, "came from {1}"),
        ("non_finite", {"x": "pooled_variance"}, {"x": [0, 0, 0]}, {"x": [0, 0, 0]},
         "counts that total more than 0"),
    ],
)  # fmt: skip
def test_a_refusal_pauses_the_run_and_names_fields_leaves_and_remedy(
    per_field, reason, assigned, first, second, said
):
    branch = per_field(ok="sum", **assigned)
    entry = branch.refusal(npz(ok=1, **first, weighting=0.0), npz(ok=1, **second, weighting=0.0))
    assert (entry["reason"], entry["fields"]) == (reason, ["x"])
    assert said.format(*map(named, branch.leaves)) in entry["message"]
    assert "start it again" in entry["message"]
    assert (str(SECRET) in entry["message"]) == (reason == "must_match")
    assert set(entry["leaves"]) <= {leaf.id for leaf in branch.leaves}
    assert bool(entry["leaves"]) == (reason != "field_absent")
    assert (branch.get()["run_status"], branch.get()["run_number"]) == ("pause", 1)
    assert str(SECRET) not in str(branch.get("/aggregations"))


@pytest.mark.parametrize(
    "none", [{"weighting": None}, {"weighting": 0.0, "__bk_payload_kind__": "federated_analytics"}]
)
def test_a_site_is_left_out_of_a_weighted_mean_only_if_it_asks(per_field, none):
    branch = per_field(3, x="weighted_mean", n="sum")
    others = npz(x=1.0, n=1, weighting=1), npz(x=5.0, n=1, weighting=3)
    entry = branch.refusal(*others, npz(x=100.0, n=1, **none))
    assert (entry["reason"], entry["fields"]) == ("zero_weighting", ["x"])
    assert entry["leaves"] == [branch.leaves[2].id]
    assert f"{named(branch.leaves[2])} sent none" in entry["message"]
    branch.set_run("start")
    assert branch.round(*others, npz(x=100.0, n=1, weighting=0)) == {"n": 3, "x": 4}


def test_one_message_has_every_fault_of_the_layout_with_the_fields_grouped(per_field):
    ratio = {f"ratio_{suffix}": 1 for suffix in ("max", "min", "n")}
    branch = per_field(3, **dict.fromkeys([*ratio, "gone", "size", "kind"], "sum"), name="max")
    usual = {"size": [1, 2], "kind": 4, "name": "a", "new": 1}
    entry = branch.refusal(
        npz(**usual), npz(**usual, **ratio), npz(**usual | {"size": [1], "kind": 4.0})
    )
    a, b, c = map(named, branch.leaves)
    assert (entry["reason"], entry["fields"]) == ("unassigned_field", ["new"])
    lines = entry["message"].splitlines()[1:-1]
    assert [line.partition(":")[0] for line in lines] == [
        *("field_missing", "shape_mismatch", "dtype_mismatch"),
        *("unassigned_field", "field_absent", "unsupported_operation"),
    ]
    assert f"'ratio_max', 'ratio_min', 'ratio_n' not sent by {a}, {c}, but sent by {b}" in lines[0]


@pytest.mark.parametrize(
    ("usual", "odd", "said"),
    [
        (np.arange(100_000), np.arange(100_000).clip(0, 70_000), "from element 70001"),
        (["x" * 900 + "-ct"], ["x" * 900 + "-mr"], "-mr"),
    ],
)
def test_must_match_quotes_long_values_where_they_part(per_field, usual, odd, said):
    entry = per_field(x="must_match").refusal(npz(x=usual), npz(x=odd))
    assert said in entry["message"]
    assert len(entry["message"]) < 1500


def test_waiting_leaves_are_told_at_once_but_not_another_sites_value(per_field, tmp_path):
    branch = per_field(channels="must_match")
    first, second = branch.clients()
    first.file_upload(first.save_fields({"channels": SECRET}, file_path=tmp_path / "fields"))
    for wait in (lambda: second.exchange({"channels": [1]}), lambda: first.queue.get(timeout=60)):
        with pytest.raises(RoundRefused) as refused:
            wait()
        assert (refused.value.reason, refused.value.fields) == ("must_match", ["channels"])
        assert str(SECRET) not in str(refused.value) + str(vars(refused.value))
    with pytest.raises(RunBlocked):
        second.exchange({"channels": [1]})


def layout(shapes):
    return Layout(Field(name, np.dtype("f8"), (size,)) for name, size in shapes.items())


@pytest.mark.parametrize(
    ("layouts", "said"),
    [
        (lambda: [layout({"x": 1})] * 500 + [layout({"y": 1})] * 500, "494 more leaves"),
        (lambda: [layout({"x": size, "y": size}) for size in range(1000)], "991 more"),
        (lambda: [layout({f"f{i}": 1}) for i in range(1000)], "992 more"),
        (lambda: [layout({f"f{i}": i * k for i in range(10_000)}) for k in (1, 2)], "9,991 more"),
        (lambda: [layout({f"f{i}": 1 for i in range(n)}) for n in (10_000, 1)], "9,975 more"),
        (lambda: [layout({f"{i:01000}": 1 for i in range(n)}) for n in (500, 1)], "more fields"),
    ],
)
def test_a_message_stays_readable_with_1000_leaves_or_10000_fields(layouts, said):
    senders = [Sender(uuid.uuid4(), f"site-{i}", each, 0) for i, each in enumerate(layouts())]
    refusal = refuse(LayoutCheck(senders, Method(lambda _: OPERATIONS["sum"])).disagreements())
    assert said in refusal.message
    assert len(refusal.message) < 6000
    assert len(refusal.leaves) == len(senders)
