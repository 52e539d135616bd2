"""An exported model: it predicts, says how sure it is, and refers the doubtful cases."""

import itertools
import os
import pickle
import tempfile
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import analysis.tasks
from analysis.columns import PREDICTED, is_of_a_shape
from search_spaces.common import cells
from search_spaces.common.errors import InputError
from study.data.cache import decoding_threads
from study.data.tables.table import Table
from study.data.tasks import TASKS
from study.serving import model_file, self_check
from study.serving.drift_alarm import DRIFTED, DriftWarning, DriftWatch, measures
from study.serving.examples import Example, ExampleReader
from study.serving.fold_mixture import FoldMixture
from study.serving.mask_answers import on_own_grids
from study.serving.mask_files import MaskFolder
from study.serving.ood_detector import OodDetector
from study.serving.rules import UNFAMILIAR
from study.serving.saliency import check_can_explain, saliency
from study.serving.saliency_picture import PictureFolder, to_png
from study.serving.served_model import ServedModel
from study.serving.sources import Item, Sources
from trainables.data.batches import as_tensors, rows_at_once
from trainables.devices import choose_device
from trainables.models.precision import predicting

WAITING_BYTES = 2**26  # of answers that wait in memory
Folder = str | os.PathLike[str] | None


class ModelWarning(UserWarning):
    """A sign, on validation rows, that a model did not learn."""


