"""Student's t and quantiles: their scores against SciPy and numerical integration, and torch against NumPy."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import analysis
import study
from analysis.distributions.gaussian import GaussianPrediction
from analysis.distributions.quantiles import QuantilePrediction
from analysis.distributions.student import StudentPrediction
from analysis.metrics.guarantees import conformal_threshold
from analysis.predictions import Scored
from analysis.tasks import TASKS
from trainables.errors import TrainingError

LEVELS = np.array([0.05, 0.3, 0.5, 0.9])


def one(value):
    return np.array([[float(value)]])


def student(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    mean, scale, freedom = rng.normal(size=(rows, 2)), rng.uniform(0.5, 2, (rows, 2)), rng.uniform(1.5, 9, (rows, 2))
    return StudentPrediction.of(mean, scale, freedom, scale / 3), mean + scale * rng.standard_t(freedom)


def quantiles(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    values = np.cumsum(rng.uniform(0.1, 2, (rows, 2, 4)), axis=2)
    prediction = QuantilePrediction.of(LEVELS, values, np.full((rows, 2), 0.1), np.tile([1.0, 3.0], (rows, 1)))
    knots = np.array([prediction.quantile(level) for level in (np.arange(500) + 0.5) / 500])
    return prediction, np.take_along_axis(knots, rng.integers(500, size=(1, rows, 2)), axis=0)[0]


def integrated_crps(cdf, y, points=()):
    edges = [-np.inf, *sorted({y, *points}), np.inf]
    pieces = itertools.pairwise(edges)
    return sum(integrate.quad(lambda x: (cdf(x) - (x >= y)) ** 2, low, high)[0] for low, high in pieces)


@given(st.floats(-20, 20), st.floats(0.1, 5), st.floats(1.2, 300))
def test_students_t_agrees_with_scipy(y, scale, freedom):
    own, known = StudentPrediction.of(one(1), one(scale), one(freedom), one(0)), stats.t(freedom, 1, scale)
    assert own.nll(one(y)).item() == pytest.approx(-known.logpdf(y))
    assert [end.item() for end in own.interval(0.9)] == pytest.approx(known.interval(0.9))
    assert own.crps(one(y)).item() == pytest.approx(integrated_crps(known.cdf, y, [1]), rel=1e-5)
    assert own.std.item() == pytest.approx(stats.t(max(freedom, 2.1), 1, scale).std())


@given(st.floats(-8, 12), st.lists(st.floats(0.05, 3), min_size=4, max_size=4))
def test_quantiles_agree_with_integration_of_their_distribution_function(y, gaps):
    knots = np.cumsum(gaps)
    lower, upper = 0.05 * gaps[1] / 0.25, 0.1 * gaps[3] / 0.4

    def cdf(x):
        if x < knots[0]:
            return 0.05 * np.exp((x - knots[0]) / lower)
        return 1 - 0.1 * np.exp((knots[-1] - x) / upper) if x > knots[-1] else np.interp(x, knots, LEVELS)

    own = QuantilePrediction.of(LEVELS, knots[None, None], one(0), one(1))

    def moment(function):
        edges = [-np.inf, *knots, np.inf]
        pieces = itertools.pairwise(edges)
        return sum(integrate.quad(lambda x: function(x) * np.exp(-own.nll(one(x)).item()), *ends)[0] for ends in pieces)

    assert moment(lambda x: x < knots[1]) == pytest.approx(0.3)
    assert moment(lambda x: 1) == pytest.approx(1)
    assert moment(lambda x: x) == pytest.approx(own.mean.item())
    assert moment(lambda x: (x - own.mean.item()) ** 2) == pytest.approx(own.std.item() ** 2)
    assert own.crps(one(y)).item() == pytest.approx(integrated_crps(cdf, y, knots), rel=1e-6)
    for level in (0.01, 0.05, 0.4, 0.99):
        assert cdf(own.quantile(level).item()) == pytest.approx(level)


@pytest.mark.parametrize("make", [student, quantiles])
def test_a_right_distribution_covers_its_level_and_calibration_finds_a_wrong_scale(make):
    prediction, y = make(4000)
    task = TASKS["regression"](["a", "b"])
    assert task.metrics["coverage90"](Scored(y, prediction)) == pytest.approx(0.9, abs=0.012)
    assert task.fit_calibration(Scored(y, prediction.softened([0.5, 2]))) == pytest.approx([2, 0.5], rel=0.08)
    assert task.metrics["nll"](Scored(y, prediction)) < task.metrics["nll"](Scored(y, prediction.for_blend())) - 0.03


@pytest.mark.parametrize("make", [student, quantiles])
def test_conformal_intervals_hold_their_level_however_wrong_the_model_is(make):
    (prediction, y), guarantees = make(8000), TASKS["regression"](["a", "b"]).guarantees
    scored = Scored(y, prediction.softened([0.4, 0.7]))
    rule = guarantees.conformal_threshold(scored[:4000], 0.8)
    low, high = scored[4000:].prediction.conformal_interval(rule)
    inside = ((low <= y[4000:]) & (y[4000:] <= high)).all(axis=1)
    assert inside.mean() == pytest.approx(0.8, abs=0.025)
    assert (inside == guarantees.covers(scored[4000:], rule)).all()


def test_one_targets_interval_is_romanos():
    prediction, y = quantiles()
    single = QuantilePrediction.of(
        np.array([0.05, 0.95]), prediction.quantiles[:, :1, ::3], y[:, :1] * 0, 7 + y[:, :1] * 0
    )
    low, high = single.quantiles[:, 0].T
    margin = conformal_threshold(np.maximum(low - y[:, 0], y[:, 0] - high), 0.9)
    rule = TASKS["regression"](["a"]).guarantees.conformal_threshold(Scored(y[:, :1], single), 0.9)
    np.testing.assert_allclose(single.conformal_interval(rule)[1][:, 0], np.maximum(high + margin, (low + high) / 2))


@pytest.mark.parametrize("make", [student, quantiles])
def test_torch_mixes_softens_and_answers_as_numpy_does(make):
    folds, values = [make(seed=seed)[0] for seed in range(3)], torch.zeros(1, 2)
    returned = study.StudentT(values, 1.0, 3.0) if make is student else study.Quantiles((0.1, 0.9), values[:, None])
    kind = type(returned.estimate())
    expected = folds[0].mixed(folds).softened([1.5, 0.5])
    estimate = kind.mixed([kind.of_prediction(fold) for fold in folds]).softened([1.5, 0.5])
    for name, field in vars(estimate.to_prediction()).items():
        np.testing.assert_allclose(field, getattr(expected, name), err_msg=name)
    rule = expected.conformal_rule(0.3, 0.8)
    answer = estimate.answer(rule, "variance")
    np.testing.assert_allclose([answer["low"].numpy(), answer["high"].numpy()], expected.conformal_interval(rule))
    assert list(answer) == list(estimate.explained())


def test_a_mixture_has_the_mean_and_the_variance_of_its_parts():
    equal_tails = [StudentPrediction.of(one(mean), one(2), one(4), one(0)) for mean in (0, 6)]
    for folds in (equal_tails, [quantiles(seed=seed)[0] for seed in (0, 1)]):
        mixed, (first, second) = folds[0].mixed(folds), folds
        variance = (first.std**2 + second.std**2) / 2 + (first.mean - second.mean) ** 2 / 4
        assert type(mixed) is type(first)
        np.testing.assert_allclose(mixed.std**2, variance)
        np.testing.assert_allclose(mixed.mean, (first.mean + second.mean) / 2)


def test_rows_of_unlike_distributions_keep_their_own_scores_when_they_are_pooled():
    parts = [Scored(y, own) for own, y in (student(5), quantiles(6))]
    parts.append(Scored(parts[0].y, GaussianPrediction.like(parts[0].prediction)))
    order = np.random.default_rng(0).permutation(16)
    pooled = Scored.pooled(parts)[order]
    for score in (lambda own: own.prediction.nll(own.y), lambda own: own.prediction.interval(0.9)[0]):
        np.testing.assert_allclose(score(pooled), np.concatenate([score(part) for part in parts])[order])


@pytest.mark.parametrize("make", [student, quantiles])
def test_a_table_of_them_is_scored_as_they_are(make):
    (prediction, y), task = make(), TASKS["regression"](["a", "b"])
    table = pd.DataFrame(task.tables.long_columns(y, prediction)).assign(id=np.arange(400) // 2)
    summary = analysis.evaluate(table, real="y").summary().iloc[0]
    for name in ("nll", "crps", "width90"):
        assert summary[name] == pytest.approx(task.metrics[name](Scored(y, prediction)))
    with pytest.raises(ValueError, match=r"row 0.*above"):
        analysis.evaluate(table.assign(**{table.columns[-2]: -5.0}), real="y")


def test_quantiles_that_cross_or_tie_are_put_in_order_and_bad_levels_are_refused():
    prediction = study.Quantiles([0.1, 0.5, 0.9], torch.tensor([[[2.0, 0.0, 0.0]]])).estimate().to_prediction()
    assert prediction.quantiles.ravel() == pytest.approx([0, 0, 2], abs=1e-5)
    assert np.isfinite(prediction.nll(one(1))).all()
    for levels in ([0.5], [0.9, 0.1], [5, 95], [0.5, 0.5], [0, 0.5]):
        with pytest.raises(TrainingError, match="levels"):
            study.Quantiles(levels, torch.zeros(1, 1, len(levels))).estimate()
