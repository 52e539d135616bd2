"""Going through single cases, in a real browser."""

import io
import threading
import time
from urllib.parse import urljoin

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import study
from study.reporting import explained_case
from tests.support.browser import serving, settled
from tests.support.inline import run_inline
from tests.support.samples import small_spec, write_data, write_findings


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("findings")
    run_inline(small_spec(write_findings(folder), search={"epochs": 15}), folder / "run")
    with serving(folder / "run") as server:
        yield server, study.load(folder / "run").predictions().query("split == 'test'")


def listed(page):
    return page.locator("#case-list tbody button").all_inner_texts()


def test_a_case_shows_each_findings_probability_and_threshold_and_a_map_for_the_one_clicked(findings, visit):
    server, predictions = findings
    page = visit(server.url)
    page.click("#case-list tbody button >> nth=0")
    own = predictions[predictions["id"] == page.inner_text("#case b")].set_index("target")
    rows = [row.split("\t") for row in page.locator("#findings tbody tr").all_inner_texts()]
    assert len(rows) == 4
    for name, truth, called, probability, threshold in rows:
        expected = own.loc[name]
        assert truth == ("present" if expected["y"] else "absent")
        assert called == ("yes" if expected["probability"] >= expected["threshold"] else "no")
        assert float(probability[:-1]) == pytest.approx(100 * expected["probability"], abs=0.06)
        assert float(threshold[:-1]) == pytest.approx(100 * expected["threshold"], abs=0.06)

    maps = []
    for name in ("Right side", "Low"):
        with page.expect_response("**/saliency/**") as answer:
            page.click(f"#findings button:has-text('{name}')")
        maps.append(np.asarray(Image.open(io.BytesIO(page.request.get(answer.value.url).body())), float))
    assert np.array_equal(maps[0][:, :288], maps[1][:, :288])
    assert np.abs(maps[0] - maps[1])[40:, 294:582].mean() > 1


def test_the_galleries_agree_with_the_list_and_confident_mistakes_are_confident(findings, visit):
    server, predictions = findings
    page = visit(server.url)
    worst = page.locator("#galleries .gallery >> nth=0").locator("b").all_inner_texts()
    assert worst == listed(page)[:8]
    said_present = predictions["probability"] >= predictions["threshold"]
    is_confident_mistake = (said_present != predictions["y"]) & ((predictions["probability"] > 0.5) == said_present)
    wrong = page.evaluate("data.variants[0].cases.galleries.wrong.map(row => data.ids[row])")
    assert wrong
    assert set(wrong) <= set(predictions["id"][is_confident_mistake])


def test_next_previous_and_the_search_go_through_the_list_beside_the_case(findings, visit):
    page = visit(findings[0].url)
    first = listed(page)
    page.click("nav >> text=Cases")
    page.click("#case-list tbody button >> nth=9")
    top = page.evaluate("scrollY")
    page.click("#case >> text=Next")
    assert page.inner_text("#case h3").startswith("Case 11 of")
    assert page.inner_text("#case b") == listed(page)[0]
    assert listed(page)[0] not in first
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    assert page.inner_text("#case b") == first[9]
    assert page.evaluate("scrollY") == top

    page.fill("#find", first[3])
    page.keyboard.press("Enter")
    assert listed(page) == [page.inner_text("#case b")] == [first[3]]
    page.click("#galleries button >> nth=-1")
    expect(page.locator("#case b")).to_be_in_viewport()
    expect(page.locator("#galleries button").last).to_be_in_viewport()


def test_the_maps_of_cases_that_were_left_are_given_up(findings, visit, monkeypatch):
    """The first map would never end by itself, and the others wait behind it."""
    real, begun, has_begun = explained_case.saliency, [], threading.Event()

    def saliency(*arguments):
        begun.append(arguments)
        has_begun.set()
        while len(begun) == 1 and not may_end.is_set():
            time.sleep(0.01)
        while len(begun) == 1:
            arguments[-1]()
        return real(*arguments)

    may_end = threading.Event()
    page = visit(findings[0].url)
    with findings[0].feed._explaining:  # no map of an earlier test is under way
        monkeypatch.setattr(explained_case, "saliency", saliency)
    page.click("#case-list tbody button >> nth=0")
    has_begun.wait(60)
    for _ in range(3):
        with page.expect_event("requestfailed"):
            page.click("#case >> text=Next")
    may_end.set()
    expect(page.locator("#saliency img")).to_be_visible()
    assert len(begun) == 2


def test_an_open_case_keeps_its_variant_and_has_the_image_of_its_setup(visit, tmp_path):
    poor = {"backbone": "mlp", "output": "gaussian", "setup": {"small": {"size": 8}}}
    untrained = {"epochs": 1, "lr": 1e-7, "head_lr": 1e-7}
    spec = small_spec(write_data(tmp_path), search={"epochs": 20, "gaussian": untrained}) | {"variants": [poor]}
    run_inline(spec, tmp_path / "run")
    with serving(tmp_path / "run") as server:
        page = visit(server.url)
        page.click("#case-list tbody button >> nth=0")
        variant = page.input_value("#focus")
        image = page.request.get(urljoin(server.url, page.get_attribute("#case .frame img", "src"))).body()
        assert Image.open(io.BytesIO(image)).size == (8, 8)
        better = {"backbone": "small_cnn", "output": "linear"}
        run_inline(spec | {"variants": [poor, better]}, tmp_path / "run")
        page.wait_for_function("() => data.status.state === 'complete' && data.variants.length > 1")
        assert page.evaluate("data.winner") != variant
        assert settled(page).input_value("#focus") == variant
        page.goto("about:blank")
    page = visit(study.load(tmp_path / "run").report(include_images=True).as_uri(), locale="en")  # in another tab
    assert page.eval_on_selector("#case .frame img", "image => image.naturalWidth") == 16
    page.select_option("#focus", variant)
    page.wait_for_function("() => document.querySelector('#case .frame img').naturalWidth === 8")