class Predictor:
    """What `study.load_predictor` returns. `card` is its model card, in Markdown."""

    def __init__(self, path: str | os.PathLike[str], device: str = "auto") -> None:
        tensors, description = model_file.read(path)
        self.card, self._description = description.card, description
        for warning in description.warnings:
            warnings.warn(f"the study warned of this model: {warning}", ModelWarning, stacklevel=3)
        mixture = FoldMixture.load(description.folds, tensors, choose_device(device), description.blends)
        self_check.require_same_answer(mixture, tensors, path)
        self._model = ServedModel(mixture, OodDetector.from_tensors(tensors), description)
        self._lock = threading.Lock()  # the model is for one thread at a time
        self._geometry = self._model.geometry
        self._task = analysis.tasks.TASKS[description.task](description.names).with_measures(description.measures)
        self._reader = ExampleReader(description, self._geometry)
        self._sources = Sources(
            description.inputs,
            description.image_column,
            description.match_case,
            description.case_column,
            description.scale_column,
            self._geometry.is_volume or self._geometry.is_scan,
            self._geometry.is_scan and self._geometry.channels > 1,
        )

    def predict(self, *inputs: Any, images: Any = None, explain: Folder = None, masks: Folder = None) -> pd.DataFrame:
        """A row per image. docs/export.md lists the columns.

        An input is an image file, a folder, a zip, an array of images, a list of those, or a table (a file or a
        DataFrame) with an image column and the model's extra inputs. A table's images are looked for in `images`,
        or else beside it. An image that cannot be read is referred, with the reason. If all the images
        together differ from the calibration data, all are referred, and a warning says how they differ.

        `explain` is a folder, which gets each image's saliency maps as a picture. `masks` is one that gets a
        segmentation's masks, as docs/segmentation.md describes.
        """
        batches = list(self.predict_in_batches(*inputs, images=images, explain=explain, masks=masks))
        return pd.concat(batches or [self._answers([])], ignore_index=True)

    def predict_in_batches(
        self, *inputs: Any, images: Any = None, explain: Folder = None, masks: Folder = None
    ) -> Iterator[pd.DataFrame]:
        """The rows of `predict`, a batch at a time, so that memory does not grow with the number of images.

        Only the last image can tell whether they have drifted, so the answers wait in a temporary file till then.
        """
        folder = None
        if explain is not None:
            folder = PictureFolder(Path(explain))
            check_can_explain(self._model.config)
        coding = self._description.masks
        if masks is not None and coding is None:
            raise InputError("--masks: this model draws none. It is not from a segmentation study.")
        mask_folder = MaskFolder(Path(masks), coding) if masks is not None and coding else None
        sources: list[Any] = []
        for given in inputs:
            sources += given if isinstance(given, list | tuple) else [given]
        columns, items = self._sources.items(sources, images)
        watch = DriftWatch(self._description.drift, self._description.group_column, columns)
        row_numbers, batches = itertools.count(), 0
        with (
            ThreadPoolExecutor(decoding_threads(self._description.decoding)) as pool,
            tempfile.SpooledTemporaryFile(WAITING_BYTES) as waiting,
        ):
            while batch := list(itertools.islice(items, rows_at_once(self._geometry, self._model.mixture.device))):
                with warnings.catch_warnings(action="ignore"):
                    examples = list(pool.map(self._reader.read, batch))
                answers = self._answers(examples, watch, mask_folder)
                if folder:
                    answers["explanation"] = [self._explain(example, next(row_numbers), folder) for example in examples]
                pickle.dump(answers.join(self._given_cells(list(answers), batch, columns)), waiting)
                batches += 1
            alarm = watch.alarm()
            if alarm:
                warnings.warn(alarm, DriftWarning, stacklevel=3)
            waiting.seek(0)
            for _ in range(batches):
                answers = pickle.load(waiting)  # this call's own file, which has no name
                if alarm:
                    answers["reason"] = answers["reason"].where(answers["refer"], DRIFTED)
                    answers["refer"] = True
                yield answers

    def module(self) -> ServedModel:
        """A copy of the whole model as an `nn.Module`, from images of 0..1 to a dict of tensors. See docs/onnx.md."""
        with self._lock:
            return self._model.portable()

    def _answers(
        self, batch: Sequence[Example], watch: DriftWatch | None = None, folder: MaskFolder | None = None
    ) -> pd.DataFrame:
        rules = self._description.rules
        readable = [row for row, example in enumerate(batch) if not example.problem]
        # A stand-in row gives the columns their names and types when the batch has no readable image.
        predicted = [batch[row] for row in readable] or [self._reader.stand_in()]
        pixels, inputs, sizes = self._reader.arguments(predicted)
        examples = torch.from_numpy(pixels)
        with self._lock, predicting():
            outputs, outcome = self._model.answer(examples, as_tensors(inputs), torch.from_numpy(sizes))
        if watch:
            measured = measures(outcome, examples, self._geometry, rules, self._task)
            watch.add(measured, [batch[row].item.cells for row in readable])
            watch.add_unfamiliar([example.item.cells for example in batch if example.problem.startswith(UNFAMILIAR)])

        if self._geometry.patching:  # they are drawn anew on the scan's own grid, and are large
            outcome = outcome.without_maps()
            outputs = {name: values for name, values in outputs.items() if name not in ("mask", "outer", "doubt")}
        arrays = {name: values.numpy() for name, values in outputs.items()}
        if self._description.masks:
            arrays |= on_own_grids(arrays, predicted, self._description, folder if readable else None)
        table = pd.DataFrame(self._task.tables.answer_columns(arrays) | {"distance": arrays["distance"]})
        table = table.iloc[: len(readable)].set_axis(readable).reindex(range(len(batch)))
        of_readable = dict(zip(readable, rules.in_words(outputs["reason"], outcome), strict=False))
        reasons = [example.problem or of_readable[row] for row, example in enumerate(batch)]
        if folder:
            table.insert(0, "mask", table.pop("mask").fillna("") if readable else "")
            for example in (example for example in batch if example.problem):
                folder.forget(example)
        table.insert(0, "image", pd.Series([example.item.name for example in batch], dtype=str))
        table["refer"] = np.array([bool(reason) for reason in reasons], dtype=bool)
        table["reason"] = pd.Series(reasons, dtype=str)
        return table

    def _explain(self, example: Example, row: int, folder: PictureFolder) -> str:
        """Writes an example's saliency maps. Returns the picture's path, or nothing if there is no prediction."""
        if example.problem:
            return ""
        pixels, inputs, _ = self._reader.arguments([example])
        with self._lock:
            maps = saliency(self._model.mixture, pixels[0], inputs, self._description.rules.confidence_function)
        return folder.write(row, example.item.name, to_png(pixels[0], maps, self._geometry, self._description.names))

    def _given_cells(
        self, answer_columns: Sequence[str], batch: Sequence[Item], columns: Sequence[str]
    ) -> pd.DataFrame:
        """The input table's columns, which follow the answers. Its targets come again as y, for `study evaluate`."""
        description = self._description
        taken = set(map(cells.column_key, (*answer_columns, *PREDICTED)))
        sources = {}  # the input column of each column that is written
        for name in columns:
            clashes = cells.column_key(name) in taken or name.lower().startswith("p_") or is_of_a_shape(name)
            sources[f"input_{name}" if clashes else name] = name
        targets = description.target_columns or ([] if self._task.classes or description.masks else description.names)
        by_key = {cells.column_key(name): name for name in columns}
        for target in targets:
            truth = "y" if len(targets) == 1 else f"{target}_y"
            if cells.column_key(target) in by_key and cells.column_key(truth) not in by_key:
                sources[truth] = by_key[cells.column_key(target)]
        given = {name: [item.cells.get(source) for item in batch] for name, source in sources.items()}
        if description.renamed and "y" in given:
            renamed = {cells.name_key(code): name for code, name in description.renamed.items()}
            given["y"] = [renamed.get(cells.name_key(str(cell)), cell) for cell in given["y"]]
        table = Table.of({name: [item.cells.get(name, "?") for item in batch] for name in columns}, "the table")
        truths = TASKS[description.task].reading(description.codes).truths(table, targets, description.names)
        if truths:
            given.pop("y", None)
        return pd.DataFrame(given | truths)
