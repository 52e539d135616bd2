"""Builds a predictor from a run: the folds' weights, a check for unfamiliar images, and calibrated thresholds."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from analysis.comparison.comparison import Comparison
from analysis.experiment import Cases, VariantResult
from analysis.masks.judge import Judge
from analysis.masks.maps import GivenMaps
from analysis.metrics import guarantees
from analysis.metrics.drift import Reference
from analysis.predictions import Floats, Integers, Prediction, Scored
from search_spaces.common.errors import InputError, suggest
from search_spaces.common.outputs import check_output, write_together
from study.data.dataset import Dataset
from study.data.masks.store import Masks
from study.exporting import onnx_file
from study.exporting.calibration_rows import CalibrationRows, choose_rows
from study.exporting.card import write_card
from study.exporting.new_data import load_calibration_data
from study.exporting.options import ExportOptions
from study.exporting.promises import CardFacts, ScoredRows
from study.exporting.stored_models import members_of, read_mixture
from study.exporting.thresholds import ThresholdFitter
from study.serving import drift_alarm, model_file, self_check
from study.serving.fold_mixture import FoldMixture
from study.serving.ood_detector import OodDetector, aspects
from study.serving.rules import Outcome, Rules, input_ranges
from study.serving.served_model import ServedModel
from study.storage.reader import RunReader
from study.storage.relocation import data_of_run
from trainables.data.batches import as_tensors, rows_at_once
from trainables.devices import choose_device
from trainables.models.precision import predicting

FAMILIAR_ROWS, FAMILIAR_SCANS = 5000, 200  # training images that describe the feature space
CHECKED_ROWS, CHECKED_SCANS = 16, 3


def export(run: str | os.PathLike[str], out: str | os.PathLike[str] | None, options: ExportOptions) -> str:
    """Writes the model file, its ONNX graph or both, and returns the model card."""
    _check_outputs(Path(out) if out else None, options.onnx)
    reader = RunReader(run)
    options.check(reader.task)
    exported = _Export(reader, options)
    description, data = exported.description(), exported.data
    files = []
    if out:
        probe = self_check.probe(exported.mixture, data.in_frame(exported.batches(exported.familiar_rows)[0]))
        tensors = exported.mixture.tensors() | exported.detector.tensors() | probe
        files.append((Path(out).absolute(), model_file.MODEL, model_file.to_bytes(tensors, description)))
    if options.onnx:
        rows = np.resize(exported.training, CHECKED_SCANS if data.geometry.is_scan else CHECKED_ROWS // 2)
        served = ServedModel(exported.mixture, exported.detector, description)
        files.append(
            (options.onnx.absolute(), onnx_file.ONNX, onnx_file.build(served, data.in_frame(rows), data.inputs[rows]))
        )
    write_together(files)
    return description.card


class _Predicted(NamedTuple):
    outcome: Outcome
    prediction: Prediction  # the same, as it is scored


class _Export:
    """One variant's folds as a mixture, with the rows that the run stored for them.

    The score, the measure of unfamiliar images and the candidate thresholds all come from training and validation
    rows. Only the thresholds themselves come from calibration rows.
    """

    def __init__(self, reader: RunReader, options: ExportOptions) -> None:
        device = choose_device(options.device)
        self.comparison = comparison = Comparison(reader.experiment())
        self.options, self.task, self.experiment = options, reader.task, comparison.experiment
        self.result = _choose(comparison, options, reader.spec.protocol.folds)
        self.folds = sorted(self.result.folds) if options.fold is None else [options.fold]
        self.mixture = read_mixture(reader, self.result, self.experiment.variants, self.folds, device)
        if options.onnx:
            onnx_file.check_size(self.mixture, self.result.label)

        setup = self.result.axes.get("setup", "")
        self.manifest = reader.manifest.under(setup)
        self.data, self.split = data_of_run(reader.folder, options.data, setup), reader.split
        self.training, self.validation = self.split.folds[self.folds[0]]
        self.seed = reader.spec.protocol.seed
        # Where every row is tested once, the combined model has trained on each. Its folds' own predictions stand in.
        self.stands_in = reader.spec.protocol.crossed and options.fold is None
        self._require_stored_predictions()
        most = FAMILIAR_SCANS if self.data.geometry.patching else FAMILIAR_ROWS
        self.familiar_rows = np.random.default_rng([self.seed, 4]).permutation(self.training)[:most]
        self._kept: dict[tuple[bool, bytes], _Predicted] = {}
        self.detector = self._fit_detector()

    def batches(self, rows: Integers) -> list[Integers]:
        return np.array_split(rows, math.ceil(len(rows) / rows_at_once(self.data.geometry, self.mixture.device)))

    def _require_stored_predictions(self) -> None:
        members = members_of(self.result, self.experiment.variants, self.folds)
        for (member, fold), model in zip(members, self.mixture.models, strict=True):
            rows = self.split.folds[fold][1][: min(CHECKED_ROWS, rows_at_once(self.data.geometry, self.mixture.device))]
            stored = member.folds[fold]["validation"].prediction
            self_check.require_stored_predictions(
                FoldMixture([model]), self.data.images[rows], self.data.inputs[rows], stored
            )

    @predicting()
    def _fit_detector(self) -> OodDetector:
        seen = []
        for rows in self.batches(self.familiar_rows):
            examples = torch.tensor(self.data.images[rows])
            seen.append(aspects(self.data.geometry, examples, self.mixture.features(examples)))
        return OodDetector.fit(seen)

    def _of_batch(self, source: Dataset, rows: Integers) -> _Predicted:
        """Masks are scored at once, and no map is kept. A scan is slow to predict, so its results are."""
        key = source is self.data, rows.tobytes()
        if key in self._kept:
            return self._kept[key]
        with predicting():
            examples, inputs = torch.tensor(source.images[rows]), as_tensors(source.inputs[rows])
            outcome = Outcome.of(self.mixture, self.detector, examples, inputs)
        prediction, outcome = outcome.estimate.to_prediction(), outcome.without_maps()
        predicted = _Predicted(
            outcome, self._scored_masks(prediction, source.masks, rows) if source.masks else prediction
        )
        if source.masks:
            self._kept[key] = predicted
        return predicted

    def _predicted(self, source: Dataset, rows: Integers) -> _Predicted:
        outcomes, predictions = zip(*(self._of_batch(source, batch) for batch in self.batches(rows)), strict=True)
        return _Predicted(Outcome.joined(outcomes), predictions[0].concatenate(predictions))

    def _scored_masks(self, said: Any, masks: Masks, rows: Integers) -> Prediction:
        judge = Judge(self.task.mask_scoring(self.manifest.data.intake.decoding.resize == "pad"), masks.truths)
        maps = [GivenMaps(*own) for own in zip(said.log_odds, said.confidence_agreement, strict=True)]
        scored = judge.prediction(maps, rows.tolist()).softened(self._corrections)
        # Thresholds are set on the very confidences that the model will give.
        return replace(scored, confidence_soft_dice=said.confidence_soft_dice, origins=np.empty(len(rows), object))

    @property
    def _corrections(self) -> list[float]:
        """Of a segmentation's measures."""
        return (
            np.mean([self.result.calibration[fold] for fold in self.folds], axis=0).tolist() if self.data.masks else []
        )

    def _as_if_unseen(self, predicted: _Predicted, source: Dataset, rows: Integers) -> _Predicted:
        """With the predictions that stand in, if the mixture has learned from these rows."""
        if not (self.stands_in and source is self.data):
            return predicted
        positions = pd.Index(self.split.test).get_indexer(rows)
        stored, outcome = self.result.scored("test")[0].prediction[positions], predicted.outcome
        return _Predicted(replace(outcome, estimate=outcome.estimate.of_prediction(stored)), stored)

    def _ordinary_distances(self, validation: Outcome, calibration: Outcome) -> list[Floats]:
        """Of each sample that must not count as unfamiliar. New calibration data stands for the cases to come."""
        one_a_group = guarantees.one_row_a_group(self.data.units[self.validation], self.seed)
        samples = [validation.distance.numpy()[one_a_group]]
        if self.options.calibrate:
            samples.append(calibration.distance.numpy())
        return samples

    def _drift_reference(self, chosen: CalibrationRows, rules: Rules) -> Reference:
        """From all images of the calibration groups that the first fold has not learned from."""
        source = chosen.source
        rows = np.flatnonzero(np.isin(source.units, source.units[chosen.rows]))
        if source is self.data:
            rows = np.setdiff1d(rows, self.training)
        if len(rows) > FAMILIAR_ROWS:  # whole groups at random, as the table may be sorted by class or site
            groups = pd.factorize(source.units[rows])[0]
            turn = np.random.default_rng([self.seed, 6]).permutation(groups.max() + 1)[groups]
            rows = np.sort(rows[np.argsort(turn, kind="stable")[:FAMILIAR_ROWS]])
        batches = []
        for batch in self.batches(rows):
            outcome, examples = self._of_batch(source, batch).outcome, torch.tensor(source.images[batch])
            batches.append(drift_alarm.measures(outcome, examples, self.data.geometry, rules, self.task))
        measures = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        return Reference.of(measures, source.units[rows], drift_alarm.rounding_steps(rules))

    def description(self) -> model_file.ModelDescription:
        """Sets the thresholds, and writes the card."""
        options, data, function = self.options, self.data, self.result.confidence_function
        new, warnings = None, list[str]()
        if options.calibrate:
            new, warnings = load_calibration_data(options.calibrate, self.manifest.spec, data)
        chosen = choose_rows(data, self.split, options.fold, new, self.seed)
        validation, own = self._predicted(data, self.validation).outcome, self._predicted(chosen.source, chosen.rows)
        outcome, prediction = self._as_if_unseen(own, chosen.source, chosen.rows)
        scored = Scored(chosen.source.targets[chosen.rows], prediction, function)
        calibration = ThresholdFitter(self.task, options, scored, outcome)

        ordinary = self._ordinary_distances(validation, outcome)
        level = 1 - options.false_alarms
        rules = Rules(
            level=options.level,
            conformal=calibration.conformal(),
            confidence_function=function,
            max_distance=max(min(guarantees.conformal_threshold(sample, level), sample.max()) for sample in ordinary),
            input_ranges=input_ranges(data.intake.columns, data.inputs[np.r_[self.training, self.validation]]),
            positive=self.task.positive_index,
            suspicious_odds=calibration.suspicious_odds(),
        )
        by_fold = [self.result.scored("validation")[fold] for fold in self.folds]
        least, referral = calibration.referral(rules, validation.estimate.confidence(function).numpy(), by_fold)
        rules.min_confidence = least if math.isfinite(least) else None

        is_final = self.result is self.comparison.winner and options.fold is None
        final = self.comparison.final() if is_final else None
        # The winner's own predictions are flattered, if its folds' test rows had a say in choosing it.
        nested = bool(final and self.stands_in and not final.is_winner)
        # The report scores stored maps of a byte a pixel. Exact ones would give the same model slightly other figures.
        has_rounded_maps = bool(data.masks) and len(chosen.scored) == len(self.split.test)
        facts = CardFacts(
            block=self.manifest.spec.data,
            data=self.manifest.data,
            experiment=self.experiment,
            result=self.result,
            folds=self.folds,
            options=options,
            rules=rules,
            referral=referral,
            warnings=[*warnings, *calibration.warnings],
            calibration=scored,
            referred=int((rules.reasons(outcome) != 0).sum()),
            overlooked=int(rules.overlooked(outcome).sum()),
            ordinary_rows=len(ordinary[-1]),
            approximate=self.stands_in and new is None,
            stand_in=self.stands_in,
            elsewhere=self.comparison.shift.sentences if is_final else [],
            quoted=final.intervals if final and (nested or has_rounded_maps) else {},
            nested=nested,
        )
        card = self._card(facts, chosen.scored)
        if facts.approximate and rules.min_confidence is not None:
            # A mixture is less confident than its folds are, so it gets the threshold that refers the same share.
            referred = np.mean(scored.confidence < least)
            rules.min_confidence = float(np.quantile(own.outcome.estimate.confidence(function).numpy(), referred))
        return self._described(rules, card, self._drift_reference(chosen, rules))

    def _card(self, facts: CardFacts, rows: Integers) -> str:
        data = self.data
        subgroups = {name: levels[rows] for name, levels in data.subgroups.items()}
        cases = Cases(data.ids[rows], data.units[rows], data.targets[rows], subgroups)
        outcome, prediction = self._as_if_unseen(self._predicted(data, rows), data, rows)
        fits = self.experiment.tested_in if self.stands_in else None
        return write_card(facts, ScoredRows.of(cases, outcome, prediction, facts.rules, fits))

    def _described(self, rules: Rules, card: str, drift: Reference) -> model_file.ModelDescription:
        block, intake = self.manifest.spec.data, self.manifest.data.intake
        needs_scale = block.is_length or bool(block.measure)
        return model_file.ModelDescription(
            variant=self.result.id,
            task=block.task,
            names=list(self.task.names),
            renamed={} if intake.masks else block.classes,
            unit=block.unit,
            image_column=block.image,
            match_case=block.match_case,
            decoding=replace(intake.decoding, reads_spacing=intake.decoding.reads_spacing and needs_scale),
            all_grey=intake.geometry.channels == 1 and not (block.channels or block.spacing or self.options.calibrate),
            inputs=list(intake.columns),
            folds=[model.config for model in self.mixture.models],
            blends=self.mixture.blends,
            rules=rules,
            card=card,
            warnings=list(self.result.notes),
            target_columns=list(block.target),
            group_column=block.group_column if isinstance(block.group, str) else None,
            case_column=block.case,
            scale_column=block.scale_column if needs_scale else None,
            codes=block.codes.model_copy(update={"real": []}),  # those are single patients' values
            drift=drift,
            masks=intake.masks,
            measures=tuple(block.measure),
            corrections=self._corrections,
        )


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
