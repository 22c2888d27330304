"""A process is killed between two steps of a `fedopt` run's second round. Nothing may show."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest

from fedgrove import Client
from fedgrove_backend.storage.store import ObjectStore
from tests.faults.chaos.workloads import FEDOPT, fingerprint
from tests.limits import wire
from tests.support.federation import data, npz
from tests.support.servers import objects, settings_of, sql
from tests.support.sockets import opened, ticket_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

WORKLOAD = replace(FEDOPT, leaves=(("exchange", 1), ("exchange", 3)))
RESULT = ("UPDATE ON lanes", "OLD.status = 'pending' AND NEW.status = 'complete'")
# A method frame of four bytes and an ack's nine, which begins with basic.ack's numbers, 60 and 80.
AMQP_ACK = bytes([0, 0, 0, 13, 0, 60, 0, 80])


class Run:
    """One leaf uploads by plain HTTP, and then the SDK closes the lane through the proxy."""

    def __init__(self, stack, branch, front, threads):
        self.stack, self.branch, self._threads = stack, branch, threads
        self.client = Client(branch.leaves[1].credentials | {"url": front.url})
        self._combine, self._rounds = WORKLOAD.run(), 0

    def open_round(self):
        self._updates = [WORKLOAD.update(leaf, self._rounds) for leaf in (0, 1)]
        self.branch.leaves[0].upload(npz(*self._updates[0], weighting=1))
        self._rounds += 1

    def close_round(self):
        self._result = self._threads.submit(self.client.exchange, self._updates[1], 3, timeout=150)

    def check_round(self):
        right = self._combine(self._updates, [1, 3])
        assert fingerprint(self._result.result()) == fingerprint(right)

    def round(self):
        self.open_round()
        self.close_round()
        self.check_round()

    def count(self, table, where="true"):
        query = f"SELECT count(*) FROM {table} WHERE branch_id = $1 AND {where}"
        return sql(self.stack, query, self.branch.id)[0][0]

    def check_rest(self):
        """The next round shows an optimizer that was stepped twice, or not at all."""
        self.check_round()
        self.round()
        assert self.count("uploads") == 2 * self._rounds
        notices = data(self.branch.leaves[0].http.get("/notices?after=0"))["notices"]
        announced = [each["aggregation_id"] for each in notices if each["type"] == "notice.result"]
        assert announced == [each["id"] for each in reversed(self.branch.get("/aggregations"))]
        assert len(announced) == self._rounds
        eventually(lambda: not self.count("events", "NOT published"))


@pytest.fixture
def run(stack, federation, front):
    with ThreadPoolExecutor(1) as threads:
        made = Run(stack, federation(2, **WORKLOAD.service), front, threads)
        made.round()
        made.open_round()
        yield made
        made.client.close()


def check_swept(stack, orphans):
    # It waits for no lock, so it cannot deadlock with the sweeper's scan.
    end_grace = """
        UPDATE garbage SET delete_at = now()
        WHERE object_id IN (SELECT object_id FROM garbage FOR UPDATE SKIP LOCKED)
    """

    def swept():
        sql(stack, end_grace)
        return not orphans & objects(stack)

    assert orphans
    eventually(swept)


def test_api_killed_before_the_object_is_stored(run, cluster, front):
    arrived, passed = threading.Event(), []

    def only_the_start(piece):
        passed.append(len(piece))
        if sum(passed) < 300_000:
            return piece
        arrived.set()
        return b""

    front.to_server = only_the_start
    run.close_round()
    assert arrived.wait(60)
    cluster.kill("api")
    front.heal()
    assert run.count("uploads") == 3
    run.check_rest()


def test_api_killed_between_two_parts_of_a_large_object(stack, federation, cluster):
    def unfinished():
        with closing(ObjectStore(settings_of(stack))) as store:
            return store.unfinished_writes()

    leaf, url = federation(1).leaves[0], urlsplit(stack.access.url)
    with socket.create_connection((url.hostname, url.port)) as connection:
        connection.sendall(wire.upload(leaf, npz(np.ones(3_000_000)))[:-100])
        eventually(unfinished)
        cluster.kill("api")
    cluster.join("expiry-sweeper", FEDGROVE_ORPHAN_GRACE_S="0.1")
    eventually(lambda: not unfinished())


def test_api_killed_between_the_stored_object_and_the_commit(run, cluster, gates, stack):
    gate, before = gates.shut(run.branch.id, "INSERT ON uploads"), objects(stack)
    run.close_round()
    gate.await_arrival()
    orphans = objects(stack) - before
    cluster.kill("api")
    gate.roll_back()
    gate.open()
    run.check_rest()
    check_swept(stack, orphans)


def test_api_killed_between_the_commit_and_the_publish(run, cluster, gates, front):
    gate = gates.shut(run.branch.id, "INSERT ON uploads")
    run.close_round()
    gate.await_arrival()
    front.refusing = True
    cluster.kill("api")
    gate.open()
    # The round finishes before its last leaf can send again.
    eventually(lambda: run.count("lanes", "status = 'complete'") == 2)
    front.heal()
    run.check_rest()


def test_api_killed_between_the_publish_and_the_acknowledgement(run, cluster, front):
    front.to_client = lambda _: b""
    run.close_round()
    eventually(lambda: run.count("lanes", "status = 'complete'") == 2)
    cluster.kill("api")
    front.heal()
    run.check_rest()


def test_worker_killed_between_the_claim_and_the_stored_result(run, cluster, gates):
    gate = gates.shut(run.branch.id, "UPDATE ON lanes", "NEW.attempts > OLD.attempts")
    run.close_round()
    gate.await_arrival()
    cluster.kill("aggregator")
    gate.open()
    run.check_rest()
    assert run.count("lanes", "attempts > 1") >= 1


def test_worker_killed_between_the_stored_result_and_the_commit(run, cluster, gates, stack):
    gate, before = gates.shut(run.branch.id, *RESULT), objects(stack)
    run.close_round()
    gate.await_arrival()
    uploads = {row[0] for row in sql(stack, "SELECT id::text FROM uploads")}
    orphans = objects(stack) - before - uploads
    cluster.kill("aggregator")
    gate.roll_back()
    gate.open()
    run.check_rest()
    check_swept(stack, orphans)


def test_worker_killed_between_the_commit_and_the_publish(run, cluster, gates):
    gate = gates.shut(run.branch.id, *RESULT)
    run.close_round()
    gate.await_arrival()
    cluster.kill("aggregator")
    gate.open()
    run.check_rest()


def test_worker_killed_between_the_publish_and_the_acknowledgement(run, cluster):
    swallowed = threading.Event()

    def all_but_acks(piece):
        while (at := piece.find(AMQP_ACK)) >= 0:
            swallowed.set()
            piece = piece[: at - 3] + piece[at + 18 :]
        return piece

    cluster.proxies["rabbitmq"].to_server = all_but_acks
    worker = cluster.join("aggregator").ready()
    run.close_round()
    for _ in range(20):  # The two workers take turns.
        if swallowed.wait(0.2):
            break
        run.check_round()
        run.open_round()
        run.close_round()
    assert swallowed.is_set()
    eventually(lambda: not run.count("events", "NOT published"))
    worker.close()  # By SIGKILL. The broker gives the message to the other worker.
    run.check_rest()


def test_worker_frozen_past_its_lease_loses_to_the_next(run, cluster, gates, stack):
    gate = gates.shut(run.branch.id, "UPDATE ON lanes", "NEW.attempts > OLD.attempts")
    run.close_round()
    gate.await_arrival()
    with cluster.frozen("aggregator"):
        gate.open()
        cluster.join("aggregator")
        eventually(lambda: run.count("lanes", "status = 'complete'") == 2, 150)
    run.check_rest()


def test_notifier_killed_between_the_publish_and_the_frame(run, cluster, front):
    leaf = run.branch.leaves[0]
    with opened(front.url, ticket_of(leaf)):
        front.to_client = lambda piece: b"" if b"aggregation_status" in piece else piece
        run.close_round()
        eventually(lambda: run.count("lanes", "status = 'complete'") == 2)
        cluster.kill("api")
    front.heal()
    cluster.await_return("api")
    with opened(front.url, ticket_of(leaf)) as second:
        assert run.branch.get("/aggregations")[0]["id"] in second.recv(60)
    run.check_rest()


def test_sweeper_killed_between_the_deletion_and_the_commit(run, cluster, gates, stack):
    gate = gates.shut(run.branch.id, "UPDATE ON uploads", "NOT NEW.stored")
    run.branch.set_run("stop")
    gate.await_arrival()
    cluster.kill("expiry-sweeper")
    gate.roll_back()
    gate.open()
    eventually(lambda: not run.count("uploads", "stored"))
    uploads = sql(stack, "SELECT id::text FROM uploads WHERE branch_id = $1", run.branch.id)
    assert not {row[0] for row in uploads} & objects(stack)
