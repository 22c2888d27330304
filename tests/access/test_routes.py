"""Tries every route of the API as every kind of caller, so that a new one cannot be forgotten."""

import uuid

import numpy as np
import pytest

from tests.support.accounts import PASSWORD, Person
from tests.support.federation import Federation, api, data, failure, npz
from tests.support.routes import route_table
from tests.support.servers import sql

#: These take a signed link or a ticket, and have their own tests.
BY_PASS = {("GET", "/download"), ("WEBSOCKET", "/ws")}
FOR_ANY_ACCOUNT = {
    ("GET", "/account"),
    ("GET", "/operations"),
    ("GET", "/trees"),
    ("POST", "/trees"),
    ("GET", "/branches"),
}
FOR_ADMINS = {("GET", "/accounts"), ("POST", "/accounts"), ("GET", "/audit")}
FOR_OWNERS = {
    ("PUT", "/trees/{tree_id}/members"),
    ("DELETE", "/trees/{tree_id}/members/{account_id}"),
    ("DELETE", "/branches/{branch_id}"),
    ("DELETE", "/trees/{tree_id}"),
}


def audience(route, tags):
    method, path = route
    if route in FOR_ANY_ACCOUNT or route in FOR_ADMINS or route in FOR_OWNERS:
        return (
            "account" if route in FOR_ANY_ACCOUNT else "admin" if route in FOR_ADMINS else "owner"
        )
    if path.startswith("/accounts/{account_id}"):
        return "holder"
    if path.startswith(("/trees/{tree_id}", "/branches/{branch_id}")):
        return "viewer" if method == "GET" else "operator"
    assert "leaf" in tags, f"Say who may call {route}."
    return "leaf"


class World:
    """A tree with a finished round and a member of each role, and a stranger's tree beside it."""

    def __init__(self, stack):
        table = route_table(stack).items()
        routes = {(m, p.removeprefix("/api/v1")): t for (m, p), t in table if p.startswith("/api/")}
        self.routes = {r: audience(r, tags) for r, tags in routes.items() if r not in BY_PASS}
        self.people = {name: Person(stack.access) for name in ("owner", "stranger", "holder")}
        self.people["admin"] = Person(stack.access, admin=True)
        own = Federation(
            self.people["owner"], 1, current="per-field", field_primitives={"n": "sum"}
        )
        other = Federation(self.people["stranger"], 1)
        for role in ("viewer", "operator"):
            self.people[role] = Person(stack.access).joins(own.tree_id, role)
        holder = self.people["holder"].joins(own.tree_id, "viewer")
        file_id = own.leaves[0].upload(npz(n=np.ones(1)))
        self.ids = {
            "tree_id": own.tree_id,
            "branch_id": own.id,
            "leaf_id": own.leaves[0].id,
            "file_id": file_id,
            "aggregation_id": own.leaves[0].outcome(file_id)["aggregation_id"],
            "account_id": holder.id,
            "key_id": holder.key_id,
        }
        own.set_run("stop")
        self.callers = {name: person.http for name, person in self.people.items()} | {
            "nobody": api(stack.access.url),
            "guesser": api(stack.access.url, "x" * 43),
            "leaf": own.leaves[0].http,
            "other leaf": other.leaves[0].http,
        }
        #: In an order in which each can succeed.
        self.bodies = {
            ("POST", "/performance/analysis"): {**self.ids, "mode": "test", "data": "{}"},
            ("POST", "/trees"): {"name": "another"},
            ("POST", "/trees/{tree_id}/branches"): {"name": "another", "service": own.service},
            ("PUT", "/trees/{tree_id}/members"): {"name": holder.name, "role": "operator"},
            ("PUT", "/branches/{branch_id}/config"): {"service": own.service},
            ("PUT", "/branches/{branch_id}/field-primitives"): {"field_primitives": {}},
            ("PATCH", "/branches/{branch_id}/field-primitives"): {
                "changes": {"m": {"was": None, "operation": "sum"}}
            },
            ("PUT", "/branches/{branch_id}/quorum"): {"files_per_aggregation": 3},
            ("PATCH", "/branches/{branch_id}/pacing"): {"files_per_aggregation": 2},
            ("PUT", "/branches/{branch_id}/run"): {"status": "start"},
            ("POST", "/branches/{branch_id}/leaves"): {"name": "another"},
            ("POST", "/accounts"): {"name": uuid.uuid4().hex},
            ("PATCH", "/accounts/{account_id}"): {"is_admin": True},
            ("PUT", "/accounts/{account_id}/subject"): {"subject": ""},
            ("PUT", "/accounts/{account_id}/password"): {"password": PASSWORD},
            ("POST", "/accounts/{account_id}/keys"): {"name": "another"},
        }

    def call(self, caller, route):
        method, path = route
        query = {"after": 0} if path == "/notices" else {}
        body = self.bodies.get(route)
        return self.callers[caller].request(
            method, path.format(**self.ids), params=query, json=body
        )

    def audit(self, **query):
        return data(self.callers["admin"].get("/audit", params=query))


