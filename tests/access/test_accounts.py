"""Accounts, keys, roles and the audit log."""

import asyncio
import json
import uuid
from datetime import UTC, datetime, timedelta

import asyncpg
import pytest

from fedgrove import Operator, ServerError, Unauthorized
from fedgrove_api.auth import accounts
from fedgrove_api.auth.callers import Caller
from fedgrove_backend.events.outbox import Transaction
from fedgrove_schema.problems import Conflict
from tests.support.accounts import PASSWORD
from tests.support.federation import data, failure, in_parallel
from tests.support.servers import sql


def test_the_first_admin_has_no_password(operator, stack):
    assert operator.account().is_admin
    assert sql(stack, "SELECT password_hash FROM operators WHERE login = 'admin'")[0][0] is None


def test_a_password_is_kept_only_as_an_argon2_hash(person, stack):
    someone = person()
    short = someone.http.put(f"{someone.path}/password", json={"password": "hunter2"})
    assert "at least 12" in failure(short, 422)["error"]
    assert "hunter2" not in short.text
    someone.set_password()
    query = "SELECT password_hash FROM operators WHERE id = $1"
    assert sql(stack, query, someone.id)[0][0].startswith("$argon2id$")
    assert PASSWORD not in someone.http.get("/account").text


def test_names_that_differ_only_in_case_or_spelling_are_one_account(operator, federation):
    suffix = uuid.uuid4().hex
    account = operator.create_account(f"Zo\u00eb {suffix}")
    with pytest.raises(ServerError, match="already an account"):
        operator.create_account(f" ZOE\u0308 {suffix}")
    member = operator.set_member(
        federation(0, files_per_aggregation=1).tree_id, f"zo\u00eb {suffix}", "viewer"
    )
    assert member.id == account.id


def test_a_revoked_key_ends_and_the_others_stay(person):
    someone = person()
    with Operator(someone.url, someone.api_key) as first:
        issued = first.create_key("pipeline")
        assert [key.last_used_at is None for key in first.api_keys()] == [True, False]
        with Operator(someone.url, issued.api_key) as second:
            second.revoke_key(someone.key_id)
            assert [key.name for key in second.api_keys()] == ["pipeline"]
        with pytest.raises(Unauthorized, match="revoked"):
            first.account()


def test_nobody_revokes_a_key_through_their_own_account(person):
    mine, theirs = person(), person()
    failure(mine.http.delete(f"{mine.path}/keys/{theirs.key_id}"), 404)
    data(theirs.http.get("/account"))


def test_nobody_makes_themselves_an_admin(person):
    someone = person()
    failure(someone.http.patch(someone.path, json={"is_admin": True}), 403)
    assert not data(someone.http.get("/account"))["is_admin"]


def test_two_admins_cannot_remove_each_other_or_themselves(person):
    one, other = person(admin=True), person(admin=True)
    failure(one.http.delete(one.path), 409)
    answers = in_parallel(lambda a, b: a.http.delete(b.path), [one, other], [other, one])
    assert sorted(answer.is_success for answer in answers) == [False, True]


def test_a_deleted_account_loses_its_keys_and_leaves_its_tree_and_its_name(person, operator):
    someone = person()
    tree_id = data(someone.http.post("/trees", json={"name": "theirs"}), 201)["id"]
    operator.delete_account(someone.id)
    failure(someone.http.get("/trees"), 401)
    assert operator.members(tree_id) == []
    assert [(e.type, e.operator_name) for e in operator.tree_audit(tree_id)] == [
        ("member.removed", "admin"),
        ("tree.created", someone.name),
    ]


def test_a_change_of_role_counts_at_once(person, federation, operator):
    branch, someone = federation(1), person()

    def pause():
        return someone.http.put(f"{branch.path}/run", json={"status": "pause"}).status_code

    assert pause() == 404
    operator.set_member(branch.tree_id, someone.name, "viewer")
    assert pause() == 403
    operator.set_member(branch.tree_id, someone.name, "operator")
    assert pause() == 200
    assert [tree["role"] for tree in data(someone.http.get("/trees"))] == ["operator"]
    assert [each["id"] for each in data(someone.http.get("/branches"))] == [branch.id]
    operator.remove_member(branch.tree_id, someone.id)
    assert pause() == 404


