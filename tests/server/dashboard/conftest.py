import re

import pytest
from playwright.sync_api import expect, sync_playwright

# The limit only ends a hung test.
PATIENCE = 60_000
BROKEN = re.compile(r"Content Security Policy|^Error: <\w+> attribute")
OFFLINE = [f"--disable-{name}" for name in ("gpu", "quic", "background-networking", "component-update", "sync")]


@pytest.fixture(scope="module")
def browser_at():
    """One browser for a file's tests, started by the first that finds the program."""
    browsers = {}
    with sync_playwright() as playwright:

        def browser(path):
            if path not in browsers:
                browsers[path] = playwright.chromium.launch(executable_path=path, args=[*OFFLINE, "--no-first-run"])
            return browsers[path]

        yield browser


@pytest.fixture
def page(tool, browser_at):
    """A fresh tab. A test fails if a script throws, draws a bad shape, breaks the policy or puts a token in a URL."""
    expect.set_options(timeout=PATIENCE)
    faults = []
    with browser_at(tool("chromium")).new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: BROKEN.search(message.text) and faults.append(message.text))
        page.on("request", lambda request: "-token" in request.url and faults.append(request.url))
        yield page
    assert faults == []
