"""Each backbone of a study, made ready on the driver: tried on the data, sized, and with its weights at hand."""

import hashlib
import importlib.metadata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from search_spaces.common.errors import InputError, raise_all
from search_spaces.common.files import write_atomically
from search_spaces.grid import TRANSFORMERS, Variant
from search_spaces.schema import Spec
from study.data import cache
from trainables.extension import plugins, registry
from trainables.extension.caller_methods import CallerMethod, is_built_in
from trainables.models import hub, weights
from trainables.models.backbones import build
from trainables.models.encoder import Encoder
from trainables.models.enlargement import enlarged_size, patch_sizes

USUAL_SHAPE = (3, 224, 224)  # which every timm and hub model takes


@dataclass(frozen=True)
class ReadyBackbone:
    enlarged: tuple[int, ...]
    architecture: str
    weights: Path | None = None  # in the form that trials load
    digest: str = ""  # of that file


def prepare_backbones(
    spec: Spec, variants: Sequence[Variant], shape: tuple[int, ...], source: str
) -> dict[tuple[str, str], ReadyBackbone]:
    """Every objection to the data comes before the first download of weights."""
    ready, problems = {}, []
    for name, transfer in dict.fromkeys((variant.backbone, variant.transfer) for variant in variants):
        try:
            ready[name, transfer] = _fitted(spec, name, transfer, shape)
        except InputError as error:
            problems.append(f"variants.backbone: {error}")
    raise_all(source, list(dict.fromkeys(problems)))
    return {
        (name, transfer): each if transfer == "none" else _with_weights(each, name, shape, spec.weights.get(name))
        for (name, transfer), each in ready.items()
    }


def _fitted(spec: Spec, name: str, transfer: str, shape: tuple[int, ...]) -> ReadyBackbone:
    if shape[1:] == (1, 1) and name in ("small_cnn", "vgg16"):
        raise InputError(f"the data holds feature vectors, which {name} cannot take. Use features or mlp.")
    architecture, own = hub.read_architecture(name, spec.weights.get(name)), registry.methods("backbone").get(name)
    enlarged: tuple[int, ...] = ()
    try:
        with torch.random.fork_rng(devices=[]):
            # A user's own backbone is built for the data's size. The classic recipe has never resized.
            if (own is None or is_built_in(own)) and name != "mlp" and (spec.recipe == "fast" or architecture):
                patches = (1, 1) if own else patch_sizes(build(name, USUAL_SHAPE, architecture))
                enlarged = enlarged_size(shape, transfer, patches)
            Encoder(name, shape, enlarged=enlarged, architecture=architecture)
    except InputError:
        raise
    except Exception as error:  # each architecture objects in its own way
        size = " x ".join(map(str, shape))
        remedy = "Change data.size or data.channels."
        raise InputError(f"{name} cannot take images of {size} ({str(error)[:200]}). {remedy}") from None
    return ReadyBackbone(enlarged, architecture)


def _with_weights(backbone: ReadyBackbone, name: str, shape: tuple[int, ...], file: Path | None) -> ReadyBackbone:
    """Fetched or checked once, and kept in the cache."""
    shape = (shape[0], *(backbone.enlarged or shape[1:]))
    stored = file / "model.safetensors" if file and file.is_dir() else file
    stamp = (file, stored.stat().st_size, stored.stat().st_ctime_ns) if stored and stored.is_file() else file
    method = registry.methods("backbone").get(name)
    library = importlib.metadata.version("transformers" if name.startswith(TRANSFORMERS) else "timm")
    code = plugins.origin(method) or (
        None if method is None or is_built_in(method) else CallerMethod.pack("backbone", name).digest
    )
    key = hashlib.sha256(
        repr((name, shape, stamp, library, code or backbone.architecture or None)).encode()
    ).hexdigest()
    path = cache.cache_folder() / "weights" / f"{key[:24]}.safetensors"
    if not path.exists():
        try:
            with cache.writing_to_cache():
                write_atomically(path, weights.to_bytes(weights.for_transfer(name, shape, file, backbone.architecture)))
        except InputError as error:
            raise InputError(f"variants.transfer: {error}") from None
    with path.open("rb") as opened:
        return replace(backbone, weights=path, digest=hashlib.file_digest(opened, "sha256").hexdigest()[:20])
