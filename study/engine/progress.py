"""The state of a study: what `progress.json` holds, and what the terminal shows."""

import time
from collections import Counter
from typing import Any

from study.engine.schedule import Schedule
from study.engine.variant_run import VariantRun
from study.storage.records import BestTrial, FoldStages, Progress, StageProgress, VariantProgress


def _finished_folds(run: VariantRun) -> dict[int, FoldStages]:
    folds = {}
    for model in filter(None, map(run.best_model, run.folds)):
        test, *others = run.predictions_of(model)
        if test.key in run.folder.stages:
            folds[model.fold] = FoldStages(
                predictions=test.key,
                model=model.key,
                network=test.needs["network"][0].key,
                lineage=[stage.key for stage in test.lineage()],
                other_sets={stage.held_out: stage.key for stage in others if stage.key in run.folder.stages},
                pending_sets=[stage.held_out for stage in others if stage.key not in run.folder.stages],
            )
    return folds


def _variant(schedule: Schedule, run: VariantRun) -> VariantProgress:
    search, folds, failure = run.search, _finished_folds(run), schedule.failure(run)
    state: Any = "searching" if run.trials else "waiting"
    if run.searched(schedule.budget):
        state = "done" if sum(not fold.pending_sets for fold in folds.values()) == len(run.folds) else "fitting"
    records = (run.folder.stages[key] for fold in folds.values() for key in fold.lineage)
    # An ensemble's own fit is judged, not its parent's.
    warned = Counter(text for each in records if not (run.parent and each.kind == "fit") for text in each.warnings)
    return VariantProgress(
        id=run.variant.id,
        label=run.label,
        state="failed" if failure else state,
        failure=failure,
        search=search.name if search else None,
        budget=int(min(schedule.budget, run.space.size)),
        trials=Counter(trial.state for trial in run.trials),
        best=BestTrial.model_validate(search.best) if search and search.best else None,
        folds=folds,
        warnings=[f"{text} (in {n} of {len(folds)} folds)" if n < len(folds) else text for text, n in warned.items()],
    )


def progress_of(schedule: Schedule) -> Progress:
    variants = [_variant(schedule, run) for run in schedule.runs]
    return Progress(
        variants=variants,
        running=[StageProgress(label=work.label, share=work.share) for work in schedule.running.values()],
        starting=not schedule.has_started,
        complete=all(variant.state == "done" for variant in variants),
        budget=schedule.budget,
        asked=schedule.asked,
        seconds=time.monotonic() - schedule.plan.began,
        seconds_left=schedule.seconds_left(schedule.budget),
    )
