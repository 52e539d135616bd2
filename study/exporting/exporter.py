"""Builds a predictor from a run: the folds' weights, a check for unfamiliar images, and calibrated thresholds."""

import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from analysis.comparison.comparison import Comparison
from analysis.experiment import Cases, VariantResult
from analysis.metrics import guarantees
from analysis.metrics.drift import Reference
from analysis.predictions import Integers, Scored
from search_spaces.common.errors import InputError, suggest
from search_spaces.common.outputs import check_output
from search_spaces.schema import Spec
from study.data.dataset import Dataset
from study.data.prepared import Prepared
from study.exporting import card, onnx_file
from study.exporting.new_data import load_calibration_data
from study.exporting.options import ExportOptions
from study.exporting.stored_models import read_fold
from study.exporting.thresholds import Calibration
from study.serving import drift_alarm, model_file, self_check
from study.serving.fold_mixture import FoldMixture
from study.serving.ood_detector import OodDetector, views
from study.serving.rules import Outcome, Rules, input_ranges, size_ranges
from study.storage.reader import RunReader
from study.storage.relocation import data_of_run
from trainables.data.batches import prediction_rows
from trainables.devices import choose_device

FAMILIAR_ROWS = 5000  # training images that describe the feature space
CHECKED_ROWS = 16


def _batches(data: Dataset, rows: Integers) -> list[Integers]:
    return np.array_split(rows, math.ceil(len(rows) / prediction_rows(data.images.shape)))


def _outcome(mixture: FoldMixture, detector: OodDetector, data: Dataset, rows: Integers) -> Outcome:
    return Outcome.joined(
        [Outcome.of(mixture, detector, data.images[batch], data.inputs[batch]) for batch in _batches(data, rows)]
    )


