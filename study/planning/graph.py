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
from study.storage.records import StageRecord
from trainables.configs import EnsembleConfig, ModelConfig, StageKind, StageParams
from trainables.messages import ENCODER, FEATURES, MEMBERS, NETWORK, StageResult
from trainables.models.fitted import build_ensemble

AUGMENTED_COPIES = 3  # of each image, whose features are stored for a frozen backbone's fits and for ensembles
# The kinds of method whose code a stage runs. All other stages run the backbone's.
METHODS_OF_STAGE = {"pretrain": ("backbone", "pretraining"), "fit": ("backbone", "output"), "ensemble": ("ensemble",)}


def _number(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() else value


def digest(value: Any) -> str:
    """A short hash of plain data. 1 and 1.0 have the same, so that writing a default out repeats no work."""
    plain = json.loads(json.dumps(value), parse_float=_number)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:20]


Needs = dict[str, tuple["Stage", str]]  # from an input's name to the stage that makes it, and that stage's file


@dataclass(frozen=True, eq=False)
class Stage:
    """One unit of work, with the stages whose files it needs."""

    kind: StageKind
    label: str
    variant: Variant
    fold: int
    params: StageParams
    needs: Needs
    basis: Any  # what else it depends on: the data, the plug-ins and the weights

    @cached_property
    def key(self) -> str:
        needs = {name: stage.key for name, (stage, _) in self.needs.items()}
        return f"{self.kind}-{digest([self.params.model_dump(), needs, self.basis])}"

    @property
    def is_elastic(self) -> bool:
        """Whether it trains a network, for as long as a time limit allows."""
        return self.kind in ("pretrain", "fit") and "images" not in self.needs

    @property
    def parents(self) -> list["Stage"]:
        return list({stage.key: stage for stage, _ in self.needs.values()}.values())

    def lineage(self) -> list["Stage"]:
        """This stage and all that it builds on, each once, earliest first."""
        earlier = [stage for parent in self.parents for stage in parent.lineage()]
        return list({stage.key: stage for stage in [*earlier, self]}.values())

    def record(self, result: StageResult) -> StageRecord:
        return StageRecord(kind=self.kind, label=self.label, fold=self.fold, params=self.params, **dict(result))


