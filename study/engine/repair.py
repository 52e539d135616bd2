"""Finds the finished stages whose files are damaged or gone, so that the study makes them again."""

from collections.abc import Sequence

from study.engine.variant_run import VariantRun
from study.planning.graph import Stage
from study.storage.stages import StageStore
from trainables.messages import ENCODER, FEATURES, MEMBERS, NETWORK, PREDICTIONS

MAIN_FILE = {"pretrain": ENCODER, "fit": NETWORK, "extract": FEATURES, "ensemble": MEMBERS, "predict": PREDICTIONS}


def discard_damaged_stages(runs: Sequence[VariantRun], stages: StageStore) -> list[Stage]:
    """Discards and returns them, with all that builds on one, as a GPU would not make the same weights twice."""
    predictions = [stage for run in runs for stage in run.predictions()]
    shared = [stage for run in runs for fold in run.folds for stage in run.shared(fold)]
    lineage = {ancestor.key: ancestor for stage in (*predictions, *shared) for ancestor in stage.lineage()}
    discarded = []
    for stage in lineage.values():  # earliest first
        if stage.key not in stages:
            continue
        if not (
            all(parent.key in stages for parent in stage.parents) and stages.has_whole(stage.key, MAIN_FILE[stage.kind])
        ):
            stages.discard(stage.key)
            discarded.append(stage)
    stages.discard_damaged_snapshots()
    return discarded
