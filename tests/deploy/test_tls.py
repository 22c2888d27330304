"""`fedgrove up` keeps traffic private, or does not start."""

import os
import signal
import socket
from pathlib import Path

import httpx
import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization
from websockets.sync.client import connect

from fedgrove import APIConfig, Client
from fedgrove.errors import Unreachable
from fedgrove_local.background import background_stack
from fedgrove_local.endpoint import Endpoint
from fedgrove_local.errors import StackError
from tests.deploy.certificates import Certificates
from tests.support.command import Command
from tests.support.federation import data, in_parallel, load

PUBLIC = "https://fedgrove.example.org"


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path / "tls")


def raw_socket(response):
    return response.extensions["network_stream"].get_extra_info("socket")


def test_a_round_over_tls_and_a_stop_that_waits_only_for_transfers(certificates, tmp_path):
    arguments = [f"--tls-cert={certificates.cert}", f"--tls-key={certificates.key}"]
    with background_stack(tmp_path / "data", arguments) as stack:
        url = stack.access.url
        assert url.startswith("https://127.0.0.1:")
        http = httpx.Client(base_url=f"{url}/api/v1", verify=certificates.trust(), trust_env=False)
        http.timeout = httpx.Timeout(60)
        http.headers["Authorization"] = f"Bearer {stack.access.api_key}"
        tree = data(http.post("/trees", json={"name": "tree"}), 201)["id"]
        service = {"current": "average", "files_per_aggregation": 2}
        service |= {"input_expiry_time_s": 600, "results_expiry_time_s": 600}
        branch = {"name": "branch", "service": service}
        path = f"/branches/{data(http.post(f'/trees/{tree}/branches', json=branch), 201)['id']}"
        leaves = [data(http.post(f"{path}/leaves", json={"name": name}), 201) for name in "ab"]
        data(http.put(f"{path}/run", json={"status": "start"}))
        weights = np.arange(3_000_000, dtype="f4")

        def train(leaf, shift):
            with Client(leaf, api_config=APIConfig(ca_file=certificates.ca)) as client:
                return client.exchange([weights + shift], weighting=1)[0]

        for result in in_parallel(train, leaves, [0, 2]):
            np.testing.assert_array_equal(result, weights + 1)

        aggregation = data(http.get(f"{path}/aggregations"))[0]["id"]
        http.headers["Authorization"] = f"Bearer {leaves[0]['id']}:{leaves[0]['session_token']}"
        link = data(http.get(f"/file/download/{aggregation}"))["download_url"]
        assert link.startswith(url)
        np.testing.assert_array_equal(load(http.get(link).content)["layer_0"], weights + 1)
        ticket = data(http.post("/ws/ticket"))
        query = f"ticket={ticket['ticket_id']}&request_id={ticket['request_id']}"
        with connect(f"wss{url[5:]}/api/v1/ws?{query}", ssl=certificates.trust(), proxy=None) as ws:
            assert "run_status" in ws.recv(timeout=30)

        other = str(Certificates(tmp_path / "other").ca)
        cli = Command(tmp_path, SSL_CERT_FILE=str(certificates.ca), REQUESTS_CA_BUNDLE=other)
        assert "branch" in cli("branch", "list", "--data-dir", stack.folder.path)
        with pytest.raises(Unreachable, match="not trusted"):
            Client(leaves[0]).exchange([weights], weighting=1)
        with pytest.raises(httpx.TransportError):
            httpx.get(f"http{url[5:]}/readyz", trust_env=False)

        # It stops with one connection idle, and another that has yet to read most of its answer.
        slow = httpx.Client(verify=certificates.trust(), trust_env=False, timeout=60)
        link = data(http.get(f"/file/download/{aggregation}"))["download_url"]
        with slow.stream("GET", link) as download:
            idle = socket.socket(fileno=os.dup(raw_socket(http.get("/progress")).fileno()))
            os.kill(stack.running.supervisor.pid, signal.SIGINT)
            with idle:
                idle.settimeout(60)
                while idle.recv(4096):
                    pass
            np.testing.assert_array_equal(load(download.read())["layer_0"], weights + 1)
    assert "timeout graceful shutdown" not in (tmp_path / "data/logs/api-1.log").read_text()


def test_the_command_refuses_plain_http_off_loopback(tmp_path):
    # The port is taken, so nothing would be served even if the refusal were missing.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = ["--host=0.0.0.0", f"--port={taken.getsockname()[1]}", "--data-dir=data"]
        message = Command(tmp_path).error("up", *options)
    assert "--tls-cert" in message
    assert "--behind-proxy" in message
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("endpoint", "cause"),
    [
        *((Endpoint(host), "Plain HTTP") for host in ("", "::", "192.0.2.1", "example.org")),
        (Endpoint("0.0.0.0", public_url=PUBLIC), "Plain HTTP"),
        (Endpoint(behind_proxy=True), "--public-url"),
        (Endpoint("0.0.0.0", tls_cert=Path("cert.pem")), "--public-url"),
        (Endpoint(behind_proxy=True, public_url="http://fedgrove.example.org"), "https://"),
        (Endpoint(public_url="fedgrove.example.org"), "not a URL"),
        (Endpoint(public_url="https://fedgrove.example.org:port"), "not a URL"),
        (Endpoint(tls_key=Path("key.pem")), "--tls-cert"),
    ],
)
def test_an_unsafe_or_unusable_endpoint_is_refused(endpoint, cause):
    with pytest.raises(StackError, match=cause):
        endpoint.check()


@pytest.mark.parametrize(
    ("endpoint", "url"),
    [
        (Endpoint("localhost"), "http://localhost:1"),
        (Endpoint("::1"), "http://[::1]:1"),
        (Endpoint("0.0.0.0", behind_proxy=True, public_url=PUBLIC), "http://127.0.0.1:1"),
        (Endpoint("192.0.2.1", behind_proxy=True, public_url=PUBLIC), PUBLIC),
    ],
)
def test_commands_are_given_a_url_that_keeps_their_key_private(endpoint, url):
    endpoint.check()
    assert endpoint.operator_url(1) == url
    assert endpoint.settings().get("PUBLIC_URL") == endpoint.public_url


def test_a_bad_certificate_or_key_is_named(certificates, tmp_path):
    cert, key = certificates.cert, certificates.key
    locked, both = tmp_path / "locked.pem", tmp_path / "both.pem"
    locked.write_bytes(
        serialization.load_pem_private_key(key.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"passphrase"),
        )
    )
    for files, cause in [
        ((cert, Certificates(tmp_path / "other").key), "is not that of"),
        ((key, cert), "PEM form"),
        ((cert, None), "--tls-key"),
        ((cert, locked), "passphrase"),
    ]:
        with pytest.raises(StackError, match=cause):
            Endpoint(tls_cert=files[0], tls_key=files[1]).check()
    with pytest.raises(FileNotFoundError, match="absent"):
        Endpoint(tls_cert=cert, tls_key=tmp_path / "absent").check()
    both.write_bytes(cert.read_bytes() + key.read_bytes())
    Endpoint(tls_cert=both).check()
