"""All that is settled before any training: the spec is checked, the data is ready, the weights are at hand."""

import functools
import hashlib
import importlib.metadata
import json
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import optuna
import torch

from analysis.evidence import short_labels
from search_spaces.catalogue import Catalogue
from search_spaces.errors import InputError, raise_all
from search_spaces.grid import Variant, Variants, enumerate_variants
from search_spaces.schema import Spec
from search_spaces.space import Space, ensemble_space, fit_space, pretraining_settings
from study.data import cache
from study.data.prepared import Prepared, prepare
from study.engine.search import draw
from study.store import Json
from trainables import backbones, plugins, registry, weights
from trainables.catalogue import catalogue
from trainables.plugins import Plugin


@dataclass(frozen=True)
class Weights:
    path: Path
    digest: str


@dataclass(frozen=True, eq=False)
class Plan:
    spec: Spec
    catalogue: Catalogue
    variants: Variants
    prepared: Prepared
    plugins: tuple[Plugin, ...]
    weights: Mapping[str, Weights]  # by backbone
    began: float

    @functools.cached_property
    def labels(self) -> dict[str, str]:
        return short_labels([variant.id for variant in self.variants.kept])

    @functools.cached_property
    def _spaces(self) -> dict[Variant, Space]:
        return {variant: _space(self.spec, self.catalogue, variant) for variant in self.variants.kept}

    def space(self, variant: Variant) -> Space:
        return self._spaces[variant]

    def sources(self, variant: Variant) -> dict[str, str]:
        """The versions of the plug-ins and the weights that a variant uses."""
        names = {kind: getattr(variant, kind) for kind in ("backbone", "pretraining", "output", "ensemble")}
        names["space"] = self.space(variant).conditional
        found = {kind: plugins.origin(registry.methods(kind).get(name)) for kind, name in names.items()}
        found["weights"] = None if variant.transfer == "none" else self.weights[variant.backbone].digest
        return {kind: source for kind, source in found.items() if source}

    def definition(self, variant: Variant) -> Json:
        """All that must stay as it is for a variant's trials to be comparable, by the name that a user knows it."""
        definition = {f"search: {name}": value for name, value in self.space(variant).to_json().items()}
        if variant.pretraining != "none":
            values = pretraining_settings(self.spec, self.catalogue, variant.pretraining)
            definition |= {f"search.{variant.pretraining}.{name}": value for name, value in values.items()}
        for kind, source in self.sources(variant).items():
            definition["the weights file" if kind == "weights" else f"the plug-in of its {kind}"] = source
        return json.loads(json.dumps(definition))


def _space(spec: Spec, known: Catalogue, variant: Variant) -> Space:
    if variant.parent:
        return ensemble_space(spec, known, variant.ensemble)
    return fit_space(spec, known, variant.transfer, variant.output)


def make_plan(spec: Spec, source: str = "spec", progress: cache.Progress | None = None) -> Plan:
    began = time.monotonic()
    loaded, known = plugins.load(spec.plugins), catalogue()
    variants = enumerate_variants(spec, known, source)
    for space in (_space(spec, known, variant) for variant in variants.kept):
        if space.conditional:
            draw(optuna.create_study().ask(), space, known.spaces[space.conditional])
    prepared = prepare(spec, source, progress)
    shape = prepared.data.images.shape[1:]
    raise_all(source, [p for name in {v.backbone: 0 for v in variants.kept} if (p := _unfit(name, shape))])
    transferred = dict.fromkeys(variant.backbone for variant in variants.kept if variant.transfer != "none")
    fetched = {name: _weights(name, shape, spec.weights.get(name)) for name in transferred}
    return Plan(spec, known, variants, prepared, loaded, fetched, began)


def _unfit(backbone: str, shape: tuple[int, ...]) -> str | None:
    """Why a backbone cannot take this data."""
    if shape[1:] == (1, 1) and backbone in ("small_cnn", "vgg16"):
        return f"variants.backbone: the data holds feature vectors, which {backbone} cannot take. Use features or mlp."
    try:
        with torch.random.fork_rng(devices=[]):
            backbones.Encoder(backbone, shape)
    except Exception as error:  # each architecture objects in its own way
        size = " x ".join(map(str, shape))
        return f"variants.backbone: {backbone} cannot take images of {size} ({str(error)[:200]}). Change data.size."
    return None


def _weights(backbone: str, shape: tuple[int, ...], file: Path | None) -> Weights:
    """Fetched or checked once, and kept in the cache in the form that trials load."""
    stamp = (file, file.stat().st_size, file.stat().st_ctime_ns) if file and file.is_file() else file
    method = registry.methods("backbone").get(backbone)
    timm = importlib.metadata.version("timm")
    key = hashlib.sha256(repr((backbone, shape, stamp, timm, plugins.origin(method))).encode()).hexdigest()
    path = cache.cache_folder() / "weights" / f"{key[:24]}.safetensors"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        try:
            weights.save(weights.for_transfer(backbone, shape, file), partial)
        except InputError as error:
            raise InputError(f"variants.transfer: {error}") from None
        partial.replace(path)
    with path.open("rb") as stored:
        return Weights(path, hashlib.file_digest(stored, "sha256").hexdigest()[:20])
