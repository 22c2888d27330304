"""Schemathesis makes requests from the OpenAPI page, valid and not. None may get a 500."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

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
            "FEDGROVE_FUZZ_IDS": json.dumps(real_ids),
        },
        capture_output=True,
        text=True,
    )
    print(run.stdout, run.stderr)
    assert run.returncode == 0
