"""Tensors on disk, and the ImageNet weights that a transfer starts from."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from search_spaces.common.errors import InputError, count, some
from trainables.models import backbones, hub
from trainables.models.backbone import Backbone, Shape


def save(tensors: Mapping[str, Tensor], path: Path) -> None:
    # Serialised first, so that a full disk is an OSError.
    path.write_bytes(to_bytes(tensors))


def to_bytes(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    return safetensors.torch.save(
        {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, metadata
    )


def load(path: Path) -> dict[str, Tensor]:
    return safetensors.torch.load_file(path)


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `prefixed`."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def for_transfer(name: str, shape: Shape, file: Path | None, architecture: str = "") -> dict[str, Tensor]:
    """Every tensor of the backbone, from the user's file or from a hub. Nothing is left at a random value."""
    backbone = backbones.build(name, shape, architecture)
    if isinstance(backbone, backbones.Transformers):
        tensors = _through_transformers(backbone, file)
    elif architecture:
        tensors = _read(hub.model_file(name, file, "model.safetensors"), name)
    else:
        tensors = _read(file, name) if file else _download(backbone, name)
    wanted = backbone.body.state_dict()
    needed = [key for key in wanted if not key.endswith("num_batches_tracked")]

    def lacking() -> list[str]:
        return [key for key in needed if key not in tensors or tensors[key].shape != wanted[key].shape]

    if lacking() and isinstance(backbone, backbones.Timm):
        with suppress(RuntimeError, LookupError, ValueError):  # another model's weights, as the error below says
            tensors = backbone.adapted(dict(tensors))
    missing = lacking()
    if missing:
        raise InputError(
            f"{file or 'the hub'}: these are not weights of {name}: {count(len(missing), 'tensor')} of its "
            f"{len(needed)} missing or of another shape ({some(missing, 3)})."
        )
    return wanted | {key: tensors[key].to(wanted[key].dtype) for key in needed}


def _through_transformers(backbone: backbones.Transformers, folder: Path | None) -> dict[str, Tensor]:
    try:
        return backbone.pretrained(folder)
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"{backbone.name}: its model.safetensors cannot be loaded ({str(error)[:200]}).") from None


def _download(backbone: Backbone, name: str) -> dict[str, Tensor]:
    try:
        return backbone.download()
    except Exception as error:  # each hub client and proxy has errors of its own
        raise InputError(
            f"The ImageNet weights of {name} could not be fetched ({type(error).__name__}). On a machine with a "
            f"network, download model.safetensors from its page under huggingface.co/timm. Then add to the spec: "
            f"weights: {{{name}: model.safetensors}}"
        ) from error


def _read(file: Path, name: str) -> dict[str, Tensor]:
    if not file.is_file():
        raise InputError(f"weights.{name}: {file} does not exist.")
    try:
        tensors = load(file)
    except safetensors.SafetensorError:
        raise InputError(
            f"weights.{name}: {file} is not a whole safetensors file. A .pth file is a pickle, which can run code, "
            "so it is not opened. If you trust it, convert it: safetensors.torch.save_file(torch.load(PATH), NEW)"
        ) from None
    # DataParallel adds a prefix, and torchvision's DenseNet files say norm.1 for norm1.
    return {
        re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])", r"\1\2", key.removeprefix("module.")): tensor
        for key, tensor in tensors.items()
    }
