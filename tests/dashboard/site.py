"""A tree in which every name is hostile, with the addresses of all its pages."""

import json
import uuid

import numpy as np

from tests.dashboard.steps import report
from tests.support.accounts import Person
from tests.support.federation import Federation, data, npz

MARKUP = "</script><script>alert(1)</script><img src=x id=injected>\"'&"
FORMULA = "=cmd()"


class Site:
    def __init__(self, access):
        self.owner = Person(access, name=f"{FORMULA} {uuid.uuid4().hex[:8]} {MARKUP}")
        self.admin = Person(access, admin=True)
        http = self.owner.http
        self.tree_id = data(http.post("/trees", json={"name": MARKUP}), 201)["id"]
        bare_tree = data(http.post("/trees", json={"name": "W" * 200}), 201)["id"]
        self.analytics = self._branch(FORMULA, 2, current="per-field")
        self.training = self._branch(MARKUP, 2, model_config={MARKUP: "</textarea>" + MARKUP})
        empty = self._branch("empty", 0, current="per-field")

        values = {MARKUP: np.array([MARKUP]), "a_n": np.ones(1, int), "W" * 200: np.ones(20)}
        operations = {MARKUP: "must_match", "a_n": "sum", "W" * 200: "mean"}
        assignments = f"{self.analytics.path}/field-primitives"
        data(http.put(assignments, json={"field_primitives": operations}))
        self.result_id = self.analytics.send(npz(**values), npz(**values))["aggregation_id"]
        values |= {"b_sum": np.ones(1)}
        lost = self.analytics.send(npz(**values), npz(**values, stray=np.ones(1)))
        for loss in (0.9, 0.5):
            trained = self.training.send(npz(np.ones(2)), npz(np.ones(2)))["aggregation_id"]
            for leaf in self.training.leaves:
                report(leaf, trained, json.dumps({MARKUP: loss}))
        report(leaf, None, json.dumps({MARKUP: 1}), "non-federated")
        leaf.upload(npz(np.ones(2)))
        self.training.leaves[0].post(npz(**{MARKUP: np.ones(1)}))

        tree, analytics, training = (
            f"/trees/{self.tree_id}",
            self.analytics.path,
            self.training.path,
        )
        self.pages = [
            *("/", "/account", "/accounts", "/sign-in", "/sign-in/link", f"/trees/{bare_tree}"),
            *(tree + part for part in ("", "/members", "/audit", "/new-branch")),
            *(training + part for part in ("", "/rounds", "/leaves", "/settings")),
            *(analytics + part for part in ("", "/fields", "/audit")),
            *(empty.path + part for part in ("", "/rounds", "/fields", "/leaves")),
            f"{training}/rounds/{trained}",
            f"{analytics}/rounds/{self.result_id}",
            f"{analytics}/rounds/{lost['aggregation_id']}",
        ]
        self.admin_pages = ["/accounts", self.owner.path, f"/audit?operator={self.admin.name}"]

    def _branch(self, name, leaves, model_config=None, **service):
        """Make a `Federation` in this tree, with these names."""
        branch = Federation(self.owner, 0, start=False, files_per_aggregation=2, **service)
        data(branch.http.delete(f"/trees/{branch.tree_id}"))
        body = {"name": name, "service": branch.service, "model_config": model_config}
        branch.id = data(branch.http.post(f"/trees/{self.tree_id}/branches", json=body), 201)["id"]
        branch.tree_id, branch.path = self.tree_id, f"/branches/{branch.id}"
        for leaf in (MARKUP, FORMULA)[:leaves]:
            branch.add_leaf(leaf)
        if leaves:
            branch.set_run("start")
        return branch
