"""Finds a finished run's data again, also after it has moved, and proves that it is the same."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from search_spaces.errors import InputError
from search_spaces.schema import Spec
from study.store import Json

if TYPE_CHECKING:
    from study.data.prepared import Prepared


def _paths(spec: Json) -> list[Path]:
    data = spec["data"]
    return [Path(path) for path in (*data["labels"], *data["images"], data["arrays"]) if path]


def data_folder(spec: Json) -> Path | None:
    """The folder that holds all the data's files."""
    paths = [path.parent if path.suffix else path for path in _paths(spec)]
    return Path(os.path.commonpath(paths)) if paths else None


def _exists(path: Path) -> bool:
    return path.exists() or any(parent.is_file() for parent in path.parents)  # the second is a folder in a zip


def _moved(spec: Json, folder: Path) -> Json:
    base, data = data_folder(spec) or folder, spec["data"]
    fits = (old for old in (base, *base.parents) if all(_exists(folder / p.relative_to(old)) for p in _paths(spec)))
    old = next(fits, base)

    def move(path: str) -> str:
        return str(folder / Path(path).relative_to(old))

    moved = {key: [move(path) for path in data[key]] for key in ("labels", "images")}
    return spec | {"data": data | moved | {"arrays": data["arrays"] and move(data["arrays"])}}


def data_of_run(manifest: Json, folder: Path | None = None) -> "Prepared":
    """The run's own data, without any second data set. `folder` is where it is now."""
    from study.data.prepared import prepare

    recorded = manifest["spec"] if folder is None else _moved(manifest["spec"], folder.absolute())
    ood = recorded["data"]["ood"]
    spec = Spec.model_validate(recorded | {"data": recorded["data"] | {"ood": ood if ood and ood["classes"] else None}})
    try:
        prepared = prepare(spec)
    except InputError as error:
        raise InputError(f"The study's data cannot be read. If it has moved, give --data FOLDER. {error}") from None
    now = prepared.fingerprint()
    if changed := [key for key in now if key != "outliers" and now[key] != manifest["fingerprint"][key]]:
        raise InputError(
            f"The data is not what the study ran on: its {', '.join(changed)} differ. Give --data FOLDER. If no "
            "file has changed, install the versions of Pillow and NumPy that run.json lists."
        )
    return prepared
