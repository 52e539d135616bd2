"""The scores that a journal asks for, against scikit-learn's, and their intervals against a known truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

import analysis
from analysis.comparison.intervals import own_interval, range_factor
from analysis.comparison.operating_points import thresholds
from analysis.comparison.resampling import Resampler
from analysis.distributions.gaussian import GaussianPrediction
from analysis.metrics.calibration import perfect_ece, temperature
from analysis.predictions import ClassPrediction, Scored
from analysis.tasks import Classification, Regression
from analysis.tasks.diagnostic_plots import RISKS, net_benefit

SEEDS = st.integers(0, 2**16)
BINARY = Classification(["benign", "malignant"]).described({}, None, False)


def resampled(task, scored, counts):
    return {name: metric.resampled(scored, counts[None].astype(float))[0] for name, metric in task.every_metric.items()}


@given(SEEDS, st.integers(2, 4))
def test_a_resample_of_a_classifier_scores_as_scikit_learn_scores_it(seed, classes):
    rng = np.random.default_rng(seed)
    y = np.arange(90) % classes
    logits = (np.eye(classes)[y] + rng.normal(size=(90, classes))).round(1)[
        rng.integers(30, size=90) // classes * classes + y
    ]  # with ties
    p, counts = softmax(logits, axis=1), rng.integers(1, 4, 90)
    task = Classification([str(each) for each in range(classes)]).described({}, None, ordered=True)
    prediction = ClassPrediction.single(np.log(p))
    found = resampled(task, Scored(y, prediction), counts)
    y, p, odds = (np.repeat(each, counts, axis=0) for each in (y, p, prediction.log_odds(1)))
    said, average = p.argmax(1), "binary" if classes == 2 else "macro"
    kinds, scores = (y, odds) if classes == 2 else (np.eye(classes)[y], p)
    others = [(y != each, said != each) for each in ([1] if classes == 2 else range(classes))]
    expected = {
        "roc_auc": reference.roc_auc_score(kinds, scores),
        "average_precision": reference.average_precision_score(kinds, scores),
        "balanced_accuracy": reference.balanced_accuracy_score(y, said),
        "sensitivity": reference.recall_score(y, said, average=average),
        "specificity": np.mean([reference.recall_score(*each) for each in others]),
        "ppv": reference.precision_score(y, said, average=average, zero_division=0),
        "npv": np.mean([reference.precision_score(*each) for each in others]),
        "f1": reference.f1_score(y, said, average=average),
        "kappa": reference.cohen_kappa_score(y, said, weights="quadratic"),
    }
    if classes > 2:
        expected["roc_auc[2]"] = reference.roc_auc_score(y == 2, p[:, 2])
    else:
        expected["calibration_slope"] = LogisticRegression(C=1e9, tol=1e-9).fit(odds[:, None], y).coef_[0, 0]
        assert expit(odds + found["calibration_intercept"]).mean() == pytest.approx(y.mean(), abs=1e-5)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_augrc_is_the_area_under_the_share_of_all_cases_that_are_accepted_and_wrong():
    rng = np.random.default_rng(0)
    scored = Scored(rng.integers(2, size=50), ClassPrediction.single(log_softmax(rng.normal(size=(50, 2)), axis=1)))
    risk = np.r_[0, scored.errors[np.argsort(-scored.confidence)].cumsum() / 50]
    assert BINARY.clinical["augrc"](scored) == pytest.approx(np.trapezoid(risk, dx=1 / 50))


@given(SEEDS)
def test_a_resample_of_a_regression(seed):
    rng = np.random.default_rng(seed)
    y, counts = rng.normal(100, 9, (40, 1)), rng.integers(0, 4, 40)
    mean = y + rng.normal(2, 3, (40, 1))
    found = resampled(Regression(["age"]), Scored(y, GaussianPrediction(mean, y * 0 + 1, y * 0)), counts)
    errors = np.repeat((mean - y)[:, 0], counts)
    assert found["r2"] == pytest.approx(reference.r2_score(y, mean, sample_weight=counts))
    assert [found[name] for name in ("agreement_low", "bias", "agreement_high")] == pytest.approx(
        errors.mean() + np.array([-1.96, 0, 1.96]) * errors.std(ddof=1)
    )


def patients(rng, groups, size, prevalence=0.15):
    """Images of one patient share its class and most of its noise."""
    y = np.repeat(rng.random(groups) < prevalence, size).astype(int)
    odds = 2 * (2 * y - 1 + 0.8 * np.repeat(rng.normal(size=groups), size) + 0.6 * rng.normal(size=len(y)))
    return Scored(y, ClassPrediction.single(log_softmax(np.c_[0 * odds, odds], axis=1))), np.arange(len(y)) // size


@pytest.mark.parametrize(("groups", "size"), [(150, 1), (100, 5)])
def test_every_interval_of_a_classifier_keeps_its_rate(groups, size):
    rng, draws = np.random.default_rng(0), 150
    metrics = {name: metric for name, metric in BINARY.every_metric.items() if metric.label}
    truth, covered = resampled(BINARY, patients(rng, 200_000, 1)[0], np.ones(200_000)), dict.fromkeys(metrics, 0)
    for _ in range(draws):
        scored, group = patients(rng, groups, size)
        for name, score in Resampler(group).score([scored], metrics).items():
            found = own_interval(score, metrics[name], BINARY.unseen_mistakes)
            covered[name] += found.low <= truth[name] <= found.high
    assert {name: hits for name, hits in covered.items() if hits / draws < 0.9} == {}


def test_every_interval_of_a_regression_keeps_its_rate():
    def sample(groups, size):
        y, std = (
            np.repeat(each, size)[:, None] for each in (rng.normal(50, 10, groups), np.exp(rng.normal(1, 0.3, groups)))
        )
        noise = 0.8 * np.repeat(rng.normal(size=groups), size)[:, None] + 0.6 * rng.normal(size=y.shape)
        return Scored(y, GaussianPrediction(y + 1 + std * noise, std, 0 * std))

    rng, task = np.random.default_rng(0), Regression(["age"])
    truth, covered = resampled(task, sample(200_000, 1), np.ones(200_000)), dict.fromkeys(task.every_metric, 0)
    for _ in range(200):
        for name, score in Resampler(np.arange(600) // 3).score([sample(200, 3)], task.every_metric).items():
            found = own_interval(score, task.every_metric[name])
            covered[name] += found.low <= truth[name] <= found.high
    assert {name: hits for name, hits in covered.items() if hits < 180} == {}


def test_intervals_keep_their_rate_where_every_row_is_tested_once():
    """Least squares, which learns. The truth is the mean error of its five fits on new rows."""
    rng, covered, fold = np.random.default_rng(0), 0, np.arange(200) % 5
    metrics = {"rmse": Regression().metrics["rmse"]}
    for _ in range(300):
        x, y = rng.normal(size=(200, 10)), rng.normal(size=(200, 1))
        fits = np.array([np.linalg.lstsq(x[fold != k], y[fold != k, 0])[0] for k in range(5)])
        said = GaussianPrediction((x * fits[fold]).sum(axis=1, keepdims=True), 1 + 0 * y, 0 * y)
        found = own_interval(Resampler(np.arange(200), fold).score([Scored(y, said)], metrics)["rmse"], metrics["rmse"])
        covered += found.low <= np.sqrt(1 + (fits**2).sum(axis=1).mean()) <= found.high
    assert covered / 300 >= 0.925


@pytest.mark.parametrize(("freedom", "variants"), [(1, 3), (2, 6), (8.5, 24), (499, 72)])
def test_the_critical_value_is_the_studentised_ranges(freedom, variants):
    assert range_factor(freedom, variants) == pytest.approx(
        stats.studentized_range.ppf(0.95, variants, freedom) / 2**0.5, rel=2e-3
    )


def test_thresholds_and_net_benefit_by_hand():
    odds, positive = np.arange(20.0), np.isin(np.arange(20), [3, *range(11, 20)])
    assert thresholds(odds, positive) == {
        "Youden's": 10.5,
        "sensitivity 90%": 10.5,
        "sensitivity 95%": 2.5,
        "specificity 90%": 9.5,
        "specificity 95%": 10.5,
    }
    assert net_benefit(positive, odds / 20 + 0.001)[RISKS == 0.25] == pytest.approx(9 / 20 - 6 / 20 / 3)


def test_operating_points_are_set_on_validation_rows_and_the_report_names_the_positive_class(tmp_path):
    y = np.arange(200) % 2
    tables = [
        pd.DataFrame({"y": np.array(["ill", "normal"])[1 - y], "split": split, "p_ill": p, "p_normal": 1 - p})
        for split, p in (("validation", 0.6 + 0.2 * y), ("test", 0.3 + 0.3 * y))
    ]
    found = analysis.evaluate(pd.concat(tables))
    found.report(tmp_path)
    points = pd.read_csv(tmp_path / "tables/winner-operating-points.csv", index_col=0)
    assert points.loc["Youden's", "Sensitivity"] == "0.000 (0.000 to 0.036)"
    assert points.loc["likeliest class", "Sensitivity"] == "1.000 (0.964 to 1.000)"
    assert "The positive class is 'ill'" in str(found.verdict())
    assert "'normal'" in str(analysis.evaluate(pd.concat(tables), positive="Normal").verdict())
    scores = found.scores().set_index("metric")["value"]
    assert dict(scores) == pytest.approx(dict(found.summary().loc[0, scores.index]), nan_ok=True)


def test_a_temperature_undoes_overconfidence_and_a_perfect_models_ece_is_known():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 2, 20_000)
    y = (rng.random(20_000) < expit(odds)).astype(int)
    scored = Scored(y, ClassPrediction.single(log_softmax(np.c_[0 * odds, 3 * odds], axis=1)))
    assert temperature(scored) == pytest.approx(3, rel=0.04)
    perfect = Scored(y, scored.prediction.softened([3]))
    seen = np.mean([BINARY.metrics["ece"](perfect[rows]) for rows in np.split(np.arange(20_000), 100)])
    assert np.mean([perfect_ece(perfect[rows], 2000) for rows in np.split(np.arange(4000), 20)]) == pytest.approx(
        seen, rel=0.08
    )


def test_grades_with_names_need_their_order():
    table = pd.DataFrame(
        {"y": ["none", "mild", "severe"] * 4, "predicted": ["mild", "mild", "severe"] * 4, "confidence": 1.0}
    )
    with pytest.raises(ValueError, match=r"order of .* is not known"):
        analysis.evaluate(table, ordered=True)
    expected = reference.cohen_kappa_score([0, 1, 2], [1, 1, 2], weights="quadratic")
    assert analysis.evaluate(table, ordered=["none", "mild", "severe"]).summary()["kappa"][0] == pytest.approx(expected)


def test_a_listed_grade_that_does_not_occur_keeps_its_place():
    table = pd.DataFrame({"y": [0, 1, 4, 4], "predicted": [1, 1, 4, 1], "confidence": 1.0})
    expected = reference.cohen_kappa_score(table["y"], table["predicted"], weights="quadratic", labels=range(5))
    assert analysis.evaluate(table, ordered=range(5)).summary()["kappa"][0] == pytest.approx(expected)


@pytest.mark.parametrize(
    "names",
    [
        ("Demented", "NonDemented"),
        ("glaucoma", "nonglaucoma"),
        ("DR", "No_DR"),
        ("abnormal", "normal"),
        ("malignant", "benign"),
        ("1", "0"),
        ("+", "-"),
        ("COVID", "NonCovid19"),
    ],
)
def test_the_positive_class_is_guessed_from_the_names_in_either_order(names):
    for order in (names, names[::-1]):
        assert order[Classification(order).described({}, None, False).positive] == names[0]
