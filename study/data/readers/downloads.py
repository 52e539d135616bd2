"""MNIST, CIFAR and ImageNet in the forms in which they are downloaded."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from search_spaces.common.errors import InputError
from search_spaces.data_schema import Source
from study.data.cache import cache_folder
from study.data.images.index import Contents
from study.data.readers import arrays, folders
from study.data.readers.listing import Listing
from study.data.tables.reading import read_table
from study.data.tables.table import Table
from trainables.extension.registry import register

_ASK = "Point --data at the download, or let torchvision fetch it: --set data.options.download=true"


def _folder(source: Source) -> Path:
    if source.arrays is None:
        raise InputError("data.arrays: name the folder of the download.")
    return source.arrays


def _fetch(name: str, source: Source) -> None:
    import torchvision

    if source.options.get("download"):
        try:
            getattr(torchvision.datasets, name)(_folder(source), download=True)
        except (OSError, RuntimeError) as error:
            raise InputError(f"{name} could not be downloaded ({error}). Fetch it on another machine.") from None


@register("reader", "mnist")
def read_mnist(source: Source) -> Listing:
    if not _folder(source).is_file() and not any(_folder(source).rglob("*ubyte*")):
        _fetch("MNIST", source)
        if not any(_folder(source).rglob("*ubyte*")):
            raise InputError(f"{source.arrays}: MNIST's four IDX files are not there. {_ASK}")
    return arrays.read(source)


def _cifar(name: str) -> Callable[[Source], Listing]:
    def read(source: Source) -> Listing:
        import torchvision

        kind: Any = getattr(torchvision.datasets, name)
        root = _folder(source)
        for packed in (root, root / f"{name.lower()}.npz"):
            if packed.is_file() and packed.suffix == ".npz":
                return arrays.read(source.model_copy(update={"arrays": packed}))
        _fetch(name, source)
        roots = [root, root.parent]
        if torchvision.datasets.utils.check_integrity(root / kind.filename, kind.tgz_md5):
            roots.append(cache_folder() / "downloads")
            if not (roots[-1] / kind.base_folder).is_dir():
                torchvision.datasets.utils.extract_archive(root / kind.filename, roots[-1])
        for folder in roots:
            # torchvision compares every file with its official MD5 before it unpickles any.
            with suppress(RuntimeError):
                sets = {"train": kind(folder, train=True), "test": kind(folder, train=False)}
                parts = {part: (members.data, np.array(members.targets)) for part, members in sets.items()}
                return arrays.listing_of(parts, source, name, sets["train"].classes)
        raise InputError(
            f"{root}: {kind.filename} or {kind.base_folder} is not there with the official checksums. "
            f"Its files are pickles, so other copies are not opened. {_ASK}"
        )

    return read


register("reader", "cifar10")(_cifar("CIFAR10"))
register("reader", "cifar100")(_cifar("CIFAR100"))


@register("reader", "imagenet")
def read_imagenet(source: Source) -> Listing:
    """Kaggle's layout, or train and val with a folder for each class. The labelled `val` images are the test set."""
    root = source.images[0]
    solution, images = root / "LOC_val_solution.csv", root / "ILSVRC/Data/CLS-LOC"
    if not solution.is_file():
        listing = folders.read(source)
        if listing.split is None or "test" in listing.table["split"]:
            return listing
        parts = ["train" if part == "train" else "test" for part in listing.table["split"]]
        return replace(listing, table=listing.table.with_columns(split=parts))
    answers = read_table(solution, ["ImageId", "PredictionString"])
    names = [file.name for file in Contents([images / "train"]).images()]
    columns = {
        "file": [*names, *answers["ImageId"]],
        "class": [name.split("/")[0] for name in names] + [cell.split(" ")[0] for cell in answers["PredictionString"]],
        "split": ["train"] * len(names) + ["test"] * len(answers),
    }
    return Listing(Table.of(columns, "ImageNet"), [images / "train", images / "val"], "file", ["class"], split="split")
