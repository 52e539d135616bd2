import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import settled

expect.set_options(timeout=60_000)
# The dashboard asks for news every two seconds.
POLL_OFTEN = """
const later = setTimeout;
window.setTimeout = (call, ms, ...rest) => later(call, ms === 2000 ? 500 : ms, ...rest);
"""


@pytest.fixture(scope="session")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not on the PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    plain = ["--disable-gpu", "--disable-software-rasterizer", "--disable-extensions"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet + plain)


@pytest.fixture
def visit(browser):
    yield from _visits(browser)


@pytest.fixture(scope="module")
def visit_once(browser):
    """For a page that several tests read."""
    yield from _visits(browser)


def _visits(browser):
    """Opens a page, and afterwards checks that it logged no error and asked for nothing outside itself.

    `outages` allows for a server that is away for a while.
    """
    contexts, trouble = [], []

    def go(address, ready=True, outages=False, **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options))
        contexts[-1].add_init_script(POLL_OFTEN)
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
