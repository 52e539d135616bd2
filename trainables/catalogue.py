"""The registered methods, described in the terms that `search_spaces` checks specs against."""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from search_spaces.catalogue import BackboneTraits, Catalogue, Method, Positive, Setting
from search_spaces.distributions import Range
from search_spaces.grid import TIMM_HUB, TRANSFORMERS
from trainables.extension import registry
from trainables.recipes import FIT_SETTINGS, RECIPES, TRANSFERS, fit_settings

# Transformers, and other networks without BatchNorm, forget their pre-training at a ResNet's rate.
_GENTLE = {"lr": Setting(Positive, 3e-5, Range(3e-6, 3e-4, log=True))}
_NEEDS_GENTLE = re.compile("vit|dino|swin|deit|beit|eva|clip|siglip|convnext|mixer|xcit|cait|former")
_CONVNEXT, _SMALL_CONVNEXT = re.compile("convnext"), re.compile("convnext(v2)?_(zepto|atto|femto|pico|nano)")
_HAS_BATCH_NORM = re.compile("resnet|regnet|efficientnet|mobilenet")
_ON_THE_HUB = re.compile(rf"({TRANSFORMERS}|{TIMM_HUB})[\w. -]+(/[\w.-]+)?(@[\w.-]+)?")


def _convnext_settings(rate: float) -> dict[str, Setting]:
    """With its first stage frozen it learns faster for each image, and a step takes less time."""
    return {
        "lr": Setting(Positive, rate, Range(rate / 10, 3 * rate, log=True)),
        "head_lr": replace(FIT_SETTINGS["head_lr"], default=3e-3),
        "batch_size": replace(FIT_SETTINGS["batch_size"], default=32),
        "frozen_stages": replace(FIT_SETTINGS["frozen_stages"], default=1),
    }


def _traits(name: str, transferable: bool) -> BackboneTraits:
    if _CONVNEXT.match(name):
        return BackboneTraits(
            transferable, fine_tuning=_convnext_settings(3e-4 if _SMALL_CONVNEXT.match(name) else 1e-4)
        )
    gentle = not _HAS_BATCH_NORM.search(name) if name.startswith(TRANSFORMERS) else _NEEDS_GENTLE.search(name)
    return BackboneTraits(transferable, fine_tuning=_GENTLE if gentle else {})


@functools.cache
def _timm_backbones() -> dict[str, BackboneTraits]:
    import timm

    untagged = {name: _traits(name, timm.is_model_pretrained(name)) for name in timm.list_models()}
    return untagged | {name: _traits(name, True) for name in timm.list_pretrained()}


class _Backbones(Mapping[str, BackboneTraits]):
    """The registered backbones and then timm's, which is imported only if one of those is asked for."""

    def __init__(self) -> None:
        self._own = {
            name: BackboneTraits(
                bool(getattr(backbone, "timm_name", None)),
                getattr(backbone, "trainable", True),
                getattr(backbone, "has_maps", True),
            )
            for name, backbone in registry.methods("backbone").items()
        }

    def __getitem__(self, name: str) -> BackboneTraits:
        if _ON_THE_HUB.fullmatch(name):
            return _traits(name, True)
        return self._own.get(name) or _timm_backbones()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._own | _timm_backbones())

    def __len__(self) -> int:
        return len(self._own | _timm_backbones())


def catalogue() -> Catalogue:
    def described(kind: str) -> dict[str, Method]:
        return {
            name: Method(method.settings, method.tasks, getattr(method, "layers", "any"))
            for name, method in registry.methods(kind).items()
        }

    return Catalogue(
        fit={recipe: {transfer: fit_settings(recipe, transfer) for transfer in TRANSFERS} for recipe in RECIPES},
        backbones=_Backbones(),
        pretrainings=described("pretraining"),
        outputs=described("output"),
        ensembles=described("ensemble"),
        spaces=registry.methods("space"),
    )
