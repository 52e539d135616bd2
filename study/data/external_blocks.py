"""The keys that describe an external set, from a file or from another spec."""

from pathlib import Path
from typing import Any

from search_spaces.common.errors import InputError
from search_spaces.data_schema import Data, External
from search_spaces.loading import validated


def block_of_file(source: Path, images: Path | None) -> dict[str, Any]:
    """The keys that read a table, an .npz, or a folder for each class."""
    if not source.exists() and not any(parent.is_file() for parent in source.parents):
        raise InputError(f"{source}: no such file or folder.")
    if source.suffix.lower() == ".npz" or any(source.glob("*ubyte*")):
        return {"arrays": source.absolute()}
    if source.suffix.lower() == ".zip" or not source.is_file():
        return {"images": source.absolute()}
    block = {"labels": source.absolute()}
    if images:
        key = "arrays" if images.suffix.lower() == ".npz" else "images"
        block[key] = images.absolute()
    return block


def block_of_spec(given: dict[str, Any], own: Data, source: str) -> External:
    """Another spec's `data`. Its size and the like are ignored, as the model fixes those."""
    task = str(given.get("task", own.task)).lower()
    if task != own.task:
        raise InputError(f"{source}: its task is {task}, and the study's is {own.task}.")
    unit = str(given.get("unit", "")).strip()
    if unit and own.unit and unit.casefold().removesuffix("s") != own.unit.casefold().removesuffix("s"):
        raise InputError(f"{source}: its unit is {unit}, and the study's is {own.unit}. Convert its targets.")
    fixed = set(Data.model_fields) - set(External.model_fields)
    return validated(External, {key: value for key, value in given.items() if key not in fixed}, f"{source}: data")
