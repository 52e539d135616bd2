import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from analysis.blend import PICKS, blend_of, greedy_picks, members_in_words
from analysis.distributions.gaussian import GaussianPrediction
from analysis.experiment import Cases, SplitPrediction, VariantResult
from analysis.predictions import ClassPrediction, FindingsPrediction, Scored
from analysis.tasks import TASKS

REGRESSION = TASKS["regression"](["y"])


def gaussian(mean):
    mean = np.reshape(mean, (-1, 1)).astype(float)
    return GaussianPrediction(mean, np.ones_like(mean), np.zeros_like(mean))


def cases(y, name, rows_in_group=1):
    ids = np.array([f"{name}{row}" for row in range(len(y))], dtype=object)
    return Cases(ids, ids[np.arange(len(y)) // rows_in_group], y)


def noisy_variants(rng, spreads, rows, folds=1, crossed=False, rows_in_group=1):
    """The truth is 0, and each variant errs by noise of its own, which the rows of a group share."""

    def part(name, spread):
        errors = np.repeat(rng.normal(0, spread, rows // rows_in_group), rows_in_group)
        return SplitPrediction(cases(np.zeros((rows, 1)), name, rows_in_group), gaussian(errors))

    return [
        VariantResult(
            f"v{number}",
            f"v{number}",
            {fold: {"validation": part(f"v{fold}-", spread), "test": part("t", spread)} for fold in range(folds)},
            crossed=crossed,
        )
        for number, spread in enumerate(spreads)
    ]


def test_opposite_errors_are_mixed_in_the_ratio_that_cancels_them():
    losses = GaussianPrediction.mixture_losses([gaussian([1]), gaussian([-2]), gaussian([5])], np.zeros((1, 1)))
    assert greedy_picks(losses, 3, np.ones(1, bool)) == [0, 1, 0]


@given(st.integers(0, 10**6))
def test_the_mixture_is_no_worse_than_its_best_member_and_near_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=60)
    logits = [rng.uniform(0, 2) * np.eye(3)[y] + rng.normal(size=(60, 3)) for _ in range(3)]
    members = [ClassPrediction.single(log_softmax(own, axis=1)) for own in logits]

    def nll(picks):
        return -ClassPrediction.mixed([members[pick] for pick in picks]).log_probabilities[np.arange(60), y].mean()

    found = nll(greedy_picks(ClassPrediction.mixture_losses(members, y), 3, np.ones(60, bool)))
    assert found <= min(nll([place]) for place in range(3)) + 1e-12
    assert found <= min(map(nll, itertools.combinations_with_replacement(range(3), PICKS))) + 0.005


def test_findings_are_mixed_by_their_nll_where_they_are_known():
    rng = np.random.default_rng(0)
    y = np.where(rng.random((40, 2)) < 0.2, np.nan, rng.integers(2, size=(40, 2)))
    members = [FindingsPrediction(rng.normal(size=(40, 2)), np.zeros((40, 2)), np.zeros((40, 2))) for _ in range(2)]
    losses = FindingsPrediction.mixture_losses(members, y)(np.array([[0.75, 0.25]]))
    probability = 1 / (1 + np.exp(-FindingsPrediction.mixed([*[members[0]] * 3, members[1]]).log_odds))
    assert losses[0] == pytest.approx(-np.nansum(y * np.log(probability) + (1 - y) * np.log1p(-probability), axis=1))


def test_unlike_variants_gain_and_a_poor_one_is_left_out():
    variants = noisy_variants(np.random.default_rng(0), [1, 1, 30], rows=2000)
    blend = blend_of(variants, REGRESSION, 0)
    assert set(blend.blend[0]) == {"v0", "v1"}
    assert REGRESSION.metrics["rmse"](blend.by_fold("test")[0]) == pytest.approx(0.5**0.5, rel=0.06)
    assert sorted(members_in_words(blend, variants).split(" and ")) == ["50% v0", "50% v1"]


@pytest.mark.parametrize("rows_in_group", [1, 5])
def test_its_validation_score_is_not_flattered_by_the_choice(rows_in_group):
    """With 40 equal variants and 20 groups, the chosen mixture has under half its true error on those very rows."""
    rng, errors = np.random.default_rng(0), {"validation": [], "test": [], "chosen": []}
    for seed in range(40):
        variants = noisy_variants(rng, [1] * 40, rows=20 * rows_in_group, rows_in_group=rows_in_group)
        blend, by_id = blend_of(variants, REGRESSION, seed), {variant.id: variant for variant in variants}
        for split in ("validation", "test"):
            errors[split].append(blend.by_fold(split)[0].errors.mean())
        members = [
            by_id[name].folds[0]["validation"].prediction for name, n in blend.blend[0].items() for _ in range(n)
        ]
        errors["chosen"].append(np.mean(GaussianPrediction.mixed(members).mean ** 2))
    validation, test, chosen = map(np.mean, errors.values())
    assert chosen < 0.5 * test
    assert 0.85 * test < validation < 1.3 * test


@pytest.mark.parametrize("crossed", [False, True])
def test_no_test_row_has_a_say_in_the_weights(crossed):
    """Where every row is tested once, the other folds' validation rows are test rows."""
    variants = noisy_variants(np.random.default_rng(1), [1, 1, 1], rows=50, folds=3, crossed=crossed)
    before = blend_of(variants, REGRESSION, 0).blend[0]
    for fold, parts in variants[0].folds.items():
        for split in ["test", "validation"] if crossed and fold else ["test"]:
            parts[split] = SplitPrediction(parts[split].cases, gaussian(np.full(50, 100)))
    assert blend_of(variants, REGRESSION, 0).blend[0] == before


def test_a_blend_of_calibrated_variants_is_calibrated_itself():
    variants = [own.calibrated(REGRESSION) for own in noisy_variants(np.random.default_rng(2), [3, 3], rows=3000)]
    test = blend_of(variants, REGRESSION, 0).folds[0]["test"]
    assert REGRESSION.metrics["coverage90"](Scored(test.cases.y, test.prediction)) == pytest.approx(0.9, abs=0.025)
