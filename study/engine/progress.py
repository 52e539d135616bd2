"""The state of a study: what `progress.json` holds, and what the terminal shows."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from search_spaces.common.machine import slurm_job
from study.engine.schedule import Schedule
from study.engine.variant_run import VariantRun
from study.storage.records import BestTrial, FoldStages, Progress, StageProgress, VariantProgress, VariantState


def _finished_folds(runs: Sequence[VariantRun]) -> dict[int, FoldStages]:
    folds = {}
    for run in runs:
        for prediction in run.predictions():
            if prediction.key in run.folder.stages:
                network = prediction.needs["network"][0]
                model = prediction.needs["members"][0] if run.parent else network
                folds[prediction.fold] = FoldStages(
                    predictions=prediction.key,
                    model=model.key,
                    network=network.key,
                    lineage=[stage.key for stage in prediction.lineage()],
                )
    return dict(sorted(folds.items()))


def _state(runs: Sequence[VariantRun], finished_folds: int, budget: int) -> VariantState:
    if not all(run.searched(budget) for run in runs):
        return "searching" if any(run.trials for run in runs) else "waiting"
    return "done" if finished_folds == sum(len(run.folds) for run in runs) else "fitting"


def _health_warnings(run: VariantRun, folds: Mapping[int, FoldStages]) -> list[str]:
    times: Counter[str] = Counter()
    for fold in folds.values():
        for key in fold.lineage:
            record = run.folder.stages[key]
            if not (run.parent and record.kind == "fit"):  # an ensemble is judged, and not its parent
                times.update(record.warnings)
    return [
        f"{text} (in {number} of {len(folds)} folds)" if number < len(folds) else text for text, number in times.items()
    ]


def _variant(schedule: Schedule, runs: Sequence[VariantRun]) -> VariantProgress:
    """`runs` has one for each fold if each has a search of its own, and else one for all."""
    first, search = runs[0], runs[0].search
    folds = _finished_folds(runs)
    failure = next(filter(None, map(schedule.failure, runs)), None)
    return VariantProgress(
        id=first.variant.id,
        label=schedule.plan.labels[first.variant.id],
        state="failed" if failure else _state(runs, len(folds), schedule.budget),
        failure=failure,
        search=search.name if search else None,
        later_searches={run.searched_fold: run.search.name for run in runs[1:] if run.search},
        budget=sum(int(min(schedule.budget, run.space.size)) for run in runs),
        trials=Counter(trial.state for run in runs for trial in run.trials),
        best=BestTrial.model_validate(search.best) if search and search.best else None,
        folds=folds,
        warnings=_health_warnings(first, folds),
    )


def variants_progress(schedule: Schedule) -> list[VariantProgress]:
    by_variant = defaultdict(list)
    for run in schedule.runs:
        by_variant[run.variant].append(run)
    return [_variant(schedule, runs) for runs in by_variant.values()]


def _seconds_left(schedule: Schedule) -> float | None:
    """A time limit shortens what the stages would take by themselves."""
    left, limit = schedule.seconds_left(schedule.budget), schedule.plan.spec.protocol.time_limit
    to_the_limit = limit - (time.monotonic() - schedule.plan.began) if limit else 0
    return min(left, to_the_limit) if left is not None and to_the_limit > 0 else left


def progress_of(schedule: Schedule) -> Progress:
    variants = variants_progress(schedule)
    return Progress(
        variants=variants,
        running=[StageProgress(label=work.label, share=work.share) for work in schedule.running.values()],
        waiting_for=schedule.waiting_for,
        starting=not schedule.has_started,
        complete=all(variant.state == "done" for variant in variants) and not schedule.has_work(),
        budget=schedule.budget,
        asked=schedule.asked,
        job=slurm_job(),
        earlier_seconds=schedule.earlier_seconds,
        seconds=time.monotonic() - schedule.plan.began,
        seconds_left=_seconds_left(schedule),
    )
