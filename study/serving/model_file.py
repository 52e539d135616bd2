"""The model file: a safetensors file whose metadata holds a JSON description. docs/export.md has the format."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from analysis.metrics.drift import Reference
from search_spaces.common.errors import InputError
from search_spaces.common.outputs import OutputKind, head_of, output_file
from study.data.images.decoding import Decoding
from study.data.tables.inputs import InputColumn
from study.serving.rules import Rules, input_ranges
from trainables.configs import FittedConfig

FORMAT = 3
_KEY = "uq-study"
FORMAT_1_SPREAD = 8  # standard deviations, which stand for the range of an input that format 1 did not store


class ModelDescription(BaseModel):
    variant: str
    task: str
    names: list[str]  # of the targets or classes
    unit: str
    image_column: str | None
    match_case: bool
    decoding: Decoding
    all_grey: bool  # no calibration image had colour, so referring those that do leaves the guarantees as they are
    inputs: list[InputColumn]
    folds: list[FittedConfig]
    rules: Rules
    card: str
    warnings: list[str] = []
    renamed: dict[str, str] = {}  # from a class in the study's table to its name
    target_columns: list[str] = []  # in the study's table
    group_column: str | None = None
    case_column: str | None = None
    scale_column: str | None = None
    separator: str | None = None  # with `unknown`, how the study's table wrote its findings
    unknown: list[str] = []
    drift: Reference | None = None  # formats 1 and 2 have none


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


def write(path: Path, tensors: Mapping[str, Tensor], description: ModelDescription) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(description.model_dump(by_alias=True))
    metadata = {_KEY: str(FORMAT), "description": text, "sha256": _checksum(plain, text)}
    with output_file(path, MODEL) as file:
        file.write(safetensors.torch.save(plain, metadata))


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Tensor], ModelDescription]:
    if not Path(path).is_file():
        raise InputError(f"{path}: no such model file. `study export RUN -o MODEL` writes one.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if _KEY not in metadata:
                raise InputError(f"{path}: this safetensors file was not written by `study export`.")
            if metadata[_KEY] not in map(str, range(1, FORMAT + 1)):
                raise InputError(
                    f"{path}: the model has format {metadata[_KEY]}, and this uq-study reads up to format {FORMAT}. "
                    "Upgrade uq-study."
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError:
        raise InputError(f"{path}: this is not a whole model file. It may be truncated: copy it again.") from None
    if _checksum(tensors, metadata.get("description", "")) != metadata.get("sha256"):
        raise InputError(f"{path}: the model file is damaged, as its checksum does not match. Copy it again.")
    description = ModelDescription.model_validate(json.loads(metadata["description"]))
    if metadata[_KEY] == "1" and description.inputs:
        mean, std = (tensors[f"0/network/input_{name}"].numpy() for name in ("mean", "std"))
        description.rules.input_ranges = input_ranges(
            description.inputs, mean + np.outer([-1, 1], FORMAT_1_SPREAD * std)
        )
    return tensors, description
