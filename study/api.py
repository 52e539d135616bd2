"""The Python API."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from search_spaces.loading import SpecLike, describe, load_spec

if TYPE_CHECKING:
    from study.data.dataset import Dataset
    from study.export.predictor import Predictor
    from study.results import Results

PathLike = str | os.PathLike[str]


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


def load_dataset(spec: SpecLike, *, data: PathLike | None = None) -> "Dataset":
    """A spec's data as the models get it: `.ids`, `.images` (N, C, H, W) and `.targets`, in the table's order."""
    from search_spaces.errors import raise_all
    from study.data import dataset
    from study.data.findings import Findings
    from trainables import plugins

    loaded = load_spec(spec, data)
    plugins.load(loaded.plugins)
    findings = Findings(loaded.data.drop)
    found = dataset.load(loaded.data, loaded.protocol.seed, findings)
    raise_all(describe(spec), findings.problems)
    return found


def load_predictor(model: PathLike) -> "Predictor":
    """The model that `study export` wrote. Its `predict` returns a row per image."""
    from study.export.predictor import Predictor

    return Predictor(model)