class Graph:
    """Makes stages. Seeds derive from the spec's seed and the fold, never from the data or the variant.

    It holds no data, so it can be sent to a worker.
    """

    def __init__(self, plan: Plan) -> None:
        spec, data, variants = plan.spec, plan.prepared.data, plan.variants.kept
        self.spec, self.labels, self.geometry = spec, plan.labels, data.geometry
        self.rows = [len(training) for training, _ in plan.prepared.split.folds]
        self.setups = {name: Graph(setup) for name, setup in plan.setups.items()}
        self._width, self._inputs = len(data.names), data.inputs.columns.shape[1]
        self._masks = data.intake.masks
        self._fingerprint = plan.prepared.fingerprint()
        self._sources = {variant: plan.sources(variant) for variant in variants}
        self._redone = {variant: plan.times_redone(variant) for variant in variants}
        self._backbones = plan.backbones
        pretrainings = {variant.pretraining for variant in variants} - {"none"}
        self._pretraining = {name: pretraining_settings(spec, plan.catalogue, name) for name in pretrainings}

    def _seed(self, *purpose: object) -> int:
        return int(digest([self.spec.protocol.seed, *purpose])[:15], 16)

    def _augmentation(self, settings: Settings) -> Augment:
        if self.geometry.is_vector:
            return Augment()
        return self.spec.data.fixed_augmentation.strengthened(settings, self.spec.data.usual_augmentation)

    def _may_change_the_target(self, settings: Settings | None) -> bool:
        """Changes that the user names are taken to leave it as it is."""
        return settings is not None and self.spec.data.searches_augmentation and self._augmentation(settings).active

    def _network(self, variant: Variant, fold: int, settings: Settings | None = None) -> ModelConfig:
        """A variant's network. Without settings it is the encoder alone, which all outputs share."""
        backbone, task = self._backbones[variant.backbone, variant.transfer], self.spec.data.task
        return ModelConfig(
            task=task,
            width=self._width,
            geometry=self.geometry,
            inputs=self._inputs,
            rows=self.rows[fold],
            backbone=variant.backbone,
            transfer=variant.transfer,
            output="" if settings is None else variant.output,
            settings=settings or {},
            enlarged=backbone.enlarged,
            architecture=backbone.architecture,
            class_distance=settings is not None and TASKS[task].has_classes,
            corrects_changes=self._may_change_the_target(settings) and variant.transfer != "frozen",
            readers=self._masks.readers if self._masks else 1,
            overlapping=bool(self._masks and self._masks.overlapping),
        )

    def _stage(
        self, kind: StageKind, label: str, variant: Variant, fold: int, params: StageParams, needs: Needs
    ) -> Stage:
        used = (*METHODS_OF_STAGE.get(kind, ["backbone"]), "weights")
        sources = {part: source for part, source in self._sources[variant].items() if part in used}
        sources |= {f"{part} redone": str(times) for part, times in self._redone[variant].items() if part in used}
        # Two setups may come to the same, and a search that drops a beaten trial's weights must not drop another's.
        return Stage(kind, label, variant, fold, params, needs, [self._fingerprint, fold, sources, variant.setup])

    def _stores_features(self, variant: Variant) -> bool:
        """A mask needs whole feature maps, which would fill the disk."""
        return variant.transfer == "frozen" and not self._masks

    def _frozen_features(self, variant: Variant) -> Needs:
        """The features that stand in for the images. A frozen backbone sees each once, for all folds and trials."""
        if not self._stores_features(variant):
            return {}
        params = StageParams(network=self._network(variant, 0))
        return {"images": (self._stage("extract", f"{variant.backbone} features", variant, 0, params, {}), FEATURES)}

    def _augmented_features(self, variant: Variant, augment: Augment) -> Needs:
        if not (self._stores_features(variant) and augment.active):
            return {}
        params = StageParams(
            network=self._network(variant, 0), augment=augment, copies=AUGMENTED_COPIES, seed=self._seed("views")
        )
        label = f"{variant.backbone} augmented features"
        return {"copies": (self._stage("extract", label, variant, 0, params, {}), FEATURES)}

    def shared_by_fits(self, variant: Variant, settings: Settings, fold: int) -> Needs:
        """What a fit starts from: a frozen backbone's features, a pre-trained encoder, or nothing."""
        if variant.pretraining == "none":
            return self._frozen_features(variant) | self._augmented_features(variant, self._augmentation(settings))
        params = StageParams(
            network=self._network(variant, fold),
            method=variant.pretraining,
            values=self._pretraining[variant.pretraining],
            augment=self._augmentation({}),
            seed=self._seed("pretrain", fold),
        )
        label = f"{variant.backbone}/{variant.transfer}/{variant.pretraining} pre-training, fold {fold}"
        return {"encoder": (self._stage("pretrain", label, variant, fold, params, {}), ENCODER)}

    def fit(self, variant: Variant, settings: Settings, fold: int, repeat: int = 0, last_epoch: int = 0) -> Stage:
        """`repeat` numbers the further networks of a deep ensemble."""
        params = StageParams(
            network=self._network(variant, fold, settings),
            augment=self._augmentation(settings),
            auto_augment=self.spec.data.augment == "auto",
            last_epoch=last_epoch,
            objective=self.spec.objective,
            seed=self._seed("fit", fold, repeat),
        )
        label = f"{self.labels[variant.id]}, fold {fold}"
        if repeat:
            label += f", network {repeat + 1}"
        return self._stage("fit", label, variant, fold, params, self.shared_by_fits(variant, settings, fold))

    def trained_inputs(self, variant: Variant, fit: Stage) -> Needs:
        """A fit's weights, and any features that stand in for the images when `variant` builds on it or predicts."""
        needs = {"network": (fit, NETWORK)} | self._frozen_features(variant)
        if variant.layers in ("none", "all") or self._masks:
            return needs
        params = StageParams(network=fit.params.network, layers=variant.layers)
        extraction = self._stage("extract", f"{fit.label}, features", fit.variant, fit.fold, params, needs)
        return {"network": (fit, NETWORK), "images": (extraction, FEATURES)}

    def ensembles_inputs(self, variant: Variant, fit: Stage) -> Needs:
        """With the features of augmented images, if the fit saw those.

        The papers' recipe uses the plain ones alone. So does a fit whose target the changes may alter.
        """
        needs, augment, network = self.trained_inputs(variant, fit), fit.params.augment, fit.params.network
        keeps_to_plain = self.spec.recipe == "classic" or network.corrects_changes or network.settings.get("box_map")
        if variant.layers == "all" or self._masks or keeps_to_plain or not (augment and augment.active):
            return needs
        params = StageParams(
            network=fit.params.network,
            layers=variant.layers,
            augment=augment,
            copies=AUGMENTED_COPIES,
            seed=self._seed("copies", fit.fold),
        )
        sources = (
            {"network": (fit, NETWORK)} | self._frozen_features(variant) | self._augmented_features(variant, augment)
        )
        extraction = self._stage("extract", f"{fit.label}, augmented features", fit.variant, fit.fold, params, sources)
        return needs | {"copies": (extraction, FEATURES)}

    def ensemble(self, variant: Variant, values: Settings, parent: Stage) -> Stage:
        needs, fold = self.ensembles_inputs(variant, parent), parent.fold
        own = EnsembleConfig(method=variant.ensemble, values=values, layers=variant.layers)
        for number in range(build_ensemble(own).refits):
            refit = self.fit(parent.variant, parent.params.network.settings, fold, number + 1, parent.params.last_epoch)
            needs[f"refit{number}"] = (refit, NETWORK)
        params = parent.params.model_copy(update={**dict(own), "seed": self._seed("ensemble", fold)})
        return self._stage("ensemble", f"{self.labels[variant.id]}, fold {fold}", variant, fold, params, needs)

    def predict(self, model: Stage) -> Stage:
        """The stage that predicts the validation and test rows with a fit or an ensemble."""
        if model.kind == "fit":
            needs = self.trained_inputs(model.variant, model)
        else:
            parent, _ = model.needs["network"]
            needs = self.trained_inputs(model.variant, parent) | {"members": (model, MEMBERS)}
        return self._stage("predict", f"{model.label}, predictions", model.variant, model.fold, model.params, needs)
