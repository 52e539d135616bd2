import numpy as np
import pytest
from scipy import stats

from analysis.metrics import guarantees
from analysis.predictions import GaussianPrediction, Scored
from analysis.tasks import Regression


@pytest.mark.parametrize(("rows", "level"), [(19, 0.9), (200, 0.9), (50, 0.75)])
def test_conformal_coverage_holds_for_a_model_that_is_far_too_sure(rows, level):
    rng, coverages = np.random.default_rng(0), []
    for _ in range(2000):
        y, ones = 3 * rng.standard_t(3, (rows, 2)), np.ones((rows, 2))
        scores = Regression().nonconformity(Scored(y, GaussianPrediction(0 * ones, ones, ones)))
        coverages.append(guarantees.conformal_threshold(scores, level))
    exact = (2 * stats.t.cdf(np.array(coverages) / 3, 3) - 1) ** 2  # both targets inside
    assert level - 0.005 <= exact.mean() <= level + 1 / (rows + 1) + 0.005


def test_too_few_rows_give_no_finite_threshold():
    assert guarantees.conformal_threshold(np.arange(8.0), 0.9) == np.inf
    assert guarantees.conformal_threshold(np.arange(9.0), 0.9) == 8


@pytest.mark.parametrize(("slope", "floor"), [(0.3, 0.0), (0.0, 0.105), (0.05, 0.09)])
def test_the_referral_bound_holds(slope, floor):
    """A case of sureness s in 0..1 is wrong with probability floor + slope (1 - s)."""
    rng, broken, found, draws = np.random.default_rng(0), 0, 0, 1500
    for _ in range(draws):
        sureness = rng.random(600)
        wrong = rng.random(600) < floor + slope * (1 - sureness)
        trade_off = guarantees.trade_off(guarantees.candidate_thresholds(rng.random(100)), sureness, wrong, 0.9)
        if (chosen := trade_off.choose(0.1)) is not None:
            found += 1
            broken += floor + slope * (1 - max(trade_off.thresholds[chosen], 0)) / 2 > 0.1
    assert broken / draws <= 0.1
    assert found / draws > 0.5 or floor


def test_bounds_are_clopper_pearson_corrected_for_their_number():
    sureness = np.arange(100.0)
    found = guarantees.trade_off(np.array([-np.inf, 50, 1000]), sureness, sureness < 7, 0.95)
    exact = [stats.binomtest(k, n, alternative="less").proportion_ci(1 - 0.05 / 3).high for k, n in ((7, 100), (0, 50))]
    assert found.bounds == pytest.approx([*exact, 1])


def test_calibration_takes_one_row_from_each_of_half_the_groups():
    groups = np.repeat(np.arange(20), 3)
    calibration, scoring = guarantees.halve(groups, seed=0)
    assert len(calibration) == len(set(groups[calibration])) == 10
    assert len(scoring) == 30
    assert not set(groups[calibration]) & set(groups[scoring])
