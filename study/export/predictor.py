"""An exported model: it predicts, says how sure it is, and refers the doubtful cases."""

import itertools
import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from analysis.metrics import sureness
from study.data.cache import cores
from study.data.decoding import Decoding, decode, decode_array
from study.data.inputs import InputColumn
from study.export import model_file, self_check
from study.export.combined import Combined
from study.export.familiarity import Familiarity, is_blank, is_colourful
from study.export.rules import UNFAMILIAR, Outcome, Rules
from study.export.sources import Item, Sources
from trainables.batches import prediction_rows

MOST_PROBABILITIES = 100  # classes, past which the p_ columns are left out


class ModelWarning(UserWarning):
    """A sign, on validation rows, that a model did not learn."""


class Predictor:
    """What `study.load_predictor` returns. `card` is its model card, in Markdown."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        tensors, about = model_file.read(path)
        self.card: str = about["card"]
        for warning in about.get("warnings", ()):
            warnings.warn(f"the study warned of this model: {warning}", ModelWarning, stacklevel=3)
        self._task, self._names = about["task"], about["names"]
        self._decoding, self._rules = Decoding(**about["decoding"]), Rules(**about["rules"])
        self._sources = Sources(
            [InputColumn(**each) for each in about["inputs"]], about["image_column"], about["match_case"]
        )
        self._combined = Combined(about["folds"], tensors)
        self_check.require_same_answer(self._combined, tensors, path)
        self._familiarity, self._all_grey = Familiarity.from_tensors(tensors), about["all_grey"]
        self._shape = tuple(about["folds"][0]["blueprint"]["shape"])

    def predict(self, *inputs: Any, images: Any = None) -> pd.DataFrame:
        """A row per image. docs/export.md lists the columns.

        An input is an image file, a folder, a zip, an array of images, a list of those, or a table (a file or a
        DataFrame) with an image column and the model's extra inputs. A table's images are looked for in `images`,
        or else beside it. An image that cannot be read is referred, with the reason.
        """
        return pd.concat([self._answers([]), *self.predict_in_batches(*inputs, images=images)], ignore_index=True)

    def predict_in_batches(self, *inputs: Any, images: Any = None) -> Iterator[pd.DataFrame]:
        """The rows of `predict`, a batch at a time, so that memory does not grow with the number of images."""
        given = [one for each in inputs for one in (each if isinstance(each, list | tuple) else [each])]
        items = self._sources.items(given, images)
        with ThreadPoolExecutor(cores()) as pool:
            while batch := list(itertools.islice(items, prediction_rows((0, *self._shape)))):
                with warnings.catch_warnings(action="ignore"):
                    decoded = list(pool.map(self._decode, batch))
                yield self._answers(list(zip(batch, decoded, strict=True)))

    def _decode(self, item: Item) -> Any:
        """Pixels and the image's own size, or the reason why there are none."""
        if item.content is None:
            return item.problem
        try:
            decoding = replace(self._decoding, channels=None) if self._all_grey else self._decoding
            if isinstance(item.content, np.ndarray):
                decoded = decode_array(item.content, decoding)
            else:
                decoded = decode(item.content.read(), decoding)
            if self._all_grey and len(decoded[0]) == 3:
                if is_colourful(decoded[0]):
                    return f"{UNFAMILIAR}: it has colour, and they had none"
                decoded = decode_array(decoded[0], Decoding(decoding.height, decoding.width, channels=1))[0], decoded[1]
            if decoded[0].shape != self._shape:
                raise ValueError(f"its shape is {decoded[0].shape}, and the model takes {self._shape}")
        except Exception as error:  # each format's decoder has errors of its own
            cause = getattr(error, "strerror", None) or (str(error).splitlines() or [type(error).__name__])[0]
            return f"unreadable: {cause}"
        return decoded

    def _answers(self, batch: list[tuple[Item, Any]]) -> pd.DataFrame:
        good = [row for row, (_, decoded) in enumerate(batch) if not isinstance(decoded, str)]
        # A stand-in row gives the columns their names and types when the batch has no readable image.
        width = sum(column.width for column in self._sources.columns)
        rows = [(*batch[row][1], batch[row][0].inputs) for row in good]
        rows = rows or [(np.zeros(self._shape, np.uint8), (1, 1), np.zeros(width, np.float32))]
        pixels, sizes, extra = (np.stack(each) for each in zip(*rows, strict=True))
        prediction, features = self._combined.predict(pixels, extra)
        outcome = Outcome(prediction, self._familiarity.distance(pixels, features), is_blank(pixels))
        columns = self._classes(prediction) if self._task == "classification" else self._numbers(prediction, sizes)
        columns |= {"distance": outcome.distance, "reason": self._rules.reasons(outcome)}
        table = pd.DataFrame(columns).iloc[: len(good)].set_axis(good).reindex(range(len(batch)))
        reasons = [
            d if isinstance(d, str) else reason for (_, d), reason in zip(batch, table.pop("reason"), strict=True)
        ]
        table.insert(0, "image", pd.Series([item.name for item, _ in batch], dtype=str))
        return table.assign(
            refer=np.array([bool(each) for each in reasons], dtype=bool), reason=pd.Series(reasons, dtype=str)
        )

    def _numbers(self, prediction: Any, sizes: Any) -> dict[str, Any]:
        low, high = self._rules.interval(prediction)
        values = {
            "mean": prediction.mean,
            "std": prediction.std,
            "std_model": prediction.std_model,
            "low": low,
            "high": high,
        }
        if self._task == "box":
            scale, shift = self._decoding.frame(sizes)
            values = {name: (each - (0 if name.startswith("std") else shift)) / scale for name, each in values.items()}
        prefixes = [f"{name}_" for name in self._names] if len(self._names) > 1 else [""]
        return {
            prefix + name: each[:, target] for target, prefix in enumerate(prefixes) for name, each in values.items()
        }

    def _classes(self, prediction: Any) -> dict[str, Any]:
        names, logs = np.array(self._names, dtype=object), prediction.log_probabilities
        order, sets = np.argsort(-logs, axis=1, kind="stable"), self._rules.class_sets(prediction)
        columns = {
            "predicted": pd.Series(names[prediction.predicted], dtype=str),
            "probability": prediction.probability,
            "confidence": sureness(prediction, self._rules.confidence_function),
            "set": pd.Series(
                [" | ".join(names[each[kept[each]]]) for each, kept in zip(order, sets, strict=True)], dtype=str
            ),
        }
        shown = self._names if len(names) <= MOST_PROBABILITIES else []
        return columns | {f"p_{name}": np.exp(logs[:, number]) for number, name in enumerate(shown)}
