"""The Python API."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from search_spaces.loading import SpecLike, describe, load_spec

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from study.export.predictor import Predictor
    from study.results import Results

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class LabelledImages:
    """Rows in the table's order. Boxes are shares of the side, and classes are indices into `names`."""

    ids: "NDArray[Any]"
    images: "NDArray[Any]"  # (N, C, H, W), a read-only memory map
    targets: "NDArray[Any]"
    names: list[str]  # of the targets or classes

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"LabelledImages({len(self.ids):,} of {' x '.join(map(str, self.images.shape[1:]))})"


def run(
    spec: SpecLike, out: PathLike | None = None, *, data: PathLike | None = None, address: str | None = None
) -> "Results":
    """Run, resume or extend a study, and write its report.

    `spec` is a path, a preset's name, a dict or a Spec. `out` is the run folder, by default runs/<name>. `data` is the
    folder that the data's paths are relative to. `address` joins a Ray cluster. Bad input raises InputError.
    A variant that fails does not raise: see `complete` and `summary()` of the results.
    """
    from study.runner import default_folder, run_study
    from study.terminal.live import Display
    from study.terminal.text import make_console

    loaded = load_spec(spec, data)
    folder = default_folder(loaded) if out is None else Path(out)
    run_study(loaded, describe(spec), folder, address, Display(make_console()))
    results = load(folder)
    results.report()
    return results


def load(run: PathLike) -> "Results":
    """The results in a run folder, finished or not."""
    from study.results import Results

    return Results(run)


def load_dataset(spec: SpecLike, *, data: PathLike | None = None) -> LabelledImages:
    """A spec's data as the models get it: `.ids`, `.images` (N, C, H, W) and `.targets`, in the table's order."""
    from study.data.dataset import of_spec

    found = of_spec(load_spec(spec, data), describe(spec))
    return LabelledImages(found.ids, found.images, found.targets, list(found.names))


def load_predictor(model: PathLike) -> "Predictor":
    """The model that `study export` wrote. Its `predict` returns a row per image."""
    from study.export.predictor import Predictor

    return Predictor(model)