_NO_KEY = dict.fromkeys(["nobody", "guesser", "leaf", "other leaf"], 401)
#: What each caller who has no business with a route is told.
REFUSED = {
    "leaf": dict.fromkeys(["nobody", "guesser", "viewer", "owner", "stranger", "admin"], 401),
    "account": _NO_KEY,
    "admin": _NO_KEY | dict.fromkeys(["viewer", "owner", "stranger"], 403),
    "holder": _NO_KEY | dict.fromkeys(["viewer", "owner", "stranger"], 404),
    "viewer": _NO_KEY | {"stranger": 404},
    "operator": _NO_KEY | {"stranger": 404, "viewer": 403},
    "owner": _NO_KEY | {"stranger": 404, "viewer": 403, "operator": 403},
}


@pytest.fixture
def world(stack):
    return World(stack)


def test_every_route_turns_away_those_it_is_not_for(world):
    assert len(world.routes) > 45
    for route, meant_for in world.routes.items():
        for caller, status in REFUSED[meant_for].items():
            response = world.call(caller, route)
            assert response.status_code == status, (route, caller, response.text)
            failure(response, status)
    for name in ("viewer", "operator"):
        assert world.audit(operator=world.people[name].name) == []


def test_the_caller_is_checked_before_a_body_that_is_not_json(world):
    for method, path in world.bodies:
        meant_for, url = world.routes[method, path], path.format(**world.ids)
        allowed = {"leaf" if meant_for == "leaf" else "admin": 422}
        for caller, status in (dict.fromkeys(["nobody", "guesser"], 401) | allowed).items():
            for body in (b'{"name":', b'"\xff"', b"[" * 100):
                response = world.callers[caller].request(method, url, content=body)
                assert ("JSON" in failure(response, status)["error"]) == (status == 422)


def test_no_route_shows_a_stranger_anything_of_the_tree(world):
    for route, meant_for in world.routes.items():
        if meant_for in ("leaf", "account"):
            response = world.call("other leaf" if meant_for == "leaf" else "stranger", route)
            if meant_for == "leaf" and ("{" in route[1] or route in world.bodies):
                failure(response, 404)
            assert not [name for name, value in world.ids.items() if value in response.text], route


def test_every_route_serves_its_least_role_and_audits_each_change(world, stack):
    query = "UPDATE operators SET issuer = 'earlier', subject = id WHERE id = $1"
    sql(stack, query, world.ids["account_id"])

    def turn(route):
        method, path = route
        if method == "DELETE":
            return 3, -path.count("/"), "tree" in path
        if world.routes[route] == "leaf" or method == "GET":
            return (0,)
        return (1, list(world.bodies).index(route)) if route in world.bodies else (2,)

    for route in sorted(world.routes, key=turn):
        meant_for = world.routes[route]
        caller = {"account": "viewer", "holder": "admin"}.get(meant_for, meant_for)
        if meant_for == "leaf":
            assert world.call(caller, route).status_code not in (401, 403, 404), route
            continue
        name = world.people[caller].name
        before = world.audit(operator=name)
        response = world.call(caller, route)
        assert response.is_success, (route, response.text)
        after = world.audit(operator=name)
        assert (len(after) > len(before)) == (route[0] != "GET"), route
        assert all(entry["operator_id"] == world.people[caller].id for entry in after)
