"""The variants of a spec: every meaningful cell of its grids."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field, replace

from search_spaces.catalogue import Catalogue
from search_spaces.common.errors import raise_all, suggest
from search_spaces.distributions import Choice
from search_spaces.schema import Grid, Spec
from search_spaces.space import fit_space, search_problems
from search_spaces.tasks import TASKS

MAX_CELLS = 10_000
TRANSFORMERS, TIMM_HUB = "hf:", "hf-hub:"  # before a backbone's name on the Hugging Face hub


def variant_id(axes: Iterable[str]) -> str:
    """A slash within a hub's name is written as two hyphens, which the hub allows in no name. A setup comes last."""
    values = [value.replace("/", "--") for value in axes]
    return "@".join(filter(None, ["/".join(values[:6]), *values[6:]]))


@dataclass(frozen=True)
class Variant:
    backbone: str
    transfer: str = "none"
    pretraining: str = "none"
    output: str = "linear"
    ensemble: str = "none"
    layers: str = "none"  # a number or "all" for an ensemble
    setup: str = ""

    @property
    def id(self) -> str:
        return variant_id(astuple(self))

    @property
    def parent(self) -> "Variant | None":
        """The variant whose fits an ensemble starts from."""
        return None if self.ensemble == "none" else replace(self, ensemble="none", layers="none")


@dataclass
class Variants:
    """The cells to run, parents before their ensembles, and the cells left out, by reason."""

    kept: list[Variant] = field(default_factory=list)
    left_out: dict[str, list[Variant]] = field(default_factory=dict)


def enumerate_variants(spec: Spec, catalogue: Catalogue, source: str = "spec") -> Variants:
    """Check every name and setting of the spec against the catalogue, and list its variants."""
    grids = [_axes(grid, spec) for grid in spec.variants]
    problems = _name_problems(spec, grids, catalogue) + search_problems(spec, catalogue)
    cells = sum(math.prod(map(len, axes.values())) for axes in grids)
    if cells > MAX_CELLS:
        problems.append(f"variants: the grid has {cells:,} cells, and the limit is {MAX_CELLS:,}. Split the study.")
    raise_all(source, problems)

    kept: dict[Variant, None] = {}
    left_out: dict[str, dict[Variant, None]] = {}
    for axes in grids:
        for cell in itertools.product(*axes.values()):
            variant = _canonical(Variant(*cell), catalogue)
            reason = _meaningless(variant, spec, catalogue)
            if reason:
                left_out.setdefault(reason, {})[variant] = None
            else:
                kept.setdefault(variant.parent or variant)
                kept.setdefault(variant)
    if not kept:
        raise_all(source, [f"variants: nothing is left to run: {'; '.join(left_out)}."])
    return Variants(list(kept), {reason: list(cells) for reason, cells in left_out.items()})


def _axes(grid: Grid, spec: Spec) -> dict[str, list[str]]:
    outputs = ["linear"] if grid.ensemble != ["none"] else list(TASKS[spec.data.task].outputs)
    return grid.model_dump() | {"output": grid.output or outputs, "setup": list(grid.setup) or [""]}


def _name_problems(spec: Spec, grids: list[dict[str, list[str]]], catalogue: Catalogue) -> list[str]:
    valid = {
        "backbone": catalogue.backbones,
        "transfer": catalogue.fit[spec.recipe],
        "pretraining": {"none": None, **catalogue.pretrainings},
        "output": catalogue.outputs,
        "ensemble": {"none": None, **catalogue.ensembles},
    }
    problems = [
        f"variants.{axis}: '{name}' is unknown. {suggest(name, names)}"
        for axes in grids
        for axis, names in valid.items()
        for name in axes[axis]
        if name not in names
    ]
    return problems + [
        f"weights.{name}: this is no backbone. {suggest(name, catalogue.backbones)}"
        for name in spec.weights
        if name not in catalogue.backbones
    ]


def _canonical(variant: Variant, catalogue: Catalogue) -> Variant:
    if variant.ensemble == "none":
        return replace(variant, layers="none")
    return replace(variant, layers="all") if catalogue.ensembles[variant.ensemble].layers == "all" else variant


def _meaningless(variant: Variant, spec: Spec, catalogue: Catalogue) -> str | None:
    backbone, task = catalogue.backbones[variant.backbone], spec.data.task
    if variant.transfer != "none" and not (backbone.transferable or variant.backbone in spec.weights):
        return f"{variant.backbone} has no ImageNet weights to transfer"
    if TASKS[task].has_masks and not backbone.has_maps:
        return f"{variant.backbone} has no feature maps to draw a mask from"
    if task not in catalogue.outputs[variant.output].tasks:
        return f"the {variant.output} output does not do {task}"
    if variant.pretraining != "none":
        if variant.transfer == "frozen" or not backbone.trainable:
            return "a backbone that is frozen, or has no weights, cannot be pre-trained"
        if task not in catalogue.pretrainings[variant.pretraining].tasks:
            return f"{variant.pretraining} does not do {task}"
    if variant.ensemble == "none":
        return None
    ensemble = catalogue.ensembles[variant.ensemble]
    if variant.output != "linear":
        return "ensembles build on the linear output only"
    if task not in ensemble.tasks:
        return f"{variant.ensemble} does not do {task}"
    if ensemble.layers == "last" and variant.layers != "1":
        return f"{variant.ensemble} varies the last layer only"
    if variant.layers == "all" and ensemble.layers == "any" and TASKS[task].has_masks:
        return f"{variant.ensemble} varies the layers on a mask's pixels only. For whole networks, use deep"
    if variant.layers == "all":
        frozen = variant.transfer == "frozen" and ensemble.layers == "any"
        return "layers: all would change a frozen backbone" if frozen else None
    hidden = fit_space(spec, catalogue, variant.transfer, "linear").distributions["hidden"]
    widths = hidden.values if isinstance(hidden, Choice) else (hidden.low,)
    dense = 1 + min(len(hidden) if isinstance(hidden, list) else 1 for hidden in widths)
    if int(variant.layers) > dense:
        return f"layers: {variant.layers} is more than the {dense} after the backbone (see search.hidden)"
    return None
