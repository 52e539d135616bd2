"""The Python API."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from search_spaces.catalogue import Settings
from search_spaces.loading import SpecLike, describe, load_spec
from search_spaces.schema import Spec
from search_spaces.values import as_list
from study.data import in_memory
from study.exporting.options import ExportOptions

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from analysis.across.report import Across
    from study.exporting.trained_network import TrainedNetwork
    from study.results import Results
    from study.serving.predictor import Predictor

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class LabelledImages:
    """Rows in the table's order. Boxes are shares of the side, and classes are indices into `names`."""

    ids: "NDArray[Any]"
    images: Any  # (N, C, H, W), a read-only memory map. Whole volumes are (C, D, H, W) each.
    targets: "NDArray[Any]"
    names: list[str]  # of the targets or classes

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"LabelledImages({len(self.ids):,} of {' x '.join(map(str, self.images.shape[1:]))})"


@contextmanager
def _loaded(spec: SpecLike, data: PathLike | None) -> Iterator[Spec]:
    with in_memory.saved(spec) as with_files:
        yield load_spec(with_files, data)


def run(
    spec: SpecLike,
    out: PathLike | None = None,
    *,
    data: PathLike | None = None,
    address: str | None = None,
    mirror: PathLike | None = None,
    redo: str | Sequence[str] = (),
    track: str | Sequence[str] = (),
    callbacks: Sequence[Any] = (),
) -> "Results":
    """Run, resume or extend a study, and write its report.

    `spec` is a path, a preset's name, a dict or a Spec. `out` is the run folder, by default runs/<name>. `data` is the
    folder that the data's paths are relative to. `address` joins a Ray cluster. Bad input raises InputError.
    `mirror` is a URL or a folder that keeps a copy of the run.
    `redo` names methods to train again, and `track` is "tensorboard" or "mlflow". `callbacks` are Ray Tune's.
    A dict may hold the data itself: `arrays: (x, y)`, or a DataFrame as `labels`.
    A variant that fails does not raise: see `complete` and `summary()` of the results.
    """
    from study.cluster.backend import on_ray
    from study.cluster.trackers import Tracking
    from study.results import reported
    from study.runner import default_folder, run_study
    from study.terminal.live import LiveView

    with _loaded(spec, data) as loaded:
        folder = default_folder(loaded) if out is None else Path(out)
        backend = on_ray(address, Tracking(as_list(track), callbacks))
        url = os.fspath(mirror) if mirror else None
        run_study(loaded, describe(spec), folder, LiveView(), backend, url, as_list(redo))
    return reported(folder)


def test(
    run: "PathLike | Results",
    source: Any = None,
    *,
    images: Any = None,
    masks: PathLike | Sequence[PathLike] = (),
    name: str | None = None,
    corrupt: bool = False,
    data: PathLike | None = None,
    plugin: PathLike | Sequence[PathLike] = (),
    address: str | None = None,
) -> "Results":
    """Score every variant of a run on other labelled data, with no training, and write its report again.

    `source` is a table (a file or a DataFrame), an .npz, a folder for each class, (images, labels), or a spec.
    The keywords are the command's. `summary(split=name)` of the results has the scores.
    """
    from study.cluster.backend import on_ray
    from study.other_data.request import Request, score_sets
    from study.results import reported
    from study.terminal.live import LiveView

    folder = run if isinstance(run, str | os.PathLike) else run.path
    request = Request(
        source, images, name, corrupt, None if data is None else Path(data), _paths(plugin), _paths(masks)
    )
    score_sets(folder, request, LiveView(), on_ray(address))
    return reported(folder)


def _paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    return [Path(entry) for entry in ([given] if isinstance(given, str | os.PathLike) else given)]


def load(run: PathLike) -> "Results":
    """The results in a run folder, finished or not."""
    from study.results import Results

    return Results(run)


def compare(runs: "Sequence[PathLike | Results]") -> "Across":
    """Studies of several data sets side by side. It has `ranks()`, `report(folder)` and, by `str()`, the finding."""
    from analysis.across.report import Across
    from study.reporting.across import read_runs

    named = [runs] if isinstance(runs, str | os.PathLike) else runs
    return Across(read_runs([Path(run) if isinstance(run, str | os.PathLike) else run.path for run in named]))


