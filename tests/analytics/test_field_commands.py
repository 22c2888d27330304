"""`fedgrove field`, as an operator uses it."""

import shlex

import pytest

from fedgrove_aggregation.bundles import field_names
from tests.support.federation import npz

BUNDLE = {"age_n": [3], "age_sum": [9.0], "age_min": [1.0]}


def test_an_operator_is_led_from_the_first_refusal_to_a_result(per_field, cli):
    branch = per_field()
    uploads = [npz(**BUNDLE, spacing=[1.0, 0.8]), npz(**BUNDLE, spacing=[0.5, 0.9])]
    branch.refusal(*uploads)

    told = cli("field", "refusal", branch.name)
    assert "no operation is assigned to 'age_min', 'age_n', 'age_sum', 'spacing'" in told
    assert f"fedgrove field accept {branch.name}" in told
    assert "Decide on spacing:" in cli("field", "accept", branch.name)
    told = cli("field", "assign", branch.name, "spacing=Min")
    assert f"Next: fedgrove run start {branch.name}" in told

    listed = {each["name"]: each["operation"] for each in cli.json("field", "list", branch.name)}
    assert listed == {"age_min": "min", "age_n": "sum", "age_sum": "sum", "spacing": "min"}
    branch.set_run("start")
    assert branch.round(*uploads)["spacing"].tolist() == [0.5, 0.8]
    assert "Later rounds have closed" in cli("field", "refusal", branch.name)


def test_accept_keeps_choices_and_skips_a_field_that_only_some_sites_send(per_field, cli):
    branch = per_field(age_min="max", old="sum")
    branch.refusal(npz(**BUNDLE), npz(**BUNDLE, ratio_n=[1]))
    saved = cli.json("field", "accept", branch.name)["field_primitives"]
    assert saved == {"age_min": "max", "age_n": "sum", "age_sum": "sum", "old": "sum"}

    table = cli("field", "list", branch.name)
    assert "not sent by site-0" in table
    assert "No leaf sent old: fedgrove field unassign" in table
    assert "old" not in cli.json("field", "unassign", branch.name, "old")["field_primitives"]


def test_mistakes_are_named_and_change_nothing(per_field, federation, cli):
    branch = per_field(total="sum")
    assert "median_of_values" in cli.error("field", "assign", branch.name, "total=median")
    assert "FIELD=OPERATION" in cli.error("field", "assign", branch.name, "total")
    assert "per-field" in cli.error("field", "accept", federation().name)
    assert branch.get()["service"]["field_primitives"] == {"total": "sum"}


@pytest.mark.parametrize("way", ["Either", "Or"])
def test_the_commands_of_each_way_out_work_as_printed(per_field, cli, way):
    branch = per_field(n="sum", age_max="max")
    whole, least = npz(n=1, age_max=1, **{" age_max": 1}), npz(n=1)
    branch.refusal(whole, least)
    told = cli("field", "refusal", branch.name)
    assert "Only some leaves send \N{OPEN BOX}age_max, age_max." in told
    (line,) = [line for line in told.splitlines() if line.startswith(f"  {way} ")]
    cli(*shlex.split(line.partition("run: fedgrove ")[2]))
    branch.set_run("start")
    assert "n" in branch.round(*[whole if way == "Either" else least] * 2)


def test_what_an_idle_leaf_once_sent_asks_for_nothing(federation, cli):
    branch = federation(3, current="per-field", files_per_aggregation=2)
    branch.leaves[2].upload(npz(old=1))
    branch.refusal(npz(old=1))
    branch.set_run("start")
    new = npz(**dict.fromkeys(field_names("age"), 1))
    branch.refusal(new, new)
    assert cli("field", "accept", branch.name).splitlines() == [
        "Saved 6 suggestions.",
        f"Next: fedgrove run start {branch.name}",
    ]
    branch.set_run("start")
    assert branch.round(new, new)["age_n"] == 2
