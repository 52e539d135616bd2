import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import settled

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not on the PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def visit(browser):
    """Opens a page, and afterwards checks that it logged no error and asked for nothing outside itself.

    `outages` allows for a server that is away for a while.
    """
    contexts, trouble = [], []

    def go(address, ready=True, outages=False, **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options))
        page, allowed = contexts[-1].new_page(), ("data:", "blob:", address.partition("?")[0])
        page.on("console", lambda said: said.type == "error" and not outages and trouble.append(said.text))
        page.on("pageerror", trouble.append)
        page.on("request", lambda request: request.url.startswith(allowed) or trouble.append(request.url))
        page.goto(address)
        return settled(page) if ready else page

    yield go
    for context in contexts:
        context.close()
    assert trouble == []
