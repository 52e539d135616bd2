"""`study test`: from what the user gives to the sets that a run is tested on."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.experiment import axes_of
from search_spaces.common.errors import InputError
from search_spaces.data_schema import Outliers
from search_spaces.grid import Variant
from search_spaces.loading import is_spec_file, read_data_block, validated
from search_spaces.values import as_set_name
from study.data import in_memory
from study.data.external_blocks import block_of_file, block_of_spec
from study.data.held_out import OUTLIERS
from study.engine.dispatch import Backend
from study.engine.listener import Listener
from study.other_data.dispatcher import predict_sets
from study.other_data.held_out_sets import HeldOutSet, corrupted_set, external_set, outlier_set
from study.planning.plan import caller_methods
from study.storage.plugin_copies import require_methods_as_they_ran
from study.storage.run_folder import RunFolder
from trainables.extension import plugins
from trainables.extension.caller_methods import CallerMethod
from trainables.extension.plugins import Plugin


@dataclass(frozen=True)
class Request:
    """`source` is a table, an .npz, a folder for each class or a spec; in Python also a DataFrame, arrays or a dict."""

    source: Any = None
    images: Any = None
    name: str | None = None
    corrupt: bool = False
    data: Path | None = None  # where the study's own is, if it has moved
    plugins: Sequence[Path] = ()
    masks: Sequence[Path] = ()


def score_sets(run: str | os.PathLike[str], request: Request, listener: Listener, backend: Backend) -> None:
    folder = RunFolder(run)
    folder.manifest()
    if request.source is None and not (request.corrupt or request.masks):
        raise InputError("give a labelled set to test on, or --corrupt.")
    if not any(variant.folds for variant in folder.progress().variants):
        raise InputError(f"{folder.path}: no model has been trained yet. `study run` goes on with the study.")
    loaded = _methods(folder, request.plugins)
    with folder.held(), _blocks(request) as blocks:
        sets = [_set(folder, name, block, request, listener) for name, block in blocks.items()]
        if request.corrupt:
            sets.append(corrupted_set(folder, request.data))
        predict_sets(folder, sets, loaded, listener, backend)


def _methods(folder: RunFolder, files: Sequence[Path]) -> list[Plugin | CallerMethod]:
    """Only files that the user names are run, and they must be those that the study ran with."""
    loaded, manifest = plugins.load(files), folder.manifest()
    variants = [Variant(**axes_of(variant.id)) for variant in folder.progress().variants]
    require_methods_as_they_ran(manifest, variants)
    return [*loaded, *caller_methods(variants)]


@contextmanager
def _blocks(request: Request) -> Iterator[dict[str, dict[str, Any]]]:
    """Each set's name and keys. A spec that has `external` or `ood` stands for those."""
    source, images = request.source, request.images
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if request.masks:
        yield _block_with_masks(request, path)
        return
    if source is None:
        yield {}
        return
    if path and not is_spec_file(path):
        if isinstance(images, str | os.PathLike | None):
            source = {"data": block_of_file(path, Path(images) if images else None)}
        else:
            source = {"data": {"labels": path, "images": images}}
    elif isinstance(source, pd.DataFrame):
        source = {"data": {"labels": source, "images": images}}
    elif isinstance(source, tuple | list):
        source = {"data": {"arrays": source}}
    elif images is not None:
        raise InputError("--images goes with a table. A spec names its own, in data.images.")
    elif isinstance(source, Mapping) and "data" not in source:
        source = {"data": source}
    with in_memory.saved(source) as saved:
        block = read_data_block(saved)
        sets = dict(block.get("external") or {})
        if block.get("ood"):
            sets[OUTLIERS] = block["ood"]
        if not sets:
            sets[_name_of(path) if path else "external"] = block
        if request.name and len(sets) > 1:
            raise InputError(f"--name: the spec has {len(sets)} sets, each with its own name.")
        yield {request.name or name: keys for name, keys in sets.items()}


def _block_with_masks(request: Request, source: Path | None) -> dict[str, dict[str, Any]]:
    """`source` is a table, the images, or nothing."""
    images = Path(request.images) if request.images else None
    place = source or images
    if place is None or is_spec_file(place):
        raise InputError("--masks goes with --images or a table. A spec names its own, in data.masks.")
    block = block_of_file(place, images) | {"masks": [path.absolute() for path in request.masks]}
    return {request.name or _name_of(place): block}


def _name_of(path: Path) -> str:
    """The file's own name, unless that says nothing: site-b/labels.csv is site-b."""
    plain = path.stem.lower() in ("labels", "data", "metadata", "table", "test", "images")
    return re.sub(r"[^\w.-]+", "-", path.absolute().parent.name if plain else path.stem).strip("-.")[:60]


def _set(folder: RunFolder, name: str, block: dict[str, Any], request: Request, listener: Listener) -> HeldOutSet:
    if name == OUTLIERS:
        folder.sets.discard_if_damaged(name)
        return outlier_set(folder, validated(Outliers, block, name), listener.decoding)
    try:
        as_set_name(name)
    except ValueError as error:
        raise InputError(f"{error} with --name.") from None
    own = block_of_spec(block, folder.manifest().spec.data, name)
    tested = external_set(folder, name, own, request.data, listener.decoding)
    folder.sets.discard_if_damaged(name)
    earlier = next((record for record in folder.sets.records() if record.name == name), tested.record)
    if earlier.fingerprints[""] != tested.record.fingerprints[""] and request.name is None:
        raise InputError(f"the run has another set called '{name}'. Give this one a --name; the same name replaces it.")
    return tested
