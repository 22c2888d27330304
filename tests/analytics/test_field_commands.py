"""`fedgrove field`, as an operator uses it."""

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
