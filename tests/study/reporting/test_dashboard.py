"""The dashboard, in a real browser."""

import http.client
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urljoin

import nibabel
import numpy as np
import pytest
import yaml
from PIL import Image
from playwright.sync_api import expect

from study.storage.reader import RunReader
from study.storage.run_folder import RunFolder
from tests.support.browser import click_a_point, first_column, serving, settled
from tests.support.inline import Stopped, execute, run_inline
from tests.support.samples import small_spec, write_data
from tests.support.scans import scan_spec, write_scans


@pytest.fixture
def dashboard(tmp_path):
    spec = small_spec(write_data(tmp_path, "classification"), variants={"ensemble": ["none", "sgd"]})
    run_inline(spec, tmp_path / "run")
    (tmp_path / "moved").mkdir()
    for name in ("labels.csv", "images"):
        (tmp_path / name).rename(tmp_path / "moved" / name)
    spec["data"] |= {"labels": str(tmp_path / "moved/labels.csv"), "images": str(tmp_path / "moved/images")}
    with serving(tmp_path / "run", data=tmp_path / "moved") as server:
        yield server, spec


def test_the_dashboard_follows_the_study_and_keeps_the_readers_filters(dashboard, visit, tmp_path):
    server, spec = dashboard
    page = visit(server.url)
    assert page.locator("#filters button").all_inner_texts() == ["linear", "sgd"]
    page.click("#filters button[value='ensemble=sgd']")
    run_inline(spec | {"variants": {"backbone": "mlp", "ensemble": ["sgd", "laplace"]}}, tmp_path / "run")
    expect(page.locator("#results")).to_contain_text("laplace")
    assert sorted(first_column(page)) == ["laplace", "linear"]
    click_a_point(settled(page))
    served = page.request.get(urljoin(server.url, page.get_attribute("#case .frame img", "src"))).body()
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
    page = visit(address, ready=False)
    expect(page.locator("body")).to_contain_text("open the whole address")
    assert page.request.get(f"{address}data").json()["pictures"] is None
    assert token.partition("=")[2] not in page.content()
    assert page.request.get(f"{address}data?{token}").json()["pictures"]
    page.goto("about:blank")


def shows_its_own_image(page, folder):
    """What the browser has drawn, which may come from its cache."""
    script = """async image => {
        await image.decode();
        const canvas = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
        canvas.drawImage(image, 0, 0);
        return [image.alt, [...canvas.getImageData(0, 0, 16, 16).data].filter((_, place) => place % 4 === 0)];
    }"""
    name, pixels = page.eval_on_selector("#galleries img", script)
    return bytes(pixels) == Image.open(folder / f"images/{name}.png").tobytes()


def test_the_page_waits_for_a_study_and_follows_its_unit_its_removal_and_its_successor(visit, tmp_path):
    first, second = (small_spec(write_data(tmp_path / name, seed=seed), name=name) for seed, name in enumerate("ab"))
    with serving(run := tmp_path / "run") as server:
        page = visit(server.url, ready=False, outages=True)
        expect(page.locator("body")).to_contain_text("Waiting for a study to start in run")
        run_inline(first, run)
        expect(page.locator("#live")).to_contain_text("Finished")
        expect(page.locator("#galleries img").first).to_be_visible()
        assert shows_its_own_image(page, tmp_path / "a")
        run_inline(first | {"data": first["data"] | {"unit": "weeks"}}, run)
        expect(page.locator("#answers")).to_contain_text("weeks")
        run.rename(tmp_path / "moved")
        expect(page.locator("#live")).to_contain_text("has been moved or removed")
        run_inline(second, run)
        expect(page).to_have_title("b")
        expect(page.locator("#galleries img").first).to_be_visible()
        assert shows_its_own_image(page, tmp_path / "b")
    expect(page.locator("#live")).to_contain_text("does not answer")
    with serving(tmp_path / "moved", server.server_port) as other:
        expect(page).to_have_title("a")
        assert page.locator("img").count() == 0  # its token was the other dashboard's
        assert "open the whole address" in page.inner_text("#case-list")
        page.goto(other.url)
        assert shows_its_own_image(settled(page), tmp_path / "a")


def test_a_study_is_named_running_stopped_or_finished_with_a_failure(visit, tmp_path, command):
    spec, run = small_spec(write_data(tmp_path), protocol={"trials": 2}), tmp_path / "run"

    def killed_in_the_second_trial(schedule, work, job):
        if work.trial and work.trial.number:
            raise Stopped
        execute(schedule, work, job)

    with suppress(Stopped):
        run_inline(spec, run, killed_in_the_second_trial)
    with serving(run) as server:
        page = visit(server.url, outages=True)
        expect(page.locator("#live")).to_contain_text("Stopped before its end; the same `study run` resumes it. 1/2")
        assert "unfinished" in page.inner_text("#results")
        with RunFolder(run).held():
            expect(page.locator("#live")).to_contain_text("Running. 1/2 trials, 0/1 folds")
        diverging = {"variants": [spec["variants"], {"backbone": "mlp", "ensemble": "sgld"}]}
        run_inline(spec | diverging | {"search": spec["search"] | {"sgld": {"lr": 1e30}}}, run)
        expect(page.locator("#live")).to_contain_text("Finished, but 1 of 2 variants failed")
    assert "finished, but 1 of 2 variants failed" in command("status", run)[1]


