"""Settings as people type them."""


def test_a_number_may_lack_its_zero(federation, cli):
    branch = federation(2, start=False)
    change = "branch", "configure", branch.name
    service = cli.json(*change, "--service=trimmed-mean", "--set=trim_fraction=.25")["service"]
    assert service["trim_fraction"] == 0.25
    assert "not both" in cli.error(*change, "--deadline=5", "--min-files=2", "--no-deadline")


def test_an_assignment_may_be_spaced_and_may_not_contradict_another(federation, cli):
    assign = "field", "assign", federation(2, current="per-field").name
    assert cli.json(*assign, "age = sum") == {"field_primitives": {"age": "sum"}}
    assert "both sum and max" in cli.error(*assign, "dose=sum", "dose=max")


def test_another_optimizer_inherits_nothing_from_the_last(federation, cli):
    adam = {"name": "adam", "learning_rate": 0.1}
    branch = federation(2, start=False, current="fedopt", server_optimizer=adam)
    change = "branch", "configure", branch.name, "--set=server_optimizer.name=yogi"
    assert "learning_rate" in cli.error(*change)
    changed = cli.json(*change, "--set=server_optimizer.learning_rate=0.01")
    assert changed["service"]["server_optimizer"]["epsilon"] == 1e-3