def export(run: str | os.PathLike[str], out: str | os.PathLike[str] | None, options: ExportOptions) -> str:
    """Writes the model file, its ONNX graph or both, and returns the model card."""
    _check_outputs(Path(out) if out else None, options.onnx)
    reader, device = RunReader(run), choose_device(options.device)
    comparison, spec, task = Comparison(reader.experiment()), reader.spec, reader.task
    options.check(task)
    result = _choose(comparison, options, spec.protocol.folds)
    folds = sorted(result.folds) if options.fold is None else [options.fold]
    mixture = FoldMixture([read_fold(reader, result, fold, device) for fold in folds])
    if options.onnx:
        onnx_file.check_size(mixture, result.label)
    manifest = reader.manifest.under(setup := result.axes.get("setup", ""))
    spec, prepared = manifest.spec, data_of_run(reader.folder, options.data, setup)
    data, seed = prepared.data, spec.protocol.seed

    # The score, the measure of unfamiliar images and the candidate thresholds are all fixed here, from training and
    # validation rows, before any calibration row is looked at.
    training, validation = prepared.split.folds[folds[0]]
    for fold, model in zip(folds, mixture.folds, strict=True):
        first, stored = prepared.split.folds[fold][1][:CHECKED_ROWS], result.folds[fold]["validation"].prediction
        self_check.require_stored_predictions(FoldMixture([model]), data.images[first], data.inputs[first], stored)
    batches = _batches(data, np.random.default_rng([seed, 4]).permutation(training)[:FAMILIAR_ROWS])
    familiar = (torch.tensor(data.images[batch]) for batch in batches)
    detector = OodDetector.fit([views(images, mixture.features(images)) for images in familiar])
    seen = _outcome(mixture, detector, data, validation)
    # Where every row is tested once, the combined model has trained on each. Its folds' own predictions stand in.
    stand_in = spec.protocol.crossed and options.fold is None

    def held_out(source: Dataset, rows: Integers) -> Outcome:
        outcome = _outcome(mixture, detector, source, rows)
        if not (stand_in and source is data):
            return outcome
        order = np.argsort(prepared.split.test)
        return replace(
            outcome,
            prediction=result.scored("test")[0].prediction[
                order[np.searchsorted(prepared.split.test, rows, sorter=order)]
            ],
        )

    new, of_new = load_calibration_data(options.calibrate, spec, data) if options.calibrate else (None, [])
    source, rows, scoring = _calibration_rows(spec, prepared, options, new)
    outcome = held_out(source, rows)
    # New calibration data stands for the cases to come, so it must not count as unfamiliar either.
    ordinary = [seen.distance[guarantees.halve(data.units[validation], seed, share=1)[0]]]  # one row a group
    ordinary += [outcome.distance] if options.calibrate else []
    max_distance = max(
        min(guarantees.conformal_threshold(each, 1 - options.false_alarms), each.max()) for each in ordinary
    )
    calibration = Calibration(
        task, options, Scored(source.targets[rows], outcome.prediction, result.confidence_function), outcome
    )
    learned = data.inputs[np.concatenate([training, validation])]
    rules = Rules(
        level=options.level,
        conformal=calibration.conformal(),
        confidence_function=result.confidence_function,
        max_distance=max_distance,
        input_ranges=input_ranges(data.input_columns, learned) + (size_ranges(learned) if data.decoding.slices else []),
        positive=task.positive_index,
        suspicious_odds=calibration.suspicious_odds(),
    )
    own = [result.scored("validation")[fold] for fold in folds]
    least, referral = calibration.referral(rules, seen.prediction.confidence(result.confidence_function), own)
    rules.min_confidence = least if math.isfinite(least) else None

    # Drift is judged against all images of the calibration groups that the first fold has not learned from.
    usual = np.flatnonzero(np.isin(source.units, source.units[rows]))
    usual = (np.setdiff1d(usual, training) if source is data else usual)[:FAMILIAR_ROWS]
    drift = Reference.of(
        drift_alarm.measures(_outcome(mixture, detector, source, usual), rules, task), source.units[usual]
    )
    subgroups = {name: values[scoring] for name, values in data.subgroups.items()}
    cases = Cases(data.ids[scoring], data.units[scoring], data.targets[scoring], subgroups)
    recorded = manifest.data
    facts = card.Facts(
        data=recorded,
        experiment=comparison.experiment,
        result=result,
        folds=folds,
        options=options,
        rules=rules,
        referral=referral,
        warnings=[*of_new, *calibration.warnings],
        calibration_rows=len(rows),
        ordinary_rows=len(ordinary[-1]),
        approximate=stand_in and source is data,
        stand_in=stand_in,
    )
    if facts.approximate and rules.min_confidence is not None:
        # A mixture is less confident than its folds are, so it gets the threshold that refers the same share.
        own_scale = _outcome(mixture, detector, data, rows).prediction.confidence(result.confidence_function)
        below = np.mean(calibration.scored.confidence < least)
        rules = rules.model_copy(update={"min_confidence": float(np.quantile(own_scale, below))})
    description = model_file.ModelDescription(
        variant=result.id,
        task=spec.data.task,
        names=list(task.names),
        renamed=spec.data.classes,
        unit=spec.data.unit,
        image_column=spec.data.image,
        match_case=spec.data.match_case,
        decoding=recorded.decoding,
        all_grey=data.images.shape[1] == 1 and not (spec.data.channels or options.calibrate),
        inputs=recorded.inputs,
        folds=[fold.config for fold in mixture.folds],
        rules=rules,
        card=card.write(facts, cases, held_out(data, scoring)),
        warnings=list(result.notes),
        target_columns=list(spec.data.target),
        group_column=spec.data.group if isinstance(spec.data.group, str) else None,
        case_column=spec.data.case,
        scale_column=spec.data.scale_column,
        separator=spec.data.separator,
        unknown=spec.data.unknown,
        drift=drift,
    )
    if options.onnx:
        checked = np.resize(training, CHECKED_ROWS // 2)
        graph = onnx_file.build(mixture, detector, description, data.images[checked], data.inputs[checked])
        onnx_file.write(options.onnx.absolute(), graph)
    if out:
        probe = self_check.probe(mixture, data.images[batches[0]], data.inputs.shape[1])
        model_file.write(Path(out).absolute(), mixture.tensors() | detector.tensors() | probe, description)
    return description.card


def _check_outputs(model: Path | None, onnx: Path | None) -> None:
    if not (model or onnx):
        raise InputError("name the file to write: -o MODEL for `study predict`, --onnx FILE for other tools, or both.")
    if model and onnx and model.resolve() == onnx.resolve():
        raise InputError(f"{onnx}: the model and its ONNX graph are two files. Give each a name of its own.")
    if model:
        check_output(model, model_file.MODEL)
    if onnx:
        onnx_file.check_can_write(onnx)


def _choose(comparison: Comparison, options: ExportOptions, folds: int) -> VariantResult:
    results = {name: result for result in comparison.experiment.variants for name in (result.label, result.id)}
    name = options.variant or comparison.verdict.winner
    if name is None:
        raise InputError("no variant has finished all its folds, so there is no winner. Finish the run first.")
    if name not in results:
        raise InputError(f"--variant: there is no '{name}'. {suggest(name, results)}")
    result = results[name]
    if options.fold is None and len(result.folds) < folds and result.state != "stopped":
        raise InputError(f"{result.label} has not finished all its folds. Finish the run, or name one with --fold.")
    if options.fold is not None and options.fold not in result.folds:
        raise InputError(f"--fold {options.fold}: {result.label} has the folds {sorted(result.folds)}.")
    return result


def _calibration_rows(
    spec: Spec, prepared: Prepared, options: ExportOptions, new: Dataset | None
) -> tuple[Dataset, Integers, Integers]:
    """The data and its rows to calibrate on, and the study's test rows that are left to score the result."""
    data, test, seed = prepared.data, prepared.split.test, spec.protocol.seed
    folds = prepared.split.folds if options.fold is None else [prepared.split.folds[options.fold]]
    if spec.protocol.crossed and options.fold is None:
        if new is None:  # small data has no rows to spare
            return data, test[guarantees.halve(data.units[test], seed, share=1)[0]], test
        folds = []
    test = test if options.fold is None else prepared.split.test_of(options.fold)
    # A copy of an image that the model has learned from is not drawn as new cases are.
    owners, digests = data.every_image
    learned = digests[np.isin(owners, np.concatenate([test[:0], *(rows for fold in folds for rows in fold)]))]
    fresh = ~np.isin(test, owners[np.isin(digests, learned)])
    if new is not None:
        return new, guarantees.halve(new.units, seed, share=1)[0], test[fresh] if fresh.any() else test
    calibration, scoring = (half[fresh[half]] for half in guarantees.halve(data.units[test], seed))
    if not (len(calibration) and len(scoring)):
        raise InputError(
            "the test set cannot be halved: it is one group, or copies of training images. Give new data with "
            "--calibrate."
        )
    return data, test[calibration], test[scoring]
