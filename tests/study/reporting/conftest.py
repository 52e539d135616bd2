import shutil
from contextlib import ExitStack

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


def new_tab(browser, **options):
    context = browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options)
    context.add_init_script(POLL_OFTEN)
    return context.new_page()


@pytest.fixture(scope="session")
def usual_tab(browser):
    """Tests share it, as a new one would compile Plotly again."""
    return new_tab(browser)


@pytest.fixture
def visit(browser, usual_tab):
    """Opens a page, and afterwards checks that it logged no error and asked for nothing outside itself.

    `outages` allows for a server that is away for a while.
    """
    trouble = []
    with ExitStack() as leaving:

        def go(address, ready=True, outages=False, **options):
            page = new_tab(browser, **options) if options else usual_tab
            leaving.callback(page.context.close if options else lambda: page.goto("about:blank"))
            allowed = ("data:", "blob:", address.partition("?")[0])
            listeners = {
                "console": lambda said: said.type == "error" and not outages and trouble.append(said.text),
                "pageerror": lambda error: trouble.append(error),
                "request": lambda request: request.url.startswith(allowed) or trouble.append(request.url),
            }
            for event, listener in listeners.items():
                page.on(event, listener)
                leaving.callback(page.remove_listener, event, listener)
            page.goto(address)
            return settled(page) if ready else page

        yield go
    assert trouble == []
