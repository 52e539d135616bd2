"""Reading the page in a browser."""

import threading
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

from study.reporting.dashboard import Dashboard

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


def settled(page):
    page.wait_for_selector("body[data-ready]", timeout=60_000)
    return page


def first_column(page):
    return [
        text.replace("\u26a0", "").strip()
        for text in page.locator("#results tbody tr:not(.baseline, .final) td:first-child").all_inner_texts()
    ]


def curves(page, figure):
    script = "plot => plot.data.filter(t => t.legendgroup && t.name).map(t => [t.name, t.line.color])"
    return page.eval_on_selector(f"#{figure} .js-plotly-plot", script)


def click_a_point(page):
    point = page.locator("#cases .point").last
    point.scroll_into_view_if_needed()
    place = point.bounding_box()
    page.mouse.move(place["x"] + place["width"] / 2, place["y"] + place["height"] / 2)
    page.wait_for_selector("#cases .hovertext")
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#case-list .picked")).to_be_visible()


def downloaded(page, panel):
    with page.expect_download() as download:
        page.click(f"{panel} button:has-text('Download')")
    return Path(download.value.path())


@contextmanager
def serving(run, port=0, data=None):
    with Dashboard(run, port, data) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
