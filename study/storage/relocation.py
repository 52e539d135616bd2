"""Finds a finished run's data again, also after it has moved, and proves that it is the same."""

import os
from pathlib import Path

from search_spaces.common.errors import InputError
from search_spaces.schema import Data, Source
from study.data import in_memory
from study.data.images.decoding import READING, READING_CHANGED
from study.data.prepared import Prepared, prepare
from study.storage.run_folder import RunFolder


def data_folder(data: Source) -> Path | None:
    """The folder that holds all the user's files."""
    folders = [path.parent if path.suffix else path for path in data.paths if not in_memory.is_saved(path)]
    return Path(os.path.commonpath(folders)) if folders else None


def _exists(path: Path) -> bool:
    return path.exists() or any(parent.is_file() for parent in path.parents)  # the second is a folder in a zip


def _moved(data: Data, folder: Path) -> Data:
    base, paths = data_folder(data) or folder, [path for path in data.paths if not in_memory.is_saved(path)]
    fits = (old for old in (base, *base.parents) if all(_exists(folder / path.relative_to(old)) for path in paths))
    old = next(fits, base)
    return data.with_paths(lambda path: folder / path.relative_to(old) if path in paths else path)


def data_of_run(run: RunFolder, folder: Path | None = None, setup: str = "") -> Prepared:
    """The run's own data, without any second data set. `folder` is where it is now."""
    manifest = run.manifest().under(setup)
    data = in_memory.within(manifest.spec.data, run.path)
    data = data if folder is None else _moved(data, folder.absolute())
    if data.ood and not data.ood.classes:
        data = data.model_copy(update={"ood": None})
    try:
        prepared = prepare(manifest.spec.model_copy(update={"data": data}))
    except InputError as error:
        raise InputError(f"The study's data cannot be read. If it has moved, give --data FOLDER. {error}") from None
    if changed := [key for key, digest in prepared.fingerprint().items() if digest != manifest.fingerprint[key]]:
        earlier = f" {READING_CHANGED}." if manifest.reading < READING else ""
        raise InputError(
            f"The data is not what the study ran on: its {', '.join(changed)} differ. Give --data FOLDER. If no "
            "file has changed, install the versions of Pillow and NumPy that run.json lists." + earlier
        )
    return prepared
