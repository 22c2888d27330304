"""A real browser. Every test also fails on a script's error or a request to another host."""

import pytest
from playwright.sync_api import expect

from benchmarks.browser import MISSING, chromium, find_chromium
from tests.support.accounts import Person

PATIENCE_MS = 60_000
#: A toast is gone in seconds, perhaps before a test has had its turn to look.
KEEP_THE_LAST_TOAST = """
    addEventListener("DOMContentLoaded", () => {
        const box = document.getElementById("toast");
        const keep = () => box.textContent && (box.dataset.last = box.textContent);
        if (box) new MutationObserver(keep).observe(box, { childList: true });
    });
"""


@pytest.fixture(scope="module")  # While it lasts, asyncio.run cannot be used in this thread.
def browser():
    if not find_chromium():
        pytest.skip(MISSING)
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as launched:
        yield launched


@pytest.fixture
def window(browser, stack):
    """Open a browser's window, signed in if given a person: `window(person, "/accounts")`."""
    contexts, faults, url = [], [], stack.access.url

    def open_window(person=None, path="/", **options):
        context = browser.new_context(base_url=url, locale="en-GB", **options)
        contexts.append(context)
        context.set_default_timeout(PATIENCE_MS)
        context.add_init_script(KEEP_THE_LAST_TOAST)
        context.on("weberror", lambda failure: faults.append(failure.error))
        context.on("console", lambda log: "Security Policy" in log.text and faults.append(log.text))
        context.on("request", lambda request: url in request.url or faults.append(request.url))
        page = context.new_page()
        if person:
            page.goto(person.link(), wait_until="commit")
            page.wait_for_url(lambda address: "sign-in" not in address)
        page.goto(path)
        return page

    yield open_window
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def member(stack):
    return lambda branch, role="owner": Person(stack.access).joins(branch.tree_id, role)
