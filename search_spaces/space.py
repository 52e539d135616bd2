"""One variant's search space: the methods' defaults, overlaid with the spec's `search` block."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from search_spaces import distributions
from search_spaces.augmentation import FAMILIES
from search_spaces.catalogue import Catalogue, Setting, Settings
from search_spaces.common.errors import InputError, suggest
from search_spaces.distributions import Choice, Distribution, fixed, is_fixed
from search_spaces.schema import Spec
from search_spaces.tasks import TASKS

CONDITIONAL = "space"  # the key that names a plug-in's search function
MASK_BATCH = 8  # every pixel is a target, so a few images give a steady gradient
PATCH_BATCH, SCAN_BATCH = 2, 8


@dataclass(frozen=True)
class Space:
    """A distribution for every setting. `conditional` names a function that draws some instead."""

    distributions: Mapping[str, Distribution]
    settings: Mapping[str, Setting]
    conditional: str | None = None

    @property
    def defaults(self) -> Settings:
        return {
            name: distribution.first(self.settings[name].default) for name, distribution in self.distributions.items()
        }

    @property
    def searched(self) -> dict[str, Distribution]:
        return {name: distribution for name, distribution in self.distributions.items() if not is_fixed(distribution)}

    @property
    def size(self) -> float:
        """How many different trials there are: infinite if a real number is searched."""
        options = [_options(distribution) for distribution in self.distributions.values()]
        if self.conditional or None in options:
            return math.inf
        return math.prod(len(option or ()) for option in options)

    def every(self) -> Iterator[Settings]:
        """All the settings of a finite space."""
        for values in itertools.product(
            *(_options(distribution) or () for distribution in self.distributions.values())
        ):
            yield dict(zip(self.distributions, values, strict=True))

    def to_json(self) -> Settings:
        defaults = self.defaults
        tree: Settings = {
            name: defaults[name] if is_fixed(distribution) else asdict(distribution) | {"default": defaults[name]}
            for name, distribution in self.distributions.items()
        }
        return tree | ({CONDITIONAL: self.conditional} if self.conditional else {})


def _options(distribution: Distribution) -> Sequence[Any] | None:
    if isinstance(distribution, Choice):
        return distribution.values
    return range(int(distribution.low), int(distribution.high) + 1) if distribution.whole else None


def _overlay(settings: Mapping[str, Setting], *blocks: Mapping[str, Any]) -> Space:
    chosen = {name: setting.search or fixed(setting.default) for name, setting in settings.items()}
    conditional = None
    for block in blocks:
        chosen |= {name: distributions.parse(block[name], settings[name].check) for name in settings if name in block}
        conditional = block.get(CONDITIONAL, conditional)
    return Space(chosen, settings, conditional)


def fit_space(spec: Spec, catalogue: Catalogue, transfer: str, output: str, backbone: str = "") -> Space:
    shared = dict(catalogue.fit[spec.recipe][transfer])
    if backbone and transfer == "finetune":
        shared |= catalogue.backbones[backbone].fine_tuning
    if spec.data.searches_augmentation and transfer != "frozen":  # whose stored copies could not follow a search
        shared |= {name: replace(shared[name], default=1.0, search=Choice((0.0, 0.5, 1.0, 1.5))) for name in FAMILIES}
    if not TASKS[spec.data.task].has_box:
        del shared["box_map"]
    if TASKS[spec.data.task].has_masks:
        del shared["tta"]
        shared["batch_size"] = replace(shared["batch_size"], default=MASK_BATCH)
    if spec.data.spacing:
        shared["batch_size"] = replace(shared["batch_size"], default=PATCH_BATCH if spec.data.masks else SCAN_BATCH)
    if transfer != "finetune":
        del shared["frozen_stages"]
    shared["hidden"] = replace(shared["hidden"], default=list(TASKS[spec.data.task].hidden))
    general = {key: value for key, value in spec.search.items() if key in shared or key == CONDITIONAL}
    return _overlay({**shared, **catalogue.outputs[output].settings}, general, spec.search.get(output, {}))


def ensemble_space(spec: Spec, catalogue: Catalogue, ensemble: str) -> Space:
    """An ensemble's rate is either `lr` itself, as in its paper, or `relative_lr`."""
    settings, written = dict(catalogue.ensembles[ensemble].settings), spec.search.get(ensemble, {})
    if "relative_lr" in settings:
        is_relative_unasked = spec.recipe != "classic" or "relative_lr" in written
        if written.get("lr", "auto" if is_relative_unasked else None) == "auto":
            settings["lr"] = replace(settings["lr"], default="auto", search=None)
        else:
            del settings["relative_lr"]
    return _overlay(settings, written)


def pretraining_settings(spec: Spec, catalogue: Catalogue, pretraining: str) -> Settings:
    return _overlay(catalogue.pretrainings[pretraining].settings, spec.search.get(pretraining, {})).defaults


def search_problems(spec: Spec, catalogue: Catalogue) -> list[str]:
    """Everything that is wrong in the `search` block, also under methods that the grid does not use."""
    shared = catalogue.fit[spec.recipe]["none"]
    blocks = {name: {**shared, **method.settings} for name, method in catalogue.outputs.items()}
    blocks |= {
        name: dict(method.settings) for name, method in {**catalogue.pretrainings, **catalogue.ensembles}.items()
    }
    problems = []

    def check(place: str, key: str, written: Any, settings: Mapping[str, Setting], searchable: bool = True) -> None:
        try:
            if key == CONDITIONAL and searchable:
                if not isinstance(written, str) or written not in catalogue.spaces:
                    raise InputError(
                        f"no plug-in registers the space {written!r}. {suggest(written, catalogue.spaces)}"
                    )
            elif key not in settings:
                raise InputError(f"unknown key. {suggest(key, settings)}")
            elif key == "class_weights" and written != "none" and not TASKS[spec.data.task].has_classes:
                raise InputError(f"{spec.data.task} has no classes to weigh.")
            elif not is_fixed(distributions.parse(written, settings[key].check)) and not searchable:
                raise InputError("all trials share one pre-training, so give one value.")
        except InputError as error:
            problems.append(f"{place}.{key}: {error}")

    for key, written in spec.search.items():
        if key in shared or key == CONDITIONAL:
            check("search", key, written, shared)
        elif key in blocks and isinstance(written, dict):
            for name, entry in written.items():
                check(f"search.{key}", name, entry, blocks[key], key not in catalogue.pretrainings)
        elif key in blocks:
            problems.append(f"search.{key}: this is a method, so give a block of its keys: {', '.join(blocks[key])}.")
        elif owners := [name for name, settings in blocks.items() if key in settings]:
            problems.append(f"search.{key}: this key belongs under {' or '.join(owners)}.")
        else:
            problems.append(f"search.{key}: unknown key. {suggest(key, [*shared, *blocks])}")
    return problems
