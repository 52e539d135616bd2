"""The page, in a real browser."""

import http.client
import shutil
import threading
from pathlib import Path
from urllib.parse import urljoin

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import analysis
import study
from analysis.long_table import to_table
from study.reporting.dashboard import Dashboard
from tests.analysis.simulated import simulate
from tests.inline import run_inline
from tests.samples import small_spec, write_data

HOSTILE = ["<script>window.hacked=1</script>", "=1+1", "a_b%{x}", "<b>bold</b><!--"]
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
    """Opens a page, and afterwards checks that it logged no error and asked for nothing outside itself."""
    page, trouble, allowed = browser.new_page(viewport={"width": 1280, "height": 900}), [], ["data:", "blob:"]
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.startswith(tuple(allowed)) or trouble.append(request.url))

    def go(address):
        allowed.append(address.partition("?")[0])
        page.goto(address)
        return settled(page)

    yield go
    page.close()
    assert trouble == []


def settled(page):
    page.wait_for_selector("body[data-ready]", timeout=120_000)
    return page


def first_column(page):
    return [
        text.replace("\u26a0", "").strip()
        for text in page.locator("#results tbody tr:not(.baseline) td:first-child").all_inner_texts()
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
    expect(page.locator("#case img")).to_be_visible()


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes")
    data = write_data(folder, "box") | {"group": "patient", "subgroups": ["sex", "patient"]}
    spec = small_spec(
        data, variants={"output": ["linear", "gaussian"]}, search={"epochs": 2}, protocol={"trials": 5, "folds": 2}
    )
    run_inline(spec, folder / "run")
    return folder, spec


def test_filters_sorting_the_slider_and_svg_download(visit, boxes):
    results = study.load(boxes[0] / "run")
    page, summary = visit(results.report().as_uri()), results.summary().set_index("output")
    assert str(results.verdict()).startswith(page.inner_text("#verdict-text p") + " ")
    for order in (True, False):
        page.click("#results th:has-text('MAE')")
        assert first_column(page) == list(summary["mae"].sort_values(ascending=order).index)
    colours = dict(curves(page, "risk"))
    page.click("#filters button[value='output=linear']")
    assert first_column(settled(page)) == ["gaussian"]
    assert curves(page, "risk") == curves(page, "calibration") == [["gaussian", colours["gaussian"]]]
    for coverage, metric in (("20", "qp20"), ("100", "rmse")):
        page.fill("#coverage", coverage)
        assert float(page.inner_text("#kept tbody td:nth-child(2)").split()[0]) == pytest.approx(
            summary.loc["gaussian", metric], abs=1e-3
        )
    with page.expect_download() as download:
        page.locator("#risk .modebar-btn").first.dispatch_event("click")
    assert Path(download.value.path()).read_text().startswith("<svg")
    page.click("#filters button[value='output=gaussian']")
    assert first_column(settled(page)) == []


def test_ids_and_images_enter_the_report_only_when_asked_for(visit, boxes, tmp_path):
    results = study.load(boxes[0] / "run")
    test = results.predictions().query("split == 'test'")
    own = results.report(tmp_path).read_text().split('id="data"')[1].split("</script>")[0]
    assert not [
        secret
        for secret in (*(f'"{name}"' for name in test["id"]), *test["group"], "base64", str(boxes[0]))
        if secret in own
    ]
    page = visit(results.report(tmp_path, include_images=True).as_uri())
    click_a_point(page)
    truth = test[test["id"] == page.inner_text("#case b")]["y"][:4].to_numpy()
    frame, box = (page.locator(f"#case {part}").bounding_box() for part in ("img", ".truth"))
    assert [(box["x"] - frame["x"]) / frame["width"], box["width"] / frame["width"]] == pytest.approx(
        [truth[0], truth[2] - truth[0]], abs=0.01
    )


def test_names_stay_text(visit, tmp_path):
    table = to_table(simulate(dict.fromkeys(HOSTILE, 1), np.random.default_rng(0), rows=40)).assign(
        **{HOSTILE[0]: HOSTILE[3]}
    )
    page = visit(analysis.evaluate(table, name=HOSTILE[0], unit=HOSTILE[3]).report(tmp_path).as_uri())
    assert sorted(first_column(page)) == sorted(HOSTILE)
    assert set(HOSTILE) <= set(page.locator("#risk .legendtext").all_text_contents())
    assert sorted(page.locator("#ranking .ytick text").all_text_contents()) == sorted(HOSTILE)
    assert (page.title(), page.evaluate("window.hacked")) == (HOSTILE[0], None)


@pytest.fixture
def dashboard(tmp_path):
    spec = small_spec(write_data(tmp_path, "classification"), variants={"ensemble": ["none", "sgd"]})
    run_inline(spec, tmp_path / "run")
    (tmp_path / "moved").mkdir()
    for name in ("labels.csv", "images"):
        (tmp_path / name).rename(tmp_path / "moved" / name)
    spec["data"] |= {"labels": str(tmp_path / "moved/labels.csv"), "images": str(tmp_path / "moved/images")}
    with Dashboard(tmp_path / "run", 0, data=tmp_path / "moved") as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server, spec
        server.shutdown()


def test_the_dashboard_follows_the_study_and_keeps_the_readers_filters(dashboard, visit, tmp_path):
    server, spec = dashboard
    page = visit(server.url)
    page.click("#filters button[value='ensemble=sgd']")
    run_inline(spec | {"variants": {"backbone": "mlp", "ensemble": ["sgd", "laplace"]}}, tmp_path / "run")
    expect(page.locator("#results")).to_contain_text("laplace")
    assert sorted(first_column(page)) == ["laplace", "linear"]
    click_a_point(settled(page))
    served = page.request.get(urljoin(server.url, page.get_attribute("#case img", "src"))).body()
    (tmp_path / "served.png").write_bytes(served)
    assert (
        Image.open(tmp_path / "served.png").tobytes()
        == Image.open(tmp_path / f"moved/images/{page.inner_text('#case b')}.png").tobytes()
    )
    page.goto("about:blank")


def test_the_dashboard_serves_its_page_and_data_alone(dashboard):
    def status(path, **headers):
        connection = http.client.HTTPConnection(*dashboard[0].server_address)
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status

    assert dashboard[0].server_address[0] == "127.0.0.1"
    token = dashboard[0].url.partition("?")[2]
    paths = ("/data", "/image/0", "/image/30", "/run.json", "/../labels.csv")
    assert [status(f"{path}?{token}") for path in paths] == [200, 200, 404, 404, 404]
    assert [status(path) for path in ("/image/0", "/image/0?token=", "/image/0?token=%C3%A9")] == [403] * 3
    assert status("/data", Host="elsewhere.example") == 403


def test_without_its_token_the_dashboard_shows_no_image_and_no_id(dashboard, visit):
    address, _, token = dashboard[0].url.partition("?")
    page = visit(address)
    assert "open the whole address" in page.inner_text("body")
    assert page.request.get(f"{address}data").json()["pictures"] is None
    assert token.partition("=")[2] not in page.content()
    assert page.request.get(f"{address}data?{token}").json()["pictures"]
    page.goto("about:blank")
