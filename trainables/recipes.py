"""The settings of the main fit, and the defaults that each recipe gives them. A recipe changes nothing else."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from search_spaces.augmentation import FAMILIES
from search_spaces.budget import USUAL_EPOCHS
from search_spaces.catalogue import Count, NonNegative, Positive, Setting, Settings, Whole
from search_spaces.distributions import Range

FIT_SETTINGS = {
    "epochs": Setting(Count | Literal["auto"], "auto"),
    "batch_size": Setting(Count, 64),
    "lr": Setting(Positive, 3e-3, Range(3e-4, 1e-2, log=True)),
    "head_lr": Setting(Positive, 1e-2, Range(1e-3, 5e-2, log=True)),
    "weight_decay": Setting(NonNegative, 1e-5, Range(1e-6, 1e-3, log=True)),
    "hidden": Setting(Count | list[Count], []),  # its default comes from the task
    "optimizer": Setting(Literal["adam", "sgd", "muon"], "muon"),
    "schedule": Setting(Literal["one_cycle", "constant", "warm_up", "decay", "halving"], "warm_up"),
    "averaging": Setting(bool, True),
    "patience": Setting(Whole, 0),
    "tta": Setting(bool, True),
    "box_map": Setting(bool, True),
    "frozen_stages": Setting(Whole, 0),
    "class_weights": Setting(Literal["none", "balanced"], "none"),
    **dict.fromkeys(FAMILIES, Setting(Annotated[float, Field(ge=0, le=4)], 0.0)),
}
_PRETRAINED = {"optimizer": replace(FIT_SETTINGS["optimizer"], default="adam")}
# The settings that each kind of transfer has in their place.
TRANSFERS = {
    "none": {},
    "finetune": _PRETRAINED | {"lr": Setting(Positive, 1e-3, Range(3e-5, 3e-3, log=True))},
    "frozen": _PRETRAINED,
}
# The defaults that each recipe changes. `classic` trains as the two papers do.
RECIPES: dict[str, Settings] = {
    "fast": {},
    "classic": {
        "epochs": USUAL_EPOCHS,
        "optimizer": "adam",
        "schedule": "one_cycle",
        "averaging": False,
        "tta": False,
        "box_map": False,
    },
}


def fit_settings(recipe: str, transfer: str) -> dict[str, Setting]:
    settings = FIT_SETTINGS | TRANSFERS[transfer]
    for name, default in RECIPES[recipe].items():
        settings[name] = replace(settings[name], default=default)
    return settings
