"""The best study that fits a time on this machine, by the forecast that `study plan` makes too."""

import bisect
import functools
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.experiment import short_labels
from search_spaces import yaml_reader
from search_spaces.geometry import WHITE, Geometry, Inputs
from search_spaces.grid import enumerate_variants
from search_spaces.loading import load_spec
from search_spaces.schema import Spec
from search_spaces.tasks import TASKS
from study.data.dataset import Dataset, Intake
from study.data.images.decoding import Decoding
from study.data.inspection import Inspection
from study.data.prepared import Prepared
from study.data.splits import make_split
from study.engine.forecast import forecast
from study.engine.timing import Timings
from study.planning.backbones import sized_backbone
from study.planning.plan import Plan
from study.starter.guess import Guess
from study.starter.ladder import DINO, LADDER, VECTORS, Study, is_crossed
from study.starter.template import spec_text
from trainables.catalogue import catalogue

USUAL_MINUTES = 60
CROSSED_TRIALS = 4  # the few validation rows of a small data set cannot tell more apart
DINO_IN_TIMM = "vit_small_patch14_dinov2"  # the same network, which is built without a download


def choose(guessed: Guess, minutes: float) -> tuple[Study, float]:
    """The last study of the ladder that fits, or else the first, and its seconds."""
    studies = [
        replace(study, trials=min(study.trials, CROSSED_TRIALS)) if is_crossed(guessed, study) else study
        for study in (VECTORS if guessed.features else LADDER)
    ]
    timings: Timings = {}

    @functools.cache
    def seconds(study: Study) -> float:
        return forecast(_rehearsal(guessed, study), timings).seconds

    fitting = bisect.bisect_right(studies, 60 * minutes, key=seconds)
    chosen = studies[max(fitting - 1, 0)]
    return chosen, seconds(chosen)


def _rehearsal(guessed: Guess, study: Study) -> Plan:
    """The plan of the spec that would be written, on made-up data of the same size, and with no weights."""
    text = spec_text(guessed, study, None, Path.cwd()).replace(DINO, DINO_IN_TIMM)
    spec, known = load_spec(yaml_reader.read(text, "spec")), catalogue()
    variants, prepared = enumerate_variants(spec, known), _made_up_data(guessed, study, spec)
    networks = {(variant.backbone, variant.transfer) for variant in variants.kept}
    backbones = {network: sized_backbone(*network, prepared.data.geometry) for network in networks}
    labels = short_labels([variant.id for variant in variants.kept])
    return Plan(spec, known, variants, prepared, [], backbones, time.monotonic(), labels)


def _geometry(guessed: Guess, study: Study) -> Geometry:
    if guessed.features:
        return Geometry("vector", guessed.features)
    side, tiles = min(study.size, guessed.side), round(guessed.images_in_case)
    return Geometry("views" if tiles > 1 else "image", guessed.channels, side, side, tiles)


def _made_up_data(guessed: Guess, study: Study, spec: Spec) -> Prepared:
    geometry, rng = _geometry(guessed, study), np.random.default_rng(0)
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
        intake=Intake(geometry, Decoding(geometry.height, geometry.width)),
        inputs=Inputs.unknown(rows, 0, geometry),
        targets=targets,
        names=list(map(str, range(width))),
    )
    split = make_split(np.arange(rows), None, np.zeros(rows, np.int64), None, spec.protocol)
    return Prepared(data, split, {}, Inspection())
