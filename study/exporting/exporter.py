"""Builds a predictor from a run: the folds' weights, a check for unfamiliar images, and calibrated thresholds."""

import math
import os
from pathlib import Path

import numpy as np

from analysis.comparison.comparison import Comparison
from analysis.experiment import Cases, VariantResult
from analysis.metrics import guarantees
from analysis.predictions import Integers, Scored
from search_spaces.errors import InputError, count, suggest
from search_spaces.outputs import check_output
from search_spaces.schema import Spec
from study.data.dataset import Dataset
from study.data.prepared import Prepared
from study.exporting import card, model_file, self_check
from study.exporting.fold_mixture import FoldMixture, default_device, rebuilding
from study.exporting.new_data import load_calibration_data
from study.exporting.ood_detector import OodDetector, views
from study.exporting.options import ExportOptions
from study.exporting.rules import Outcome, Rules, input_ranges
from study.storage.reader import RunReader
from study.storage.relocation import data_of_run
from trainables.data.batches import prediction_rows
from trainables.messages import MEMBERS, NETWORK
from trainables.models.fitted import FittedModel

FAMILIAR_ROWS = 5000  # training images that describe the feature space
CHECKED_ROWS = 16


def _batches(data: Dataset, rows: Integers) -> list[Integers]:
    return np.array_split(rows, math.ceil(len(rows) / prediction_rows(data.images.shape)))


def _outcome(mixture: FoldMixture, detector: OodDetector, data: Dataset, rows: Integers) -> Outcome:
    parts = [Outcome.of(mixture, detector, data.images[batch], data.inputs[batch]) for batch in _batches(data, rows)]
    prediction = parts[0].prediction.concatenate([part.prediction for part in parts])
    distance = np.concatenate([part.distance for part in parts])
    return Outcome(prediction, distance, np.concatenate([part.blank for part in parts]), data.inputs[rows])


def export(run: str | os.PathLike[str], out: str | os.PathLike[str], options: ExportOptions) -> str:
    """Writes the model file, and returns its model card."""
    reader = RunReader(run)
    comparison, spec, task = Comparison(reader.experiment()), reader.spec, reader.task
    options.check(task)
    check_output(Path(out), model_file.MODEL)
    result = _choose(comparison, options, spec.protocol.folds)
    folds = sorted(result.folds) if options.fold is None else [options.fold]
    mixture = FoldMixture([_read_fold(reader, result, fold) for fold in folds])
    prepared = data_of_run(reader.folder, options.data)
    data, seed = prepared.data, spec.protocol.seed

    # The score, the check for unfamiliar images and the candidate thresholds are all fixed here, from training and
    # validation rows, before any calibration row is looked at.
    training, validation = prepared.split.folds[folds[0]]
    for fold, model in zip(folds, mixture.folds, strict=True):
        first, stored = prepared.split.folds[fold][1][:CHECKED_ROWS], result.folds[fold]["validation"].prediction
        self_check.require_stored_predictions(FoldMixture([model]), data.images[first], data.inputs[first], stored)
    batches = _batches(data, np.random.default_rng([seed, 4]).permutation(training)[:FAMILIAR_ROWS])
    detector = OodDetector.fit([views(data.images[batch], mixture.features(data.images[batch])) for batch in batches])
    seen = _outcome(mixture, detector, data, validation)
    max_distance = min(guarantees.conformal_threshold(seen.distance, 1 - options.false_alarms), seen.distance.max())
    candidates = guarantees.candidate_thresholds(seen.prediction.confidence(result.confidence_function))

    source, rows, scoring = _calibration_rows(spec, prepared, options)
    outcome = _outcome(mixture, detector, source, rows)
    scored = Scored(source.targets[rows], outcome.prediction, result.confidence_function)
    conformal = guarantees.conformal_threshold(task.nonconformity(scored), options.level)
    if math.isinf(conformal):
        raise InputError(
            f"--level {options.level:g} needs at least {math.ceil(options.level / (1 - options.level) - 1e-6):,} "
            f"independent calibration rows, and there are {len(rows):,}. Lower it, or give more with --calibrate."
        )
    rules = Rules(
        level=options.level,
        conformal=conformal,
        confidence_function=result.confidence_function,
        max_distance=max_distance,
        input_ranges=input_ranges(data.input_columns, data.inputs[np.concatenate([training, validation])]),
    )
    found = None
    if options.risk is not None:
        wrong = task.mistakes(scored, options.tolerance)
        found = guarantees.trade_off(candidates, scored.confidence, wrong, options.confidence, rules.familiar(outcome))
        threshold = found.thresholds[_passing(found, options.risk, options.confidence, options.tolerance)]
        rules.min_confidence = float(threshold) if np.isfinite(threshold) else None

    subgroups = {name: values[scoring] for name, values in data.subgroups.items()}
    cases = Cases(data.ids[scoring], data.units[scoring], data.targets[scoring], subgroups)
    recorded = reader.manifest.data
    facts = card.Facts(
        recorded, comparison.experiment, result, folds, options, rules, found, len(rows), len(validation)
    )
    description = model_file.ModelDescription(
        variant=result.id,
        task=spec.data.task,
        names=recorded.names,
        unit=spec.data.unit,
        image_column=spec.data.image,
        match_case=spec.data.match_case,
        decoding=recorded.decoding,
        all_grey=data.images.shape[1] == 1 and not (spec.data.channels or options.calibrate),
        inputs=recorded.inputs,
        folds=[fold.config for fold in mixture.folds],
        rules=rules,
        card=card.write(facts, cases, _outcome(mixture, detector, data, scoring)),
        warnings=list(result.notes),
        target_columns=list(spec.data.target),
    )
    probe = self_check.probe(mixture, data.images[batches[0]], data.inputs.shape[1])
    model_file.write(Path(out).absolute(), mixture.tensors() | detector.tensors() | probe, description)
    return description.card


