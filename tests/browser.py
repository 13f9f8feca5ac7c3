"""Chromium and Firefox fixtures, which the `conftest.py` of each directory with browser tests imports."""

import functools
import re
import shutil
import time

import pytest

TIMEOUT_SECONDS = 60
CHROMIUM_COMMANDS = "chromium-headless-shell", "chromium", "chromium-browser"  # The first opens a tab much faster.
CHROMIUM_ARGUMENTS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Optimizing the widget's WebAssembly takes longer than its tests run it.
    "--js-flags=--no-wasm-tier-up --no-wasm-dynamic-tiering --wasm-lazy-validation",
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := next(filter(None, map(shutil.which, CHROMIUM_COMMANDS)), None)):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=CHROMIUM_ARGUMENTS)


@pytest.fixture
def page(browser):
    """A tab that fails the test if a script throws, a dialog opens or a request names a host other than loopback."""
    tab, errors = browser.new_page(), []
    tab.on("pageerror", errors.append)
    tab.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    tab.route(
        re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: (errors.append(route.request.url), route.abort())
    )
    yield tab
    tab.close()
    assert not errors


@functools.cache  # Each `conftest.py` that imported a session fixture would start a browser of its own.
def start_firefox(config, base_directory):
    """Return a client of the system's Firefox. Playwright drives only its own patched build."""
    marionette = pytest.importorskip("marionette_driver.marionette")
    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not on PATH")
    log_path = base_directory / "gecko.log"
    preferences = {"network.dns.disabled": True, "fission.autostart": False, "dom.ipc.processPrelaunch.enabled": False}
    client = marionette.Marionette(
        app="fxdesktop", bin=path, port=0, headless=True, gecko_log=str(log_path), prefs=preferences
    )
    config.add_cleanup(client.cleanup)
    config.add_cleanup(start_firefox.cache_clear)  # The profile is deleted when it is collected, which fails at exit.
    client.start_session()
    client.set_window_rect(width=1280, height=810)
    return client


class Tab:
    """The actions that both browsers' drivers support. A selector is CSS, and selects its first match."""

    def wait_until(self, condition, *arguments):
        """Wait until the JavaScript function `condition` returns a truthy value."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not self.evaluate(condition, *arguments):
            assert time.monotonic() < deadline, f"Timed out on {condition} with {arguments}."
            time.sleep(0.1)

    def wait_for_text(self, selector, text=""):
        self.wait_until(
            "(selector, text) => document.querySelector(selector)?.textContent.includes(text)", selector, text
        )

    def get_texts(self, selector):
        """Return the text of each displayed match, with single spaces."""
        script = """selector => [...document.querySelectorAll(selector)]
            .filter(node => node.checkVisibility()).map(node => node.textContent)"""
        return [" ".join(text.split()) for text in self.evaluate(script, selector)]

    def get_property(self, selector, expression):
        return self.evaluate(f"selector => document.querySelector(selector).{expression}", selector)


class ChromiumTab(Tab):
    def __init__(self, page):
        self.page, self.goto, self.go_back, self.click, self.fill = page, page.goto, page.go_back, page.click, page.fill

    def evaluate(self, function, *arguments):
        return self.page.evaluate(f"values => ({function})(...values)", list(arguments))

    def select_option(self, selector, label):
        self.page.select_option(selector, label=label)


class FirefoxTab(Tab):
    def __init__(self, client):
        self.client, self.goto, self.go_back = client, client.navigate, client.go_back

    def evaluate(self, function, *arguments):
        return self.client.execute_script(f"return ({function})(...arguments)", arguments, sandbox=None)

    def click(self, selector):
        self.client.find_element("css selector", selector).click()

    def fill(self, selector, text):
        element = self.client.find_element("css selector", selector)
        element.clear()
        element.send_keys(text)

    def select_option(self, selector, label):
        self.client.find_element("css selector", selector).find_element("xpath", f"option[.='{label}']").click()


@pytest.fixture(params=["chromium", "firefox"])
def tab(request, tmp_path_factory):
    if request.param == "chromium":
        yield ChromiumTab(request.getfixturevalue("page"))
    else:
        client = start_firefox(request.config, tmp_path_factory.getbasetemp())
        yield FirefoxTab(client)
        client.navigate("about:blank")
