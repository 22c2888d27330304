"""Operators other than the first admin, each with a key of their own."""

import uuid

from tests.support.federation import api, data, in_parallel
from tests.support.servers import sql

PASSWORD = "a long and private phrase"


class Person:
    def __init__(self, access, *, admin=False, name=None):
        self._access, self.name = access, name or f"person-{uuid.uuid4().hex[:8]}"
        body = {"name": self.name, "is_admin": admin}
        self.id = self._as_admin("POST", "/accounts", body)["id"]
        self.path = f"/accounts/{self.id}"
        key = self._as_admin("POST", f"{self.path}/keys", {"name": "first"})
        self.key_id, self.api_key, self.url = key["id"], key["api_key"], access.url
        self.http = api(self.url, self.api_key)

    def joins(self, tree_id, role):
        self._as_admin("PUT", f"/trees/{tree_id}/members", {"name": self.name, "role": role})
        return self

    def set_password(self, password=PASSWORD):
        data(self.http.put(f"{self.path}/password", json={"password": password}))
        return self

    def link(self):
        return data(self.http.post(f"{self.path}/sign-in-links"), 201)["url"]

    def _as_admin(self, method, path, body):
        with api(self._access.url, self._access.api_key) as http:
            return data(http.request(method, path, json=body), 201 if method == "POST" else 200)


def let_proofs_lapse(stack, person):
    """Move the person's sessions on by 15 minutes, as far as their proofs of identity go."""
    query = """
        UPDATE sessions SET proven_until = proven_until - interval '15 min' WHERE operator_id = $1
    """
    in_parallel(lambda each: sql(stack, query, each), [person.id])  # Off a browser's event loop.
