"""`fedgrove doctor` names the step that is broken. Everything that it is shown is on loopback."""

import contextlib
import json
import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx
import numpy as np
import pytest
from typer.testing import CliRunner

from fedgrove_cli.main import app
from tests.deploy.certificates import Certificates
from tests.support.federation import npz
from tests.support.servers import sql

NOW = datetime.now(UTC)


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    """Return the findings by check. It exits with 1 exactly if one is a failure."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)

    def run(credentials=None, *options, **env):
        if credentials:
            (tmp_path / "leaf.json").write_text(json.dumps(credentials))
            options = (tmp_path / "leaf.json", *options)
        done = CliRunner().invoke(
            app, ["doctor", "--json", *map(str, options)], env=env, catch_exceptions=False
        )
        found = json.loads(done.stdout)
        assert done.exit_code == any(each["status"] == "fail" for each in found)
        assert not credentials or credentials["session_token"] not in done.output
        return [(each["check"], each["status"], each["detail"]) for each in found]

    return run


@pytest.fixture
def leaf(federation):
    return federation().leaves[0].credentials


def troubles(found):
    return [(check, status) for check, status, _ in found if status != "ok"]


def the_trouble(found, check, status="fail"):
    assert troubles(found) == [(check, status)], found
    return next(detail for _, each, detail in found if each != "ok")


@contextlib.contextmanager
def middlebox(stack, certificates=None, refuse=lambda request: None):
    """Yield the URL of a plain reverse proxy, which knows nothing of websockets."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content = refuse(self), b"<html>No.</html>"
            if not status:
                token = {
                    key: value for key, value in self.headers.items() if key == "Authorization"
                }
                url = f"{stack.access.url}{self.path}"
                with httpx.Client(trust_env=False, verify=False, timeout=60) as http:
                    reply = http.request(self.command, url, content=self.body, headers=token)
                status, content = reply.status_code, reply.content
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_CONNECT = relay  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates.cert, certificates.key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"{'https' if certificates else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_healthy_leaf(cli, leaf):
    (cli.cwd / "leaf.json").write_text(json.dumps(leaf))
    rows = [line.split()[:2] for line in cli("doctor", "leaf.json").splitlines()]
    steps = ["name", "proxy", "tls", "server", "uploads", "credentials", "websocket", "run"]
    assert rows == [["ok", step] for step in steps]


def test_it_leaves_a_round_as_it_was(doctor, federation):
    branch = federation()
    first, second = branch.leaves
    file_id = first.upload(npz(np.zeros(2)))
    assert not troubles(doctor(first.credentials))
    second.upload(npz(np.full(2, 2.0)))
    assert first.result(file_id)["layer_0"].tolist() == [1, 1]


def test_a_wrong_token_and_a_stopped_run(doctor, federation):
    leaf = federation(start=False).leaves[0].credentials
    assert "start it" in the_trouble(doctor(leaf), "run", "warn")
    the_trouble(doctor(leaf | {"session_token": "mistyped"}), "credentials")


def test_a_name_that_does_not_resolve(doctor, leaf):
    unresolvable = f"https://{'a' * 60}.{'a' * 60}.{'a' * 60}.{'a' * 60}.{'a' * 60}.invalid"
    # It is too long for DNS, so no query leaves this machine.
    assert "does not resolve" in the_trouble(doctor(leaf | {"url": unresolvable}), "name")


def test_a_wrong_port_scheme_or_path(doctor, leaf):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "refused" in the_trouble(doctor(leaf | {"url": url}), "connection")
    secure = leaf["url"].replace("http", "https")
    assert "serves HTTPS" in the_trouble(doctor(leaf | {"url": secure}), "tls")
    assert "path" in the_trouble(doctor(leaf | {"url": f"{leaf['url']}/api/v1"}), "server")


@pytest.mark.parametrize(
    ("issued", "trusted", "status", "remedy"),
    [
        ({}, False, "fail", "SSL_CERT_FILE"),
        ({"names": ["fedgrove.example.org"]}, True, "fail", "the name that it was issued for"),
        ({"not_after": NOW - timedelta(days=1)}, True, "fail", "clock"),
        ({"not_after": NOW + timedelta(days=3)}, True, "warn", "renew it"),
    ],
)
def test_a_certificate_in_trouble(doctor, leaf, stack, tmp_path, issued, trusted, status, remedy):
    certificates = Certificates(tmp_path / "tls", **issued)
    with middlebox(stack, certificates) as url:
        found = doctor(leaf | {"url": url}, *(["--ca-file", certificates.ca] if trusted else []))
    assert remedy in the_trouble([each for each in found if each[0] == "tls"], "tls", status)


@pytest.mark.parametrize(("status", "remedy"), [(407, "user and password"), (403, "have it allow")])
def test_a_proxy_that_refuses(doctor, leaf, stack, status, remedy):
    url = f"https://{urlsplit(leaf['url']).netloc}"
    with middlebox(stack, refuse=lambda _: status) as proxy:
        found = doctor(leaf | {"url": url}, HTTPS_PROXY=proxy.replace("//", "//user:hidden@"))
    assert remedy in the_trouble(found, "proxy")
    assert "hidden" not in str(found)


def test_what_a_reverse_proxy_gets_wrong(doctor, leaf, stack):
    with middlebox(stack) as url:
        assert "upgrades" in the_trouble(doctor(leaf | {"url": url}), "websocket", "warn")
        the_trouble(doctor(FEDGROVE_URL=url)[:-1], "websocket", "warn")
    with middlebox(stack, refuse=lambda request: len(request.body) > 2**20 and 413) as url:
        assert "limit" in the_trouble(doctor(leaf | {"url": url}), "uploads")
    with middlebox(stack, refuse=lambda _: 200) as url:
        assert "other than Fedgrove" in the_trouble(doctor(leaf | {"url": url}), "server")


def test_a_deployment(doctor, stack, federation):
    branch = federation()
    branch.refusal(npz(np.zeros(2)), npz(np.zeros(3)))
    found = doctor(None, "--data-dir", stack.folder.path)
    healthy = {check for check, status, _ in found if status == "ok"}
    assert healthy >= {"database", "broker", "aggregators", "storage", "websocket", "credentials"}
    assert "fedgrove audit" in the_trouble([f for f in found if branch.name in f[2]], "run", "warn")
    the_trouble(doctor(FEDGROVE_URL=stack.access.url, FEDGROVE_API_KEY="mistyped"), "credentials")


def test_a_stuck_lane(doctor, stack, federation):
    branch = federation()
    sql(
        stack,
        """
        INSERT INTO lanes (id, branch_id, run_number, status, number, closed_at, lease_until)
        VALUES (gen_random_uuid(), $1, 1, 'pending', 1, now() - interval '20 min', 'infinity')
        """,
        branch.id,
    )
    try:
        found = doctor(None, "--data-dir", stack.folder.path)
    finally:
        branch.set_run("stop")
    assert any("lane has waited 20 minutes" in detail for _, _, detail in found)
    assert "stuck" in the_trouble([f for f in found if branch.name in f[2]], "run")


def test_a_stack_that_is_not_running(doctor, tmp_path):
    assert "fedgrove up" in the_trouble(doctor(None, "--data-dir", tmp_path), "stack")
