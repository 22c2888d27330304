"""A change names the state that it was made against, and a retry changes nothing more."""

from contextlib import contextmanager, suppress

import pytest

from fedgrove import FedgroveError, Operator, ServerError
from tests.support.accounts import Person
from tests.support.federation import data, failure, in_parallel
from tests.support.proxy import Cut, Proxy


@contextmanager
def refused(saying):
    with pytest.raises(ServerError, match=saying) as raised:
        yield
    assert (raised.value.status, raised.value.code) == (409, "changed_meanwhile")


def entries(branch, family):
    audit = data(branch.http.get(f"/trees/{branch.tree_id}/audit", params={"type": family}))
    return [entry["type"] for entry in reversed(audit)]


@contextmanager
def losing_an_answer(stack, meanwhile=lambda: None):
    """Yield an operator whose first change is carried out, and whose answer is then lost."""
    with Proxy(stack.access.url) as proxy, Operator(proxy.url, stack.access.api_key) as operator:

        def lose(_):
            proxy.heal()
            meanwhile()
            return Cut(b"")

        def watch(piece):
            if piece.startswith((b"PUT ", b"PATCH ", b"POST ")):
                proxy.to_client = lose
            return piece

        proxy.to_server = watch
        yield operator


def test_a_run_changes_only_from_the_state_that_is_named(operator, federation):
    branch = federation(2, start=False)
    read = operator.branch(branch.id)
    saved = operator.pace(branch.id, results_expiry_time_s=999)
    with refused("settings have changed"):
        operator.set_run(branch.id, "start", updated_at=read.updated_at)
    for _ in range(2):
        operator.set_run(branch.id, "start", run_number=1, was="stop", updated_at=saved.updated_at)
    operator.set_run(branch.id, "pause")
    with refused("run 1 is paused"):
        operator.set_run(branch.id, "start", run_number=1, was="stop")
    stops = in_parallel(lambda _: operator.set_run(branch.id, "stop", run_number=1), range(4))
    assert {(run.run_status, run.run_number) for run in stops} == {("stop", 2)}
    with refused("Run 1 has ended, and run 2 has not started"):
        operator.set_run(branch.id, "start", run_number=1)
    with refused("Run 9 does not exist"):
        operator.set_run(branch.id, "stop", run_number=9)
    operator.set_run(branch.id, "start")
    for status in ("start", "pause", "stop"):
        with refused("Run 1 has ended, and run 2 is running"):
            operator.set_run(branch.id, status, run_number=1)
    assert entries(branch, "run") == ["run.start", "run.pause", "run.stop", "run.start"]


def test_settings_that_are_saved_twice_are_recorded_once(operator, federation):
    branch = federation(2, start=False)
    service, seen = branch.service | {"files_per_aggregation": "all"}, operator.branch(branch.id)
    first = operator.configure(branch.id, service, {"lr": 1}, updated_at=seen.updated_at)
    with refused("Someone else has changed the settings"):
        operator.configure(branch.id, service, {"lr": 1.0}, updated_at=seen.updated_at)
    with refused("Someone else has changed the settings"):
        operator.pace(branch.id, updated_at=seen.updated_at, files_per_aggregation=1)
    branch.set_run("start")
    again = operator.configure(branch.id, service, {"lr": 1}, updated_at=seen.updated_at)
    assert again.updated_at == first.updated_at
    assert entries(branch, "branch") == ["branch.created", "branch.configured"]


def test_a_role_changes_only_from_the_one_that_is_named(stack, operator, federation):
    branch, person = federation(0, start=False, files_per_aggregation=2), Person(stack.access)

    def add(role):
        with suppress(ServerError):
            return operator.set_member(branch.tree_id, person.name, role, was="none").role

    (role,) = set(in_parallel(add, ["viewer", "operator"] * 2)) - {None}
    with refused(f"has the role {role}, not owner"):
        operator.remove_member(branch.tree_id, person.id, was="owner")
    for _ in range(2):
        operator.remove_member(branch.tree_id, person.id, was=role)
    failure(branch.http.delete(f"/trees/{branch.tree_id}/members/{person.id}"), 404)
    with refused("is not a member"):
        operator.set_member(branch.tree_id, person.name, "owner", was=role)
    assert entries(branch, "member") == ["member.set", "member.removed"]


def test_a_change_whose_answer_is_lost_is_made_once(stack, federation):
    branch, person = federation(2), Person(stack.access)
    for change in (
        lambda operator: operator.set_run(branch.id, "stop"),
        lambda operator: operator.configure(branch.id, branch.service | {"current": "median"}),
        lambda operator: operator.pace(branch.id, results_expiry_time_s=999),
        lambda operator: operator.set_member(branch.tree_id, person.name, "viewer"),
    ):
        with losing_an_answer(stack) as operator:
            change(operator)
    with losing_an_answer(stack) as operator, pytest.raises(FedgroveError):
        operator.rotate_leaf(branch.id, branch.leaves[0].id)
    assert entries(branch, "run") == ["run.start", "run.stop"]
    assert entries(branch, "branch")[1:] == ["branch.configured", "branch.pacing_changed"]
    assert entries(branch, "member") + entries(branch, "leaf")[2:] == ["member.set", "leaf.rotated"]


def test_a_retry_never_undoes_what_a_colleague_has_done_since(stack, operator, federation):
    branch, person = federation(2), Person(stack.access)
    with losing_an_answer(stack, lambda: branch.set_run("start")) as slow, refused("has ended"):
        slow.set_run(branch.id, "stop")
    assert (branch.get()["run_status"], branch.get()["run_number"]) == ("start", 2)

    def extend():
        operator.pace(branch.id, results_expiry_time_s=2000)

    branch.set_run("pause")
    with losing_an_answer(stack, extend) as slow, refused("Someone else"):
        slow.pace(branch.id, results_expiry_time_s=999)
    assert branch.get()["service"]["results_expiry_time_s"] == 2000

    def demote():
        person.joins(branch.tree_id, "viewer")

    person.joins(branch.tree_id, "operator")
    with losing_an_answer(stack, demote) as slow, refused("has the role viewer, not operator"):
        slow.set_member(branch.tree_id, person.name.upper(), "owner")
