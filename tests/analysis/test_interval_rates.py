"""Each kind of interval holds the truth as often as it says. `make bench NAME=intervals` has many more cells."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, gamma, norm

import analysis
from analysis.comparison.intervals import own_interval
from analysis.comparison.resampling import Resampled
from analysis.metrics.accuracy import ACCURACY, MAE
from tests.support.coverage import Design, coverage_and_width, wilson_width


@pytest.mark.parametrize(
    ("design", "names"),
    [
        (Design("classification", 100, images=10), ["sensitivity", "accuracy"]),
        (Design("classification", 200, folds=2, luck=0.1), ["specificity"]),
        (Design("classification", 200, folds=4, luck=0.1, crossed=True), ["roc_auc"]),
        (Design("multilabel", 100), ["sensitivity", "roc_auc"]),
        (Design("regression", 100, tails=0.6), ["rmse", "mae"]),
    ],
)
def test_an_interval_keeps_its_rate(design, names):
    for coverage, _ in coverage_and_width(design, names, draws=200, seed=0).values():
        assert coverage >= 0.93


def test_two_equally_good_fits_get_little_more_than_wilsons_width():
    design = Design("classification", 300, folds=2)
    _, width = coverage_and_width(design, ["sensitivity"], draws=60, seed=0)["sensitivity"]
    assert width < 1.3 * wilson_width(design.true_scores(["sensitivity"])["sensitivity"], 90)


@given(st.integers(2, 200), st.floats(0, 1))
def test_a_share_of_independent_rows_gets_clopper_and_pearsons_interval(rows, share):
    hits = round(share * rows)
    score = Resampled(hits / rows, np.ones(1), np.ones((1, 9)), rows, support=(rows, rows))
    interval = own_interval(score, ACCURACY)
    assert interval.low == pytest.approx(beta.ppf(0.025, hits, rows - hits + 1) if hits else 0)
    assert interval.high == pytest.approx(beta.ppf(0.975, hits + 1, rows - hits) if hits < rows else 1)


def test_a_mean_loss_gets_a_gamma_interval():
    draws = 2 + 0.3 * norm.ppf((np.arange(5000) + 0.5) / 5000)
    interval = own_interval(Resampled(2, np.ones(1), draws[None], 10**6, losses=(2, 0.2)), MAE)
    assert interval.low == pytest.approx(gamma.ppf(0.025, 4 / 0.09, scale=0.09 / 2), rel=1e-3)
    assert interval.high == pytest.approx(gamma.ppf(0.975, 2.3**2 / 0.18, scale=0.18 / 2.3), rel=1e-3)


def test_a_mistake_never_raises_the_lower_end():
    patient, lows = np.arange(400) // 10, []
    for missed in range(4):
        p = np.where((patient < 20) & (np.arange(400) >= missed), 0.9, 0.1)
        table = pd.DataFrame({"y": 1 * (patient < 20), "p_1": p, "p_0": 1 - p, "group": patient})
        lows.append(analysis.evaluate(table).scores().set_index("metric").low["sensitivity"])
    assert lows == sorted(lows, reverse=True)
    assert lows[0] == pytest.approx(0.025 ** (1 / 20))
