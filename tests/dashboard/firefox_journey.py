"""The main flows, from a sign-in link to a result, as one walk through Firefox."""

import uuid

import numpy as np
import pytest
from selenium.webdriver import Keys

from fedgrove import APIConfig, Client, RoundRefused, UploadRejected
from tests.support.accounts import PASSWORD
from tests.support.federation import in_parallel


def walk(window, operator, ca_file=None):
    account = operator.create_account(f"fox-{uuid.uuid4().hex[:8]}")
    window.driver.get(operator.sign_in_link(account.id).url)
    _sign_in_with_a_new_password(window, account.name)
    window.fill("[aria-label='Name of the new tree']", "study")
    window.press("Create tree")
    window.expect("h1", "study")
    tree_page, config = window.driver.current_url, APIConfig(ca_file=ca_file, proxies={})

    _create_branch(window, "model", "fedopt", learning_rate="1,0")
    window.fill("[aria-label='Name of the new leaf']", "north")
    window.press("Add leaf")
    window.fill("[name=password]", PASSWORD)
    window.press("Confirm")
    files = [_take_credentials(window, "north"), _add_leaf(window, "south")]
    with Client(files[0], config) as north, Client(files[1], config) as south:
        _train(window, north, south)

    window.driver.get(tree_page)
    _create_branch(window, "counts", "per-field")
    files = [_add_leaf(window, name) for name in ("east", "west")]
    with Client(files[0], config) as east, Client(files[1], config) as west:
        _count(window, east, west)


def _sign_in_with_a_new_password(window, name):
    window.fill("#new-password", PASSWORD)
    window.fill("#repeated-password", PASSWORD)
    window.press("Set password")
    window.until(lambda: window.value("#last-password input"), "the password was not set")
    window.press("Sign out")
    window.expect("h1", "Sign in")
    window.fill("[name=name]", name)
    window.fill("[name=password]", PASSWORD)
    window.press("Sign in")


def _create_branch(window, name, service, learning_rate=None):
    window.press("New branch")
    window.fill("[name=name]", name)
    window.click(f"[type=radio][value={service}]")
    if learning_rate:
        window.fill("[name$=learning_rate]", learning_rate)
    window.press("Create branch")
    window.press("Add leaves")


def _add_leaf(window, name):
    window.fill("[aria-label='Name of the new leaf']", name)
    window.press("Add leaf")
    return _take_credentials(window, name)


def _take_credentials(window, name):
    window.press(f"Download {name}.json")
    file = window.downloaded(f"{name}.json")
    window.press("Done")
    window.expect("#leaves", name)
    return file


def _start(window):
    window.press("Start")
    window.expect("h1", "Running")
    window.press("Run")


def _train(window, *sites):
    _start(window)
    for losses in ([0.9, 0.7], [0.5, float("nan")]):
        in_parallel(
            lambda site, n: site.exchange([np.full(2, n)], 1, timeout=60), sites, [1.0, 3.0]
        )
        for site, loss in zip(sites, losses, strict=True):
            site.send_performance_metrics(site.last_result.aggregation_id, {"loss": loss})
    with pytest.raises(UploadRejected):
        sites[1].exchange([np.ones(3)], 1)
    window.expect(".holdup", "The last upload from south was rejected")
    window.expect(".cautions", "Not finite at south, in round 2")
    window.keys(".plot", Keys.HOME)
    window.expect(".readout", "Mean of 2 leaves: 0.8")
    window.press("Download Round 2")
    with np.load(window.downloaded("model-run-1-round-2.npz")) as result:
        assert result["layer_0"].tolist() == [2, 2]
    window.press("Stop")
    window.press("Stop the run")
    window.expect("h1", "Stopped")


def _count(window, *sites):
    def ask(site):
        site.exchange({"beds": np.array([3, 4])}, timeout=60)

    _start(window)
    with pytest.raises(RoundRefused):
        in_parallel(ask, sites)
    window.expect("#refusal", "some fields have no operation")
    window.press("Assign operations")
    window.choose("[aria-label='Operation for beds']", "sum")
    window.press("Save and start")
    window.expect("#saved", "All changes saved.")
    window.press("Run")
    in_parallel(ask, sites)
    window.expect("#result", "[6, 8]")
    window.press("Audit log")
    window.press("Export CSV")
    assert "Changed the operation of 1 field" in window.downloaded("audit.csv").read_text()
