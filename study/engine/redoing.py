"""`--redo NAME`: one method trains again, with all that builds on it.

How often that was asked for is part of the keys of the method's stages and searches, so none of the old ones is reused.
"""

import shutil
from collections.abc import Sequence

from analysis.formats import file_stem
from search_spaces.common.errors import InputError, suggest
from search_spaces.grid import Variant
from study.planning.plan import Plan
from study.storage.records import REDONE_NAME, Manifest, Progress, write_record
from study.storage.run_folder import RunFolder


def with_redo(plan: Plan, folder: RunFolder | None, names: Sequence[str]) -> Plan:
    """The plan for that run. A method that is still being redone goes on, unless it has changed once more."""
    earlier = folder.earlier_manifest() if folder else None
    used = {name for variant in plan.variants.kept for name in plan.method_names(variant).values()}
    for name in names:
        if name not in used:
            raise InputError(f"--redo: no variant uses a method called '{name}'. {suggest(name, used)}")
    if not (folder and earlier):
        return plan
    plan, redone = plan.with_redone(earlier.redone), dict(earlier.redone)
    for name in set(names):
        variants = [own for own in plan.variants.kept if name in plan.method_names(own).values()]
        known = [own for own in variants if own.id in earlier.variants]
        is_unchanged = all(earlier.variants[own.id].definition == plan.definition(own) for own in known)
        if known and not (name in redone and is_unchanged and _is_under_way(folder, known)):
            redone[name] = redone.get(name, 0) + 1
    return plan.with_redone(redone)


def _is_under_way(folder: RunFolder, variants: Sequence[Variant]) -> bool:
    states = {variant.id: variant.state for variant in _progress(folder).variants}
    return any(states.get(variant.id) not in ("done", "failed") for variant in variants)


def _progress(folder: RunFolder) -> Progress:
    try:
        return folder.progress()
    except InputError:  # the study makes a damaged record again
        return Progress()


def is_redone(plan: Plan, earlier: Manifest, variant: Variant) -> bool:
    known = earlier.variants.get(variant.id)
    return known is not None and known.definition.get(REDONE_NAME, {}) != plan.times_redone(variant)


def discard_redone(plan: Plan, folder: RunFolder, earlier: Manifest) -> None:
    """Frees the disk of the trials and stages that can never be used again."""
    redone = {variant.id: variant for variant in plan.variants.kept if is_redone(plan, earlier, variant)}
    if not redone:
        return
    names = {name for name, times in plan.redone.items() if times != earlier.redone.get(name)}
    searches = [search for variant in redone for search in earlier.variants[variant].searches]
    keys = {trial.stage for search in searches for trial in folder.trials(search) if trial.stage}
    progress = _progress(folder)
    for variant in (variant for variant in progress.variants if variant.id in redone):
        for key in (key for fold in variant.folds.values() for key in fold.lineage if key in folder.stages):
            params = folder.stages[key].params
            if names & {params.network.backbone, params.network.output, params.method, redone[variant.id].pretraining}:
                keys.add(key)
    progress.variants, progress.complete = [own for own in progress.variants if own.id not in redone], False
    write_record(folder.path / "progress.json", progress)  # first, so that no reader looks for what is gone
    for search in searches:
        shutil.rmtree(folder.path / "trials" / search, ignore_errors=True)
    for name in redone:  # or TensorBoard would draw the old curves and the new as one
        shutil.rmtree(folder.path / "tensorboard" / file_stem(plan.labels[name]), ignore_errors=True)
    for key in filter(folder.stages.__contains__, keys):
        folder.stages.discard(key)
