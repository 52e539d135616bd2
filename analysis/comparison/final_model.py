"""The predictions that describe what a study ships, as a variant of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from analysis.experiment import Cases, Experiment, SplitPrediction, VariantResult

NESTED = "each fold's own choice"


def final_result(experiment: Experiment, winner: VariantResult, finished: Sequence[VariantResult]) -> VariantResult:
    """The mixture of the winner's folds, as an export has it. It is the winner itself if there is nothing to combine.

    Where each row is tested once, that mixture has learned from all of them. Each is then predicted by the variant that
    its own fold's validation rows chose, as the overall choice has seen it too.
    """
    if experiment.crossed:
        return _nested(experiment, winner, finished)
    is_run = experiment.status is not None  # what another tool does with its folds is not known
    return (_combined(winner) if is_run and len(winner.parts("test")) > 1 else None) or winner


def _nested(experiment: Experiment, winner: VariantResult, finished: Sequence[VariantResult]) -> VariantResult:
    chosen = {
        fold: min(finished, key=lambda result: experiment.validation_rank(result, [fold])) for fold in winner.folds
    }
    if all(result is winner for result in chosen.values()):
        return winner
    functions = {result.confidence_function for result in chosen.values()}
    usual = experiment.task.prediction_type.confidence_functions[0]
    nested = replace(
        winner,
        label=NESTED,
        folds={fold: result.folds[fold] for fold, result in chosen.items()},
        fixed_confidence=functions.pop() if len(functions) == 1 else usual,
    )
    before = {fold: result.uncalibrated.folds[fold] for fold, result in chosen.items() if result.uncalibrated}
    if not before:
        return nested
    factors = {fold: result.calibration[fold] for fold, result in chosen.items()}
    return replace(nested, calibration=factors, uncalibrated=replace(nested, folds=before, uncalibrated=None))


def _combined(result: VariantResult) -> VariantResult | None:
    folds, splits = result.parts("test"), {}
    for split in ("validation", "test", "ood"):  # any other set is mixed when it is the test set
        parts = result.parts(split)
        if len(parts) == len(folds):
            splits[split] = _of_all_folds(parts)
    mixed = {split: part for split, part in splits.items() if part.prediction is not None}
    if "test" not in mixed:
        return None
    return replace(
        result,
        label=f"{result.label}, {len(folds)} folds combined",
        folds={0: mixed},
        fixed_confidence=result.confidence_function,
        uncalibrated=result.uncalibrated and _combined(result.uncalibrated),
    )


def _of_all_folds(parts: Mapping[int, SplitPrediction]) -> SplitPrediction:
    """The mixture has learned from each fold's validation rows, so there the folds' own predictions stand in."""
    first, predictions = next(iter(parts.values())), [part.prediction for part in parts.values()]
    if all(np.array_equal(part.cases.ids, first.cases.ids) for part in parts.values()):
        return SplitPrediction(first.cases, first.prediction.mixed(predictions))
    if first.cases.y is None:
        return SplitPrediction(first.cases, None)
    cases = Cases.pooled([part.cases for part in parts.values()])
    return SplitPrediction(cases, first.prediction.concatenate(predictions))
