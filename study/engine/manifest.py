"""What a run records about itself."""

import platform
from collections.abc import Iterable

import numpy as np
import PIL

from search_spaces.common.files import atomic_file, write_atomically
from search_spaces.grid import TRANSFORMERS
from study.data import in_memory
from study.data.dataset import richest_inputs
from study.engine.redoing import discard_redone
from study.engine.resuming import check_resumable
from study.engine.variant_run import ensembles_fold
from study.planning.plan import Plan
from study.storage.masks import OWN_MASKS, keep_masks
from study.storage.plugin_copies import keep_copies
from study.storage.records import DataRecord, Manifest, Progress, SetupRecord, VariantRecord, write_record
from study.storage.run_folder import RunFolder
from trainables.checkup import version_of
from trainables.extension.plugins import Plugin

PACKAGES = ("uq-study", "ray", "optuna", "torch", "torchvision", "timm", "gpytorch", "pytorch-metric-learning", "numpy")


def package_versions(variants: Iterable[str] = ()) -> dict[str, str]:
    """Of all that the variants with those ids train with."""
    uses_transformers = any(variant.startswith(TRANSFORMERS) for variant in variants)
    return {name: version_of(name) for name in (*PACKAGES, *(["transformers"] if uses_transformers else []))}


def record_plan(plan: Plan, folder: RunFolder) -> Manifest:
    """Write the manifest and the rows, unless the folder holds a run that this plan cannot go on with."""
    prepared, data = plan.prepared, plan.prepared.data
    earlier = folder.earlier_manifest()
    if earlier:
        check_resumable(plan, folder, earlier)
        discard_redone(plan, folder, earlier)
    environments, variants = (earlier.environments, earlier.variants) if earlier else ([], {})
    environment = {"python": platform.python_version(), "pillow": PIL.__version__}
    environment |= package_versions(plan.labels)
    for variant in plan.variants.kept:
        if variant.id not in variants or variants[variant.id].definition != plan.definition(variant):
            variants[variant.id] = VariantRecord(definition=plan.definition(variant))
    backbones = (entry for own in (plan, *plan.setups.values()) for entry in own.backbones.items())
    commits = {name: backbone.commit for (name, _), backbone in backbones if backbone.commit}
    manifest = Manifest(
        spec=plan.spec.model_copy(update={"data": in_memory.within(plan.spec.data, folder.path)}),
        fingerprint=prepared.fingerprint(),
        ensembles_fold=ensembles_fold(plan),
        folds_pick_epochs=plan.spec.protocol.trials == 1,
        environments=environments if environment in environments else [*environments, environment],
        hub_commits=(earlier.hub_commits if earlier else {}) | commits,
        variants=variants,
        redone=dict(plan.redone),
        setups={
            name: SetupRecord(
                changes=plan.spec.setups[name],
                fingerprint=setup.prepared.fingerprint(),
                intake=setup.prepared.data.intake,
            )
            for name, setup in plan.setups.items()
        },
        left_out={reason: [cell.id for cell in cells] for reason, cells in plan.variants.left_out.items()},
        data=DataRecord(
            rows=len(data),
            names=list(data.names),
            intake=data.intake,
            grouped=data.groups is not None,
            grouped_by=list(data.patients.sources),
            fixed_parts=[] if data.parts is None else sorted(set(data.parts)),
            repeats=prepared.split.repeats,
            dropped=prepared.inspection.dropped,
            warnings=prepared.inspection.warnings,
        ),
    )
    write_record(folder.path / "run.json", manifest)  # first, so that the folder is never taken for someone else's
    keep_copies(folder.path, plan.spec.plugins, [own.source for own in plan.plugins if isinstance(own, Plugin)])
    in_memory.keep(plan.spec.data, folder.path)
    inputs = richest_inputs(own.prepared.data for own in (plan, *plan.setups.values()))
    write_atomically(folder.path / "data/rows.parquet", data.described().assign(**inputs).to_parquet())
    arrays = {"targets": data.targets, "digests": data.every_image[1], "patients": data.patients.digests()}
    for name, values in arrays.items():
        with atomic_file(folder.path / f"data/{name}.npy") as file:
            np.save(file, values)
    if data.masks:
        keep_masks(data.masks, folder.path / OWN_MASKS)
    return manifest


def note_searches(manifest: Manifest, folder: RunFolder, progress: Progress) -> None:
    """Record which searches belong to each variant's present definition."""
    fresh = [
        (state.id, search)
        for state in progress.variants
        for search in (state.search, *state.later_searches.values())
        if search and search not in manifest.variants[state.id].searches
    ]
    for variant, search in fresh:
        manifest.variants[variant].searches.append(search)
    if fresh:
        write_record(folder.path / "run.json", manifest)
