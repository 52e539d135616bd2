"""Images that are arrays already: .npz files and folders of IDX files. Their official splits are kept."""

import gzip
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search_spaces.common.errors import InputError, some
from search_spaces.data_schema import Data, Source
from study.data.archives import open_zip
from study.data.readers.listing import Listing
from study.data.readers.table import read_labels
from study.data.tables.table import Table, to_text
from study.data.tasks import TASKS
from trainables.extension.registry import register

ROW = "(row)"  # the column of ids that a table gets for an array's images
MAX_IDX_BYTES = 2**33
_PARTS = {"train": ("train",), "validation": ("val", "valid", "validation"), "test": ("test", "t10k"), "": ("",)}
_IMAGES, _LABELS = ("x", "images", "features"), ("y", "labels", "targets")

Parts = Mapping[str, tuple[NDArray[Any], NDArray[Any] | None]]


@register("reader", "arrays")
def read(source: Source) -> Listing:
    path = source.arrays
    if path is None or not path.exists():
        raise InputError(f"data.arrays: {path} does not exist.")
    arrays = _idx_folder(path) if path.is_dir() else _npz(path)

    def pick(kinds: Sequence[str], spellings: Sequence[str]) -> NDArray[Any] | None:
        keys = (key.strip("_") for kind in kinds for part in spellings for key in (f"{kind}_{part}", f"{part}_{kind}"))
        return next((arrays[key] for key in keys if key in arrays), None)

    arrays_by_part = {part: (pick(_IMAGES, spellings), pick(_LABELS, spellings)) for part, spellings in _PARTS.items()}
    parts = {part: (images, labels) for part, (images, labels) in arrays_by_part.items() if images is not None}
    if not parts or ("" in parts and len(parts) > 1):
        raise InputError(
            f"{path}: expected x_train, y_train, x_test, y_test, or train_images, train_labels and so on, "
            f"or x and y alone. It holds {some(list(arrays), 12) or 'none of these'}."
        )
    if source.labels:
        return _beside_table(parts, source, path.name)
    return listing_of(parts, source, path.name, [to_text(name) for name in arrays.get("classes", ())])


def _beside_table(parts: Parts, source: Source, name: str) -> Listing:
    """The table has a row for each image, in the array's order."""
    table = read_labels(source)
    if list(parts) != [""] or len(images := channels_first(parts[""][0], name)) != len(table):
        raise InputError(f"{name}: beside a table, give one array x with an image for each of its {len(table):,} rows.")
    return Listing(table.with_columns(**{ROW: range(len(table))}), images, image=ROW)


def listing_of(parts: Parts, source: Source, name: str, classes: Sequence[str] = ()) -> Listing:
    """From each part's images and labels."""
    for part, (images, labels) in parts.items():
        if labels is None and isinstance(source, Data):
            raise InputError(f"{name}: the {part or 'x'} images have no labels.")
        if not images.ndim or (labels is not None and labels.shape[:1] != images.shape[:1]):
            raise InputError(f"{name}: the {part or 'x'} images and their labels differ in number.")
    if len({images.shape[1:] for images, _ in parts.values()}) > 1:
        raise InputError(f"{name}: the parts hold images of different shapes.")
    columns = {
        "id": [f"{part}-{row}".lstrip("-") for part, (images, _) in parts.items() for row in range(len(images))],
        "split": [part for part, (images, _) in parts.items() for _ in range(len(images))],
    }
    targets = _targets(parts, source.task, name, classes) if isinstance(source, Data) else {}
    images = channels_first(np.concatenate([images for images, _ in parts.values()]), name)
    split = "split" if len(parts) > 1 else None
    return Listing(Table.of(columns | targets, name), images, "id", list(targets), split=split, classes=classes)


def _targets(parts: Parts, task: str, name: str, classes: Sequence[str]) -> dict[str, list[str]]:
    flat_labels = [labels.reshape(len(labels), -1) for _, labels in parts.values() if labels is not None]
    if len({labels.shape[1] for labels in flat_labels}) > 1:
        raise InputError(f"{name}: the parts hold labels of different shapes.")
    labels = TASKS[task].array_labels(np.concatenate(flat_labels), classes, name)
    names = TASKS[task].array_columns(labels.shape[1], classes, name)
    return {column: values.tolist() for column, values in zip(names, labels.T, strict=True)}


def channels_first(images: Any, name: str) -> NDArray[Any]:
    """(N, C, H, W) from any usual layout. Feature vectors (N, D) stay as they are."""
    images = np.asarray(images)
    if images.dtype.kind in "biuf" and images.size:
        if images.ndim in (2, 3):
            return images if images.ndim == 2 else images[:, None]
        if images.ndim == 4 and images.shape[3] in (1, 3):
            return images.transpose(0, 3, 1, 2)
        if images.ndim == 4 and images.shape[1] in (1, 3):
            return images
    raise InputError(f"{name}: {images.dtype} of shape {images.shape} is neither grey or RGB images nor vectors.")


def _npz(path: Path) -> dict[str, NDArray[Any]]:
    open_zip(path).close()
    try:
        with np.load(path, allow_pickle=False) as stored:
            return {key.lower(): np.asarray(stored[key]) for key in stored}
    except (ValueError, OSError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects, which are never unpickled" if "pickle" in str(error).lower() else error
        raise InputError(f"{path}: {cause}. Save plain numeric arrays with numpy.savez.") from None


def _idx_folder(folder: Path) -> dict[str, NDArray[Any]]:
    files: dict[str, Path] = {}
    for path in sorted(folder.rglob("*ubyte*")):
        if path.is_file() and (match := re.search(r"(train|t10k|test)-(images|labels)[-.]idx\d-ubyte", path.name)):
            first = files.setdefault("_".join(match.groups()), path)
            if _family(first) != _family(path):
                raise InputError(f"{folder}: it holds several data sets ({first} and {path}). Name one's folder.")
    return {key: _idx(path) for key, path in files.items()}


def _family(path: Path) -> str:
    """Equal for copies of one file: packed, unpacked, or in a folder of its own name, as Kaggle has it."""
    folder = path.parent.parent if "ubyte" in path.parent.name else path.parent
    return f"{folder}/{re.split('[-.]idx', path.name)[0]}"


def _idx(path: Path) -> NDArray[np.uint8]:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            zeros, kind, axes = struct.unpack(">HBB", file.read(4))
            shape = struct.unpack(f">{axes}I", file.read(4 * axes))
            if zeros or kind != 8 or math.prod(shape) > MAX_IDX_BYTES:
                raise ValueError("its header is not that of bytes, or is past the limit of 8 GiB")
            return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
    except (ValueError, OSError, EOFError, struct.error, zlib.error) as error:
        raise InputError(f"{path}: this is not a whole IDX file ({error}). Download it again.") from None
