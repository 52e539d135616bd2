"""An exported model: it predicts, says how sure it is, and refers the doubtful cases."""

import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

import analysis.tasks
from analysis.columns import PREDICTED
from search_spaces import cells
from search_spaces.errors import cause_of
from study.data.cache import cores
from study.data.images.decoding import Decoding, decode, decode_array
from study.data.tasks import TASKS
from study.exporting import model_file, self_check
from study.exporting.drift_alarm import DriftWarning, DriftWatch, measures
from study.exporting.fold_mixture import FoldMixture
from study.exporting.ood_detector import OodDetector, is_colourful
from study.exporting.rules import UNFAMILIAR, Outcome
from study.exporting.sources import Item, Sources
from trainables.data.batches import prediction_rows


class ModelWarning(UserWarning):
    """A sign, on validation rows, that a model did not learn."""


@dataclass(frozen=True)
class _Decoded:
    item: Item
    pixels: Any = None  # None if `problem` says why there are none
    size: tuple[int, int] = (1, 1)  # the image's own
    problem: str = ""


class Predictor:
    """What `study.load_predictor` returns. `card` is its model card, in Markdown."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        tensors, about = model_file.read(path)
        self.card = about.card
        for warning in about.warnings:
            warnings.warn(f"the study warned of this model: {warning}", ModelWarning, stacklevel=3)
        self._task, self._data_task = analysis.tasks.TASKS[about.task](about.names), TASKS[about.task]
        self._decoding, self._rules, self._all_grey = about.decoding, about.rules, about.all_grey
        self._sources = Sources(about.inputs, about.image_column, about.match_case)
        self._mixture, self._detector = FoldMixture.load(about.folds, tensors), OodDetector.from_tensors(tensors)
        self._renamed = {cells.name_key(code): name for code, name in about.renamed.items()}
        self._targets = about.target_columns or (about.names if not self._task.classes else [])
        self._drift, self._group_column = about.drift, about.group_column
        self._shape = about.folds[0].network.shape
        self_check.require_same_answer(self._mixture, tensors, path)

    def predict(self, *inputs: Any, images: Any = None) -> pd.DataFrame:
        """A row per image. docs/export.md lists the columns.

        An input is an image file, a folder, a zip, an array of images, a list of those, or a table (a file or a
        DataFrame) with an image column and the model's extra inputs. A table's images are looked for in `images`,
        or else beside it. An image that cannot be read is referred, with the reason. If all the images
        together differ from the calibration data, a warning says so.
        """
        return pd.concat(
            list(self.predict_in_batches(*inputs, images=images)) or [self._answers([])], ignore_index=True
        )

    def predict_in_batches(self, *inputs: Any, images: Any = None) -> Iterator[pd.DataFrame]:
        """The rows of `predict`, a batch at a time, so that memory does not grow with the number of images."""
        given = [one for each in inputs for one in (each if isinstance(each, list | tuple) else [each])]
        columns, items = self._sources.items(given, images)
        watch = DriftWatch(self._drift, self._group_column, columns)
        with ThreadPoolExecutor(cores()) as pool:
            while batch := list(itertools.islice(items, prediction_rows((0, *self._shape)))):
                with warnings.catch_warnings(action="ignore"):
                    decoded = list(pool.map(self._decode, batch))
                yield self._with_cells(self._answers(decoded, watch), batch, columns)
        if alarm := watch.alarm():
            warnings.warn(alarm, DriftWarning, stacklevel=3)

    def _with_cells(self, answers: pd.DataFrame, batch: Sequence[Item], columns: Sequence[str]) -> pd.DataFrame:
        """The input table's columns follow the answers. Its targets come again as y, for `study evaluate`."""
        taken = {cells.column_key(name) for name in (*answers, *PREDICTED)}
        names = {
            f"input_{name}" if cells.column_key(name) in taken or name.lower().startswith("p_") else name: name
            for name in columns
        }
        by_key = {cells.column_key(name): name for name in columns}
        for target in self._targets:
            truth = "y" if len(self._targets) == 1 else f"{target}_y"
            if cells.column_key(target) in by_key and cells.column_key(truth) not in by_key:
                names[truth] = by_key[cells.column_key(target)]
        given = {new: [item.cells.get(old) for item in batch] for new, old in names.items()}
        if self._renamed and "y" in given:
            given["y"] = [self._renamed.get(cells.name_key(str(cell)), cell) for cell in given["y"]]
        return answers.join(pd.DataFrame(given))

    def _decode(self, item: Item) -> _Decoded:
        if item.content is None:
            return _Decoded(item, problem=item.problem)
        try:
            decoding = replace(self._decoding, channels=None) if self._all_grey else self._decoding
            if isinstance(item.content, np.ndarray):
                decoded = decode_array(item.content, decoding)
            else:
                decoded = decode(item.content.read(), decoding)
            if self._all_grey and len(decoded[0]) == 3:
                if is_colourful(decoded[0]):
                    return _Decoded(item, problem=f"{UNFAMILIAR}: it has colour, and they had none")
                decoded = decode_array(decoded[0], Decoding(decoding.height, decoding.width, channels=1))[0], decoded[1]
            if decoded[0].shape != self._shape:
                raise ValueError(f"its shape is {decoded[0].shape}, and the model takes {self._shape}")
        except Exception as error:  # each format's decoder has errors of its own
            return _Decoded(item, problem=f"unreadable: {cause_of(error)}")
        return _Decoded(item, *decoded)

    def _answers(self, batch: Sequence[_Decoded], watch: DriftWatch | None = None) -> pd.DataFrame:
        good = [row for row, each in enumerate(batch) if not each.problem]
        # A stand-in row gives the columns their names and types when the batch has no readable image.
        width = sum(column.width for column in self._sources.columns)
        rows = [(batch[row].pixels, batch[row].size, batch[row].item.inputs) for row in good]
        rows = rows or [(np.zeros(self._shape, np.uint8), (1, 1), np.zeros(width, np.float32))]
        pixels, sizes, extra = (np.stack(each) for each in zip(*rows, strict=True))
        outcome = Outcome.of(self._mixture, self._detector, pixels, extra)
        if watch:
            watch.add(measures(outcome, self._rules, self._task), [batch[row].item.cells for row in good])
            watch.add_unfamiliar([each.item.cells for each in batch if each.problem.startswith(UNFAMILIAR)])
        prediction = self._data_task.in_file_units(outcome.prediction, sizes, self._decoding)
        columns = self._task.answer_columns(prediction, self._rules.conformal, self._rules.confidence_function)
        columns |= {"distance": outcome.distance, "reason": self._rules.reasons(outcome)}
        table = pd.DataFrame(columns).iloc[: len(good)].set_axis(good).reindex(range(len(batch)))
        reasons = [each.problem or reason for each, reason in zip(batch, table.pop("reason"), strict=True)]
        table.insert(0, "image", pd.Series([each.item.name for each in batch], dtype=str))
        return table.assign(
            refer=np.array([bool(each) for each in reasons], dtype=bool), reason=pd.Series(reasons, dtype=str)
        )
