"""Each backbone of a study, made ready on the driver: tried on the data, sized, and with its weights at hand."""

import hashlib
import importlib.metadata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from search_spaces.common.errors import InputError, raise_all
from search_spaces.common.files import remove_leftovers, write_atomically
from search_spaces.geometry import Geometry
from search_spaces.grid import TRANSFORMERS, Variant
from search_spaces.schema import Spec
from study.data import cache
from trainables.extension import plugins, registry
from trainables.extension.caller_methods import CallerMethod
from trainables.extension.registry import is_built_in
from trainables.models import hub, weights
from trainables.models.backbones import build
from trainables.models.encoder import Encoder
from trainables.models.enlargement import enlarged_size, patch_sizes

USUAL_SHAPE = (3, 224, 224)  # which every timm and hub model takes


@dataclass(frozen=True)
class ReadyBackbone:
    enlarged: tuple[int, ...]
    architecture: str
    commit: str = ""  # on the hub
    weights: Path | None = None  # in the form that trials load
    digest: str = ""  # of that file


def prepare_backbones(
    spec: Spec, variants: Sequence[Variant], geometry: Geometry, source: str
) -> dict[tuple[str, str], ReadyBackbone]:
    """Each backbone by its name and transfer. Every objection to the data comes before the first download."""
    ready, problems = {}, []
    for name, transfer in dict.fromkeys((variant.backbone, variant.transfer) for variant in variants):
        try:
            ready[name, transfer] = sized_backbone(
                name, transfer, geometry, spec.weights.get(name), bool(spec.data.masks)
            )
        except InputError as error:
            problems.append(f"variants.backbone: {error}")
    raise_all(source, problems)
    for (name, transfer), backbone in ready.items():
        if transfer != "none":
            ready[name, transfer] = _with_weights(backbone, name, geometry.tile_shape, spec.weights.get(name))
    return ready


def sized_backbone(
    name: str, transfer: str, geometry: Geometry, folder: Path | None = None, needs_maps: bool = False
) -> ReadyBackbone:
    """Finds the size at which a backbone sees the images, and tries it on one. It fetches no weights."""
    registered = registry.methods("backbone").get(name)
    if geometry.is_vector and getattr(registered, "needs_images", False):
        raise InputError(f"the data holds feature vectors, which {name} cannot take. Use features or mlp.")
    if geometry.is_scan and not (registered and getattr(registered, "takes_scans", True)):
        raise InputError(
            f"{name} takes 2D images, and the files are whole volumes. Use small_cnn, residual_cnn or "
            "wide_residual_cnn; or set data.slices, if the target is no mask."
        )
    architecture = hub.read_architecture(name, folder)
    # A dense network, and a user's own, are built for the data's size.
    takes_any_size = name == "mlp" or (registered is not None and not is_built_in(registered))
    enlarged: tuple[int, ...] = ()
    try:
        with torch.random.fork_rng(devices=[]):
            if not (takes_any_size or geometry.is_scan):
                patches = (1, 1) if registered else patch_sizes(build(name, USUAL_SHAPE, architecture))
                enlarged = enlarged_size(geometry.tile_shape, transfer, patches)
            encoder = Encoder(name, geometry, enlarged=enlarged, architecture=architecture)
            if needs_maps and not encoder.map_shapes():
                raise InputError(
                    f"{name} gives no feature maps to draw a mask from. Choose another; a plug-in's needs `with_maps`."
                )
    except InputError:
        raise
    except Exception as error:  # each architecture objects in its own way
        size = " x ".join(map(str, geometry.tile_shape))
        remedy = "Change data.size or data.channels."
        raise InputError(f"{name} cannot take images of {size} ({str(error)[:200]}). {remedy}") from None
    return ReadyBackbone(enlarged, architecture, hub.commit_of(name, folder))


def _with_weights(backbone: ReadyBackbone, name: str, shape: tuple[int, ...], file: Path | None) -> ReadyBackbone:
    """Fetches or checks a backbone's pretrained weights once, and keeps them in the cache."""
    shape = (shape[0], *(backbone.enlarged or shape[1:]))
    stored = file / "model.safetensors" if file and file.is_dir() else file
    stamp = (stored.stat().st_size, stored.stat().st_ctime_ns) if stored and stored.is_file() else None
    library = importlib.metadata.version("transformers" if name.startswith(TRANSFORMERS) else "timm")
    method = registry.methods("backbone").get(name)
    code = plugins.version("backbone", name)
    if method and not (code or is_built_in(method)):
        code = CallerMethod.pack("backbone", name).digest
    about = (name, shape, file, stamp, library, code, backbone.architecture, backbone.commit)
    key = hashlib.sha256(repr(about).encode()).hexdigest()
    path = cache.cache_folder() / "weights" / f"{key[:24]}.safetensors"
    if not path.exists():
        try:
            with cache.writing_to_cache():
                remove_leftovers(path.parent)
                write_atomically(path, weights.to_bytes(weights.for_transfer(name, shape, file, backbone.architecture)))
        except InputError as error:
            raise InputError(f"variants.transfer: {error}") from None
    with path.open("rb") as opened:
        return replace(backbone, weights=path, digest=hashlib.file_digest(opened, "sha256").hexdigest()[:20])
