"""From a file, a preset's name or a dict to a checked Spec with absolute paths."""

import copy
import os
import re
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from search_spaces import yaml_reader
from search_spaces.common.errors import InputError, raise_all, suggest
from search_spaces.common.text import decode_text, name_as_text
from search_spaces.data_schema import Data
from search_spaces.grid import TIMM_HUB, TRANSFORMERS
from search_spaces.schema import Grid, Protocol, Spec

PRESETS = Path(__file__).parent / "presets"
MAX_EXTENDS = 10
SAVED_DATA = "in-memory-data"  # in a run folder, which keeps the only lasting copy of what Python gave
B = TypeVar("B", bound=BaseModel)
# Where the keys belong that people put at the top level.
_HOMES = {
    **dict.fromkeys(("epochs", "lr", "batch_size", "hidden"), "search"),
    **dict.fromkeys(Data.model_fields, "data"),
    **dict.fromkeys(Grid.model_fields, "variants"),
    **dict.fromkeys(Protocol.model_fields, "protocol"),
}

SpecLike = str | os.PathLike[str] | Mapping[str, Any] | Spec


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def describe(source: SpecLike) -> str:
    """How messages refer to a spec."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "spec"


def load_spec(source: SpecLike, data: str | os.PathLike[str] | None = None, overrides: Sequence[str] = ()) -> Spec:
    """Read a spec.

    Paths are relative to the file that gives them. `data`, if given, is the base of the data's paths instead.
    A preset's paths are relative to whatever names it. Each override is KEY=VALUE, with a dotted key.
    """
    data_folder = None if data is None else Path(data).expanduser().absolute()
    if data_folder and not data_folder.is_dir():
        raise InputError(f"--data: {data} is not a folder.")
    if isinstance(source, Spec):
        source = source.model_dump(mode="json", exclude_unset=True)
    tree = _read(source, Path.cwd(), data_folder, 0)
    for override in overrides:
        _apply(tree, override)
    _anchor(tree, Path.cwd(), data_folder)
    return validated(Spec, tree, describe(source))


def is_spec_file(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def read_data_block(source: SpecLike) -> dict[str, Any]:
    """A spec's `data`, with absolute paths and not yet checked."""
    tree, folder = _written(source, Path.cwd(), None)
    own_keys = set(tree["data"]) if isinstance(tree.get("data"), dict) else set()
    block = _extended(tree, source, folder, None, 0).get("data")
    if not isinstance(block, dict):
        raise InputError(f"{describe(source)}: data: this key is required.")
    if own_keys & {"labels", "images", "arrays"}:  # it means these rows, not the sets of a spec that it extends
        return {key: value for key, value in block.items() if key in own_keys or key not in ("external", "ood")}
    return block


def validated(kind: type[B], tree: Any, source: str) -> B:
    try:
        return kind.model_validate(tree)
    except ValidationError as error:
        raise_all(source, [_explain(detail, kind) for detail in error.errors()])
        raise


def _written(source: Any, folder: Path, data_folder: Path | None) -> tuple[dict[str, Any], Path]:
    """One spec's own keys, and the folder that its paths start from."""
    if isinstance(source, Mapping):
        tree = copy.deepcopy(dict(source))
    else:
        path = folder / Path(source).expanduser()
        if path.is_file():
            folder = path.parent
        elif str(source) in preset_names():
            path = PRESETS / f"{source}.yaml"
        else:
            raise InputError(f"{source}: no such file or preset. {suggest(source, preset_names())}")
        with path.open("rb") as file:
            tree = yaml_reader.read(decode_text(file.read(4 * yaml_reader.MAX_BYTES + 8), source), source)
        if not isinstance(tree, dict):
            raise InputError(f"{source}: a spec is a set of keys, with at least 'data'. `study init` writes one.")
        tree.setdefault("name", name_as_text(path.stem))
    _anchor(tree, folder, data_folder)
    return tree, folder


def _read(source: Any, folder: Path, data_folder: Path | None, depth: int) -> dict[str, Any]:
    tree, folder = _written(source, folder, data_folder)
    return _extended(tree, source, folder, data_folder, depth)


