"""The stages of a study and what each needs. A stage's key is a hash of all that its result depends on."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from search_spaces.grid import Variant
from search_spaces.space import pretraining_settings
from study.plan import Plan
from trainables import registry
from trainables.stages import ENCODER, MEMBERS, NETWORK

VERSION = 1  # of the stages' arithmetic. Raising it makes old results count as not done.


def digest(value: Any) -> str:
    """1 and 1.0 have one digest, so that writing a default out in the spec repeats no work."""
    plain = json.loads(json.dumps(value), parse_float=lambda text: int(x) if (x := float(text)).is_integer() else x)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:20]


@dataclass(frozen=True, eq=False)
class Stage:
    """`needs` maps an input's name to the stage that makes it and that stage's file. `basis` is hashed, not sent."""

    kind: str
    label: str
    variant: Variant
    fold: int
    params: Mapping[str, Any]
    needs: Mapping[str, tuple["Stage", str]]
    basis: Any

    @cached_property
    def key(self) -> str:
        needs = {name: stage.key for name, (stage, _) in self.needs.items()}
        return f"{self.kind}-{digest([VERSION, self.params, needs, self.basis])}"

    @property
    def parents(self) -> list["Stage"]:
        return list({stage.key: stage for stage, _ in self.needs.values()}.values())

    def lineage(self) -> list["Stage"]:
        """This stage and all that it builds on, each once, earliest first."""
        earlier = [stage for parent in self.parents for stage in parent.lineage()]
        return list({stage.key: stage for stage in [*earlier, self]}.values())


def blueprint(plan: Plan, variant: Variant, fold: int, settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Without settings it describes the encoder alone, which all outputs share."""
    data = plan.prepared.data
    return {
        "task": plan.spec.data.task,
        "width": len(data.names),
        "shape": list(data.images.shape[1:]),
        "inputs": data.inputs.shape[1],
        "rows": len(plan.prepared.split.folds[fold][0]),
        "backbone": variant.backbone,
        "transfer": variant.transfer,
        "output": "" if settings is None else variant.output,
        "settings": settings or {},
    }


class Graph:
    """Makes stages. Seeds derive from the spec's seed and the fold, never from the data or the variant."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.spec = plan, plan.spec
        self._fingerprint = plan.prepared.fingerprint()

    def _seed(self, *purpose: object) -> int:
        return int(digest([self.spec.protocol.seed, *purpose])[:15], 16)

    def _stage(
        self, kind: str, label: str, variant: Variant, fold: int, params: dict[str, Any], needs: dict[str, Any]
    ) -> Stage:
        parts = {"pretrain": ("backbone", "pretraining"), "fit": ("backbone", "output"), "ensemble": ("ensemble",)}
        sources = {
            k: v for k, v in self.plan.sources(variant).items() if k in (*parts.get(kind, ["backbone"]), "weights")
        }
        return Stage(kind, label, variant, fold, params, needs, [self._fingerprint, fold, sources])

    def _in_place_of_images(self, extraction: Stage) -> dict[str, tuple[Stage, str]]:
        names = ("images", "ood_images") if len(self.plan.prepared.outlier_rows) else ("images",)
        return {name: (extraction, f"{name}.npy") for name in names}

    def _frozen_features(self, variant: Variant, training: bool) -> dict[str, tuple[Stage, str]]:
        """A frozen backbone sees each image once for all folds and trials, unless augmentation changes the images."""
        if variant.transfer != "frozen" or (training and self.spec.data.augment.active):
            return {}
        params = {"blueprint": blueprint(self.plan, variant, 0)}
        return self._in_place_of_images(self._stage("extract", f"{variant.backbone} features", variant, 0, params, {}))

    def shared_by_fits(self, variant: Variant, fold: int) -> dict[str, tuple[Stage, str]]:
        if variant.pretraining == "none":
            return self._frozen_features(variant, training=True)
        params = {
            "blueprint": blueprint(self.plan, variant, fold),
            "method": variant.pretraining,
            "values": pretraining_settings(self.spec, self.plan.catalogue, variant.pretraining),
            "augment": self.spec.data.augment.model_dump(),
            "seed": self._seed("pretrain", fold),
        }
        label = f"{variant.backbone}/{variant.transfer}/{variant.pretraining} pre-training, fold {fold}"
        return {"encoder": (self._stage("pretrain", label, variant, fold, params, {}), ENCODER)}

    def fit(self, variant: Variant, settings: Mapping[str, Any], fold: int, repeat: int = 0) -> Stage:
        params = {
            "blueprint": blueprint(self.plan, variant, fold, settings),
            "augment": self.spec.data.augment.model_dump(),
            "objective": self.spec.objective,
            "seed": self._seed("fit", fold, repeat),
        }
        label = f"{self.plan.labels[variant.id]}, fold {fold}" + (f", network {repeat + 1}" if repeat else "")
        return self._stage("fit", label, variant, fold, params, self.shared_by_fits(variant, fold))

    def shared_by_ensembles(self, variant: Variant, parent: Stage) -> dict[str, tuple[Stage, str]]:
        needs = {"network": (parent, NETWORK)} | self._frozen_features(variant, training=False)
        if variant.layers == "all":
            return needs
        params = {"blueprint": parent.params["blueprint"], "layers": variant.layers}
        extraction = self._stage("extract", f"{parent.label}, features", parent.variant, parent.fold, params, needs)
        return {"network": (parent, NETWORK)} | self._in_place_of_images(extraction)

    def ensemble(self, variant: Variant, values: Mapping[str, Any], parent: Stage) -> Stage:
        needs, fold = self.shared_by_ensembles(variant, parent), parent.fold
        for number in range(registry.methods("ensemble")[variant.ensemble](values).refits):
            refit = self.fit(parent.variant, parent.params["blueprint"]["settings"], fold, repeat=number + 1)
            needs[f"refit{number}"] = (refit, NETWORK)
        own = {"method": variant.ensemble, "values": values, "layers": variant.layers}
        params = {**parent.params, **own, "seed": self._seed("ensemble", fold)}
        return self._stage("ensemble", f"{self.plan.labels[variant.id]}, fold {fold}", variant, fold, params, needs)

    def predict(self, model: Stage) -> Stage:
        if model.kind == "fit":
            needs = {"network": (model, NETWORK)} | self._frozen_features(model.variant, training=False)
        else:
            needs = {name: need for name, need in model.needs.items() if not name.startswith("refit")}
            needs["members"] = (model, MEMBERS)
        return self._stage(
            "predict", f"{model.label}, predictions", model.variant, model.fold, dict(model.params), needs
        )
