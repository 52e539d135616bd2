import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats
from sklearn import metrics as sk

import analysis
from analysis.distributions.gaussian import GaussianPrediction
from analysis.distributions.gaussian import gaussian_crps as crps
from analysis.metrics.accuracy import iou
from analysis.metrics.selective import LOWEST, choose_confidence
from analysis.predictions import ClassPrediction, Scored, softmax_response
from analysis.tasks import TASKS

METRICS = {name: task().metrics for name, task in TASKS.items()}
ROWS = st.lists(st.tuples(st.integers(0, 1), st.integers(0, 2)), min_size=1, max_size=6)


def gaussian(rows=60, targets=4, seed=0):
    rng = np.random.default_rng(seed)
    y, std = rng.random((rows, targets)) + np.arange(targets), rng.integers(1, 9, (rows, targets)) / 8
    return Scored(y, GaussianPrediction(y + rng.normal(0, std), std, std / 2))


def classes(rows=80, seed=0):
    rng = np.random.default_rng(seed)
    logs = special.log_softmax(rng.integers(0, 3, (rows, 3)) + np.array([0, 0.1, 0.2]), axis=1)
    return Scored(rng.integers(0, 3, rows), ClassPrediction.single(logs))


@given(ROWS)
def test_aurc_is_the_mean_over_all_orders_of_the_ties(rows):
    errors, confidence = map(np.array, zip(*rows, strict=True))
    orders = [list(o) for o in itertools.permutations(range(len(rows))) if (np.diff(confidence[list(o)]) <= 0).all()]
    brute = np.mean([np.mean(np.cumsum(errors[order]) / np.arange(1, len(rows) + 1)) for order in orders])
    assert analysis.aurc(errors, confidence) == pytest.approx(brute)


@given(ROWS, st.randoms(use_true_random=False))
def test_aurc_ignores_the_order_of_the_rows(rows, random):
    shuffled = random.sample(rows, len(rows))
    assert analysis.aurc(*zip(*rows, strict=True)) == analysis.aurc(*zip(*shuffled, strict=True))


def test_values_worked_by_hand():
    assert analysis.aurc([0, 1, 0], [3, 2, 1]) == pytest.approx((0 + 1 / 2 + 1 / 3) / 3)
    assert analysis.aurc([0, 1, 0, 0], [1, 1, 1, 1]) == 0.25  # a constant confidence earns nothing
    found = analysis.quantile_performance([0, 0, 0, 0], [1, 3, 5, 7], [1, 1, 2, 3], [0.01, 0.7, 1])
    assert found == pytest.approx(np.sqrt([5, 35 / 3, 21]))
    boxes = np.array([[0, 0, 2, 2]] * 3, float), np.array([[1, 1, 3, 3], [5, 5, 6, 6], [2, 2, 0, 0]], float)
    assert iou(*boxes) == pytest.approx([1 / 7, 0, 0])
    sure = ClassPrediction.single(np.array([[0, -800.0], [0, -800.0], np.log([0.7, 0.3])]))
    assert METRICS["classification"]["ece"](Scored(np.array([0, 1, 0]), sure)) == pytest.approx((1 + 0.3) / 3)


@pytest.mark.parametrize("arguments", [([0, 1], [1]), ([], []), ([0], [np.nan])])
def test_aurc_refuses_what_it_cannot_rank(arguments):
    with pytest.raises(ValueError, match="errors"):
        analysis.aurc(*arguments)


@given(st.integers(0, 1000), st.floats(0, 1))
def test_quantile_performance_follows_its_definition(seed, quantile):
    y, mean, std = gaussian(seed=seed).moments
    variance = (std**2).mean(axis=1)
    kept = variance <= np.quantile(variance, quantile)
    assert analysis.quantile_performance(y, mean, std, [quantile]) == pytest.approx(
        [np.sqrt(np.mean((y - mean)[kept] ** 2))]
    )


@pytest.mark.parametrize(("y", "mean", "std"), [(0, 0, 1), (3, -1, 0.5), (120, 131, 14)])
def test_crps_is_its_integral(y, mean, std):
    normal = stats.norm(mean, std)
    below = integrate.quad(lambda x: normal.cdf(x) ** 2, mean - 20 * std, y)[0]
    above = integrate.quad(lambda x: normal.sf(x) ** 2, y, mean + 20 * std)[0]
    assert crps(*np.array([y, mean, std], float)) == pytest.approx(below + above)


def test_metrics_agree_with_scipy_and_scikit_learn():
    scored = gaussian()
    y, mean, std = scored.moments
    low, high = stats.norm.interval(0.9, mean, std)
    expected = {
        "rmse": np.sqrt(sk.mean_squared_error(y, mean)),
        "mae": sk.mean_absolute_error(y, mean),
        "nll": -stats.norm.logpdf(y, mean, std).mean(),
        "coverage90": ((low <= y) & (y <= high)).mean(),
        "width90": (high - low).mean(),
        "qp20": analysis.quantile_performance(y, mean, std, [0.2])[0],
    }
    assert {name: METRICS["regression"][name](scored) for name in expected} == pytest.approx(expected)
    scored = classes()
    p, errors = np.exp(scored.prediction.log_probabilities), scored.errors
    expected = {
        "accuracy": sk.accuracy_score(scored.y, p.argmax(axis=1)),
        "nll": sk.log_loss(scored.y, p),
        "brier": sk.brier_score_loss(scored.y, p),
        "aurc": analysis.aurc(errors, scored.confidence),
        "excess_aurc": analysis.aurc(errors, scored.confidence) - analysis.aurc(errors, -errors),
    }
    assert {name: METRICS["classification"][name](scored) for name in expected} == pytest.approx(expected)


@given(st.integers(0, 1000))
def test_a_resample_scores_as_its_rows_would(seed):
    for task, scored in (("box", gaussian(seed=seed)), ("classification", classes(seed=seed))):
        rows = np.random.default_rng(seed).integers(len(scored.y), size=len(scored.y) + 7)
        drawn = Scored(
            scored.y[rows], type(scored.prediction)(*(each[rows] for each in vars(scored.prediction).values()))
        )
        counts = np.bincount(rows, minlength=len(scored.y))[None].astype(float)
        for metric in METRICS[task].values():
            assert metric.resampled(scored, counts)[0] == pytest.approx(metric(drawn))


def test_softmax_response_ranks_answers_whose_probability_rounds_to_one():
    assert softmax_response(special.log_softmax([[50.0, 0], [60, 0]], axis=1)) == pytest.approx([50, 60])


def test_the_confidence_function_is_the_one_that_ranks_best_and_never_a_constant():
    y, logs = np.array([0, 0, 1]), np.log([[0.6, 0.4], [0.7, 0.3], [0.9, 0.1]])
    assert choose_confidence([Scored(y, ClassPrediction.single(logs))]) == "sr"
    ensemble = ClassPrediction(logs, softmax_response(logs), np.array([0, 0, -1.0]), np.zeros(3))
    assert choose_confidence([Scored(y, ensemble)], LOWEST) == "std"


def test_outlier_detection_by_hand():
    table = pd.DataFrame(
        {"y": "a", "predicted": "a", "split": ["test", "test", "ood", "ood"], "confidence": [-1.0, -2, -2, -3]}
    )
    table.loc[0, "predicted"] = "b"
    found = analysis.evaluate(table).summary().loc[0, ["ood_auroc", "ood_auroc", "aupr_in", "aupr_out"]]
    assert list(found) == pytest.approx([3.5 / 4, 3.5 / 4, 5 / 6, 5 / 6])
