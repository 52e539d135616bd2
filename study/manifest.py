"""What a run records about itself, and which changes a later command may make to it."""

import importlib.metadata
import platform
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import PIL

from search_spaces.errors import raise_all
from study.plan import Plan
from study.store import FORMAT, Json, Store, write_atomically, write_json

PACKAGES = ("uq-study", "ray", "optuna", "torch", "torchvision", "timm", "gpytorch", "pytorch-metric-learning", "numpy")
_DATA_CHANGES = {
    "ids": "the rows or their order",
    "images": "the images' pixels or size",
    "targets": "the targets",
    "groups": "the groups",
    "inputs": "the extra inputs",
    "splits": "the split into test set and folds",
    "outliers": "the out-of-distribution rows",
}


def versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in PACKAGES}


def _fixed(plan: Plan) -> Json:
    """The spec's keys that hold for the life of a run."""
    data, protocol = plan.spec.data, plan.spec.protocol
    fixed = {"data.task": data.task, "protocol.objective": plan.spec.objective}
    fixed |= {f"data.augment.{key}": value for key, value in data.augment.model_dump().items()}
    return fixed | {f"protocol.{key}": getattr(protocol, key) for key in ("folds", "seed", "pruning")}


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        if "values" in value:
            return str(value["values"])
        return f"{value['low']:g} to {value['high']:g} from {value['default']:g}" + (", log" if value["log"] else "")
    return "not set" if value is None else str(value)


def _differences(before: Json, now: Json) -> list[str]:
    return [
        f"{key} has changed"
        if key.startswith("the ")
        else f"{key} was {_shown(before.get(key))} and is now {_shown(now.get(key))}"
        for key in {**before, **now}
        if before.get(key) != now.get(key)
    ]


def check_resumable(plan: Plan, store: Store) -> Json | None:
    """The earlier manifest, if there is one. Refuses any change that would make its results incomparable."""
    earlier = store.earlier_manifest()
    if earlier is None:
        return None
    changes = _differences(earlier["fixed"], _fixed(plan))
    now = plan.prepared.fingerprint()
    if changed := [words for key, words in _DATA_CHANGES.items() if earlier["fingerprint"][key] != now[key]]:
        if earlier["fingerprint"]["ids"] != now["ids"]:  # all else then differs too
            changed = [f"{changed[0]} ({earlier['data']['rows']:,} rows then, {len(plan.prepared.data):,} now)"]
        changes.append(f"the data differs in {', '.join(changed)}")
    for variant in plan.variants.kept:
        known = earlier["variants"].get(variant.id, {"searches": []})
        trials = [store.trials(search) for search in known["searches"]]
        # A variant that never worked has nothing to be compared with, so it may be mended.
        if any(trial["state"] == "complete" for each in trials for trial in each):
            found = _differences(known["definition"], plan.definition(variant))
            changes += [f"{change} (for {plan.labels[variant.id]})" for change in found if change not in str(changes)]
        if (most := max(map(len, trials), default=0)) > plan.spec.protocol.trials and "protocol.trials" not in str(
            changes
        ):
            changes.append(
                f"protocol.trials is {plan.spec.protocol.trials}, but {plan.labels[variant.id]} has had {most}"
            )
    raise_all(store.path, [f"{change}. Undo that, or start a new run with another --out." for change in changes])
    return earlier


def write(plan: Plan, store: Store, earlier: Json | None) -> Json:
    prepared, spec, data = plan.prepared, plan.spec, plan.prepared.data
    environments = list(earlier["environments"]) if earlier else []
    if (
        environment := {"python": platform.python_version(), "pillow": PIL.__version__} | versions()
    ) not in environments:
        environments.append(environment)
    variants = dict(earlier["variants"]) if earlier else {}
    for variant in plan.variants.kept:
        definition, known = plan.definition(variant), variants.get(variant.id)
        if not known or known["definition"] != definition:
            variants[variant.id] = {"definition": definition, "searches": []}
    manifest = {
        "format": FORMAT,
        "spec": spec.model_dump(mode="json"),
        "fixed": _fixed(plan),
        "fingerprint": prepared.fingerprint(),
        "environments": environments,
        "variants": variants,
        "left_out": {reason: [each.id for each in cells] for reason, cells in plan.variants.left_out.items()},
        "data": {
            "rows": len(data),
            "names": list(data.names),
            "decoding": asdict(data.decoding),
            "inputs": [asdict(column) for column in data.input_columns],
            "grouped": data.groups is not None,
            "repeats": prepared.split.repeats,
            "dropped": prepared.findings.dropped,
            "warnings": prepared.findings.warnings,
        },
    }
    write_json(store.path / "run.json", manifest)  # first, so that the folder is never taken for someone else's
    rows = {"id": data.ids, "group": data.units} | {f"subgroup:{name}": each for name, each in data.subgroups.items()}
    write_atomically(store.path / "data/rows.parquet", pd.DataFrame(rows).to_parquet)
    outliers = pd.DataFrame({"id": prepared.outliers.ids[prepared.outlier_rows]}, dtype=str)
    write_atomically(store.path / "data/outliers.parquet", outliers.to_parquet)
    write_atomically(store.path / "data/targets.npy", lambda file: np.save(file, data.targets))
    return manifest


def note_searches(manifest: Json, store: Store, progress: Json) -> None:
    """Record which searches belong to each variant's present definition."""
    fresh = [v for v in progress["variants"] if v["search"] not in (None, *manifest["variants"][v["id"]]["searches"])]
    for variant in fresh:
        manifest["variants"][variant["id"]]["searches"].append(variant["search"])
    if fresh:
        write_json(store.path / "run.json", manifest)
