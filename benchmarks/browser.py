"""The machine's own Chromium, driven by Playwright, for the dashboard's benchmark and tests."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

MISSING = "No Chromium was found; install it, or name its program in FEDGROVE_CHROMIUM."


def find_chromium() -> str | None:
    names = [os.environ.get("FEDGROVE_CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    # Playwright turns the browser's background traffic off, and this leaves it no name to look up.
    arguments = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=arguments)
