"""The registered methods, described in the terms that `search_spaces` checks specs against."""

import functools

import timm

from search_spaces.catalogue import BackboneTraits, Catalogue, Method
from trainables import registry
from trainables.fit import FIT_SETTINGS


@functools.cache
def _timm_backbones() -> dict[str, BackboneTraits]:
    untagged = {name: BackboneTraits(timm.is_model_pretrained(name)) for name in timm.list_models()}
    return untagged | dict.fromkeys(timm.list_pretrained(), BackboneTraits(True))


def catalogue() -> Catalogue:
    def described(kind: str) -> dict[str, Method]:
        return {
            name: Method(method.settings, method.tasks, getattr(method, "layers", "any"))
            for name, method in registry.methods(kind).items()
        }

    own = {
        name: BackboneTraits(backbone.timm_name is not None, backbone.trainable)
        for name, backbone in registry.methods("backbone").items()
    }
    return Catalogue(
        fit=FIT_SETTINGS,
        backbones=own | {name: traits for name, traits in _timm_backbones().items() if name not in own},
        pretrainings=described("pretraining"),
        outputs=described("output"),
        ensembles=described("ensemble"),
        spaces=registry.methods("space"),
    )
