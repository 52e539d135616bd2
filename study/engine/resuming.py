"""Which changes a later command may make to a run."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from analysis.experiment import own_method
from search_spaces.catalogue import Settings
from search_spaces.common.errors import InputError, raise_all, some
from search_spaces.grid import Variant
from search_spaces.schema import Spec
from study.engine.redoing import is_redone
from study.planning.plan import Plan
from study.storage.records import SETUP_NAME, SOURCE_NAMES, Manifest, VariantRecord
from study.storage.run_folder import RunFolder

# Keys of `protocol` that may change, or whose effect the data's fingerprint shows. All others hold for a run's life.
_FREE = {"blend", "calibrate", "confidence", "reference", "trials", "time_limit", "test_share", "validation_share"}
_START_ANEW = "Undo that, or start a new run with another --out"
_DATA_CHANGES = {
    "ids": "the rows or their order",
    "images": "the images' pixels or size",
    "targets": "the targets",
    "groups": "the groups",
    "inputs": "the extra inputs",
    "splits": "the split into test set and folds",
}


def _fixed(spec: Spec) -> Settings:
    """The keys that must keep their values for the life of a run."""
    fixed = {"recipe": spec.recipe, "data.task": spec.data.task}
    fixed |= {f"data.augment.{key}": value for key, value in spec.data.fixed_augmentation}
    fixed |= {f"protocol.{key}": value for key, value in spec.protocol if key not in _FREE}
    return fixed | {"protocol.objective": spec.objective}


def _shown(value: Any) -> str:
    if not isinstance(value, dict):
        return "not set" if value is None else str(value)
    if "values" in value:
        return str(value["values"])
    return f"{value['low']:g} to {value['high']:g} from {value['default']:g}" + (", log" if value["log"] else "")


def _differences(before: Settings, now: Settings) -> dict[str, str]:
    """In words, by key."""
    return {
        key: f"{key} has changed"
        if key in (*SOURCE_NAMES.values(), SETUP_NAME)
        else f"{key} was {_shown(before.get(key))} and is now {_shown(now.get(key))}"
        for key in before | now
        if before.get(key) != now.get(key)
    }


def check_resumable(plan: Plan, folder: RunFolder, earlier: Manifest) -> None:
    changes = forbidden_changes(plan, folder, earlier)
    raise_all(folder.path, [f"{change}. {remedy}." for change, remedy in changes.items()])


def _method_behind(plan: Plan, variant: Variant, key: str) -> str:
    """The one to redo for a change in that entry of a variant's definition, so that the least is trained again."""
    names = plan.method_names(variant)
    for kind, source in SOURCE_NAMES.items():
        if key == source:
            return names.get(kind, variant.backbone)
    return variant.pretraining if key.startswith("search.") else own_method(variant.id)


def _what_is_asked(spec: Spec) -> Settings:
    """Every key that shapes a study's results, with files by their names alone."""

    def without_folders(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: without_folders(entry) for key, entry in value.items()}
        if isinstance(value, list):
            return [without_folders(entry) for entry in value]
        return value.name if isinstance(value, Path) else value

    asked = without_folders(spec.model_dump(exclude={"name", "description", "resources"}))
    for block in ("data", "protocol"):
        asked |= {f"{block}.{key}": value for key, value in asked.pop(block).items()}
    del asked["protocol.time_limit"], asked["protocol.reference"]
    return asked


def require_nothing_to_train(spec: Spec, folder: RunFolder, earlier: Manifest, redo: Sequence[str]) -> None:
    """For the run of an earlier release. A comparison that mixed the trials of two releases would be unfair."""
    before, now = _what_is_asked(earlier.spec), _what_is_asked(spec)
    changed = [key for key in now if before[key] != now[key]]
    if changed or redo or not folder.progress().complete:
        cause = f"the spec differs in {some(changed)}" if changed else "it is not complete"
        if redo:
            cause = "--redo would train"
        raise InputError(
            f"{folder.path}: an earlier release of uq-study made this run, so it cannot go on, and {cause}. Start a "
            "new run with another --out, or go on with the release that run.json names. `study report`, `test` and "
            "`export` work on it as it is."
        )


def forbidden_changes(plan: Plan, folder: RunFolder, earlier: Manifest) -> dict[str, str]:
    """Those that would make the run's results incomparable, each with its remedy."""
    changes, now = _differences(_fixed(earlier.spec), _fixed(plan.spec)), plan.prepared.fingerprint()
    remedies = dict.fromkeys(changes.values(), _START_ANEW)
    changed = [words for key, words in _DATA_CHANGES.items() if earlier.fingerprint[key] != now[key]]
    if changed:
        if earlier.fingerprint["ids"] != now["ids"]:  # all else then differs too
            changed = [f"{changed[0]} ({earlier.data.rows:,} rows then, {len(plan.prepared.data):,} now)"]
        remedies[f"the data differs in {', '.join(changed)}"] = _START_ANEW
    redefined: dict[str, dict[str, str]] = defaultdict(dict)  # by change: the methods behind it, and a label of each
    most, longest = 0, ""
    for variant in (variant for variant in plan.variants.kept if not is_redone(plan, earlier, variant)):
        known, label = earlier.variants.get(variant.id, VariantRecord(definition={})), plan.labels[variant.id]
        for trials in map(folder.trials, known.searches):
            if len(trials) > most:
                most, longest = len(trials), label
            # A variant that never worked has nothing to be compared with, so it may be mended.
            if any(trial.state == "complete" for trial in trials):
                for key, change in _differences(known.definition, plan.definition(variant)).items():
                    redefined[change].setdefault(_method_behind(plan, variant, key), label)
    for change, labels in redefined.items():
        redo = " ".join(f"--redo {shlex.quote(name)}" for name in labels)
        remedy = f"Undo that, or add `{redo}` to train that again and keep the rest"
        remedies[f"{change} (for {next(iter(labels.values()))})"] = remedy
    if most > plan.spec.protocol.trials:
        remedies[f"protocol.trials is {plan.spec.protocol.trials}, but {longest} has had {most}"] = _START_ANEW
    return remedies
