"""uq-study: which image pipeline predicts best, and knows when it is wrong?

Every name here is loaded on first use, so that importing the package is instant.
"""

import importlib
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from search_spaces.catalogue import Setting
    from search_spaces.common.errors import InputError
    from search_spaces.distributions import Choice, Range
    from search_spaces.schema import Spec
    from study.api import (
        compare,
        export,
        load,
        load_dataset,
        load_network,
        load_predictor,
        run,
        search_space,
        test,
        trainable,
    )
    from trainables.distributions import Gaussian, Quantiles, StudentT
    from trainables.ensembles.base import Ensemble
    from trainables.extension.registry import register
    from trainables.models.backbone import Backbone
    from trainables.outputs.base import Output
    from trainables.pretraining.base import Pretraining

__all__ = [
    "Backbone",
    "Choice",
    "Ensemble",
    "Gaussian",
    "InputError",
    "Output",
    "Pretraining",
    "Quantiles",
    "Range",
    "Setting",
    "Spec",
    "StudentT",
    "compare",
    "export",
    "load",
    "load_dataset",
    "load_network",
    "load_predictor",
    "register",
    "run",
    "search_space",
    "test",
    "trainable",
]

_HOMES = {
    "Backbone": "trainables.models.backbone",
    "Choice": "search_spaces.distributions",
    "Ensemble": "trainables.ensembles.base",
    "Gaussian": "trainables.distributions",
    "Quantiles": "trainables.distributions",
    "StudentT": "trainables.distributions",
    "Pretraining": "trainables.pretraining.base",
    "InputError": "search_spaces.common.errors",
    "Output": "trainables.outputs.base",
    "Range": "search_spaces.distributions",
    "Setting": "search_spaces.catalogue",
    "Spec": "search_spaces.schema",
    "register": "trainables.extension.registry",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'study' has no attribute '{name}'")
    for sibling in ("analysis", "search_spaces", "trainables"):
        module_spec = importlib.util.find_spec(sibling)
        if (
            module_spec
            and module_spec.origin
            and Path(module_spec.origin).resolve().parent.parent != Path(__file__).resolve().parent.parent
        ):
            raise ImportError(
                f"{module_spec.origin} hides uq-study's package '{sibling}'. Rename it, or use the `study` command."
            )
    return getattr(importlib.import_module(_HOMES.get(name, "study.api")), name)


def __dir__() -> list[str]:
    return __all__