def _choose(comparison: Comparison, options: ExportOptions, folds: int) -> VariantResult:
    results = {name: result for result in comparison.experiment.variants for name in (result.label, result.id)}
    name = options.variant or comparison.verdict.winner
    if name is None:
        raise InputError("no variant has finished all its folds, so there is no winner. Finish the run first.")
    if name not in results:
        raise InputError(f"--variant: there is no '{name}'. {suggest(name, results)}")
    result = results[name]
    if options.fold is None and len(result.folds) < folds:
        raise InputError(f"{result.label} has not finished all its folds. Finish the run, or name one with --fold.")
    if options.fold is not None and options.fold not in result.folds:
        raise InputError(f"--fold {options.fold}: {result.label} has the folds {sorted(result.folds)}.")
    return result


def _read_fold(reader: RunReader, result: VariantResult, fold: int) -> FittedModel:
    keys = next(variant for variant in reader.progress.variants if variant.id == result.id).folds[fold]
    stages = reader.folder.stages
    config = stages[keys.model].params.fitted(stages[keys.model].noise)
    for key, name in [(keys.network, NETWORK), *([(keys.model, MEMBERS)] if config.ensemble else [])]:
        if not stages.has_whole(key, name):
            raise InputError(
                f"{stages.folder(key) / name}: the weights of fold {fold} are missing or damaged. Copy the whole run "
                "folder again, or `study run` makes them again."
            )
    network = stages.folder(keys.network) / NETWORK
    members = stages.folder(keys.model) / MEMBERS if config.ensemble else None
    with rebuilding():
        return FittedModel.read(config, network, members, default_device())


def _calibration_rows(spec: Spec, prepared: Prepared, options: ExportOptions) -> tuple[Dataset, Integers, Integers]:
    """The data and its rows to calibrate on, and the study's test rows that are left to score the result."""
    data, test, seed = prepared.data, prepared.split.test, spec.protocol.seed
    # A copy of an image that the model has learned from is not drawn as new cases are.
    learned = np.concatenate([rows for fold in prepared.split.folds for rows in fold])
    fresh = ~np.isin(data.digests[test], data.digests[learned])
    if options.calibrate is not None:
        new = load_calibration_data(options.calibrate, spec, data)
        return new, guarantees.halve(new.units, seed, share=1)[0], test[fresh] if fresh.any() else test
    calibration, scoring = (half[fresh[half]] for half in guarantees.halve(data.units[test], seed))
    if not (len(calibration) and len(scoring)):
        raise InputError(
            "the test set cannot be halved: it is one group, or copies of training images. Give new data with "
            "--calibrate."
        )
    return data, test[calibration], test[scoring]


def _passing(found: guarantees.TradeOff, risk: float, confidence: float, tolerance: float | None) -> int:
    if (chosen := found.choose(risk)) is not None:
        return chosen
    best = int(found.bounds.argmin())
    needed = math.ceil(math.log((1 - confidence) / len(found.thresholds)) / math.log1p(-risk))  # with no mistake
    helps = tolerance and found.wrong[best] and needed <= found.rows
    raise InputError(
        f"No model was written: no threshold keeps the risk at or below {risk:g} with confidence {confidence:g}. "
        f"The lowest risk that the {count(found.rows, 'calibration row')} support is "
        f"{math.ceil(found.bounds[best] * 1000) / 1000:g}, with {1 - found.accepted[best] / found.rows:.0%} of cases "
        f"referred. Raise --risk{' or --tolerance' if helps else ''}, or give more labelled data with --calibrate."
        + (f" Even with no mistake, this risk takes {needed:,} rows." if needed > found.rows else "")
    )
