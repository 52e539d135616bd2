"""The registered methods, described in the terms that `search_spaces` checks specs against."""

import functools
from collections.abc import Iterator, Mapping

from search_spaces.catalogue import BackboneTraits, Catalogue, Method
from trainables import registry
from trainables.configs import FIT_SETTINGS


@functools.cache
def _timm_backbones() -> dict[str, BackboneTraits]:
    import timm

    untagged = {name: BackboneTraits(timm.is_model_pretrained(name)) for name in timm.list_models()}
    return untagged | dict.fromkeys(timm.list_pretrained(), BackboneTraits(True))


class _Backbones(Mapping[str, BackboneTraits]):
    """The registered backbones and then timm's, which is imported only if one of those is asked for."""

    def __init__(self) -> None:
        self._own = {
            name: BackboneTraits(bool(getattr(backbone, "timm_name", None)), getattr(backbone, "trainable", True))
            for name, backbone in registry.methods("backbone").items()
        }

    def __getitem__(self, name: str) -> BackboneTraits:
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
        fit=FIT_SETTINGS,
        backbones=_Backbones(),
        pretrainings=described("pretraining"),
        outputs=described("output"),
        ensembles=described("ensemble"),
        spaces=registry.methods("space"),
    )
