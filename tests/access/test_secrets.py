"""Passes expire and serve one purpose, and no secret is written where others could read it."""

import gzip
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import psutil
import pytest
from itsdangerous import URLSafeTimedSerializer

from fedgrove_schema.operator_api import OperatorAccess
from tests.support.accounts import PASSWORD, Person
from tests.support.federation import Federation, api, failure, npz
from tests.support.replica import Replica
from tests.support.servers import sql
from tests.support.sockets import opened, refusal_status, ticket_of
from tests.support.waiting import eventually


@contextmanager
def trace_collector():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            received.append(gzip.decompress(body) if self.headers["content-encoding"] else body)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


@contextmanager
def access_through_replica(stack, **settings):
    with Replica(stack, **settings) as replica:
        yield OperatorAccess(url=replica.url, api_key=stack.access.api_key)


@pytest.fixture
def hasty(stack):
    with access_through_replica(
        stack, FEDGROVE_LINK_TTL_S="1", FEDGROVE_TICKET_TTL_S="1"
    ) as access:
        yield access


@pytest.fixture
def traced(stack):
    with trace_collector() as (endpoint, traces):
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "100"}
        with access_through_replica(stack, **env) as access:
            yield access, traces


def with_result(access):
    branch = Federation(access, 1)
    return branch, branch.leaves[0], branch.send(npz(np.ones(2)))["aggregation_id"]


def signature_of(link):
    return parse_qsl(urlsplit(link).query)[0][1]


def test_links_and_tickets_expire(hasty, stack):
    branch, leaf, result_id = with_result(hasty)
    ticket, link = ticket_of(leaf), leaf.link(result_id)
    with api(branch.url) as nobody:
        eventually(lambda: nobody.get(link).status_code == 410)
    alive = "SELECT FROM tickets WHERE leaf_id = $1 AND expires_at > now()"
    eventually(lambda: not sql(stack, alive, leaf.id))
    assert refusal_status(branch.url, ticket) == 401


def test_each_pass_opens_only_its_own_door(stack, person):
    branch, leaf, result_id = with_result(stack.access)
    ticket, link = ticket_of(leaf), leaf.link(result_id)
    token, signature = leaf.credentials["session_token"], signature_of(link)
    sign_in = person().link().partition("#")[2]
    # The same claim, signed with the same secret for another purpose.
    signer = URLSafeTimedSerializer(stack.running.settings["FEDGROVE_SECRET"], salt="other")
    foreign = signer.dumps(signer.loads_unsafe(signature)[1])

    for secret in (ticket["ticket_id"], signature, sign_in):
        for credential in (secret, f"{leaf.id}:{secret}"):
            with api(branch.url, credential) as http:
                failure(http.get("/progress"), 401)
                failure(http.get("/trees"), 401)
    with api(branch.url) as nobody:
        for secret in (ticket["ticket_id"], token, sign_in, foreign, signature[1:]):
            failure(nobody.get(link.replace(signature, secret)), 404)
    for secret in (token, signature, sign_in):
        assert refusal_status(branch.url, ticket | {"ticket_id": secret}) == 401
    assert refusal_status(branch.url, ticket | {"request_id": leaf.id}) == 401

    with opened(branch.url, ticket):
        assert refusal_status(branch.url, ticket) == 401


def test_no_secret_reaches_a_log_a_trace_an_error_a_command_line_or_a_table(traced, stack):
    access, traces = traced
    branch, leaf, result_id = with_result(access)
    someone = Person(access).set_password()
    ticket, link, token = ticket_of(leaf), leaf.link(result_id), leaf.credentials["session_token"]
    sign_in = someone.link().partition("#")[2]
    errors = [leaf.http.get(link + "x").text, leaf.http.get("/trees").text]
    errors += [someone.http.put(f"{someone.path}/password", json={"pasword": PASSWORD}).text]
    errors += [someone.http.get("/progress").text]
    leaf.http.get(link)
    refusal_status(branch.url, ticket | {"request_id": "wrong"})
    with opened(branch.url, ticket_of(leaf)):
        branch.http.get("/operations")
    eventually(lambda: b"/operations" in b"".join(traces) and b"/download" in b"".join(traces))

    secrets = [token, ticket["ticket_id"], signature_of(link), someone.api_key, PASSWORD, sign_in]
    secrets += json.loads((stack.folder.path / "secrets.json").read_text()).values()
    supervisor = psutil.Process(stack.running.supervisor.pid)
    parts = [
        supervisor,
        *(psutil.Process(part.pid) for part in stack.running.parts if part.alive()),
    ]
    tables = ("operators", "api_keys", "leaves", "tickets", "sign_in_links", "audit", "events")
    logs = (stack.folder.path / "logs").iterdir()
    places = {
        "logs": "".join(file.read_text(errors="replace") for file in logs),
        "traces": b"".join(traces).decode(errors="replace"),
        "errors": "".join(errors),
        "command lines": str([part.cmdline() for part in parts]),
        "tables": str(
            [sql(stack, f"SELECT string_agg(t::text, '') FROM {t} t")[0][0] for t in tables]
        ),
    }
    assert [place for place, text in places.items() if any(s in text for s in secrets)] == []
