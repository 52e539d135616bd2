"""Finds a finished run's data again, also after it has moved, and proves that it is the same."""

import os
from dataclasses import replace
from pathlib import Path

from search_spaces.common.errors import InputError, raise_all
from search_spaces.data_schema import Data, Source
from study.data import in_memory, loading
from study.data.dataset import Dataset
from study.data.fingerprints import fingerprint_of
from study.data.images.decoding import READING
from study.data.inspection import Inspection
from study.data.prepared import without_held_out_classes
from study.migrations.cases import with_digests_of_its_format
from study.storage.run_folder import RunFolder


def data_folder(*sources: Source) -> Path | None:
    """The folder that holds all the user's files."""
    paths = [path for source in sources for path in source.paths if not in_memory.is_saved(path)]
    folders = [path.parent if path.suffix else path for path in paths]
    return Path(os.path.commonpath(folders)) if folders else None


def _exists(path: Path) -> bool:
    return path.exists() or any(parent.is_file() for parent in path.parents)  # the second is a folder in a zip


def _moved(data: Data, folder: Path) -> Data:
    base, paths = data_folder(data) or folder, [path for path in data.paths if not in_memory.is_saved(path)]
    fits = (old for old in (base, *base.parents) if all(_exists(folder / path.relative_to(old)) for path in paths))
    old = next(fits, base)
    return data.with_paths(lambda path: folder / path.relative_to(old) if path in paths else path)


def data_of_run(run: RunFolder, folder: Path | None = None, setup: str = "") -> Dataset:
    """The run's own rows, with the groups that it stored. `folder` is where the data is now.

    The rows are not split again: `RunFolder.split` has the folds.
    """
    manifest = run.manifest().under(setup)
    block = in_memory.within(manifest.spec.data, run.path)
    if folder is not None:
        block = _moved(block, folder.absolute())
    inspection = Inspection(block.drop, settled=True)
    rows = run.load("data/rows.parquet")
    try:
        ids = rows["id"].to_numpy(dtype=object)
        data = loading.load(block, manifest.spec.protocol.seed, inspection, like=manifest.data.intake, only=ids)
        raise_all("data", inspection.problems)
        data = without_held_out_classes(data, block)
    except InputError as error:
        raise InputError(f"The study's data cannot be read. If it has moved, give --data FOLDER. {error}") from None
    now = fingerprint_of(with_digests_of_its_format(data, manifest.format))
    changed = [key for key, digest in now.items() if digest != manifest.fingerprint[key]]
    if changed:
        remedy = "install the versions of Pillow and NumPy that run.json lists"
        if manifest.reading < READING:
            remedy = "an earlier uq-study read some of them otherwise, as CHANGELOG.md says, and only it can go on"
        raise InputError(
            f"The data is not what the study ran on: its {', '.join(changed)} differ. Give --data FOLDER. If no "
            f"file has changed, {remedy}."
        )
    has_twin = rows["has_twin"].to_numpy() if "has_twin" in rows else None
    return replace(data, patients=replace(data.patients, groups=run.groups()), has_twin=has_twin)
