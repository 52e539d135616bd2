import numpy as np
import pytest
from scipy import stats

from analysis.distributions.gaussian import GaussianPrediction
from analysis.metrics import guarantees
from analysis.predictions import Scored
from analysis.tasks import Regression
from tests.support.simulated import referral_on


@pytest.mark.parametrize(("rows", "level"), [(19, 0.9), (200, 0.9), (50, 0.75)])
def test_conformal_coverage_holds_for_a_model_that_is_far_too_sure(rows, level):
    rng, coverages = np.random.default_rng(0), []
    for _ in range(2000):
        y, ones = 3 * rng.standard_t(3, (rows, 2)), np.ones((rows, 2))
        scores = Regression().guarantees.nonconformity(Scored(y, GaussianPrediction(0 * ones, ones, ones)))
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
        seen = rng.random(100)
        thresholds = guarantees.threshold_sequence(
            seen, [(rng.random(100) < floor + slope * (1 - seen), seen)], 600, 0.9
        )
        trade_off = guarantees.trade_off(thresholds, sureness, wrong, 0.9)
        if (chosen := trade_off.choose(0.1)) is not None:
            found += 1
            broken += floor + slope * (1 - max(trade_off.thresholds[chosen], 0)) / 2 > 0.1
    assert broken / draws <= 0.1
    assert found / draws > 0.5 or floor


def test_bounds_are_clopper_pearson_in_a_fixed_sequence():
    confidence = np.arange(100.0)
    found = guarantees.trade_off(np.array([-np.inf, 50, 80]), confidence, confidence < 12, 0.95)
    every, _, strictest = (
        stats.binomtest(k, n, alternative="less").proportion_ci(0.95).high for k, n in ((12, 100), (0, 50), (0, 20))
    )
    assert found.bounds == pytest.approx([every, strictest, strictest])


def test_with_300_rows_half_of_the_cases_are_accepted_at_a_risk_of_5_percent():
    accepted, risks = np.array([referral_on(np.random.default_rng(seed), 300) for seed in range(400)]).T
    assert accepted.mean() >= 0.5
    assert np.mean(risks > 0.05) <= 0.05


def test_a_share_that_is_referred_has_a_bound_that_holds():
    rng, broken = np.random.default_rng(0), 0
    for _ in range(1000):
        confidence = rng.random(200)
        threshold = guarantees.share_threshold(confidence, np.ones(200, bool), 0.3)
        found = guarantees.trade_off(np.array([threshold]), confidence, rng.random(200) < 0.3 * (1 - confidence), 0.9)
        assert found.accepted[0] == 140
        broken += 0.15 * (1 - threshold) > found.bounds[0]
    assert broken <= 100
    assert guarantees.share_threshold(np.zeros(9), np.ones(9, bool), 0.9) == -np.inf


@pytest.mark.parametrize("positives", [59, 200])
def test_the_sensitivity_holds_at_its_confidence(positives):
    rng = np.random.default_rng(0)
    missed = [guarantees.sensitivity_threshold(rng.random(positives), 0.95, 0.95) for _ in range(3000)]
    assert 0.01 <= np.mean(np.array(missed) > 0.05) <= 0.058
    assert guarantees.sensitivity_threshold(rng.random(58), 0.95, 0.95) is None


@pytest.mark.parametrize("rows", [150, 1000])
def test_coverage_holds_for_a_class_of_3_percent(rows):
    rng, coverages = np.random.default_rng(0), []
    for _ in range(1500):
        y = (rng.random(rows) < 0.03).astype(int)
        thresholds, _ = guarantees.thresholds_by_class(rng.normal(3 * y), y, 2, 0.9)
        coverages.append(stats.norm.cdf(thresholds - [0, 3]))
    assert (np.mean(coverages, axis=0) >= 0.895).all()


def test_with_groups_coverage_holds_for_a_patient_and_not_for_an_image():
    """A fifth of the patients are hard, and have ten images each."""
    rng, found = np.random.default_rng(0), []
    for seed in range(300):
        hard = rng.random(200) < 0.2
        groups = np.repeat(np.arange(200), np.where(hard, 10, 1))
        scores = rng.normal(3 * hard[groups])
        found.append(
            stats.norm.cdf(
                guarantees.conformal_threshold(scores[guarantees.one_row_a_group(groups, seed)], 0.9) - np.array([0, 3])
            )
        )
    easy, difficult = np.mean(found, axis=0)
    assert 0.8 * easy + 0.2 * difficult >= 0.895
    assert (0.8 * easy + 2 * difficult) / 2.8 < 0.75


def test_calibration_takes_one_row_from_each_group():
    groups = np.repeat(np.arange(20), 3)
    assert list(groups[guarantees.one_row_a_group(groups, seed=0)]) == list(range(20))


def test_the_true_coverage_is_below_its_stated_lower_bound_as_often_as_that_says():
    rng = np.random.default_rng(0)
    coverages = np.array([guarantees.conformal_threshold(rng.random(40), 0.9) for _ in range(4000)])
    assert np.mean(coverages < guarantees.lowest_coverage(40, 0.9, 0.95)) == pytest.approx(0.05, abs=0.01)
