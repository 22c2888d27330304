"""The dashboard works in Firefox too. The compose rehearsal takes the same walk over TLS."""

import pytest

from fedgrove import Operator
from tests.dashboard.firefox import firefox
from tests.dashboard.firefox_journey import walk
from tests.support.provider import Provider
from tests.support.replica import Replica

pytestmark = pytest.mark.slow


def test_the_main_flows(operator, tmp_path):
    with firefox(tmp_path) as window:
        walk(window, operator)


def test_single_sign_on_and_its_proof_in_another_tab(stack, tmp_path):
    with (
        Provider(tmp_path) as provider,
        Replica(stack, **provider.settings, FEDGROVE_OIDC_USER_GROUP="staff") as server,
        firefox(tmp_path, any_certificate=True) as window,
    ):
        subject, driver = provider.person(groups=["staff"]), window.driver
        driver.get(f"{server.url}/account")
        window.press("Use single sign-on")
        window.fill("#subject-input", subject)
        window.press("Authorize")
        window.fill("[aria-label='Name of the new key']", "pipeline")
        window.press("Create key")
        first = driver.current_window_handle
        window.press("Confirm with single sign-on")
        (second,) = window.until(lambda: set(driver.window_handles) - {first}, "no tab opened")
        driver.switch_to.window(second)
        window.fill("#subject-input", subject)
        # The tab closes itself, which would fail a click that waits for the next page.
        driver.execute_script("setTimeout(() => document.activeElement.form.requestSubmit())")
        driver.switch_to.window(first)
        key = window.expect("dialog[open] pre", "")
        with Operator(server.url, key) as operator:
            assert operator.account().subject == subject
