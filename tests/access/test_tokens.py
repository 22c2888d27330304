"""Rotating and revoking a leaf's token."""

import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from fedgrove import Unauthorized
from tests.support.federation import Leaf, api, data, failure, npz
from tests.support.servers import objects, sql
from tests.support.sockets import closing_code, opened, refusal_status, ticket_of
from tests.support.waiting import eventually

RETIREMENTS = pytest.mark.parametrize("retire", ["rotate_leaf", "revoke_leaf", "delete_leaf"])


def model(value):
    return npz(np.full(2, float(value)))


@RETIREMENTS
def test_a_retired_token_ends_at_once_with_its_sockets_tickets_and_upload(
    federation, operator, retire
):
    branch = federation(3, files_per_aggregation=2)
    leaked, second, third = branch.leaves
    leaked.upload(model(1000))
    spare = ticket_of(leaked)
    with (
        opened(branch.url, ticket_of(leaked)) as one,
        opened(branch.url, ticket_of(leaked)) as another,
        opened(branch.url, ticket_of(second)) as bystander,
    ):
        getattr(operator, retire)(branch.id, leaked.id)
        for _ in range(8):  # New connections, so that both replicas answer.
            with api(branch.url, f"{leaked.id}:{leaked.credentials['session_token']}") as http:
                failure(http.get(f"/run/{branch.id}"), 401)
        assert closing_code(one) == closing_code(another) == 1008
        assert refusal_status(branch.url, spare) == 401

        second.upload(model(1))
        assert third.result(third.upload(model(3)))["layer_0"].tolist() == [2, 2]
        assert "aggregation_status" in bystander.recv(30)


def test_a_socket_closes_even_if_the_message_is_lost(federation, stack):
    branch = federation(1)
    with opened(branch.url, ticket_of(branch.leaves[0])) as socket:
        sql(stack, "UPDATE leaves SET token_change = 1 WHERE id = $1", branch.leaves[0].id)
        assert closing_code(socket) == 1008


def test_an_upload_that_began_before_the_revocation_is_not_admitted(federation, operator, stack):
    branch = federation(1)
    leaf, revoked = branch.leaves[0], threading.Event()
    metadata = json.dumps({"timestamp": uuid.uuid4().hex})
    form = {"data": json.dumps({"metadata": metadata})}
    whole = httpx.Request("POST", branch.url, data=form, files={"file": ("a.npz", model(1))})
    body = whole.read()

    def slowly():
        yield body[:-100]
        revoked.wait(60)
        yield body[-100:]

    headers = {"content-type": whole.headers["content-type"]}
    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(leaf.http.post, "/file/upload", content=slowly(), headers=headers)
        eventually(lambda: branch.get("/leaves")[0]["last_seen_at"])
        operator.revoke_leaf(branch.id, leaf.id)
        revoked.set()
        failure(sending.result(), 401)
    assert sql(stack, "SELECT FROM uploads WHERE leaf_id = $1", leaf.id) == []


def test_a_waiting_sdk_leaf_is_told_and_a_rotated_one_carries_on(federation, operator):
    branch = federation(2)
    with branch.leaves[0].client() as client, ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(client.exchange, [np.ones(2)], weighting=1)
        eventually(lambda: any(leaf["uploaded"] for leaf in branch.get("/leaves")))
        operator.revoke_leaf(branch.id, branch.leaves[0].id)
        assert "dropped" in str(waiting.exception(60)) or "revoked" in str(waiting.exception())
        with pytest.raises(Unauthorized, match="revoked"):
            client.exchange([np.ones(2)], weighting=1)
    listed = list(operator.leaves(branch.id))[-1]
    assert (listed.revoked, listed.connected, listed.uploaded) == (True, False, False)

    renewed = operator.rotate_leaf(branch.id, listed.id)
    branch.leaves[0] = Leaf(renewed.model_dump(mode="json"))
    assert branch.leaves[0].id == str(listed.id)
    with opened(branch.url, ticket_of(branch.leaves[0])) as socket:
        assert branch.round(model(1), model(3))["layer_0"].tolist() == [2, 2]
        assert "aggregation_status" in socket.recv(30)


def test_a_deleted_leaf_loses_its_objects_and_metrics_but_not_its_place_in_history(
    federation, operator, stack
):
    branch = federation(2)
    gone, kept = branch.leaves
    gone_file, kept_file = gone.upload(model(1)), kept.upload(model(3))
    result_id = kept.outcome(kept_file)["aggregation_id"]
    report = {"mode": "test", "aggregation_id": result_id, "data": "{}", "leaf_id": gone.id}
    report |= {"branch_id": branch.id, "tree_id": branch.tree_id}
    data(gone.http.post("/performance/analysis", json=report), 201)

    operator.delete_leaf(branch.id, gone.id)

    eventually(lambda: not any(gone_file in name for name in objects(stack)))
    assert [leaf["id"] for leaf in branch.get("/leaves")] == [kept.id]
    assert branch.get("/metrics") == []
    assert branch.get("/aggregations")[0]["leaves"] == [gone.id, kept.id]
    assert operator.result(branch.id, result_id)[0].tolist() == [2, 2]
    failure(branch.http.post(f"{branch.path}/leaves/{gone.id}/token"), 404)


def test_a_revoked_leafs_fields_are_no_longer_listed(federation, operator):
    branch = federation(2, current="per-field")
    branch.refusal(npz(n=np.ones(1)), npz(n=np.ones(1), stray=np.ones(1)))
    operator.revoke_leaf(branch.id, branch.leaves[1].id)
    assert [field.name for field in operator.fields(branch.id)] == ["n"]


def test_a_leaf_is_reached_only_through_its_own_branch(federation):
    mine, theirs = federation(1), federation(1)
    path = f"{mine.path}/leaves/{theirs.leaves[0].id}"
    for method, url in [("POST", f"{path}/token"), ("DELETE", f"{path}/token"), ("DELETE", path)]:
        failure(mine.http.request(method, url), 404)
    data(theirs.leaves[0].http.get(f"/run/{theirs.id}"))
