"""An exported model: it predicts, says how sure it is, and refers the doubtful cases."""

import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import analysis.tasks
from analysis.columns import PREDICTED
from analysis.predictions import Integers
from search_spaces.common import cells
from search_spaces.common.errors import cause_of
from study.data.cache import cores, stack_views
from study.data.images.decoding import Decoded, Decoding, decode_array
from study.data.images.reading import decode_file
from study.data.measures import measured_inputs, pixel_sides
from study.data.tables.table import Table
from study.data.tasks import TASKS
from study.serving import model_file, self_check
from study.serving.drift_alarm import DriftWarning, DriftWatch, measures
from study.serving.fold_mixture import FoldMixture
from study.serving.module import ModelModule
from study.serving.ood_detector import OodDetector, is_colourful
from study.serving.rules import UNFAMILIAR, Outcome
from study.serving.saliency import check_can_explain, saliency
from study.serving.saliency_picture import PictureFolder, to_png
from study.serving.sources import Item, Sources
from trainables.data.batches import prediction_rows
from trainables.devices import choose_device


class ModelWarning(UserWarning):
    """A sign, on validation rows, that a model did not learn."""


@dataclass(frozen=True)
class _Decoded:
    item: Item
    pixels: Any = None  # None if `problem` says why there are none
    size: tuple[int, int] = (1, 1)  # the image's own
    extent: tuple[float, float, float] = (1.0, 1.0, 1.0)
    problem: str = ""


