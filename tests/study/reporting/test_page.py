"""The page, in a real browser."""

from pathlib import Path

import numpy as np
import pytest

import analysis
import study
from analysis.long_table import to_table
from analysis.metrics.accuracy import iou
from tests.support.browser import click_a_point, curves, first_column, settled
from tests.support.inline import run_inline
from tests.support.samples import small_spec, write_data
from tests.support.simulated import simulate

HOSTILE = ["<script>window.hacked=1</script>", "=1+1", "a_b%{x}", "<b>bold</b><!--"]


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
        page.click("#risk button")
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
    said = test[(test["id"] == page.inner_text("#case b")) & (test["variant"] == page.input_value("#focus"))]
    assert f"IoU {iou(truth[None], said['mean'].to_numpy()[None, :4])[0]:.2f}" in page.inner_text("#case")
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