def test_a_tree_keeps_an_owner(person):
    owner, heir = person(), person()
    with Operator(owner.url, owner.api_key) as operator:
        tree = operator.create_tree("kept")
        with pytest.raises(ServerError, match="only owner"):
            operator.remove_member(tree.id, owner.id)
        with pytest.raises(ServerError, match="only owner"):
            operator.set_member(tree.id, owner.name, "viewer")
        with pytest.raises(ServerError, match="no account 'nobody'"):
            operator.set_member(tree.id, "nobody", "owner")
        operator.set_member(tree.id, heir.name, "owner")
        operator.remove_member(tree.id, owner.id)
        assert list(operator.trees()) == []


def test_the_audit_log_says_who_what_and_when(person, federation):
    branch = federation(1, start=False)
    someone = person().joins(branch.tree_id, "operator")
    settings = {"service": branch.service, "model_config": {"lr": 0.5}}
    data(someone.http.put(f"{branch.path}/config", json=settings))
    data(someone.http.delete(f"{branch.path}/leaves/{branch.leaves[0].id}/token"))

    revoked, configured = branch.get("/audit", operator=someone.name.upper())
    assert (revoked["type"], revoked["name"]) == ("leaf.revoked", "site-0")
    assert (configured["model_config"], configured["operator_id"]) == ({"lr": 0.5}, someone.id)
    assert abs(datetime.fromisoformat(revoked["at"]) - datetime.now(UTC)) < timedelta(minutes=5)
    assert [e["type"] for e in branch.get("/audit", type="leaf")] == [
        "leaf.revoked",
        "leaf.created",
    ]
    assert branch.get("/audit", since=revoked["at"]) == [revoked]
    assert branch.get("/audit", until=revoked["at"], limit=1) == [configured]


def test_one_operators_save_does_not_overwrite_anothers(federation):
    branch = federation(1, start=False, current="per-field")
    seen = {"updated_at": branch.get()["updated_at"]}

    def change(**operations):
        changes = {name: {"was": None, "operation": new} for name, new in operations.items()}
        return branch.http.patch(f"{branch.path}/field-primitives", json={"changes": changes})

    data(change(a="sum"))
    data(change(b="min", a="sum"))
    assert "'a'" in failure(change(a="max", c="max"), 409)["error"]
    assert "reserved" in failure(change(weighting="sum"), 422)["error"]
    stale = branch.http.put(f"{branch.path}/config", json={"service": branch.service}, params=seen)
    assert failure(stale, 409)["code"] == "changed_meanwhile"
    assert branch.get()["service"]["field_primitives"] == {"a": "sum", "b": "min"}


def test_the_commands_manage_accounts_keys_roles_and_tokens(cli, federation, tmp_path):
    branch, name = federation(1), f"colleague-{uuid.uuid4().hex[:8]}"
    assert "/sign-in/link#" in cli("account", "create", name)
    key = cli("key", "create", "laptop", "--account", name).strip()
    cli("tree", "grant", branch.tree_id, name, "viewer")
    with Operator(branch.url, key) as colleague:
        assert [tree.role for tree in colleague.trees()] == ["viewer"]
        cli("key", "revoke", "laptop", "--account", name)
        with pytest.raises(Unauthorized):
            colleague.account()

    cli("leaf", "rotate", branch.id, "site-0")
    saved = tmp_path / "site-0.json"
    assert saved.stat().st_mode & 0o777 == 0o600
    assert json.loads(saved.read_text())["id"] == branch.leaves[0].id
    failure(branch.leaves[0].http.get(f"/run/{branch.id}"), 401)
    assert "leaf.rotated  by admin" in cli("audit", branch.tree_id, "--type", "leaf")

    assert "Add --yes" in cli.error("branch", "delete", branch.id)
    cli("branch", "delete", branch.id, "--yes")
    failure(branch.http.get(branch.path), 404)


def test_the_last_admin_who_depends_on_no_group_stays(stack, person, operator):
    last, by_group = operator.account(), person(admin=True)

    async def delete_the_last():
        connection = await asyncpg.connect(stack.running.settings["FEDGROVE_DATABASE_URL"])
        try:
            await connection.execute("BEGIN")  # It never commits, as other tests share the admins.
            query = "UPDATE operators SET admin_by_group = true WHERE is_admin AND id <> $1"
            await connection.execute(query, last.id)
            caller = Caller(uuid.UUID(by_group.id), by_group.name, is_admin=True)
            await accounts.delete(
                Transaction(connection), accounts.AccountAccess(last, caller), None
            )
        finally:
            await connection.close()

    with pytest.raises(Conflict, match="only admin whose rights do not depend on a group"):
        asyncio.run(delete_the_last())
