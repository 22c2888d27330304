"""Schemathesis makes requests from the OpenAPI page, valid and not. None may get a 500."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support.accounts import Person
from tests.support.federation import api, data, npz

SCALE = int(os.environ.get("FEDGROVE_FUZZ_SCALE", 1))


def listed(admin):
    pages = {
        kind: data(admin.get(kind, params={"limit": 1000})) for kind in ("/trees", "/accounts")
    }
    return [f"{kind}/{item['id']}" for kind, page in pages.items() for item in page]


def things(stack, federation):
    """Make one of everything, and return the ids by the names that the routes give them."""
    learning, analytics = federation(1), federation(1, current="per-field", start=False)
    leaf, person = learning.leaves[0], Person(stack.access).joins(learning.tree_id, "viewer")
    file_id = leaf.upload(npz(np.ones(3)))
    return leaf, {
        "credential": stack.access.api_key,
        "tree_id": [learning.tree_id],
        "branch_id": [learning.id, analytics.id],
        "leaf_id": [leaf.id],
        "file_id": [file_id],
        "aggregation_id": [leaf.outcome(file_id)["aggregation_id"]],
        "account_id": [person.id],
        "key_id": [person.key_id],
    }


@pytest.fixture
def real_ids(stack, federation):
    with api(stack.access.url, stack.access.api_key) as admin:
        before = set(listed(admin))
        ids = {name: things(stack, federation)[1] for name in ("operator", "doomed")}
        leaf, own = things(stack, federation)
        credential = f"{leaf.id}:{leaf.credentials['session_token']}"
        yield ids | {"leaf": own | {"credential": credential, "branch_id": own["branch_id"][:1]}}
        for path in listed(admin):
            if path not in before:
                admin.delete(path)


@pytest.mark.timeout(600 * SCALE)
def test_no_request_gets_a_server_error(stack, real_ids, tmp_path):
    run = subprocess.run(
        [
            Path(sys.executable).with_name("schemathesis"),
            *("run", f"{stack.access.url}/openapi.json", "--checks=not_a_server_error"),
            f"--phases={'coverage,' if SCALE > 1 else ''}fuzzing",
            *(f"--max-examples={10 * SCALE}", f"--seed={SCALE}", "--no-shrink"),
            *("--max-redirects=0", "--request-timeout=60", "--generation-database=none"),
            *("--suppress-health-check=all", "--warnings=off", "--no-color"),
        ],
        cwd=tmp_path,
        env={
            "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("real_ids.py")),
            "PYTHONHASHSEED": "0",
            "FEDGROVE_FUZZ_IDS": json.dumps(real_ids),
        },
        capture_output=True,
        text=True,
    )
    print(run.stdout, run.stderr)
    assert run.returncode == 0


# The page describes these two only as strings, so Schemathesis seldom gets past their parsing.
_TEXT = st.text(st.characters() | st.sampled_from("\0\ud800\\"), max_size=8)
_AWKWARD = st.sampled_from([2**63, -1, 10**400, 1e308, math.nan, math.inf, "²", "9" * 5000])
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _TEXT | _AWKWARD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=4,
)


def _some_of(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def test_no_json_within_a_string_gets_a_server_error(federation):
    branch, statuses = federation(1), set()
    leaf, model = branch.leaves[0], npz(np.ones(1))
    ids = {"leaf_id": leaf.id, "branch_id": branch.id, "tree_id": branch.tree_id}
    lane = st.integers(0, 2**63) | _JSON
    basis = _some_of(
        result=st.uuids().map(str) | _JSON, run_number=lane, lanes_seen=lane, continues=_JSON
    )
    sdk = _some_of(
        basis=basis, label=_TEXT, min_sites=lane, awaited=_JSON, buffers=st.lists(_TEXT) | _JSON
    )

    @settings(max_examples=50 * SCALE, phases=[Phase.generate])
    @given(_some_of(timestamp=_JSON, file_size=_JSON, kind=_TEXT, fedgrove=sdk), _JSON)
    def send(metadata, metrics):
        report = json.dumps({**ids, "mode": "non-federated", "data": json.dumps(metrics)})
        for response in (
            leaf.post(model, **metadata),
            leaf.http.post("/performance/analysis", content=report),
            branch.http.get(f"{branch.path}/metrics?limit=1"),
        ):
            assert response.status_code < 500
            statuses.add((response.url.path.rpartition("/")[2], response.status_code))

    send()
    assert statuses >= {("upload", 201), ("upload", 422), ("analysis", 201), ("metrics", 200)}