def _extended(tree: dict[str, Any], source: Any, folder: Path, data_folder: Path | None, depth: int) -> dict[str, Any]:
    """A spec's own keys, laid over those of the spec that it extends."""
    parent = tree.pop("extends", None)
    if parent is None:
        return _merge({}, tree)
    if not isinstance(parent, str | os.PathLike):
        raise InputError(f"{describe(source)}: extends: give one preset's name or one file.")
    if depth >= MAX_EXTENDS:
        raise InputError(f"{describe(source)}: extends: the chain is longer than {MAX_EXTENDS}. Is it a circle?")
    return _merge(_read(parent, folder, data_folder, depth + 1), tree)


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Blocks merge key by key, and null takes a key away. A range or {value: ...} replaces the old entry whole."""
    merged = dict(base)
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        elif key == "setup" and isinstance(value, Mapping):  # a name with nothing after it is the plain setup
            merged[key] = {**merged.get(key, {}), **value}
        elif isinstance(value, Mapping) and not {"low", "high", "value"} & set(value):
            old = merged.get(key)
            merged[key] = _merge(old if isinstance(old, Mapping) else {}, value)
        else:
            merged[key] = value
    return merged


def _apply(tree: dict[str, Any], override: str) -> None:
    key, equals, written = override.partition("=")
    *parents, last = [part.strip() for part in key.split(".")]
    if not equals or not last:
        raise InputError(f"--set {override}: write KEY=VALUE, as in protocol.trials=5.")
    blocks = [tree]
    for part in parents:
        problems = []
        for block in blocks:
            if (part, block.get(part)) == ("augment", "auto"):  # naming a change takes the place of auto
                del block[part]
            child = block.setdefault(part, {})
            if isinstance(child, list) and all(isinstance(item, dict) for item in child):
                problems += child  # a list of grids: the change goes to each
            elif isinstance(child, dict):
                problems.append(child)
            else:
                raise InputError(f"--set {override}: '{part}' holds a value, not keys. Set it whole.")
        blocks = problems
    value = yaml_reader.read(written, f"--set {key}")
    for block in blocks:
        if value is None:
            block.pop(last, None)
        else:
            block[last] = value


def _anchor(tree: dict[str, Any], folder: Path, data_folder: Path | None) -> None:
    """Make paths absolute in place. Anything of the wrong type is left for the schema to refuse."""

    def anchored(value: Any, base: Path) -> Any:
        if isinstance(value, list | tuple):
            return [anchored(item, base) for item in value]
        if not isinstance(value, str | os.PathLike):
            return value
        is_beside_the_spec = Path(value).parts[:1] == (SAVED_DATA,)
        path = (folder if is_beside_the_spec else base) / Path(value).expanduser()
        return os.path.normpath(path if path.exists() else str(path).replace("\\", "/"))

    data: Any = tree.get("data") if isinstance(tree.get("data"), dict) else {}
    sites = data["external"].values() if isinstance(data.get("external"), dict) else ()
    for block in (source for source in (data, data.get("ood"), *sites) if isinstance(source, dict)):
        for key in {"labels", "images", "masks", "arrays"} & set(block):
            block[key] = anchored(block[key], data_folder or folder)
    grids = tree.get("variants")
    for grid in grids if isinstance(grids, list) else [grids]:
        if not isinstance(grid, dict):
            continue
        names = grid.get("backbone")
        if isinstance(names, list | str):
            named = [_folder_by_name(name, folder, tree) for name in ([names] if isinstance(names, str) else names)]
            grid["backbone"] = named[0] if isinstance(names, str) else named
    if "plugins" in tree:
        tree["plugins"] = anchored(tree["plugins"], folder)
    if isinstance(tree.get("weights"), dict):
        tree["weights"] = {name: anchored(path, folder) for name, path in tree["weights"].items()}


def _folder_by_name(backbone: Any, folder: Path, tree: dict[str, Any]) -> Any:
    """`hf:PATH` becomes `hf:` and the folder's name, with the path under `weights`. So no id holds a path."""
    prefix, _, place = str(backbone).partition(":")
    path, weights = folder / Path(place).expanduser(), tree.get("weights") or {}
    if f"{prefix}:" not in (TRANSFORMERS, TIMM_HUB) or not isinstance(weights, dict) or backbone in weights:
        return backbone
    if not (path.is_dir() or place.startswith(("/", ".", "~"))):
        return backbone
    name = f"{prefix}:" + re.sub(r"[^\w.]+", "-", path.resolve().name).lower()
    if not path.is_dir():
        raise InputError(f"variants.backbone: {path} is not a folder.")
    if weights.get(name, path) != path:
        raise InputError(f"variants.backbone: two models' folders are both called {path.name}. Rename one.")
    tree["weights"] = weights | {name: path}
    return name


def _block_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and typing.get_origin(annotation) is None and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_block_in, typing.get_args(annotation))), None)


def _explain(detail: Any, block: type[BaseModel]) -> str:
    names = [str(part) for part in detail["loc"] if not isinstance(part, int)]
    place = ".".join(names)
    if detail["type"] == "extra_forbidden":
        for name in names[:-1]:
            if name in block.model_fields:  # and not the name of a set or a setup
                block = _block_in(block.model_fields[name].annotation) or block
        if block is Spec and (home := _HOMES.get(names[-1])):
            return f"{place}: this key belongs under {home}, as {home}.{place}."
        valid = [*block.model_fields, *(["extends"] if block is Spec else [])]
        return f"{place}: unknown key. {suggest(names[-1], valid)}"
    if detail["type"] == "missing":
        return f"{place}: this key is required."
    if detail["type"] == "literal_error":
        valid = [option.strip(" '") for option in detail["ctx"]["expected"].replace(" or ", ", ").split(", ")]
        return f"{place}: {detail['input']!r} is not valid. {suggest(detail['input'], valid)}"
    if detail["type"] == "value_error":
        message = str(detail["ctx"]["error"])
        return (f"{place}: " if place else "") + message + ("" if message[-1] in ".?" else ".")
    expected = "Input should be a block of keys" if detail["type"] == "model_type" else detail["msg"]
    return f"{place}: {str(detail['input'])[:60]!r} will not do. {expected}."
