"""Names are unique within their parent, also those that an earlier release let repeat."""

import uuid
from pathlib import Path

import fedgrove_backend
from tests.support.accounts import Person
from tests.support.federation import data, failure, in_parallel
from tests.support.servers import execute_at, sql, sql_at

MIGRATIONS = sorted(Path(fedgrove_backend.__file__).parent.rglob("migrations/*.sql"))
REPEATED = """
    INSERT INTO trees (name, owner_id) SELECT name, md5(owner)::uuid
    FROM (VALUES ('Study', 'a'), ('study', 'a'), ('study', 'b')) AS given (name, owner);
    INSERT INTO branches (tree_id, name, service, model_config)
    SELECT id, repeat('W', 200), '{}', '{}' FROM trees, generate_series(1, 2) WHERE name = 'Study';
    INSERT INTO leaves (branch_id, name, token_hash, deleted)
    SELECT (SELECT id FROM branches LIMIT 1), 'north', token::bytea, deleted
    FROM (VALUES (NULL, true), (NULL, false), ('a', false), ('b', false)) AS given (token, deleted);
    INSERT INTO audit (tree_id, type, detail) VALUES
        (md5('gone')::uuid, 'tree.created', '{"name": "gone"}'),
        (md5('gone')::uuid, 'run.stop', '{}');
"""


def test_a_name_is_given_once_however_many_ask_at_once(stack, federation):
    branch, person, stranger = federation(1), Person(stack.access), Person(stack.access)
    for http, path, body in [
        (person.http, "/trees", {}),
        (stranger.http, "/trees", {}),  # A name says nothing of other people's trees.
        (
            branch.http,
            f"/trees/{branch.tree_id}/branches",
            {"service": branch.service},
        ),
        (branch.http, f"{branch.path}/leaves", {}),
    ]:
        bodies = [body | {"name": name} for name in ("north", "North", " north ")]
        replies = in_parallel(lambda each, post=http.post, at=path: post(at, json=each), bodies)
        made, *refused = sorted(replies, key=lambda reply: reply.status_code)
        created = data(made, 201)
        assert [failure(reply, 409)["code"] for reply in refused] == ["name_taken"] * 2
    data(branch.http.delete(f"{branch.path}/leaves/{created['id']}"))
    branch.add_leaf("north")
    failure(
        person.joins(branch.tree_id, "viewer").http.post(
            "/trees", json={"name": f"tree-{branch.name}"}
        ),
        409,
    )


def test_repeated_names_are_told_apart_and_the_log_says_so(stack):
    name = f"test{uuid.uuid4().hex}"
    sql(stack, f"CREATE DATABASE {name}")
    url = stack.running.settings["FEDGROVE_DATABASE_URL"].replace("/postgres?", f"/{name}?")
    scripts = [path.read_text() for path in MIGRATIONS]
    for script in [*scripts[:2], REPEATED, *scripts[2:]]:
        execute_at(url, script)

    def names(table):
        rows = sql_at(url, f"SELECT name, left(id::text, 8) FROM {table} ORDER BY created_at")
        return [name.replace(own_id, "id") for name, own_id in rows]

    assert names("trees") == ["Study", "study (id)", "study"]
    assert names("branches") == ["W" * 200, "W" * 189 + " (id)"]
    assert names("leaves") == ["north", "north (id)", "north", "north (id)"]
    entries = sql_at(url, "SELECT type, left(tree_name, 5) FROM audit ORDER BY type")
    assert list(map(tuple, entries)) == [
        ("branch.renamed", "Study"),
        *[("leaf.renamed", "Study")] * 2,
        ("run.stop", "gone"),
        ("tree.created", "gone"),
        ("tree.renamed", "study"),
    ]
    sql(stack, f"DROP DATABASE {name} WITH (FORCE)")
