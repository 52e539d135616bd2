"""Thresholds are set in NumPy and applied in torch. Both must give the same figures, and those of the formulas."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from analysis.predictions import Scored
from analysis.tasks import TASKS
from trainables.estimates.classes import ClassEstimate
from trainables.estimates.findings import FindingsEstimate
from trainables.estimates.gaussian import GaussianEstimate

KINDS = {"regression": GaussianEstimate, "classification": ClassEstimate, "multilabel": FindingsEstimate}
ROWS, NAMES = 12, ["a", "b", "c"]
seeds, member_counts = st.integers(0, 2**31), st.integers(2, 6)


def outputs(seed, members):
    return np.random.default_rng(seed).normal(0, 3, (members, ROWS, len(NAMES)))


def estimate_of(task, members, chunk=2):
    return KINDS[task].of_members(lambda: torch.tensor(members).split(chunk))


@given(seeds, member_counts)
def test_members_mix_as_the_formulas_say(seed, count):
    members = outputs(seed, count)
    gaussian = estimate_of("regression", members).to_prediction()
    np.testing.assert_allclose(gaussian.mean, members.mean(0))
    np.testing.assert_allclose(gaussian.std_model, members.std(0))

    classes, shares = estimate_of("classification", members).to_prediction(), softmax(members, axis=2)
    np.testing.assert_allclose(np.exp(classes.log_probabilities), shares.mean(0))
    np.testing.assert_allclose(-classes.confidence_std, shares[:, range(ROWS), classes.predicted].std(0), atol=1e-12)

    findings = estimate_of("multilabel", members).to_prediction()
    np.testing.assert_allclose(expit(findings.log_odds), expit(members).mean(0))
    np.testing.assert_allclose(findings.std_model, expit(members).std(0), atol=1e-12)


@pytest.mark.parametrize("task", KINDS)
@given(seeds, member_counts, st.floats(0.3, 3))
def test_calibration_and_confidence_agree(task, seed, count, factor):
    estimate = estimate_of(task, outputs(seed, count)).with_constants([0.5, 1.0, 2.0])
    factors = [factor] * len(NAMES) if task == "regression" else [factor]
    in_torch, in_numpy = estimate.softened(factors), estimate.to_prediction().softened(factors)
    for name, values in vars(in_torch.to_prediction()).items():
        np.testing.assert_allclose(values, getattr(in_numpy, name), atol=1e-12, err_msg=name)
    for function in in_numpy.confidence_functions:
        np.testing.assert_allclose(in_torch.confidence(function), in_numpy.confidence(function), atol=1e-12)


@pytest.mark.parametrize("task", KINDS)
@given(seeds, member_counts)
def test_the_report_mixes_the_folds_as_an_export_does(task, seed, count):
    folds = [estimate_of(task, outputs(seed + fold, 3)).with_constants([0.5, fold, 2.0]) for fold in range(count)]
    predictions = [fold.to_prediction() for fold in folds]
    for name, values in vars(KINDS[task].mixed(folds).to_prediction()).items():
        np.testing.assert_allclose(getattr(predictions[0].mixed(predictions), name), values, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("task", KINDS)
@given(seeds, st.floats(0.2, 4))
def test_a_cards_coverage_is_that_of_the_answers(task, seed, threshold):
    estimate, rng = estimate_of(task, outputs(seed, 3)).with_constants([0.5, 1.0, 2.0]), np.random.default_rng(seed + 1)
    answer = {name: values.numpy() for name, values in estimate.answer(threshold, "sr").items()}
    if task == "regression":
        y = rng.normal(0, 3, (ROWS, len(NAMES)))
        held = ((answer["low"] <= y) & (y <= answer["high"])).all(axis=1)
    elif task == "classification":
        y = rng.integers(len(NAMES), size=ROWS)
        held = answer["set"][range(ROWS), y]
    else:
        y = np.eye(len(NAMES))[rng.integers(len(NAMES), size=ROWS)]
        held = answer["set"][y == 1]
    covered = TASKS[task](NAMES).guarantees.covers(Scored(y, estimate.to_prediction()), threshold)
    np.testing.assert_array_equal(covered, held)
