"""A leaf behind a hospital's proxy and firewall, with a private CA."""

import itertools
import os
import ssl
import sys
import termios
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fedgrove import APIConfig, Client, InvalidInput, Operator, Unreachable
from fedgrove._http import transport
from tests.deploy.certificates import Certificates
from tests.support.network import Front, Tunnel
from tests.support.waiting import eventually
from tests.training.sites import model, values

LARGE = [np.arange(4_000_000, dtype=np.float32)]


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def tls(certificates):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificates.cert, certificates.key)
    return context


@pytest.fixture
def front(stack, tls):
    with Front(stack.access.url, tls) as running:
        yield running


@pytest.fixture
def proxy(front):
    with Tunnel(front.url, login="ward 7:p@ss/word") as running:
        yield running


@pytest.fixture
def hospital(monkeypatch, proxy, front, certificates):
    """Set a site up as its IT department would, and return a way to connect a leaf from it."""
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", "//ward%207:p%40ss%2Fword@"))
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca))
    return lambda leaf, **options: Client(leaf.credentials | {"url": front.url}, **options)


def test_a_leaf_needs_only_https_through_the_proxy(federation, hospital, proxy, front, tmp_path):
    branch = federation(2)
    inside = hospital(branch.leaves[0], use_websocket=False, output_dir=tmp_path)
    outside = branch.leaves[1].client()
    assert values([inside, outside], 1, 3) == 2
    for client, value in ((inside, 4), (outside, 6)):
        client.file_upload(client.save_weights(tmp_path / "update", 1, model(value)))
    assert np.load(inside.file_download(inside.queue.get(timeout=60)))["layer_0"] == 5
    token = inside.credentials.session_token.encode()
    assert len(proxy.sent) > len(front.sent)
    assert token in front.sent
    assert token not in proxy.sent
    assert b"upgrade" not in front.sent.lower()
    assert b"proxy-authorization" not in front.sent.lower()


def test_an_operator_goes_the_same_way(stack, federation, hospital, proxy, front):
    branch = federation(1)
    with Operator(front.url, stack.access.api_key) as operator:
        assert operator.branch(branch.id).name == branch.name
    assert proxy.sent


def test_no_proxy_exempts_a_server(federation, hospital, proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "localhost, 127.0.0.1")
    assert values([hospital(federation(1).leaves[0])], 1) == 1
    assert not proxy.sent


def test_plain_http_on_this_machine_never_meets_a_proxy(federation, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    assert values(federation(1).clients(), 1) == 1


def test_a_proxy_with_tls_and_a_ca_can_be_given_in_code(federation, front, tls, certificates):
    with Tunnel(front.url, tls=tls) as proxy:
        config = APIConfig(front.url, proxies={"https": proxy.url}, ca_file=certificates.ca)
        assert values(federation(1).clients(api_config=config), 1) == 1
        assert proxy.sent


def test_an_unknown_ca_is_explained_before_the_token_is_sent(
    federation, hospital, front, monkeypatch, certificates
):
    (leaf,) = federation(1).leaves
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(Unreachable, match=r"not trusted.*SSL_CERT_FILE"):
        hospital(leaf)
    assert not front.sent
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificates.ca))
    assert hospital(leaf).run_status == "start"


def test_a_proxy_that_refuses_or_is_down_is_named_without_its_password(
    federation, hospital, proxy, front, monkeypatch
):
    monkeypatch.setattr(transport, "_FIRST_CONTACT_S", 0)
    (leaf,) = federation(1).leaves
    with Tunnel(front.url) as stopped:
        pass
    for url, reason in ((proxy.url, "407"), (stopped.url, "refused")):
        monkeypatch.setenv("HTTPS_PROXY", url.replace("//", "//ward:hunter2@"))
        with pytest.raises(Unreachable, match=f"through the proxy {url}.*{reason}") as raised:
            hospital(leaf)
        assert "hunter2" not in str(raised.value)
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("http", "socks5"))
    with pytest.raises(InvalidInput, match="socks5 proxy is not supported"):
        hospital(leaf)


def test_a_connection_that_was_cut_during_training_is_replaced(federation, hospital, proxy):
    clients = [hospital(federation(1).leaves[0])]
    assert values(clients, 1) == 1
    proxy.cut()
    assert values(clients, 2) == 2


def test_a_connection_that_a_firewall_forgot_is_not_tried(federation, hospital, proxy, monkeypatch):
    client = hospital(federation(1).leaves[0])
    proxy.forget_all()
    monkeypatch.setattr(transport, "_IDLE_S", 0)  # As if training had taken hours.
    assert client.exchange(model(2), 1, timeout=transport._SILENCE_S / 2) == [2]


@pytest.mark.parametrize("waits_by", ["exchange", "queue"])
def test_a_wait_outlasts_a_gateway_that_cuts_every_long_poll(
    federation, hospital, front, tmp_path, waits_by
):
    branch = federation(2)
    front.cuts_long_polls = True
    # The wait is longer than the outage that this leaf puts up with: cuts must not count as one.
    inside = hospital(branch.leaves[0], api_config=APIConfig(outage_s=0.5))

    def wait():
        if waits_by == "exchange":
            return inside.exchange(model(1), 1, timeout=60)
        inside.file_upload(inside.save_weights(tmp_path / "update", 1, model(1)))
        return inside.queue.get(timeout=60) and inside.latest()

    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(wait)
        eventually(lambda: front.cuts >= 12 or waiting.done())
        assert branch.leaves[1].client().exchange(model(3), 1, timeout=60) == [2]
        assert waiting.result() == [2]


@pytest.mark.parametrize("lost", ["upload", "answer", "result"])
def test_a_transfer_that_is_cut_counts_once(federation, hospital, front, lost):
    branch = federation(1)
    client = hospital(branch.leaves[0])
    front.cut_after(front.sent if lost == "upload" else front.received, (lost != "answer") * 10**6)
    np.testing.assert_equal(client.exchange(LARGE, 1, timeout=60), LARGE)
    assert front.cuts == 1
    assert len(branch.get("/aggregations")) == 1


@pytest.fixture
def slow_exchange(federation, hospital, monkeypatch):
    """A bar's clock gains a second at each look, so every transfer is a long one."""
    monkeypatch.setattr("tqdm.std.time", itertools.count(time.time()).__next__)
    return lambda: hospital(federation(1).leaves[0]).exchange(LARGE, 1, timeout=60)


def test_a_long_transfer_shows_progress_on_a_terminal(slow_exchange, monkeypatch):
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with os.fdopen(terminal, "w") as stderr, os.fdopen(screen, "rb", 0) as shown:
        monkeypatch.setattr(sys, "stderr", stderr)
        slow_exchange()
        print("end", file=stderr, flush=True)
        text = b""
        while b"end" not in text:
            text += shown.read(1 << 16)
    assert b"Uploading: " in text
    assert b"Downloading: " in text
    assert b"/16.0M" in text


def test_a_long_transfer_prints_nothing_elsewhere(slow_exchange, capfd):
    slow_exchange()
    assert capfd.readouterr() == ("", "")