def test_an_open_case_shows_where_the_model_looked(dashboard, visit):
    server = dashboard[0]
    page = visit(server.url)
    page.click("#case-list tbody button >> nth=0")
    expect(page.locator("#saliency img")).to_be_visible()
    address = urljoin(server.url, page.get_attribute("#case .frame img", "src").replace("image", "saliency"))
    picture = np.asarray(
        Image.open(io.BytesIO(page.request.get(f"{address}&variant={page.input_value('#focus')}").body()))
    )
    assert np.ptp(picture[40:, :288], axis=2).max() == 0 < np.ptp(picture[40:, 294:582], axis=2).max()
    assert page.request.get(address.replace("token=", "token=x")).status == 403
    assert "no test predictions" in page.request.get(f"{address}&variant=none").text()
    page.goto("about:blank")


def test_a_scans_slices_can_be_scrolled_through(tmp_path, visit):
    run_inline(scan_spec(write_scans(tmp_path, 10) | {"size": 28}, search={"epochs": 2}), tmp_path / "run")
    with serving(tmp_path / "run") as server:
        page = visit(server.url)
        page.click("#case-list tbody button >> nth=0")
        picture, label = page.locator(".slices img"), page.locator(".slices output")
        slices = nibabel.as_closest_canonical(nibabel.load(tmp_path / "images" / page.inner_text("#case b"))).shape[2]
        expect(label).to_contain_text(f"Slice {slices // 2 + 1} of {slices},")
        middle = picture.screenshot()
        page.locator(".slices input").press("Home")
        picture.hover()
        page.mouse.wheel(0, 100)
        expect(label).to_contain_text("Slice 2 of")
        assert picture.screenshot() != middle
        page.goto("about:blank")


def test_images_come_back_with_the_data_and_a_map_that_failed_is_asked_for_again(tmp_path, visit):
    run_inline(small_spec(write_data(tmp_path / "data")), tmp_path / "run")
    (tmp_path / "data").rename(tmp_path / "away")
    with serving(tmp_path / "run") as server:
        page = visit(server.url, outages=True)
        assert "If it has moved, give --data FOLDER" in page.inner_text("#case-list")
        (tmp_path / "away").rename(tmp_path / "data")
        expect(page.locator("#case .frame img")).to_be_visible()
        page.route("**/saliency/**", lambda route: route.abort(), times=1)
        page.click("#case-list tbody button >> nth=0")
        expect(page.locator("#saliency")).to_contain_text("does not answer")
        page.click("text=Try again")
        expect(page.locator("#saliency img")).to_be_visible()
        page.goto("about:blank")


def test_clients_that_ask_at_once_all_see_a_finished_study(dashboard):
    def state(_):
        connection = http.client.HTTPConnection(*dashboard[0].server_address)
        connection.request("GET", "/status")
        return json.load(connection.getresponse())["state"]

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(state, range(200))) == {"complete"}


def test_the_header_has_the_state_and_the_table_every_folds_trials_also_a_running_one(visit, tmp_path):
    spec = small_spec(write_data(tmp_path), protocol={"trials": 2, "folds": 3, "test": "cross"})
    del spec["protocol"]["test_share"]
    run, reached, go_on = tmp_path / "run", threading.Event(), threading.Event()

    def waits_in_the_second_trial(schedule, work, job):
        if work.trial and work.trial.number and not reached.is_set():
            reached.set()
            go_on.wait(120)
        execute(schedule, work, job)

    with ThreadPoolExecutor(1) as pool, serving(run) as server:
        running = pool.submit(run_inline, spec, run, waits_in_the_second_trial)
        reached.wait(120)
        page = visit(server.url, outages=True)
        page.click("nav >> text=Training")
        expect(page.locator("#trials")).to_contain_text("running")
        expect(page.locator("#live")).to_contain_text("Running")
        expect(page.locator("#live")).to_be_in_viewport()
        go_on.set()
        running.result()
        expect(page.locator("#trials tbody tr.winner")).to_have_count(3)
        expect(page.locator("#trials tbody tr")).to_have_count(6)
        page.select_option("#search-fold", "2")
        (result,) = RunReader(run).experiment().variants
        shown = yaml.safe_load(page.inner_text("#best code"))
        assert float(shown["lr"]) == result.settings_of(2, 1)["lr"]
        page.goto("about:blank")
