"""What a run records about itself, and which changes a later command may make to it."""

import importlib.metadata
import platform
from typing import Any

import numpy as np
import pandas as pd
import PIL

from search_spaces.catalogue import Settings
from search_spaces.errors import raise_all
from search_spaces.files import atomic_file, write_atomically
from search_spaces.schema import Spec
from study.data import in_memory
from study.data.tables.table import texts
from study.engine.plan import SOURCE_NAMES, Plan
from study.storage.records import NO_OUTLIERS, DataRecord, Manifest, Progress, VariantRecord, write_record
from study.storage.run_folder import RunFolder

PACKAGES = ("uq-study", "ray", "optuna", "torch", "torchvision", "timm", "gpytorch", "pytorch-metric-learning", "numpy")
# Keys of `protocol` that may change, or whose effect the data's fingerprint shows. All others hold for a run's life.
_FREE = {"trials", "time_limit", "test_share", "validation_share"}
_DATA_CHANGES = {
    "ids": "the rows or their order",
    "images": "the images' pixels or size",
    "targets": "the targets",
    "groups": "the groups",
    "inputs": "the extra inputs",
    "splits": "the split into test set and folds",
}


def package_versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in PACKAGES}


def _fixed(spec: Spec) -> Settings:
    """A key that an earlier spec did not have is at its default here, so it differs only once it is set."""
    fixed = {"data.task": spec.data.task} | {f"data.augment.{key}": value for key, value in spec.data.augment}
    fixed |= {f"protocol.{key}": value for key, value in spec.protocol if key not in _FREE}
    return fixed | {"protocol.objective": spec.objective}


def _shown(value: Any) -> str:
    if not isinstance(value, dict):
        return "not set" if value is None else str(value)
    if "values" in value:
        return str(value["values"])
    return f"{value['low']:g} to {value['high']:g} from {value['default']:g}" + (", log" if value["log"] else "")


def _differences(before: Settings, now: Settings) -> list[str]:
    return [
        f"{key} has changed"
        if key in SOURCE_NAMES.values()
        else f"{key} was {_shown(before.get(key))} and is now {_shown(now.get(key))}"
        for key in before | now
        if before.get(key) != now.get(key)
    ]


def check_resumable(plan: Plan, folder: RunFolder, earlier: Manifest) -> None:
    """Refuses any change that would make the run's results incomparable."""
    changes, now = _differences(_fixed(earlier.spec), _fixed(plan.spec)), plan.prepared.fingerprint()
    if changed := [words for key, words in _DATA_CHANGES.items() if earlier.fingerprint[key] != now[key]]:
        if earlier.fingerprint["ids"] != now["ids"]:  # all else then differs too
            changed = [f"{changed[0]} ({earlier.data.rows:,} rows then, {len(plan.prepared.data):,} now)"]
        changes.append(f"the data differs in {', '.join(changed)}")
    redefined: dict[str, str] = {}  # each change, and the first variant that it affects
    most, longest = 0, ""
    for variant in plan.variants.kept:
        known, label = earlier.variants.get(variant.id, VariantRecord(definition={})), plan.labels[variant.id]
        for trials in map(folder.trials, known.searches):
            most, longest = max((most, longest), (len(trials), label))
            # A variant that never worked has nothing to be compared with, so it may be mended.
            if any(trial.state == "complete" for trial in trials):
                redefined = dict.fromkeys(_differences(known.definition, plan.definition(variant)), label) | redefined
    changes += [f"{change} (for {label})" for change, label in redefined.items()]
    if most > plan.spec.protocol.trials:
        changes.append(f"protocol.trials is {plan.spec.protocol.trials}, but {longest} has had {most}")
    raise_all(folder.path, [f"{change}. Undo that, or start a new run with another --out." for change in changes])


def record_plan(plan: Plan, folder: RunFolder) -> Manifest:
    """Write the manifest and the rows, unless the folder holds a run that this plan cannot go on with."""
    prepared, data = plan.prepared, plan.prepared.data
    if earlier := folder.earlier_manifest():
        check_resumable(plan, folder, earlier)
    environments, variants = (earlier.environments, earlier.variants) if earlier else ([], {})
    environment = {"python": platform.python_version(), "pillow": PIL.__version__} | package_versions()
    for variant in plan.variants.kept:
        if variant.id not in variants or variants[variant.id].definition != plan.definition(variant):
            variants[variant.id] = VariantRecord(definition=plan.definition(variant))
    manifest = Manifest(
        spec=plan.spec.model_copy(update={"data": in_memory.within(plan.spec.data, folder.path)}),
        fingerprint=prepared.fingerprint(),
        keyed_outliers=earlier.keyed_outliers if earlier else NO_OUTLIERS,
        environments=environments if environment in environments else [*environments, environment],
        variants=variants,
        left_out={reason: [each.id for each in cells] for reason, cells in plan.variants.left_out.items()},
        data=DataRecord(
            rows=len(data),
            names=list(data.names),
            decoding=data.decoding,
            inputs=list(data.input_columns),
            grouped=data.groups is not None,
            repeats=prepared.split.repeats,
            dropped=prepared.findings.dropped,
            warnings=prepared.findings.warnings,
        ),
    )
    write_record(folder.path / "run.json", manifest)  # first, so that the folder is never taken for someone else's
    in_memory.keep(plan.spec.data, folder.path)
    rows = {"id": data.ids, "group": data.units} | {f"subgroup:{name}": each for name, each in data.subgroups.items()}
    write_atomically(folder.path / "data/rows.parquet", pd.DataFrame(rows).to_parquet())
    outliers = ood.data.ids[ood.rows] if (ood := prepared.sets.get("ood")) else texts([])
    write_atomically(folder.path / "data/outliers.parquet", pd.DataFrame({"id": outliers}, dtype=str).to_parquet())
    with atomic_file(folder.path / "data/targets.npy") as file:
        np.save(file, data.targets)
    return manifest


def note_searches(manifest: Manifest, folder: RunFolder, progress: Progress) -> None:
    """Record which searches belong to each variant's present definition."""
    fresh = {
        each.id: each.search
        for each in progress.variants
        if each.search and each.search not in manifest.variants[each.id].searches
    }
    for variant, search in fresh.items():
        manifest.variants[variant].searches.append(search)
    if fresh:
        write_record(folder.path / "run.json", manifest)
