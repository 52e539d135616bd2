"""All that is settled before any training: the spec is checked, the data is ready, the weights are at hand."""

import functools
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import optuna

from analysis.experiment import BLEND, short_labels, variant_named
from analysis.tasks import TASKS
from search_spaces.catalogue import Catalogue, Settings
from search_spaces.common.errors import raise_all
from search_spaces.grid import Variant, Variants, enumerate_variants
from search_spaces.schema import Spec
from search_spaces.space import Space, ensemble_space, fit_space, pretraining_settings
from study.data import cache
from study.data.prepared import Prepared, prepare, prepare_setup
from study.data.volume_detection import with_volumes_found
from study.planning.backbones import ReadyBackbone, prepare_backbones
from study.planning.draw import draw
from study.storage.records import REDONE_NAME, SETUP_NAME, SOURCE_NAMES
from trainables.catalogue import catalogue
from trainables.extension import plugins, registry
from trainables.extension.caller_methods import CallerMethod
from trainables.extension.plugins import Plugin
from trainables.extension.registry import METHOD_KINDS, is_built_in
from trainables.outputs.contract import output_problem


@dataclass(frozen=True, eq=False)
class Plan:
    """A checked spec with its variants, its prepared data and its backbones."""

    spec: Spec
    catalogue: Catalogue
    variants: Variants
    prepared: Prepared
    plugins: Sequence[Plugin | CallerMethod]
    backbones: Mapping[tuple[str, str], ReadyBackbone]  # by name and transfer
    began: float
    labels: Mapping[str, str]  # by id
    setups: Mapping[str, "Plan"] = field(default_factory=dict)  # each with its own data, and its own variants only
    redone: Mapping[str, int] = field(default_factory=dict)  # how often `--redo` has named each method

    def with_redone(self, redone: Mapping[str, int]) -> "Plan":
        setups = {name: setup.with_redone(redone) for name, setup in self.setups.items()}
        return replace(self, redone=redone, setups=setups)

    def begun_earlier(self, seconds: float) -> "Plan":
        return replace(self, began=self.began - seconds)

    def method_names(self, variant: Variant) -> dict[str, str]:
        """Of all that a variant uses, by kind."""
        names = _method_names(variant) | {"space": self.space(variant).conditional or "none"}
        return {kind: name for kind, name in names.items() if name != "none"}

    def times_redone(self, variant: Variant) -> dict[str, int]:
        """By the kind of method."""
        return {kind: self.redone[name] for kind, name in self.method_names(variant).items() if name in self.redone}

    def of(self, variant: Variant) -> "Plan":
        return self.setups.get(variant.setup, self)

    @functools.cached_property
    def _spaces(self) -> dict[Variant, Space]:
        return {variant: space_of(self.spec, self.catalogue, variant) for variant in self.variants.kept}

    @property
    def sign(self) -> int:
        """1 if a lower objective is better, else -1."""
        return TASKS[self.spec.data.task]().metrics[self.spec.objective].sign

    def space(self, variant: Variant) -> Space:
        return self.of(variant)._spaces[variant]

    def sources(self, variant: Variant) -> dict[str, str]:
        """The versions of the plug-ins and the weights that a variant uses."""
        names = self.method_names(variant)
        origins = {kind: plugins.version(kind, name) for kind, name in names.items()}
        for method in self.plugins:
            if isinstance(method, CallerMethod) and names.get(method.kind) == method.name:
                origins[method.kind] = method.digest
        origins["weights"] = self.of(variant).backbones[variant.backbone, variant.transfer].digest
        return {kind: source for kind, source in origins.items() if source}

    def definition(self, variant: Variant) -> Settings:
        """All that must stay as it is for a variant's trials to be comparable, by the name that a user knows it."""
        definition = {f"search: {name}": value for name, value in self.space(variant).to_json().items()}
        if variant.pretraining != "none":
            values = pretraining_settings(self.spec, self.catalogue, variant.pretraining)
            definition |= {f"search.{variant.pretraining}.{name}": value for name, value in values.items()}
        definition |= {SOURCE_NAMES[kind]: source for kind, source in self.sources(variant).items()}
        if self.times_redone(variant):
            definition[REDONE_NAME] = self.times_redone(variant)
        if variant.setup:
            own = self.of(variant)
            definition |= {SETUP_NAME: [own.prepared.fingerprint(), own.spec.data.fixed_augmentation.model_dump()]}
        return json.loads(json.dumps(definition))


def _method_names(variant: Variant) -> dict[str, Any]:
    return {kind: getattr(variant, kind) for kind in METHOD_KINDS}


def space_of(spec: Spec, known: Catalogue, variant: Variant) -> Space:
    if variant.parent:
        return ensemble_space(spec, known, variant.ensemble)
    return fit_space(spec, known, variant.transfer, variant.output, variant.backbone)


def caller_methods(variants: Sequence[Variant]) -> list[CallerMethod]:
    """The methods in use that neither the package nor a plug-in file holds."""
    packed = []
    for kind, name in dict.fromkeys(used for variant in variants for used in _method_names(variant).items()):
        method = registry.methods(kind).get(name)
        if method and not (is_built_in(method) or plugins.version(kind, name)):
            packed.append(CallerMethod.pack(kind, name))
    return packed


def _check_own_outputs(spec: Spec, known: Catalogue, variants: Variants, source: str) -> None:
    fits = {variant.output: variant for variant in variants.kept if not variant.parent}
    problems = [
        f"variants.output: '{name}' {problem}."
        for name, variant in fits.items()
        if (problem := output_problem(name, spec.data.task, space_of(spec, known, variant).defaults))
    ]
    raise_all(source, problems)


def make_plan(spec: Spec, source: str = "spec", progress: cache.OnProgress | None = None) -> Plan:
    began = time.monotonic()
    loaded, known = plugins.load(spec.plugins), catalogue()
    spec = with_volumes_found(spec, source)
    variants = enumerate_variants(spec, known, source)
    for space in (space_of(spec, known, variant) for variant in variants.kept):
        if space.conditional:
            draw(optuna.create_study().ask(), space, known.spaces[space.conditional])
    labels = short_labels([variant.id for variant in variants.kept])
    if spec.protocol.reference:
        blend = {BLEND: BLEND} if spec.protocol.blend and len(labels) > 1 else {}
        variant_named(spec.protocol.reference, labels | blend, f"{source}: protocol.reference")
    _check_own_outputs(spec, known, variants, source)
    prepared = prepare(spec, source, progress)
    methods: list[Plugin | CallerMethod] = [*loaded, *caller_methods(variants.kept)]

    def plan_of(setup: str, own_spec: Spec, data: Prepared) -> Plan:
        own = [variant for variant in variants.kept if variant.setup == setup]
        backbones = prepare_backbones(own_spec, own, data.data.geometry, source)
        return Plan(own_spec, known, Variants(own), data, methods, backbones, began, labels)

    setups = {
        name: plan_of(name, spec.under(setup), prepare_setup(spec, name, prepared, source, progress))
        for name, setup in spec.setups.items()
    }
    return replace(plan_of("", spec, prepared), variants=variants, setups=setups)
