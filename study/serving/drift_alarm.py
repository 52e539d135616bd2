"""What is measured of each case to notice drift, and the alarm in words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from analysis.formats import listing
from analysis.metrics.drift import Difference, Reference, differences
from analysis.predictions import Floats
from analysis.tasks import Task
from search_spaces.common import cells
from search_spaces.common.patients import names_patients
from search_spaces.geometry import Geometry
from study.data.tables.table import to_text
from study.serving.image_statistics import as_images, looks
from study.serving.rules import Outcome, Rules
from trainables.data import tiles

DISTANCE, _INPUT = "distance", "input "
DRIFTED = "drift: the batch differs from the calibration data, so the guarantees do not hold"
# What the batch is, where a measure is lower and where it is higher.
_WORDS = {
    DISTANCE: ("lie nearer to the training images", "lie further from the training images"),
    "brightness": ("are darker", "are brighter"),
    "contrast": ("have less contrast", "have more contrast"),
    "sharpness": ("are blurrier", "are sharper or noisier"),
    "confidence": ("leave the model less confident", "leave the model more confident"),
    "answer": ("get other answers", "get other answers"),
}


class DriftWarning(UserWarning):
    """A batch differs from the data that the model was calibrated on, so its guarantees do not hold there."""


def measures(outcome: Outcome, examples: Tensor, geometry: Geometry, rules: Rules, task: Task) -> dict[str, Floats]:
    """What is compared of each case.

    The first fold's prediction serves, as after `test: cross` no row is new to all folds.
    """
    return {
        DISTANCE: outcome.distance.numpy(),
        **({} if geometry.is_vector else _looks(examples, geometry)),
        "confidence": outcome.of_first_fold.confidence(rules.confidence_function).numpy(),
        "answer": task.guarantees.answer_as_number(outcome.of_first_fold.to_prediction()),
        **{_INPUT + known.name: outcome.inputs[:, known.position].double().numpy() for known in rules.input_ranges},
    }


def rounding_steps(rules: Rules) -> dict[str, float]:
    """Of the measures that are a patient's own values, which a model file must not hold."""
    return {_INPUT + known.name: known.step for known in rules.input_ranges}


def _looks(examples: Tensor, geometry: Geometry) -> dict[str, Floats]:
    """A case has the mean of the views that it has."""
    if not geometry.has_views:
        return looks(as_images(geometry, examples))
    present = tiles.present(examples)
    cases = present.nonzero()[:, 0].numpy()
    return {name: np.bincount(cases, values) / np.bincount(cases) for name, values in looks(examples[present]).items()}


class DriftWatch:
    """Gathers a call's cases, batch by batch. A case is known by its row of the table, if there is one."""

    def __init__(self, reference: Reference | None, group_column: str | None, columns: Sequence[str]) -> None:
        self.reference = reference
        named = [name for name in columns if group_column and cells.column_key(name) == cells.column_key(group_column)]
        patients = named or [name for name in columns if names_patients(name)]
        self._column = patients[0] if patients else None
        self._values: dict[str, list[Floats]] = {}
        if reference:
            self._values = {name: [np.empty(0)] for name in reference.by_image}
        self._groups: list[str] = []

    def add(self, measures: Mapping[str, Floats], rows: Sequence[Mapping[str, Any]]) -> None:
        for name, values in self._values.items():
            values.append(measures[name][: len(rows)] if name in measures else np.full(len(rows), np.nan))
        self._groups += [to_text(row.get(self._column or "")) for row in rows]

    def add_unfamiliar(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Cases that were referred without being predicted."""
        self.add({DISTANCE: np.full(len(rows), np.inf)}, rows)

    def alarm(self) -> str:
        if self.reference is None:
            return ""
        groups = None if cells.are_blank(self._groups).any() else np.array(self._groups)
        differing = differences(
            self.reference, {name: np.concatenate(batches) for name, batches in self._values.items()}, groups
        )
        return _in_words(differing) if differing else ""


def _in_words(differing: Sequence[Difference]) -> str:
    def words(difference: Difference) -> str:
        name = difference.measure.removeprefix(_INPUT)
        lower, higher = _WORDS.get(difference.measure, (f"have a lower {name}", f"have a higher {name}"))
        return higher if difference.gap > 0 else lower

    ways = listing([words(difference) for difference in differing[:4]])
    return (
        "These cases differ from the data that the model was calibrated on, so its guarantees do not hold for this "
        f"batch, and all of it is referred. They {ways}. To mend that, label some cases like these and give them "
        "to `study export --calibrate`."
    )
