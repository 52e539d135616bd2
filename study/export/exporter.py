"""Builds a predictor from a run: the folds' weights, a check for unfamiliar images, and calibrated thresholds."""

import math
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from analysis import guarantees
from analysis.evaluation import Analysis
from analysis.evidence import Cases, Entry
from analysis.metrics import Scored, sureness
from search_spaces.errors import InputError, count, suggest
from study.data.dataset import Dataset
from study.data.prepared import Prepared
from study.export import card, model_file, self_check
from study.export.combined import Combined
from study.export.familiarity import Familiarity, is_blank, views
from study.export.new_data import load_calibration_data
from study.export.options import Options
from study.export.rules import Outcome, Rules
from study.relocation import data_of_run
from study.run_reader import RunReader
from study.store import Json
from trainables import weights
from trainables.batches import prediction_rows
from trainables.prediction import join
from trainables.stages import MEMBERS, NETWORK

FAMILIAR_ROWS = 5000  # training images that describe the feature space
CHECKED_ROWS = 16


@dataclass(frozen=True)
class _Judge:
    combined: Combined
    familiarity: Familiarity

    def outcome(self, data: Dataset, rows: Any) -> Outcome:
        parts = []
        for batch in np.array_split(rows, math.ceil(len(rows) / prediction_rows(data.images.shape))):
            prediction, features = self.combined.predict(data.images[batch], data.inputs[batch])
            parts.append(
                (prediction, self.familiarity.distance(data.images[batch], features), is_blank(data.images[batch]))
            )
        predictions, distances, blanks = zip(*parts, strict=True)
        return Outcome(join(list(predictions)), np.concatenate(distances), np.concatenate(blanks))


def export(run: str | os.PathLike[str], out: str | os.PathLike[str], options: Options) -> str:
    """Writes the model file, and returns its model card."""
    reader = RunReader(run)
    analysis = Analysis(reader.evidence())
    options.check(reader.task)
    if Path(out).is_dir():
        raise InputError(f"{out}: this is a folder. Name the model's file.")
    entry = _choose(analysis, options)
    folds = sorted(entry.folds) if options.fold is None else [options.fold]
    descriptions, tensors = _gather(reader, entry, folds)
    combined = Combined(descriptions, tensors)
    prepared = data_of_run(reader.manifest, options.data)
    data, seed = prepared.data, analysis.evidence.seed

    # The score, the check for unfamiliar images and the candidate thresholds are all fixed here, from training and
    # validation rows, before any calibration row is looked at.
    training, validation = prepared.split.folds[folds[0]]
    first, stored = validation[:CHECKED_ROWS], entry.folds[folds[0]]["validation"].prediction
    self_check.require_stored_predictions(
        Combined(descriptions[:1], tensors), data.images[first], data.inputs[first], stored
    )
    sample = np.random.default_rng([seed, 4]).permutation(training)[:FAMILIAR_ROWS]
    batches = np.array_split(sample, math.ceil(len(sample) / prediction_rows(data.images.shape)))
    judge = _Judge(
        combined, Familiarity.fit([views(data.images[b], combined.features(data.images[b])) for b in batches])
    )
    seen = judge.outcome(data, validation)
    max_distance = min(guarantees.conformal_threshold(seen.distance, 1 - options.false_alarms), seen.distance.max())
    candidates = guarantees.candidate_thresholds(sureness(seen.prediction, entry.confidence))

    source, rows, scoring = _calibration_rows(reader, prepared, options, seed)
    outcome = judge.outcome(source, rows)
    scored = Scored(source.targets[rows], outcome.prediction, entry.confidence)
    conformal = guarantees.conformal_threshold(guarantees.nonconformity(scored), options.level)
    if math.isinf(conformal):
        raise InputError(
            f"--level {options.level:g} needs at least {math.ceil(options.level / (1 - options.level) - 1e-6):,} "
            f"independent calibration rows, and there are {len(rows):,}. Lower it, or give more with --calibrate."
        )
    rules, found = Rules(options.level, conformal, entry.confidence, float(max_distance)), None
    if options.risk is not None:
        wrong = guarantees.mistakes(scored, options.tolerance)
        found = guarantees.trade_off(candidates, scored.sureness, wrong, options.confidence, rules.familiar(outcome))
        threshold = found.thresholds[_passing(found, options.risk, options.confidence, options.tolerance)]
        rules = replace(rules, min_sureness=float(threshold) if np.isfinite(threshold) else None)

    cases = Cases(
        data.ids[scoring],
        data.units[scoring],
        data.targets[scoring],
        {k: v[scoring] for k, v in data.subgroups.items()},
    )
    facts = card.Facts(reader, analysis.evidence, entry, folds, options, rules, found, len(rows), len(validation))
    text = card.write(facts, cases, judge.outcome(data, scoring))
    description = {
        "variant": entry.id,
        "task": reader.task,
        "names": list(reader.names),
        "unit": reader.spec["data"]["unit"],
        "image_column": reader.spec["data"]["image"],
        "match_case": reader.spec["data"]["match_case"],
        "decoding": reader.manifest["data"]["decoding"],
        # Then no calibration image had colour, so referring those that do leaves the guarantees as they are.
        "all_grey": data.images.shape[1:2] == (1,) and not (reader.spec["data"]["channels"] or options.calibrate),
        "inputs": reader.manifest["data"]["inputs"],
        "folds": descriptions,
        "rules": asdict(rules),
        "card": text,
        "warnings": list(entry.notes),
    }
    tensors |= judge.familiarity.tensors() | self_check.probe(combined, data.images[batches[0]], data.inputs.shape[1])
    model_file.write(Path(out).absolute(), tensors, description)
    return text


