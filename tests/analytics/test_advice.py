"""A refusal names the sites that differ, and doing what it says gives a result."""

import copy
import itertools
import random
import uuid

import numpy as np
import pytest

from fedgrove_aggregation.bundles import field_names, suggested_operation
from fedgrove_aggregation.operations.catalog import AVERAGE
from fedgrove_aggregation.refusals.findings import Sender
from fedgrove_aggregation.refusals.layout_checks import LayoutCheck, mixed_labels
from fedgrove_aggregation.refusals.messages import refuse
from fedgrove_aggregation.services import Method, method_for
from fedgrove_schema.layout import Field, Layout
from fedgrove_schema.names import quoted, visible
from fedgrove_schema.services import SERVICE
from tests.analytics.obedient import Site, obey, reassigned
from tests.support.federation import data

AGE = dict.fromkeys(field_names("age"), 1)
POOLED = {name: suggested_operation(name) for name in AGE}
LONG = np.zeros(40)


def long_but(index):
    return np.where(np.arange(len(LONG)) == index, 1.0, LONG)


def sites_of(*uploads):
    """Each upload is its fields, with its weighting among them if that is not 1."""
    return [
        Site(f"site-{index}", {"ok": 1} | {k: v for k, v in each.items() if k != "weighting"},
             each.get("weighting", 1.0))
        for index, each in enumerate(uploads)
    ]  # fmt: skip


