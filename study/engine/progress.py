"""The state of a study: what `progress.json` holds, and what the terminal shows."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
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


def _variant(schedule: Schedule, runs: Sequence[VariantRun]) -> VariantProgress:
    """`runs` has one for each fold if each has a search of its own, and else one for all."""
    first, search = runs[0], runs[0].search
    folds = dict(sorted((fold, stages) for run in runs for fold, stages in _finished_folds(run).items()))
    failure = next(filter(None, map(schedule.failure, runs)), None)
    state: Any = "searching" if any(run.trials for run in runs) else "waiting"
    if all(run.searched(schedule.budget) for run in runs):
        finished = sum(not fold.pending_sets for fold in folds.values())
        ended = "stopped" if len(runs) == 1 and first.stopped else "done"
        state = ended if finished == sum(len(run.folds) for run in runs) else "fitting"
    records = (schedule.stages[key] for fold in folds.values() for key in fold.lineage)
    # An ensemble's own fit is judged, not its parent's.
    warned = Counter(text for each in records if not (first.parent and each.kind == "fit") for text in each.warnings)
    if state == "done" and (cut := sum(run.stopped for run in runs)):
        warned["racing stopped its search after the first round"] = cut
    return VariantProgress(
        id=first.variant.id,
        label=schedule.plan.labels[first.variant.id],
        state="failed" if failure else state,
        failure=failure,
        search=search.name if search else None,
        later_searches={run.searched_fold: run.search.name for run in runs[1:] if run.search},
        budget=sum(int(min(run.allowed(schedule.budget), run.space.size)) for run in runs),
        trials=Counter(trial.state for run in runs for trial in run.trials),
        best=BestTrial.model_validate(search.best) if search and search.best else None,
        folds=folds,
        warnings=[f"{text} (in {n} of {len(folds)} folds)" if n < len(folds) else text for text, n in warned.items()],
    )


def progress_of(schedule: Schedule) -> Progress:
    by_variant = defaultdict(list)
    for run in schedule.runs:
        by_variant[run.variant].append(run)
    variants = [_variant(schedule, runs) for runs in by_variant.values()]
    return Progress(
        variants=variants,
        running=[StageProgress(label=work.label, share=work.share) for work in schedule.running.values()],
        waiting_for=schedule.waiting_for,
        starting=not schedule.has_started,
        complete=all(variant.state in ("done", "stopped") for variant in variants),
        budget=schedule.budget,
        asked=schedule.asked,
        seconds=time.monotonic() - schedule.plan.began,
        seconds_left=schedule.seconds_left(schedule.budget),
    )
