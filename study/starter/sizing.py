"""The best study that fits a time on this machine, by the forecast that `study plan` makes too."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.experiment import short_labels
from search_spaces import yaml_reader
from search_spaces.budget import ample_epochs, whole_fits
from search_spaces.geometry import WHITE, Geometry, Inputs
from search_spaces.grid import enumerate_variants
from search_spaces.loading import load_spec
from search_spaces.mask_coding import MaskCoding
from search_spaces.schema import Spec
from search_spaces.tasks import TASKS
from study.data.dataset import Dataset, Intake
from study.data.images.decoding import Decoding
from study.data.inspection import Inspection
from study.data.prepared import Prepared
from study.data.splits import make_split
from study.data.tasks import TASKS as DATA_TASKS
from study.engine.costs import START_SECONDS
from study.engine.forecast import Forecast, forecast
from study.planning.backbones import sized_backbone
from study.planning.plan import Plan
from study.starter import studies
from study.starter.guess import Guess
from study.starter.studies import Study
from study.starter.template import outputs_of, spec_text
from trainables.catalogue import catalogue
from trainables.devices import find_cards

UNLIMITED_MINUTES = 1e6
ENSEMBLES_EPOCHS = 1.5  # what extracting their features costs
THREAD_GAIN = 0.7  # a fit on k cores is taken to be k to this power times as fast
CORES_IN_A_CARD = 40  # what a GPU that cannot be timed is taken to be worth. It has not been measured.


@dataclass(frozen=True)
class Machine:
    slots: int  # its cores, or its cards
    seconds_a_pixel: float  # through convnext_atto in training, in one of those
    on_gpu: bool


def time_machine(guessed: Guess, gpus: int | None) -> Machine:
    """This one, or a cluster with so many GPUs."""
    # A GPU's time on small images would be that of launching its work. Small masks have a costlier decoder.
    reference = Study(224 if find_cards().usable else 160 if guessed.has_masks else 64, (studies.PRETRAINED,))
    if guessed.grids:
        reference = Study(96 if find_cards().usable else 48, (studies.SCRATCH,), patches=1)
    cost = forecast_of(guessed, reference, UNLIMITED_MINUTES)
    seconds = cost.trial_seconds / studies.work_of_a_fit(guessed, reference, reference.networks[0])
    if gpus is None:
        return Machine(cost.slots, seconds, cost.on_gpu)
    return Machine(gpus, seconds if cost.on_gpu else seconds / CORES_IN_A_CARD, on_gpu=True)


def _seconds(guessed: Guess, study: Study, machine: Machine) -> float:
    """With enough epochs in each fit."""
    work = max(studies.work_of_a_fit(guessed, study, network) for network in study.networks)
    a_fit = machine.seconds_a_pixel * work / studies.ample_over_enough(guessed) / study.cpu**THREAD_GAIN
    if study.every_method and DATA_TASKS[guessed.data["task"]].starter_ensembles:
        rows = round(0.75 * guessed.rows)
        a_fit *= 1 + ENSEMBLES_EPOCHS * studies.ample_over_enough(guessed) / ample_epochs(max(rows, 1), pretrained=True)
    if studies.is_crossed(guessed, study):
        fits_a_variant = study.folds * whole_fits(study.trials)
    else:
        fits_a_variant = study.folds + whole_fits(study.trials) - 1
    if study.trials > 1:  # a search begins with a fit of full length
        a_fit *= studies.ample_over_enough(guessed)
    fits = fits_a_variant * sum(len(outputs_of(guessed, study, network)) for network in study.networks)
    return START_SECONDS + a_fit * math.ceil(fits / (machine.slots // study.cpu))


def with_threads(guessed: Guess, study: Study, machine: Machine) -> Study:
    """Cores that no fit would use are shared out among the fits."""
    counts = [1] if machine.on_gpu else range(1, machine.slots + 1)
    return min((replace(study, cpu=cpu) for cpu in counts), key=lambda own: _seconds(guessed, own, machine))


def choose(
    guessed: Guess, minutes: float, machine: Machine, has_weights: bool = True, has_large_weights: bool = True
) -> Study:
    """The richest study whose fits get enough epochs, or else the first. Its time limit then sets their length."""
    candidates = [
        with_threads(guessed, study, machine) for study in studies.studies(guessed, has_weights, has_large_weights)
    ]
    fitting = [study for study in candidates if _seconds(guessed, study, machine) <= 60 * minutes]
    return fitting[-1] if fitting else candidates[0]


def with_fewer_fits(guessed: Guess, study: Study, minutes: float, machine: Machine) -> Study:
    """For a study whose networks have become costlier: the most of its folds and trials that still fit."""
    one_trial = replace(study, trials=1, every_method=False)
    fewer = [study, one_trial, replace(one_trial, folds=min(study.folds, 3)), replace(one_trial, folds=1)]
    candidates = [with_threads(guessed, own, machine) for own in fewer]
    return next((own for own in candidates if _seconds(guessed, own, machine) <= 60 * minutes), candidates[-1])


def spec_of(guessed: Guess, study: Study, minutes: float) -> Spec:
    return load_spec(yaml_reader.read(spec_text(guessed, study, minutes, Path.cwd()), "spec"))


def forecast_of(guessed: Guess, study: Study, minutes: float) -> Forecast:
    """What `study plan` would say, from made-up data of the same size, and with no weights."""
    return forecast(rehearsal(guessed, study, minutes))


def rehearsal(guessed: Guess, study: Study, minutes: float) -> Plan:
    spec, known = spec_of(guessed, study, minutes), catalogue()
    variants, prepared = enumerate_variants(spec, known), _made_up_data(guessed, study, spec)
    networks = {(variant.backbone, variant.transfer) for variant in variants.kept}
    backbones = {network: sized_backbone(*network, prepared.data.geometry) for network in networks}
    labels = short_labels([variant.id for variant in variants.kept])
    return Plan(spec, known, variants, prepared, [], backbones, time.monotonic(), labels)


def geometry_of(guessed: Guess, study: Study) -> Geometry:
    if guessed.features:
        return Geometry("vector", guessed.features)
    if guessed.grids:
        return studies.geometry_of_scans(guessed, study)
    tiles = round(guessed.images_in_case)
    return Geometry("views" if tiles > 1 else "image", guessed.channels, *studies.size_of(guessed, study), tiles)


def _made_up_data(guessed: Guess, study: Study, spec: Spec) -> Prepared:
    geometry, rng = geometry_of(guessed, study), np.random.default_rng(0)
    rows = max(guessed.rows, 10 * spec.protocol.folds)  # enough to be split
    targets: NDArray[Any]
    if TASKS[spec.data.task].has_classes:
        width = max(len(guessed.classes), 2)
        targets = np.arange(rows) % width
    else:
        width = len(spec.data.target) or 1
        targets = rng.random((rows, width)).round()
    example: NDArray[Any] = rng.integers(1, WHITE, geometry.shape).astype(geometry.dtype)
    data = Dataset(
        ids=np.full(rows, "", dtype=object),
        images=np.broadcast_to(example, (rows, *geometry.shape)),
        digests=np.zeros(rows, np.uint64),
        intake=Intake(
            geometry, Decoding(geometry.height, geometry.width), masks=MaskCoding(("",)) if guessed.has_masks else None
        ),
        inputs=Inputs.unknown(rows, 0, geometry),
        targets=targets,
        names=list(map(str, range(width))),
    )
    split = make_split(np.arange(rows), None, np.zeros(rows, np.int64), None, spec.protocol)
    return Prepared(data, split, {}, Inspection())