def load_network(
    run: "PathLike | Results", variant: str, fold: int = 0, *, plugin: PathLike | Sequence[PathLike] = ()
) -> "TrainedNetwork":
    """One fold's trained network, as an nn.Module on images from 0 to 1, with `.features(images)` and `.output`."""
    from study.exporting import trained_network
    from trainables.extension import plugins

    if plugin:
        plugins.load(_paths(plugin))
    return trained_network.load_network(run if isinstance(run, str | os.PathLike) else run.path, variant, fold)


def load_dataset(spec: SpecLike, *, data: PathLike | None = None) -> LabelledImages:
    """A spec's data as the models get it: `.ids`, `.images` (N, C, H, W) and `.targets`, in the table's order."""
    from study.data.loading import of_spec

    with _loaded(spec, data) as loaded:
        blocks = of_spec(loaded, describe(spec))
    images = blocks.images[:] if blocks.geometry.has_views else blocks.images
    return LabelledImages(blocks.ids, blocks.geometry.stacked(images), blocks.targets, list(blocks.names))


def export(
    run: "PathLike | Results",
    out: PathLike | None = None,
    *,
    onnx: PathLike | None = None,
    variant: str | None = None,
    fold: int | None = None,
    level: float = ExportOptions.level,
    risk: float | None = None,
    refer: float | None = None,
    sensitivity: float | None = None,
    coverage: str | None = None,
    confidence: float = ExportOptions.confidence,
    tolerance: float | None = None,
    false_alarms: float = ExportOptions.false_alarms,
    calibrate: PathLike | None = None,
    data: PathLike | None = None,
    plugin: PathLike | Sequence[PathLike] = (),
    device: str = "auto",
) -> Path:
    """Write the winner, or `variant`, as one model file, and return its path. The keywords are the command's.

    With `onnx` and no `out`, only the ONNX file is written, and its path is returned.
    """
    from study.exporting import exporter
    from trainables.extension import plugins

    if plugin:
        plugins.load(_paths(plugin))
    options = ExportOptions(
        variant=variant,
        fold=fold,
        level=level,
        risk=risk,
        refer=refer,
        sensitivity=sensitivity,
        coverage=coverage,
        confidence=confidence,
        tolerance=tolerance,
        false_alarms=false_alarms,
        calibrate=None if calibrate is None else Path(calibrate),
        data=None if data is None else Path(data),
        device=device,
        onnx=None if onnx is None else Path(onnx),
    )
    exporter.export(run if isinstance(run, str | os.PathLike) else run.path, out, options)
    return Path(out or onnx or "")


def load_predictor(model: PathLike, *, device: str = "auto") -> "Predictor":
    """The model that `study export` wrote. Its `predict` returns a row per image."""
    from study.serving.predictor import Predictor

    return Predictor(model, device)


def trainable(
    spec: SpecLike, variant: str, fold: int = 0, *, data: PathLike | None = None
) -> Callable[[Settings], None]:
    """One variant on one fold, as a Ray Tune trainable that brings its data with it.

    `variant` is a short name that `study plan` lists, or any six-part id. After each epoch a trial reports `score`, the
    validation objective signed so that lower is better. Its last report is the score of the model that it kept.
    """
    from study.cluster.plain_tune import make_trainable, one_variant
    from study.planning.plan import make_plan

    with _loaded(spec, data) as loaded:
        narrowed, chosen = one_variant(loaded, variant, describe(spec))
        return make_trainable(make_plan(narrowed, describe(spec)), chosen, fold)


def search_space(spec: SpecLike, variant: str, *, data: PathLike | None = None) -> Settings:
    """The space that a study would search for this variant, as a Tuner's `param_space`."""
    from study.cluster.plain_tune import one_variant, tune_space
    from study.planning.plan import space_of
    from trainables.catalogue import catalogue

    with _loaded(spec, data) as loaded:
        narrowed, chosen = one_variant(loaded, variant, describe(spec))
    return tune_space(space_of(narrowed, catalogue(), chosen))
