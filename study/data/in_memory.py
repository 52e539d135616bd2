"""Arrays and DataFrames in a spec. They are saved as files, and from then on are read as any others are."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from search_spaces.common.errors import InputError
from search_spaces.common.files import atomic_file, write_atomically
from search_spaces.common.scratch import private_folder
from search_spaces.data_schema import Data, Source
from search_spaces.loading import SAVED_DATA as FOLDER
from search_spaces.loading import SpecLike
from study.data.tables.table import to_text


@contextmanager
def saved(spec: SpecLike) -> Iterator[SpecLike]:
    """The spec, with files that last as long as the block in the place of its objects."""
    with private_folder() as scratch:
        if isinstance(spec, Mapping) and isinstance(spec.get("data"), Mapping):
            spec = {**spec, "data": _saved_block(spec["data"], Path(scratch, FOLDER), "data")}
        yield spec


def is_saved(path: Path) -> bool:
    return path.parent.name == FOLDER and bool(
        re.fullmatch(r"data(\.ood)?\.(arrays\.npz|labels-\d+\.parquet)", path.name)
    )


def was_not_kept(site: Source) -> bool:
    """Whether an external set was given in memory. A run keeps only its predictions."""
    return any(path.parent.parent.name == FOLDER for path in site.paths)


def within(data: Data, run: Path) -> Data:
    """The block with its saved files where that run folder keeps them."""

    def kept(path: Path) -> Path:
        return run / FOLDER / path.name if is_saved(path) else path

    return data.with_paths(kept).model_copy(update={"ood": data.ood and data.ood.with_paths(kept)})


def keep(data: Data, run: Path) -> None:
    for path in filter(is_saved, [*data.paths, *(data.ood.paths if data.ood else ())]):
        with path.open("rb") as source, atomic_file(run / FOLDER / path.name) as copy:
            shutil.copyfileobj(source, copy)


def _saved_block(given: Mapping[str, Any], folder: Path, place: str) -> Mapping[str, Any]:
    block = dict(given)
    if hasattr(block.get("images"), "shape"):  # an array for the rows of a table
        block["arrays"] = block.pop("images")
    if not isinstance(block.get("arrays"), str | os.PathLike | None):
        arrays = _named_arrays(block["arrays"], f"{place}.arrays")
        block["arrays"] = folder / f"{place}.arrays.npz"
        with atomic_file(block["arrays"]) as file:
            np.savez(file, allow_pickle=False, **arrays)
    if block.get("labels") is not None:
        tables = block["labels"] if isinstance(block["labels"], list | tuple) else [block["labels"]]
        block["labels"] = [_saved_table(part, folder / f"{place}.labels-{n}.parquet") for n, part in enumerate(tables)]
    if isinstance(block.get("ood"), Mapping):
        block["ood"] = _saved_block(block["ood"], folder, f"{place}.ood")
    sites = block.get("external")
    if isinstance(sites, Mapping):  # a run keeps only their predictions
        block["external"] = {
            name: _saved_block(site, folder / str(number), f"{place}.external") if isinstance(site, Mapping) else site
            for number, (name, site) in enumerate(sites.items())
        }
    return block


def _named_arrays(given: Any, place: str) -> dict[str, NDArray[Any]]:
    if not isinstance(given, Mapping):
        parts = given if isinstance(given, list | tuple) else [given]
        if len(parts) not in (1, 2):
            raise InputError(f"{place}: give (images, labels), or a dict with keys such as x_train and y_train.")
        given = dict(zip("xy", parts, strict=False))
    arrays = {}
    for name, values in given.items():
        try:
            array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        except ValueError:
            raise InputError(
                f"{place}: the rows of {name} differ in shape. Resize them, or give a folder of files."
            ) from None
        arrays[str(name)] = np.vectorize(to_text, otypes=[str])(array) if array.dtype == object else array
    return arrays


def _saved_table(table: Any, path: Path) -> Any:
    if hasattr(table, "shape") and not isinstance(table, pd.DataFrame):
        raise InputError(
            "data.labels: give a DataFrame or a file. An array of labels goes in arrays: (images, labels)."
        )
    if not isinstance(table, pd.DataFrame):
        return table
    named_index = any(name is not None and name not in table for name in table.index.names)
    table = table.reset_index(drop=not named_index).rename(columns=str)
    if table.columns.has_duplicates:
        raise InputError(
            f"data.labels: two columns are called '{table.columns[table.columns.duplicated()][0]}'. Rename one."
        )
    columns = {
        name: column if column.dtype.kind in "biuf" else column.astype(object).map(to_text)
        for name, column in table.items()
    }
    write_atomically(path, pd.DataFrame(columns).to_parquet())
    return path
