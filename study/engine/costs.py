"""The time that a study still needs: its pending stages, each at a time that was probed or has been seen."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import mean

from study.engine.variant_run import VariantRun
from study.engine.work import Work
from study.planning.graph import Stage

START_SECONDS = 20  # of imports, Ray's start and the report
OVERHEAD_SECONDS = 0.4  # of starting a stage and storing its result
RECENT = 20  # trials that stand for a search
# Until one is timed, an ensemble of last layers is taken to cost this share of a whole fit, or else a few seconds.
LAST_LAYER_SHARE, LAST_LAYER_SECONDS = 0.1, 2.0


def usable_seconds(time_limit: float) -> float:
    """For the stages, from the start of planning on. The imports come before that, and the report after them."""
    return 0.99 * time_limit - START_SECONDS / 2


@dataclass(frozen=True)
class Pending:
    stage: Stage
    run: VariantRun
    trials: int = 0  # that it stands for, if it is a search's stage

    @property
    def times(self) -> int:
        return self.trials or 1


def pending_stages(runs: Sequence[VariantRun], budget: int) -> list[Pending]:
    by_key: dict[str, Pending] = {}
    for run in runs:
        if not run.searched(budget):
            left = int(min(budget, run.space.size)) - sum(trial.state != "running" for trial in run.trials)
            first = run.expected_model(run.searched_fold, budget)
            by_key[first.key] = Pending(first, run, max(left, 1))
        for fold in run.folds:
            for stage in run.prediction_of(run.expected_model(fold, budget)).lineage():
                if stage.key not in run.folder.stages:
                    by_key.setdefault(stage.key, Pending(stage, run))
    return list(by_key.values())


def wall_seconds(
    pending: Sequence[Pending], seconds_of: Callable[[Pending], float], slots: int, running: Iterable[Work] = ()
) -> float:
    seconds = [seconds_of(waiting) + OVERHEAD_SECONDS for waiting in pending]
    under_way = [work for work in running if work.share]
    total = sum(waiting.times * own for waiting, own in zip(pending, seconds, strict=True))
    total -= sum(work.seconds for work in under_way)
    longest = [work.seconds * (1 / work.share - 1) for work in under_way] or seconds
    return max([total / max(slots, 1), 0.0, *longest])


def _timing(run: VariantRun, running: Iterable[Work]) -> tuple[float, float] | None:
    """The seconds of a trial, which may be pruned, and of a whole fit."""
    search = run.search
    if search and search.best:
        ended = [trial.seconds for trial in search.trials[-RECENT:] if trial.state != "running"]
        return mean(ended or [search.best.seconds]), search.best.seconds
    wholes = (work.seconds / work.share for work in running if work.run is run and work.trial and work.share)
    return next(((whole, whole) for whole in wholes), None)


def seconds_left(runs: Sequence[VariantRun], running: Collection[Work], budget: int, slots: int) -> float | None:
    """None until something has been timed. A variant that has not been is taken to cost what its like do."""
    timed = {}
    for run in runs:
        timing = _timing(run, running)
        if timing:
            timed[run.variant] = timing

    def seconds_of(pending: Pending) -> float:
        stage, variant, stages = pending.stage, pending.stage.variant, pending.run.folder.stages
        if stage.kind in ("extract", "predict"):
            return 0.0
        if stage.kind == "pretrain":
            of_the_searched_fold = pending.run.shared(pending.run.searched_fold)[0].key
            if of_the_searched_fold in stages:
                return stages[of_the_searched_fold].seconds
        alike = [
            timing
            for other, timing in timed.items()
            if (other.backbone, other.layers) == (variant.backbone, variant.layers)
        ]
        timings = [timed[variant]] if variant in timed else alike or list(timed.values())
        trial_seconds, fit_seconds = zip(*timings, strict=True)
        seconds = mean(trial_seconds if pending.trials else fit_seconds)
        if not alike and variant.layers not in ("none", "all") and variant.transfer != "frozen":
            return min(seconds, max(LAST_LAYER_SHARE * seconds, LAST_LAYER_SECONDS))
        return seconds

    return wall_seconds(pending_stages(runs, budget), seconds_of, slots, running) if timed else None