def _choose(analysis: Analysis, options: Options) -> Entry:
    entries = {name: entry for entry in analysis.evidence.entries for name in (entry.label, entry.id)}
    name = options.variant or analysis.verdict.winner
    if name is None:
        raise InputError("no variant has finished all its folds, so there is no winner. Finish the run first.")
    if name not in entries:
        raise InputError(f"--variant: there is no '{name}'. {suggest(name, entries)}")
    entry = entries[name]
    if options.fold is None and entry.state != "done":
        raise InputError(f"{entry.label} has not finished all its folds. Finish the run, or name one with --fold.")
    if options.fold is not None and options.fold not in entry.folds:
        raise InputError(f"--fold {options.fold}: {entry.label} has the folds {sorted(entry.folds)}.")
    return entry


def _gather(reader: RunReader, entry: Entry, folds: list[int]) -> tuple[list[Json], dict[str, Tensor]]:
    stages = next(variant for variant in reader.progress["variants"] if variant["id"] == entry.id)["folds"]
    descriptions = []
    tensors: dict[str, Tensor] = {}
    for number, fold in enumerate(folds):
        model, network = (reader.store.stage(stages[str(fold)][role]) for role in ("model", "network"))
        record = reader.store.record(model.name)
        is_ensemble = model != network
        if record is None or not (network / NETWORK).is_file() or (is_ensemble and not (model / MEMBERS).is_file()):
            raise InputError(f"{model}: the weights of fold {fold} are missing. Copy the whole run folder.")
        ensemble = {key: record["params"][key] for key in ("method", "values", "layers")} if is_ensemble else None
        descriptions.append(
            {"blueprint": record["params"]["blueprint"], "noise": record["noise"], "ensemble": ensemble}
        )
        tensors |= {f"{number}/network/{name}": tensor for name, tensor in weights.load(network / NETWORK).items()}
        if is_ensemble:
            members = np.fromfile(model / MEMBERS, np.float32).reshape(record["members"], -1)
            tensors[f"{number}/members"] = torch.from_numpy(members)
    return descriptions, tensors


def _calibration_rows(reader: RunReader, prepared: Prepared, options: Options, seed: int) -> tuple[Dataset, Any, Any]:
    """The data and its rows to calibrate on, and the study's test rows that are left to score the result."""
    data, test = prepared.data, prepared.split.test
    # A copy of an image that the model has learned from is not drawn as new cases are.
    learned = np.concatenate([rows for fold in prepared.split.folds for rows in fold])
    fresh = ~np.isin(data.digests[test], data.digests[learned])
    if options.calibrate is not None:
        new = load_calibration_data(options.calibrate, reader.manifest, data)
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
        + f" Even with no mistake, this risk takes {needed:,} rows."
        * (needed > found.rows)
    )
