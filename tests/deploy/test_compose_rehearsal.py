"""The compose file's services, run as plain processes behind its gateway."""

import json
import ssl
import subprocess
import uuid

import httpx
import numpy as np
import pytest

from fedgrove import APIConfig, Client, RunBlocked
from tests.dashboard.firefox import firefox
from tests.dashboard.firefox_journey import walk
from tests.deploy.tools import output
from tests.deploy.training import connect, make_branch, train_through_restarts
from tests.support.federation import failure
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_the_image_runs_without_its_sources_and_as_no_root(image):
    assert "serve" in output(*image.entrypoint, "--help", env=image.env, cwd=image.root)
    assert int(image.steps["USER"].partition(":")[0]) > 0
    files = {path.stat().st_ino: path.stat().st_size for path in image.root.rglob("*")}
    assert sum(files.values()) < 300e6


def test_the_health_check_tells_a_replica_from_nothing(compose, project):
    _, *command = project.services()["api"]["healthcheck"]["test"]

    def status(address):
        there = [part.replace("127.0.0.1", address) for part in command]
        return subprocess.run(there, env=compose.env("api"), capture_output=True).returncode

    assert status(compose.replicas[0].address) == 0
    assert status(compose.gateway.address) != 0


def test_both_clients_train_while_every_replica_is_replaced(compose, tmp_path):
    train_through_restarts(compose, tmp_path)


def test_the_dashboard_works_in_a_browser_through_the_gateway(compose, tmp_path):
    # The SDK checks the gateway's certificate, whose CA the browser does not know.
    with connect(compose) as operator, firefox(tmp_path, any_certificate=True) as window:
        walk(window, operator, compose.ca)
        (cookie,) = window.driver.get_cookies()
    assert cookie["name"].startswith("__Host-")
    assert (cookie["secure"], cookie["httpOnly"]) == (True, True)


def test_a_large_upload_hears_why_it_was_turned_away(compose):
    with connect(compose) as operator:
        _, (leaf, _) = make_branch(operator, "stop")
    config = APIConfig(ca_file=compose.ca, proxies={}, outage_s=0)
    with Client(leaf.model_dump(mode="json"), config) as client, pytest.raises(RunBlocked):
        client.exchange([np.zeros(50_000_000, "f4")], 1)


def test_with_no_replica_the_gateway_answers_as_the_api_does_and_logs_no_secret(compose):
    compose.stop([replica for replica in compose.replicas if replica.service == "notifier"])
    compose.restart_gateway(GATEWAY_PATIENCE="0.5s", GATEWAY_LOG_LEVEL="debug")
    secret = uuid.uuid4().hex
    response = httpx.get(
        f"{compose.access.url}/api/v1/ws?ticket={secret}",
        headers={"Authorization": f"Bearer {secret}", "X-Other": secret},
        verify=ssl.create_default_context(cafile=compose.ca),
        trust_env=False,
        timeout=60,
    )
    failure(response, 503)
    assert response.headers["Retry-After"].isdecimal()
    eventually(lambda: '"uri":"/api/v1/ws"' in compose.logs("gateway"))
    assert secret not in compose.logs()


def test_services_log_json_and_no_error(compose):
    for service in ("api", "aggregator", "notifier", "expiry-sweeper"):
        lines = [json.loads(line) for line in compose.logs(service).splitlines()]
        assert lines
        assert not [line for line in lines if line["level"] == "error"]
