"""The page as a reader uses it: keys, filters, a phone, downloads, and tables from other tools."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import analysis
import study
from analysis.long_table import to_table
from tests.support.browser import PHONE, downloaded, first_column, settled
from tests.support.inline import run_inline
from tests.support.samples import small_spec, write_data
from tests.support.simulated import simulate

OVERFLOWING = "[...document.querySelectorAll('.scroll')].filter(t => t.scrollWidth > t.clientWidth + 1).length"


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """Targets in the thousands, and a variant that learns nothing."""
    folder = tmp_path_factory.mktemp("grid")
    data = write_data(folder) | {"subgroups": "sex", "unit": "g"}
    table = pd.read_csv(data["labels"], dtype={"id": str})
    table.assign(age=4000 + table["age"].round() * 3).to_csv(data["labels"], index=False)
    variants = {"output": ["linear", "gaussian"], "pretraining": ["none", "cae"]}
    search = {"batch_size": 1024, "epochs": 2, "lr": 1e-9, "head_lr": 1e-9, "cae": {"epochs": 1}}
    run_inline(small_spec(data, variants=variants, search=search, protocol={"folds": 2}), folder / "run")
    results = study.load(folder / "run")
    return results, results.report(include_images=True).as_uri()


@pytest.fixture
def page(visit, grid):
    return visit(grid[1])


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    names = {f"a rather long name, number {number}": 1 + number / 10 for number in range(14)}
    table = to_table(simulate(names, np.random.default_rng(0), rows=40))
    return analysis.evaluate(table).report(tmp_path_factory.mktemp("many")).as_uri()


def test_the_first_screen_names_the_model_its_usual_score_and_what_to_beware_of(page, grid):
    results = grid[0]
    score = pd.read_csv(results.path / "tables/final-scores.csv").set_index("metric").loc["rmse"]
    model, good, sure, _ = page.locator("#answers strong").all_inner_texts()
    assert (model, good) == (first_column(page)[0], f"RMSE {score['value']:.0f} g")
    assert sure == f"{score['low']:.0f} to {score['high']:.0f}"
    assert "learned nothing" in page.inner_text("#notes")
    assert page.inner_text("#live").startswith("Finished. 4/4 trials, 8/8 folds")
    assert "By test CRPS it" in page.inner_text("#summary")
    assert sum(page.locator("#summary").bounding_box()[key] for key in ("y", "height")) < 600
    explained = page.inner_text("#results .terms")
    assert all(f"{term}:" in explained for term in ("RMSE", "CRPS", "NLL", "QP 20%", "cae", "gaussian"))
    assert "Scores on an external set (study test" in page.inner_text("#shift")


def test_keys_pass_through_a_tables_header_and_enter_and_space_sort(page):
    page.focus("#results th >> nth=0")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.evaluate("[document.activeElement.innerText, document.activeElement.ariaSort]") == [
        "Verdict",
        "ascending",
    ]
    before = page.evaluate("scrollY")
    page.keyboard.press("Space")
    assert page.evaluate("document.activeElement.ariaSort") == "descending"
    assert page.evaluate("new Promise(done => setTimeout(() => done(scrollY), 300))") == before
    page.keyboard.press("PageDown")
    page.wait_for_function("before => scrollY > before + 200", arg=before)


def test_all_follows_the_filters_and_a_reload_keeps_them(visit, grid):
    rmse, page = grid[0].summary().set_index(["pretraining", "output"])["rmse"], visit(grid[1])
    assert all("gaussian" in page.text_content(part) for part in ("#effects", "#grids", "#notes"))
    page.click("#filters button[value='output=gaussian']")
    page.click("nav a >> nth=2")
    for reloaded in (False, True):
        if reloaded:
            page.reload()
        assert not any("gaussian" in settled(page).text_content(part) for part in ("#effects", "#grids", "#notes"))
        cells = page.locator("#effects tr:has-text('RMSE') td").all_inner_texts()
        assert float(cells[4]) == pytest.approx(rmse["cae", "linear"] - rmse["none", "linear"], abs=0.51)
        assert cells[5:7] == ["", ""]
    page.evaluate("history.replaceState({hidden: ['backbone=mlp']}, '')")  # as an earlier, larger study left it
    page.reload()
    assert len(first_column(page)) == 4


def test_whole_numbers_keep_their_digits_and_the_worst_case_comes_first(page, grid):
    results = grid[0]
    assert "batch_size: 1024" in page.text_content("#best")
    cases = results.predictions().query(f"split == 'test' and fold == 0 and variant == '{results.verdict().winner}'")
    worst = cases.loc[(cases["y"] - cases["mean"]).abs().idxmax()]
    assert page.locator("#case-list tbody td").all_inner_texts()[:2] == [worst["id"], f"{worst['y']:.0f}"]
    assert page.inner_text("#galleries b >> nth=0") == worst["id"]
    listed = pd.read_csv(downloaded(page, "#case-list"), dtype={"Case": str})
    assert sorted(listed["Case"]) == sorted(cases["id"])
    page.click("#case-list th:has-text('Doubt')")
    page.click("#case-list tbody button >> nth=0")
    assert page.inner_text("#case b") == page.inner_text("#case-list .picked button")


def test_among_thousands_of_cases_the_largest_error_is_plotted(visit, tmp_path):
    table = pd.DataFrame({"y": np.random.default_rng(0).normal(size=6000), "mean": 0.0, "std": 1.0})
    table.loc[4321, ["y", "std"]] = 4566, 5000
    page = visit(analysis.evaluate(table, real=4566).report(tmp_path).as_uri())
    assert page.eval_on_selector("#cases .js-plotly-plot", "plot => Math.max(...plot.data[0].y)") == 4566
    assert page.inner_text("#case-list tbody td >> nth=0") == "4566.0"


def test_at_1280_px_no_column_is_cut_no_row_is_half_empty_and_all_downloads(page):
    assert page.evaluate(OVERFLOWING) == 0
    gaps = """[...document.querySelectorAll('.panels')].flatMap(row => {
        const boxes = [...row.children].map(each => each.getBoundingClientRect()).filter(box => box.width);
        const beside = box => boxes.filter(other => other.top === box.top);
        const ends = boxes.map(box => Math.max(...beside(box).map(other => other.right)));
        return ends.map(end => row.getBoundingClientRect().right - end);
    })"""
    assert max(page.evaluate(gaps)) < 2
    panels = page.locator(".scroll:visible, .js-plotly-plot:visible").count()
    assert page.locator("button:has-text('Download'):visible").count() == panels > 15
    table = pd.read_csv(downloaded(page, "#results"))
    assert list(table["Variant"][1:5]) == first_column(page)
    assert "RMSE (g)" in table


def test_on_a_phone_a_swipe_scrolls_the_page_and_names_stay(visit, grid):
    page = visit(grid[1], **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator("#risk .area").scroll_into_view_if_needed()
    area, before = page.locator("#risk .nsewdrag").bounding_box(), page.evaluate("scrollY")
    touch = page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 8]):
        point = {"x": area["x"] + 100 - 2 * step, "y": area["y"] + 200 - 20 * step}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("before => scrollY > before + 50", arg=before)
    assert page.eval_on_selector("#risk .js-plotly-plot", "plot => plot.layout.xaxis.range") == [0, 100]
    page.eval_on_selector("#results .scroll", "table => { table.scrollLeft = 300; }")
    page.focus("#results th >> nth=0")
    scrolled = page.eval_on_selector("#results .scroll", "table => table.scrollLeft")
    page.evaluate("drawAll()")
    assert page.eval_on_selector("#results .scroll", "table => table.scrollLeft") == scrolled > 0
    assert 0 <= page.locator("#results td >> nth=0").bounding_box()["x"] < 20
    assert page.evaluate("document.activeElement.innerText") == "Variant"
    pinned = page.locator("[data-key='Every score by subgroup scroll'] td:first-child").all_inner_texts()
    assert pinned == ["sex, F", "sex, M"]


def test_a_saved_figure_has_a_whole_legend_and_distinct_colours_also_from_the_dark_theme(visit, many):
    page = visit(many, color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 29)"
    page.evaluate("""() => {
        for (let box; (box = document.querySelector("#results input:not(:checked)")); ) box.click();
    }""")
    svg = downloaded(settled(page), "#risk").read_text()
    assert "rgb(20, 24, 29)" not in svg
    saved = page.context.new_page()
    saved.set_content(svg)
    frame, whole = saved.locator(".legend .bg").bounding_box(), saved.locator("svg").first.bounding_box()
    names = [each.bounding_box() for each in saved.locator(".legendtext").all()]
    assert len(names) == 16
    assert (
        max(box["y"] + box["height"] for box in names)
        <= frame["y"] + frame["height"]
        <= whole["y"] + whole["height"] + 1
    )
    strokes = saved.eval_on_selector_all(".legendlines path", "lines => lines.map(line => line.style.stroke)")
    assert len(set(strokes[:14])) == 14
    page.click("#theme")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


def test_freely_named_variants_have_filters_and_a_bound_is_named_so(visit, many):
    page = visit(many)
    page.click("#filters button >> nth=0")
    assert len(first_column(settled(page))) == 13
    names = page.eval_on_selector("#referral .js-plotly-plot", "plot => plot.data.map(line => line.name)")
    assert [name.rpartition(": ")[2] for name in names[:2]] == ["95&#37; bound", "seen"]


def test_a_table_without_validation_rows_or_probabilities_gets_only_true_statements(visit, tmp_path):
    rng = np.random.default_rng(0)
    rows = {"id": [*range(60)] * 2, "variant": ["ours"] * 60 + ["theirs"] * 60, "y": ["a", "b"] * 60}
    table = pd.DataFrame(rows).assign(predicted=rng.choice(["a", "b"], 120), confidence=rng.random(120))
    page = visit(analysis.evaluate(table).report(tmp_path).as_uri())
    text = page.inner_text("body")
    assert not re.search(
        r"order of validation|best on validation|study (test|export|dashboard|report)|Probability", text
    )
    assert "Reliability (the predictions have no probabilities)" in text
    assert "What referral can promise (thresholds need validation rows)" in text
    assert set(page.eval_on_selector("#cases .js-plotly-plot", "plot => plot.data[0].y")) == {0, 1}
    links = page.eval_on_selector_all("a", "links => links.map(link => link.hash)")
    assert links
    assert all(page.locator(target).is_visible() for target in links)


def test_a_figure_is_saved_whole_after_a_zoom_and_stays_whole_in_another_theme(page):
    def ticks(svg):
        return re.findall(r'class="[xy]tick"><text[^>]*>(.*?)</text>', svg)

    whole = ticks(downloaded(page, "#risk").read_text())
    area = page.locator("#risk .nsewdrag").bounding_box()
    page.mouse.move(area["x"] + 100, area["y"] + 50)
    page.mouse.down()
    page.mouse.move(area["x"] + 250, area["y"] + 150, steps=4)
    page.mouse.up()
    shown = "document.querySelector('#risk .js-plotly-plot').layout.xaxis.range[1]"
    page.wait_for_function(f"() => {shown} < 90")
    assert ticks(downloaded(page, "#risk").read_text()) == whole
    page.wait_for_timeout(400)  # or the drag would count as the first of two clicks
    page.mouse.dblclick(area["x"] + 100, area["y"] + 50, delay=30)
    page.wait_for_function(f"() => {shown} === 100")
    page.click("#theme")
    page.evaluate("drawAll()")
    assert settled(page).evaluate(shown) == 100
    assert ticks(downloaded(page, "#risk").read_text()) == whole
    assert "100" in whole


def test_the_dark_theme_prints_white_figures(visit, many):
    page = visit(many, color_scheme="dark")

    def brightness():
        return np.median(Image.open(io.BytesIO(page.locator("#risk .area").screenshot())).convert("L"))

    assert brightness() < 40
    page.emulate_media(media="print")
    assert brightness() == 255
    assert page.eval_on_selector("#risk .xtitle", "title => getComputedStyle(title).fill") == "rgb(29, 35, 42)"


def test_saved_tables_and_figures_name_their_units_spreads_and_variant(page, grid):
    label = page.inner_text("#single .focused")
    kept = pd.read_csv(downloaded(page, "#kept")).set_index("Variant")
    summary = grid[0].summary().set_index("variant").loc[page.input_value("#focus")]
    assert kept.loc[label, "The 20% kept, RMSE (g)"] == pytest.approx(summary["qp20"], abs=0.5)
    spread = kept.loc[label, "The 20% kept, RMSE (g), standard deviation over fits"]
    assert spread == pytest.approx(summary["qp20_sd"], abs=0.5)

    subgroups = pd.read_csv(downloaded(page, "#subgroups"))
    assert set(subgroups["Variant"]) == {label}
    assert (subgroups["RMSE (g), 95% interval from"] <= subgroups["RMSE (g)"]).all()
    assert "Bias, prediction less truth (g)" in subgroups
    assert "RMSE (g)" in list(pd.read_csv(downloaded(page, "#paper-tables"))["Score"])
    assert re.search(f"Predicted against true age: [^<]*{label}", downloaded(page, "#figure-1").read_text())
    assert "one standard deviation over folds" in downloaded(page, "#risk").read_text()

    for panel in ("#case-list", "#wide-tables", "#subgroups", "#kept"):
        table = pd.read_csv(downloaded(page, panel), dtype=str).drop(columns=["Truth", "Said"], errors="ignore")
        for name, cells in table.items():
            decimals = cells.str.extract(r"^-?[0-9]+\.?([0-9]*)$")[0].dropna()
            assert decimals.str.len().nunique() <= 1, name


def test_the_importances_of_a_real_search_name_the_setting_that_matters(visit, tmp_path):
    """A rate of 1e-7 learns nothing, and the weight decay is too small to count."""
    search = {"epochs": 2, "head_lr": {"low": 1e-7, "high": 1e-2, "log": True}, "lr": 1e-7}
    search["weight_decay"] = {"low": 1e-9, "high": 1e-8, "log": True}
    spec = small_spec(write_data(tmp_path), search=search, protocol={"trials": 20})
    run_inline(spec, tmp_path / "run")
    page = visit(study.load(tmp_path / "run").report().as_uri())
    bars = page.eval_on_selector("#importances .js-plotly-plot", "plot => plot.data[0]")
    assert bars["y"][np.argmax(bars["x"])] == "head_lr"
    assert sum(bars["x"]) == pytest.approx(1)
