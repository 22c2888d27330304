"""A real Firefox. Playwright drives only its own patched build, so this one has Selenium."""

import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.common import TimeoutException, WebDriverException
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from tests.deploy.tools import tool

_PATIENCE_S = 60


class Window:
    """Each step is tried until it works, because a live page may replace its parts at any time."""

    def __init__(self, driver, downloads):
        self.driver, self._downloads = driver, downloads

    def until(self, step, what):
        waiting = WebDriverWait(self.driver, _PATIENCE_S, 0.05, [WebDriverException])
        try:
            return waiting.until(lambda _: step(), what)
        except TimeoutException as timeout:
            shown = self.driver.find_element("css selector", "body").text
            raise AssertionError(f"{what}, at {self.driver.current_url}:\n{shown}") from timeout

    def _shown(self, by, query):
        scope = self.driver.find_elements("css selector", "dialog[open]") or [self.driver]
        return [each for each in scope[-1].find_elements(by, query) if each.is_displayed()]

    def _act(self, by, query, action):
        def step():
            if self.driver.execute_script("return document.readyState") != "complete":
                return False
            # A button takes no press for a moment after its meaning has changed.
            found = [e for e in self._shown(by, query) if not e.get_attribute("aria-disabled")]
            return bool(found) and (action(found[0]) or True)

        self.until(step, f"nothing shows for {query}")

    def click(self, css):
        self._act("css selector", css, lambda element: element.click())

    def press(self, name):
        query = f".//*[self::button or self::a][normalize-space() = '{name}']"
        self._act("xpath", query, lambda element: element.click())

    def fill(self, css, text):
        self._act("css selector", css, lambda element: element.clear() or element.send_keys(text))

    def keys(self, css, keys):
        self._act("css selector", css, lambda element: element.send_keys(keys))

    def choose(self, css, text):
        self._act("css selector", css, lambda element: Select(element).select_by_visible_text(text))

    def value(self, css):
        return self.driver.find_element("css selector", css).get_attribute("value")

    def expect(self, css, text):
        """Return the whole text of the element that comes to hold this text."""

        def holding():
            found = self.driver.find_elements("css selector", css)
            return next((each.text for each in found if text in each.text), None)

        return self.until(holding, f"{css} lacks {text!r}")

    def downloaded(self, pattern):
        def whole():
            busy = any(self._downloads.glob("*.part"))
            return not busy and [f for f in self._downloads.glob(pattern) if f.stat().st_size]

        return self.until(whole, f"no {pattern} was downloaded")[0]


@contextmanager
def firefox(downloads, *, any_certificate=False):
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox") or pytest.skip("Firefox is not installed")
    options.accept_insecure_certs = any_certificate
    options.add_argument("-headless")
    for name, value in {
        "network.dns.disabled": True,  # With no name to look up, it reaches only the stack.
        "network.proxy.type": 0,
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
        "browser.download.alwaysOpenPanel": False,
    }.items():
        options.set_preference(name, value)
    with webdriver.Firefox(options, webdriver.FirefoxService(tool("geckodriver"))) as driver:
        yield Window(driver, downloads)