class Predictor:
    """What `study.load_predictor` returns. `card` is its model card, in Markdown."""

    def __init__(self, path: str | os.PathLike[str], device: str = "auto") -> None:
        tensors, about = model_file.read(path)
        self.card, self._about = about.card, about
        for warning in about.warnings:
            warnings.warn(f"the study warned of this model: {warning}", ModelWarning, stacklevel=3)
        self._task, self._data_task = (
            analysis.tasks.TASKS[about.task](about.names),
            TASKS[about.task].reading(about.separator, about.unknown),
        )
        self._decoding, self._rules, self._all_grey = about.decoding, about.rules, about.all_grey
        self._sources = Sources(
            about.inputs,
            about.image_column,
            about.match_case,
            about.case_column,
            about.scale_column,
            bool(about.decoding.slices),
        )
        self._mixture = FoldMixture.load(about.folds, tensors, choose_device(device))
        self._detector = OodDetector.from_tensors(tensors)
        self._renamed = {cells.name_key(code): name for code, name in about.renamed.items()}
        self._targets = about.target_columns or (about.names if not self._task.classes else [])
        self._drift, self._group_column = about.drift, about.group_column
        self._network, self._unit = about.folds[0].network, about.unit
        self._shape = self._network.shape
        self_check.require_same_answer(self._mixture, tensors, path)

    def predict(self, *inputs: Any, images: Any = None, explain: str | os.PathLike[str] | None = None) -> pd.DataFrame:
        """A row per image. docs/export.md lists the columns.

        An input is an image file, a folder, a zip, an array of images, a list of those, or a table (a file or a
        DataFrame) with an image column and the model's extra inputs. A table's images are looked for in `images`,
        or else beside it. An image that cannot be read is referred, with the reason. If all the images
        together differ from the calibration data, a warning says so.

        `explain` is a folder, which gets each image's saliency maps as a picture.
        """
        batches = list(self.predict_in_batches(*inputs, images=images, explain=explain))
        return pd.concat(batches or [self._answers([])], ignore_index=True)

    def predict_in_batches(
        self, *inputs: Any, images: Any = None, explain: str | os.PathLike[str] | None = None
    ) -> Iterator[pd.DataFrame]:
        """The rows of `predict`, a batch at a time, so that memory does not grow with the number of images."""
        if folder := None if explain is None else PictureFolder(Path(explain)):
            check_can_explain(self._network)
        rows = itertools.count()
        given = [one for each in inputs for one in (each if isinstance(each, list | tuple) else [each])]
        columns, items = self._sources.items(given, images)
        watch = DriftWatch(self._drift, self._group_column, columns)
        with ThreadPoolExecutor(cores()) as pool:
            while batch := list(itertools.islice(items, prediction_rows((0, *self._shape)))):
                with warnings.catch_warnings(action="ignore"):
                    decoded = list(pool.map(self._decode, batch))
                answers = self._answers(decoded, watch)
                if folder:
                    answers["explanation"] = [self._explain(each, next(rows), folder) for each in decoded]
                yield self._with_cells(answers, batch, columns)
        if alarm := watch.alarm():
            warnings.warn(alarm, DriftWarning, stacklevel=3)

    def module(self) -> ModelModule:
        """A copy of the whole model as an `nn.Module`, from images of 0..1 to a dict of tensors. See docs/onnx.md."""
        with self._mixture.lock:
            return ModelModule(self._mixture, self._detector, self._about)

    def _explain(self, decoded: _Decoded, row: int, folder: PictureFolder) -> str:
        """Returns the picture's path, or nothing for an image without a prediction."""
        if decoded.problem:
            return ""
        pixels, extra, _ = self._arguments([decoded])
        maps = saliency(self._mixture, pixels[0], extra[0], self._rules.confidence_function)
        return folder.write(row, decoded.item.name, to_png(pixels[0], maps, self._decoding.height))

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
        own = Table.of({name: [item.cells.get(name, "?") for item in batch] for name in columns}, "the table")
        if truths := self._data_task.truths(own, self._targets, self._task.names):
            given = {name: each for name, each in given.items() if name != "y"} | truths
        return answers.join(pd.DataFrame(given))

    def _decode(self, item: Item) -> _Decoded:
        if item.views:
            views = list(map(self._decode, item.views))
            if unread := next((view for view in views if view.problem), None):
                return _Decoded(item, problem=f"{unread.problem} ({unread.item.name})")
            return _Decoded(item, stack_views([view.pixels for view in views], self._network.views))
        if item.content is None:
            return _Decoded(item, problem=item.problem)
        try:
            decoding = replace(self._decoding, channels=None) if self._all_grey else self._decoding
            if not isinstance(item.content, np.ndarray):
                pixels, size, extent = decode_file(item.content, decoding)
            elif decoding.slices or decoding.reads_spacing:
                raise ValueError("an array has no physical size, so give the file")
            else:
                pixels, size, extent = Decoded(*decode_array(item.content, decoding))
            if self._all_grey and len(pixels) == 3:
                if is_colourful(pixels):
                    return _Decoded(item, problem=f"{UNFAMILIAR}: it has colour, and they had none")
                pixels = decode_array(pixels, Decoding(pixels.shape[1], pixels.shape[2], channels=1))[0]
            if pixels.shape != (shape := self._network.tile if self._network.views else self._shape):
                raise ValueError(f"its shape is {pixels.shape}, and the model takes {shape}")
        except Exception as error:  # each format's decoder has errors of its own
            return _Decoded(item, problem=f"unreadable: {cause_of(error)}")
        return _Decoded(item, pixels, size, extent)

    def _arguments(self, batch: Sequence[_Decoded]) -> tuple[NDArray[Any], NDArray[np.float32], Integers]:
        """The pixels, the inputs, and the images' own sizes. A case may have more views than any of the study's."""
        height = max(each.pixels.shape[1] for each in batch)
        pixels = np.stack([np.pad(each.pixels, [(0, 0), (0, height - each.pixels.shape[1]), (0, 0)]) for each in batch])
        sizes, extents, sides = np.array([each.size for each in batch]), np.array([each.extent for each in batch]), None
        if self._network.scaled:
            scales = None if self._decoding.reads_spacing else np.array([each.item.scale for each in batch])
            sides = pixel_sides(self._decoding, sizes, extents, scales, self._unit)
        extra = np.c_[np.stack([each.item.inputs for each in batch]), measured_inputs(self._decoding, extents, sides)]
        return pixels, extra.astype(np.float32), sizes

    def _answers(self, batch: Sequence[_Decoded], watch: DriftWatch | None = None) -> pd.DataFrame:
        good = [row for row, each in enumerate(batch) if not each.problem]
        # A stand-in row gives the columns their names and types when the batch has no readable image.
        width = sum(column.width for column in self._sources.columns)
        stand_in = _Decoded(Item("", None, np.zeros(width, np.float32)), np.zeros(self._shape, np.uint8))
        pixels, extra, sizes = self._arguments([batch[row] for row in good] or [stand_in])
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
