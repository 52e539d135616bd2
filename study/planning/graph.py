"""The stages of a study and what each needs. A stage's key is a hash of all that its result depends on."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from search_spaces.augmentation import Augment
from search_spaces.catalogue import Settings
from search_spaces.grid import Variant
from search_spaces.space import pretraining_settings
from search_spaces.tasks import TASKS
from study.planning.plan import Plan
from study.storage.records import NO_OUTLIERS, StageRecord
from trainables.configs import EnsembleConfig, ModelConfig, StageKind, StageParams
from trainables.messages import ENCODER, FEATURES, MEMBERS, NETWORK, StageResult
from trainables.models.fitted import build_ensemble

VIEWS = 3  # augmented copies of each image that a frozen backbone sees under the fast recipe
VERSION = 1  # of the stages' arithmetic. Raising it makes old results count as not done.


def digest(value: Any) -> str:
    """1 and 1.0 have one digest, so that writing a default out in the spec repeats no work."""
    plain = json.loads(json.dumps(value), parse_float=lambda text: int(x) if (x := float(text)).is_integer() else x)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:20]


Needs = dict[str, tuple["Stage", str]]  # from an input's name to the stage that makes it, and that stage's file


@dataclass(frozen=True, eq=False)
class Stage:
    kind: StageKind
    label: str
    variant: Variant
    fold: int
    params: StageParams
    needs: Needs
    basis: Any  # what else it depends on: the data, the plug-ins and the weights
    held_out: str = "test"  # the set that it is for, if it sees held-out rows at all

    @cached_property
    def key(self) -> str:
        needs = {name: stage.key for name, (stage, _) in self.needs.items()}
        return f"{self.kind}-{digest([VERSION, self.params.keyed(), needs, self.basis])}"

    @property
    def parents(self) -> list["Stage"]:
        return list({stage.key: stage for stage, _ in self.needs.values()}.values())

    def lineage(self) -> list["Stage"]:
        """This stage and all that it builds on, each once, earliest first."""
        earlier = [stage for parent in self.parents for stage in parent.lineage()]
        return list({stage.key: stage for stage in [*earlier, self]}.values())

    def record(self, result: StageResult) -> StageRecord:
        about = {name: getattr(self, name) for name in ("kind", "label", "fold", "params", "held_out")}
        return StageRecord(**about, **dict(result))


class Graph:
    """Makes stages. Seeds derive from the spec's seed and the fold, never from the data or the variant.

    It holds no data, so it can be sent to a worker.
    """

    def __init__(self, plan: Plan, keyed_outliers: str = NO_OUTLIERS) -> None:
        spec, data, variants = plan.spec, plan.prepared.data, plan.variants.kept
        self.spec, self.labels, self.keyed_outliers = spec, plan.labels, keyed_outliers
        self.sets = {name: each.fingerprint for name, each in plan.prepared.sets.items()}
        self._fingerprint = plan.prepared.fingerprint() | {"outliers": keyed_outliers}
        self._sources = {variant: plan.sources(variant) for variant in variants}
        pretrainings = {variant.pretraining for variant in variants} - {"none"}
        self._pretraining = {name: pretraining_settings(spec, plan.catalogue, name) for name in pretrainings}
        self._data_shape = (len(data.names), data.images.shape[1:], data.inputs.shape[1])
        self._layout = {"views": data.frame.views, "slices": data.decoding.slices, "scaled": data.scaled}
        self._backbones = {cell: (each.enlarged, each.architecture) for cell, each in plan.backbones.items()}
        # Feature vectors have nothing to augment.
        on_vectors = spec.data.augment == "auto" and data.images.shape[2:] == (1, 1)
        self._augment = Augment() if on_vectors else spec.data.fixed_augmentation
        self.setups = {name: Graph(each, keyed_outliers) for name, each in plan.setups.items()}
        self.rows = [len(training) for training, _ in plan.prepared.split.folds]

    def _seed(self, *purpose: object) -> int:
        return int(digest([self.spec.protocol.seed, *purpose])[:15], 16)

    def _network(self, variant: Variant, fold: int, settings: Settings | None = None) -> ModelConfig:
        """Without settings it describes the encoder alone, which all outputs share."""
        output = "" if settings is None else variant.output
        return ModelConfig(
            self.spec.data.task,
            *self._data_shape,
            self.rows[fold],
            variant.backbone,
            variant.transfer,
            output,
            settings or {},
            *self._backbones[variant.backbone, variant.transfer],
            **self._layout,  # type: ignore[arg-type]
            class_distance=bool(output) and self.spec.recipe == "fast" and TASKS[self.spec.data.task].has_classes,
        )

    def _stage(
        self,
        kind: StageKind,
        label: str,
        variant: Variant,
        fold: int,
        params: StageParams,
        needs: Needs,
        held_out: str = "test",
    ) -> Stage:
        uses = {"pretrain": ("backbone", "pretraining"), "fit": ("backbone", "output"), "ensemble": ("ensemble",)}
        sources = {
            part: each
            for part, each in self._sources[variant].items()
            if part in (*uses.get(kind, ["backbone"]), "weights")
        }
        # Two setups may come to the same, and a search that drops a beaten trial's weights must not drop another's.
        basis = [self._fingerprint, fold, sources, *filter(None, [variant.setup])]
        if held_out in self.sets:
            label, basis = f"{label} ({held_out})", [*basis, held_out, self.sets[held_out]]
        return Stage(kind, label, variant, fold, params, needs, basis, held_out)

    def _in_place_of_images(self, extraction: Stage) -> Needs:
        # Format 1 extracted its outliers in the same stage, and named them among the inputs that its keys hash.
        names = ("images",) if self.keyed_outliers == NO_OUTLIERS else ("images", "ood_images")
        return dict.fromkeys(names, (extraction, FEATURES))

    def _frozen_features(self, variant: Variant, held_out: str = "test") -> Needs:
        """A frozen backbone sees each image once, for all folds and trials."""
        if variant.transfer != "frozen":
            return {}
        params, label = StageParams(network=self._network(variant, 0)), f"{variant.backbone} features"
        return self._in_place_of_images(self._stage("extract", label, variant, 0, params, {}, held_out))

    def _stored_views(self, variant: Variant, augment: Augment) -> Needs:
        params = StageParams(network=self._network(variant, 0), augment=augment, views=VIEWS, seed=self._seed("views"))
        return {
            "views": (
                self._stage("extract", f"{variant.backbone} augmented features", variant, 0, params, {}),
                FEATURES,
            )
        }

    def shared_by_fits(self, variant: Variant, settings: Settings, fold: int) -> Needs:
        if variant.pretraining == "none":
            augment = self._augment.strengthened(settings)
            if not (augment.active and variant.transfer == "frozen"):
                return self._frozen_features(variant)
            return (
                self._frozen_features(variant) | self._stored_views(variant, augment)
                if self.spec.recipe == "fast"
                else {}
            )
        params = StageParams(
            network=self._network(variant, fold),
            method=variant.pretraining,
            values=self._pretraining[variant.pretraining],
            augment=self._augment,
            seed=self._seed("pretrain", fold),
        )
        label = f"{variant.backbone}/{variant.transfer}/{variant.pretraining} pre-training, fold {fold}"
        return {"encoder": (self._stage("pretrain", label, variant, fold, params, {}), ENCODER)}

    def fit(self, variant: Variant, settings: Settings, fold: int, repeat: int = 0, last_epoch: int = 0) -> Stage:
        params = StageParams(
            network=self._network(variant, fold, settings),
            augment=self._augment.strengthened(settings),
            last_epoch=last_epoch,
            objective=self.spec.objective,
            seed=self._seed("fit", fold, repeat),
        )
        label = f"{self.labels[variant.id]}, fold {fold}" + (f", network {repeat + 1}" if repeat else "")
        return self._stage("fit", label, variant, fold, params, self.shared_by_fits(variant, settings, fold))

    def trained_inputs(self, variant: Variant, fit: Stage, held_out: str = "test") -> Needs:
        """A fit's weights, and any features that stand in for the images when `variant` builds on it or predicts."""
        needs = {"network": (fit, NETWORK)} | self._frozen_features(variant, held_out)
        if variant.layers in ("none", "all"):
            return needs
        params = StageParams(network=fit.params.network, layers=variant.layers)
        extraction = self._stage("extract", f"{fit.label}, features", fit.variant, fit.fold, params, needs, held_out)
        return {"network": (fit, NETWORK)} | self._in_place_of_images(extraction)

    def ensemble(self, variant: Variant, values: Settings, parent: Stage) -> Stage:
        needs, fold = self.trained_inputs(variant, parent), parent.fold
        own = EnsembleConfig(method=variant.ensemble, values=values, layers=variant.layers)
        for number in range(build_ensemble(own).refits):
            needs[f"refit{number}"] = (
                self.fit(parent.variant, parent.params.network.settings, fold, number + 1, parent.params.last_epoch),
                NETWORK,
            )
        params = parent.params.model_copy(update={**dict(own), "seed": self._seed("ensemble", fold)})
        return self._stage("ensemble", f"{self.labels[variant.id]}, fold {fold}", variant, fold, params, needs)

    def predict(self, model: Stage, held_out: str = "test") -> Stage:
        """The test set's stage predicts the validation rows too."""
        if model.kind == "fit":
            needs = self.trained_inputs(model.variant, model, held_out)
        else:
            needs = self.trained_inputs(model.variant, model.needs["network"][0], held_out) | {
                "members": (model, MEMBERS)
            }
        return self._stage(
            "predict", f"{model.label}, predictions", model.variant, model.fold, model.params, needs, held_out
        )