#: The assignments (None on a learning branch), the uploads, the real cause, and who is at fault.
CASES = {
    "no operations yet": ({}, [AGE, AGE], "unassigned_field", []),
    "one adds a column": ({}, [{}, AGE, {}], "field_missing", [1]),
    "one of two adds a column": ({}, [{}, AGE], "field_missing", [1]),
    "one lacks a new column": ({}, [{}, AGE, AGE], "field_missing", [0]),
    "one of two lacks a column": (POOLED, [{}, AGE], "field_missing", [0]),
    "two lack a column": (POOLED, [{}, AGE, {}], "field_missing", [0, 2]),
    "one misspells a field": ({"x": "sum"}, [{"y": 1}, {"x": 1}], "field_missing", [0]),
    "all drop a column": (POOLED, [{}, {}], "field_absent", []),
    "a model has another layer": (None, [{"x": 1.0}, {}, {}], "field_missing", [0]),
    "two models' layers differ": (None, [{}, {"x": 1.0}], "field_missing", [0, 1]),
    "one odd shape": (None, [{"x": [1.0]}, {"x": 1.0}, {"x": 1.0}], "shape_mismatch", [0]),
    "two shapes": ({"x": "max"}, [{"x": [1]}, {"x": 1}], "shape_mismatch", [0, 1]),
    "one odd type": ({"x": "max"}, [{"x": 1.0}, {"x": 1}, {"x": 1}], "dtype_mismatch", [0]),
    "one type does not fit": ({"x": "sum"}, [{"x": "a"}, {"x": 1}], "dtype_mismatch", [0]),
    "two values": ({"x": "must_match"}, [{"x": 1}, {"x": 2}], "must_match", [0, 1]),
    "values that part far apart": (
        {"x": "must_match"},
        [{"x": each} for each in (long_but(0), LONG, -LONG, long_but(39))],
        "must_match", [0, 3],
    ),
    "one has no weighting": (
        {"x": "weighted_mean"}, [{"x": 1}, {"x": 1, "weighting": None}], "zero_weighting", [1],
    ),
    "none has a weighting": (None, [{"weighting": 0}] * 3, "zero_weighting", [0, 1, 2]),
    "only one counts": (None, [{"weighting": 0}, {}], "too_few_sites", [0]),
    "text is summed": ({"x": "sum"}, [{"x": "a"}] * 3, "unsupported_operation", []),
    "a huge count": ({"x": "sum"}, [{"x": 5}, {"x": 2**63 - 1}, {"x": 5}], "overflow", [1]),
    "one diverges": (None, [{"x": np.inf}, {"x": 1.0}, {"x": 2.0}], "non_finite", [0]),
    "two are huge": ({"x": "sum"}, [{"x": 1e308}, {"x": 1.0}, {"x": 1e308}], "non_finite", [0, 2]),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_each_way_out_gives_a_result_at_the_first_try(federation, case):
    assigned, uploads, cause, at_fault = CASES[case]
    saved = assigned is not None and assigned | {"ok": "sum"}
    service = {"current": "per-field", "field_primitives": saved} if saved else {}
    for way_number in range(2 if cause == "field_missing" else 1):
        branch, sites = federation(len(uploads), **service), sites_of(*uploads)
        outcome = branch.send(*(site.archive for site in sites))
        entry = branch.get("/audit", type="aggregator")[0]
        assert entry["cause"] == cause
        assert entry["message"].splitlines()[1].startswith(cause)
        assert set(entry["at_fault"]) == {branch.leaves[index].id for index in at_fault}
        assert "site-" not in str(outcome)

        way = entry["advice"]["ways"][way_number]
        assert way["text"] in entry["remedy"]
        obey(f"{way['text']}. {entry['advice']['shared']}", sites)
        if saved:
            body = {"field_primitives": reassigned(saved, way)}
            data(branch.http.put(f"{branch.path}/field-primitives", json=body))
        branch.set_run("start")
        assert "ok" in branch.round(*(site.archive for site in sites))


def test_leaves_are_told_both_ways_out_and_no_site(per_field):
    branch = per_field(3, ok="sum", **POOLED)
    outcome = branch.send(*(site.archive for site in sites_of(AGE, {}, AGE)))
    assert outcome["refusal"].keys() == {"reason", "fields", "remedy", "labels"}
    assert outcome["refusal"]["remedy"].startswith(
        "Either have every site send the column 'age', in the same shape and type. "
        "Or have no site send the column 'age', and remove the operation of the column 'age'."
    )


def sender(name, size=1, label=None, fields="x"):
    layout = Layout(Field(field, np.dtype("f8"), (size,)) for field in fields)
    return Sender(uuid.uuid4(), name, layout, 1, label=label)


def test_the_runs_model_outranks_the_majority():
    senders = [sender("north", 2, fields="xy"), sender("south", 2, fields="xy"), sender("west")]
    lane = LayoutCheck(senders, Method(lambda _: AVERAGE), senders[2].layout)
    refusal = refuse(lane.disagreements())
    assert set(refusal.at_fault) == {each.leaf_id for each in senders[:2]}
    assert refusal.advice.text == (
        "Have north and south stop sending 'y'. Have north and south send 'x' with shape (1,)."
    )


def test_the_site_with_the_odd_label_is_at_fault():
    senders = [sender("north", label="a"), sender("south"), sender("west")]
    assert refuse([mixed_labels(senders)]).at_fault == [senders[0].leaf_id]


def check(sites, saved):
    """Return the refusal that the sites' layouts earn, if any."""
    service = {"current": "average"} if saved is None else {"current": "per-field"}
    service |= {} if saved is None else {"field_primitives": saved}
    limits = dict.fromkeys(["input_expiry_time_s", "results_expiry_time_s"], 60)
    method = method_for(SERVICE.validate_python(service | limits | {"files_per_aggregation": 2}))
    senders = [
        Sender(
            uuid.uuid5(uuid.NAMESPACE_DNS, site.name),
            site.name,
            Layout(Field(name, value.dtype, value.shape) for name, value in site.values.items()),
            site.weighting,
            min_sites=2,
        )
        for site in sites
    ]
    lane = LayoutCheck(senders, method)
    return refuse(found) if (found := [*lane.disagreements(), *lane.misfits()]) else None


def muddle(rng):
    """Return sites that stray from one layout in any way, and assignments that do too."""

    def value():
        return np.ones(rng.choice([(), (2,), (3,)]), rng.choice(["i8", "f8", "c16"]))

    usual = {name: value() for name in rng.sample(["a", "b_min", "c", "d_sum"], rng.randint(1, 3))}
    sites = [Site(f"site-{index}", dict(usual)) for index in range(rng.randint(2, 5))]
    for site in rng.choices(sites, k=rng.randint(0, 3)):
        name = rng.choice([*usual, "e", "f_max"])
        if rng.random() < 0.2:
            site.weighting = 0
        elif name in site.values and len(site.values) > 1 and rng.random() < 0.5:
            del site.values[name]
        else:
            site.values[name] = value()
    operations = ["sum", "min", "weighted_mean", "pooled_variance"]
    saved = {name: rng.choice(operations) for name in [*usual, "e"] if rng.random() < 0.7}
    return sites, saved if rng.random() < 0.8 else None


def test_any_muddle_of_layouts_is_cured_at_once_and_reads_the_same_in_any_order():
    refused = 0
    for seed in range(1500):
        sites, saved = muddle(random.Random(seed))
        if (refusal := check(sites, saved)) is None:
            continue
        refused += 1
        again = check(sites[::-1], saved)
        assert (again.message, {*again.at_fault}) == (refusal.message, {*refusal.at_fault}), seed
        assert "site-" not in refusal.for_leaves().model_dump_json()
        for way in refusal.advice.ways:
            obeying = copy.deepcopy(sites)
            obey(f"{way.text}. {refusal.advice.shared}", obeying)
            left = check(obeying, None if saved is None else reassigned(saved, way.model_dump()))
            assert left is None, (seed, way.text, refusal.message, left.message)
            assert obeying[0].values, seed
    assert refused > 1000


def test_names_that_differ_never_look_alike():
    pieces = ["a", " ", "\N{OPEN BOX}", "\N{HANGUL FILLER}", "\ufe0f", "é", "e\u0301"]
    names = {"".join(each) for n in (1, 2, 3) for each in itertools.product(pieces, repeat=n)}
    shown = {" ".join(visible(name).split()) for name in names}
    assert len(shown) == len(names)
    assert set("".join(shown)).isdisjoint("\N{HANGUL FILLER}\ufe0f\u0301")
    assert [visible("Zoë's age"), quoted(" age")] == ["Zoë's age", "'\N{OPEN BOX}age'"]
