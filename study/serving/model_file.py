"""The model file: a safetensors file whose metadata holds a JSON description. docs/export.md has the format."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from analysis.metrics.drift import Reference
from search_spaces.common.errors import InputError
from search_spaces.common.outputs import OutputKind, head_of
from search_spaces.data_schema import CellCodes
from search_spaces.mask_coding import MaskCoding
from search_spaces.values import Columns
from study.data.images.decoding import Decoding
from study.data.tables.inputs import InputColumn
from study.migrations import FORMAT
from study.migrations.model import migrate_model, require_known_format
from study.serving.rules import Rules
from trainables.configs import Blend, FittedConfig

_KEY = "uq-study"


class ModelDescription(BaseModel):
    """All that a model file holds besides its tensors."""

    variant: str
    task: str
    names: list[str]  # of the targets or classes
    unit: str
    image_column: Columns | None
    match_case: bool
    decoding: Decoding
    all_grey: bool  # no calibration image had colour, so referring those that do leaves the guarantees as they are
    inputs: list[InputColumn]
    folds: list[FittedConfig]  # a model for each, or else those that the blends pick from
    blends: list[Blend] = []
    rules: Rules
    card: str
    warnings: list[str] = []
    renamed: dict[str, str] = {}  # from a class in the study's table to its name
    target_columns: list[str] = []  # in the study's table
    group_column: str | None = None
    case_column: Columns | None = None
    scale_column: str | None = None
    codes: CellCodes = CellCodes()  # how the study's table wrote its targets
    drift: Reference | None = None  # without one, no batch sets off the alarm
    masks: MaskCoding | None = None
    measures: tuple[str, ...] = ()
    corrections: list[float] = []  # of those, as in `analysis.masks.corrections`


def _is_model(path: Path) -> bool:
    """A truncated one counts too."""
    head = head_of(path)
    return head[8:].startswith(b'{"__metadata__"') and (b'"uq-study"' in head or b'"description":"{\\"variant' in head)


MODEL = OutputKind("a model from `study export`", _is_model)


def _checksum(tensors: Mapping[str, Tensor], description: str) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def to_bytes(tensors: Mapping[str, Tensor], description: ModelDescription) -> bytes:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(description.model_dump())
    metadata = {_KEY: str(FORMAT), "description": text, "sha256": _checksum(plain, text)}
    return safetensors.torch.save(plain, metadata)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Tensor], ModelDescription]:
    if not Path(path).is_file():
        raise InputError(f"{path}: no such model file. `study export RUN -o MODEL` writes one.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if _KEY not in metadata:
                raise InputError(f"{path}: this safetensors file was not written by `study export`.")
            version = require_known_format(metadata[_KEY], path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError:
        raise InputError(f"{path}: this is not a whole model file. It may be truncated: copy it again.") from None
    if _checksum(tensors, metadata.get("description", "")) != metadata.get("sha256"):
        raise InputError(f"{path}: the model file is damaged, as its checksum does not match. Copy it again.")
    description, tensors = migrate_model(version, json.loads(metadata["description"]), tensors)
    return tensors, ModelDescription.model_validate(description)
