"""The conventions of both APIs, and a branch's settings."""

import json
from uuid import uuid4

import httpx
import numpy as np
import pytest

from tests.support.federation import api, data, failure, npz


def test_every_failure_is_json_with_a_code(federation):
    branch = federation(1)
    leaf = branch.leaves[0]
    failure(branch.http.get("/nowhere"), 404)
    failure(branch.http.delete("/trees"), 405)
    failure(branch.http.get("/branches/not-an-id/audit"), 404)
    failure(branch.http.post("/trees", content="{"), 422)
    assert (
        "status" in failure(branch.http.put(f"{branch.path}/run", json={"status": 1}), 422)["error"]
    )
    for credential in (None, "junk", f"{leaf.id}:wrong", f"{uuid4()}:{'x' * 43}"):
        with api(branch.url, credential) as http:
            failure(http.get(f"/run/{branch.id}"), 401)
            failure(http.get("/trees"), 401)


@pytest.mark.parametrize(
    "change",
    [
        {"files_per_aggregation": None},
        {"files_per_aggregation": 0},
        {"files_per_aggregation": 1001},
        {"files_per_aggregation": "2"},
        {"input_expiry_time_s": None},
        {"results_expiry_time_s": -1},
        {"current": "avg"},
        {"current": None},
        {"files_per_agregation": 2},
    ],
)
def test_a_missing_or_invalid_setting_is_named(federation, change):
    branch = federation(1, start=False)
    service = {
        name: value for name, value in (branch.service | change).items() if value is not None
    }
    response = branch.http.put(f"{branch.path}/config", json={"service": service})
    assert f".{next(iter(change))}: " in failure(response, 422)["error"]


def test_leaves_read_exactly_what_was_stored(federation):
    shared = {"z": 1.0, "a": [1, None, {"é": "\u0000"}], "big": 2**70}
    branch = federation(1, start=False)

    def config():
        return data(branch.leaves[0].http.get(f"/config/branch/{branch.id}"))

    before = config()
    assert before["branch"] == {"id": branch.id, "name": branch.name, "tree_id": branch.tree_id}
    assert (before["service"], before["model_config"]) == (branch.service, {})
    body = {"service": branch.service, "model_config": shared}
    data(branch.http.put(f"{branch.path}/config", json=body))
    assert json.dumps(config()["model_config"]) == json.dumps(shared)
    assert config()["updated_at"] > before["updated_at"]
    for status in ("start", "pause"):
        branch.set_run(status)
        failure(branch.http.put(f"{branch.path}/config", json=body), 409)


def test_lists_are_newest_first_and_paged(federation):
    branch = federation(1)
    made = [branch.send(npz(np.ones(1)))["aggregation_id"] for _ in range(3)]
    first = branch.get("/aggregations", limit=2)
    rest = branch.get("/aggregations", limit=2, before=first[-1]["id"])
    assert [row["id"] for row in first + rest] == made[::-1]
    newest, *older = branch.get("/audit")
    assert branch.get("/audit", before=newest["id"]) == older


def test_metrics_arrive_with_no_content_type(federation):
    branch = federation(1)
    leaf = branch.leaves[0]
    report = {"mode": "train", "aggregation_id": branch.send(npz(np.ones(1)))["aggregation_id"]}
    report |= {"leaf_id": leaf.id, "branch_id": branch.id, "tree_id": branch.tree_id}
    body = json.dumps(report | {"data": '{"loss": 0.25}'})
    data(leaf.http.post("/performance/analysis", content=body), 201)
    assert branch.get("/metrics")[0]["data"] == {"loss": 0.25}
    failure(leaf.http.get(f"{branch.path}/metrics"), 401)


def test_the_api_describes_itself(stack):
    with httpx.Client(base_url=stack.access.url, trust_env=False, timeout=60) as http:
        assert "https://" not in http.get("/docs").text
        upload = http.get("/openapi.json").json()["paths"]["/api/v1/file/upload"]["post"]
    assert "multipart/form-data" in upload["requestBody"]["content"]
