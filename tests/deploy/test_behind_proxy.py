"""`fedgrove up --behind-proxy`, behind a real proxy that is set up as the manual says."""

import re
import signal
import subprocess
from contextlib import ExitStack, closing
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from fedgrove import APIConfig, Client, RunBlocked
from fedgrove_local.background import background_stack
from fedgrove_local.ports import LOOPBACK, free_port
from fedgrove_local.spawning import signal_when_orphaned
from tests.deploy.certificates import Certificates
from tests.deploy.tools import tool
from tests.deploy.training import Pair, connect, make_branch
from tests.support.command import Command
from tests.support.federation import data
from tests.support.pages import code_blocks
from tests.support.visitor import Visitor
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

#: Keeps Caddy to its one loopback port.
CONFINED = f"""{{
    admin off
    persist_config off
    auto_https off
    default_bind {LOOPBACK}
    servers {{
        protocols h1 h2
    }}
"""


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    caddy, folder = tool("caddy"), tmp_path_factory.mktemp("proxied")
    certificates, url = Certificates(folder), f"https://localhost:{free_port()}"
    with ExitStack() as resources:
        arguments = ["--behind-proxy", f"--public-url={url}"]
        stack = resources.enter_context(background_stack(arguments=arguments))
        (site,) = code_blocks("deploy.md", "caddy")
        site = site.replace("fedgrove.example.org {", f"{url} {{\n tls cert.pem key.pem")
        site = site.replace("127.0.0.1:8642", stack.access.url)
        (folder / "Caddyfile").write_text(site.replace("{\n", CONFINED, 1))
        proxy = subprocess.Popen(
            [caddy, "run"],
            cwd=folder,
            env={"HOME": str(folder)},
            preexec_fn=signal_when_orphaned(signal.SIGKILL),
        )
        resources.callback(proxy.wait)
        resources.callback(proxy.kill)

        def serves():
            assert proxy.poll() is None
            try:
                return httpx.get(f"{url}/readyz", verify=certificates.trust(), trust_env=False)
            except httpx.TransportError:
                return None

        eventually(serves)
        access = stack.access.model_copy(update={"url": url})
        yield SimpleNamespace(
            stack=stack, access=access, ca=certificates.ca, trust=certificates.trust()
        )


def test_both_clients_train(proxied, tmp_path):
    with (
        connect(proxied) as operator,
        closing(Pair(proxied, operator, tmp_path / "pair", 5_000_000)) as pair,
    ):
        pair.await_rounds(2)
        pair.wind_up()
        pair.finish()


def test_the_link_from_a_command_on_the_machine_signs_in_through_the_proxy(proxied, tmp_path):
    printed = Command(tmp_path)("sign-in", "--data-dir", proxied.stack.folder.path)
    (link,) = re.findall(r"https?://\S+", printed)
    assert link.startswith(f"{proxied.access.url}/")
    browser = Visitor(proxied.access.url, proxied.trust)
    signed_in = browser.try_link(link)
    data(signed_in)
    assert re.match(r"__Host-.*; Secure", signed_in.headers["Set-Cookie"])
    assert browser.is_signed_in()


def test_the_doctor_passes_a_site_and_a_large_upload_hears_why_it_is_refused(proxied, tmp_path):
    with connect(proxied) as operator:
        branch, (leaf, _) = make_branch(operator)
        assert leaf.url == proxied.access.url
        (tmp_path / "leaf.json").write_text(leaf.model_dump_json())
        Command(tmp_path, SSL_CERT_FILE=str(proxied.ca))("doctor", "leaf.json")
        operator.set_run(branch, "stop")
    config = APIConfig(ca_file=proxied.ca, proxies={}, outage_s=0)
    with Client(tmp_path / "leaf.json", config) as client, pytest.raises(RunBlocked):
        client.exchange([np.zeros(10_000_000, "f4")], 1)
