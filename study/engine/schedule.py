"""Which stage runs next, and what its outcome means. It knows no Ray."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from analysis.records import Trial
from search_spaces.common.machine import slurm_job, slurm_number
from study.engine.allowances import allowance_of, longest_fit
from study.engine.costs import seconds_left
from study.engine.dispatch import Dispatcher
from study.engine.first_round import FirstRound
from study.engine.listener import Listener
from study.engine.search import Search
from study.engine.variant_run import VariantRun, variant_runs
from study.engine.work import Work
from study.planning.graph import Graph, Stage
from study.planning.packing import Demand, demand_of
from study.planning.plan import Plan
from study.planning.stage_inputs import StageInputs
from study.storage.records import Progress
from study.storage.run_folder import RunFolder
from trainables.messages import Allowance, Failed, Job, Step

TIME_MARGIN = 0.85  # of the time limit that the forecast may fill


def is_same_job(earlier: Progress) -> bool:
    """Whether Slurm has requeued the job that made this progress. Its time limit then counts on."""
    return bool(slurm_number("RESTART_COUNT")) and earlier.job == slurm_job()


class Schedule(Dispatcher):
    """The dispatcher of a study: every variant's search, and then its folds."""

    def __init__(self, plan: Plan, graph: Graph, folder: RunFolder, listener: Listener) -> None:
        super().__init__(folder, plan.spec.resources, listener)
        self.plan, self.graph = plan, graph
        self.files = StageInputs(plan, folder.path / "data")
        self.runs = variant_runs(plan, graph, folder)
        # The time limit may lower the budget. It stays lowered, or a resumed run would search on and discard its folds.
        self.asked, earlier = (plan.spec.protocol.trials, plan.spec.protocol.time_limit), folder.progress()
        self.budget = earlier.budget if earlier.asked == self.asked else plan.spec.protocol.trials
        self._longest = longest_fit(folder) if earlier.asked and earlier.asked[1] == self.asked[1] else math.inf
        self.earlier_seconds = earlier.earlier_seconds + (0 if is_same_job(earlier) else earlier.seconds)
        self._rounds = 1  # the most trials that any variant has been allowed so far
        self.first_round = FirstRound(self.runs, lambda run: bool(self._failure_under(*run.shared(run.searched_fold))))

    # What to run

    def _job(self, work: Work) -> Job:
        job = self.files.job(work.stage, self.stages)
        if self.plan.spec.protocol.time_limit is None:
            return job
        runs = [run for run in self.runs if not self.failure(run)]
        rounds = max(self._rounds, *(len(run.trials) for run in self.runs))
        allowance = allowance_of(work, runs, self.running.values(), rounds, max(self.slots, 1))
        if allowance and allowance.seconds > self._longest:
            allowance = Allowance(self._longest)
        if allowance:
            work.deadline = time.monotonic() + allowance.seconds
        return replace(job, allowance=allowance)

    def demand(self) -> Demand:
        return demand_of(self.plan, self.graph)

    def seconds_left(self, budget: int) -> float | None:
        runs = [run for run in self.runs if not self.failure(run)]
        return seconds_left(runs, self.running.values(), budget, self.slots)

    def _ready(self) -> Iterator[Work]:
        # TPE learns little from trials that run at once, so the variant with the fewest in flight goes first.
        # Under a time limit, the one that has had the fewest goes first.
        busy = Counter(work.run for work in self.running.values())

        def turn(run: VariantRun) -> tuple[int, int]:
            had = len(run.trials)
            return (had, busy[run]) if self.plan.spec.protocol.time_limit else (busy[run], had)

        if self.plan.spec.protocol.time_limit:  # a fit set time aside for its predictions, which the next would take
            for run in (run for run in self.runs if run.searched(self.budget)):
                yield from (work for work in self._towards(run.predictions(), run) if work.stage.kind == "predict")
        for run in sorted(self.runs, key=turn):
            yield from self._trials(run)
            if run.searched(self.budget):
                yield from self._towards(run.predictions(), run)
        for run in self.runs:  # a slot would idle, so work on the later folds ahead of their turn
            if not run.parent and not self.failure(run):
                yield from self._towards(run.fits_ahead(), run)
                for fold in run.folds[1:]:
                    yield from self._towards(run.shared(fold), run)

    def _trials(self, run: VariantRun) -> Iterator[Work]:
        search = run.search
        if search is None or (run.parent and not run.parent.searched(self.budget)):
            return
        for trial in list(search.open.values()):
            yield from self._trial(run, search, trial)
        while search.can_ask(self.budget) and not self.first_round.must_wait(run, self.budget):
            if not all(stage.key in self.stages for stage in run.shared(run.searched_fold)):
                yield from self._towards(run.shared(run.searched_fold), run)
                return
            if not self._in_time(len(search.trials) + 1):
                return
            fresh = search.ask(partial(self.first_round.proposal, run))
            if fresh is None:
                return
            yield from self._trial(run, search, fresh)
            if fresh.number in search.open:  # else it ended at once, as a stage that it needs has failed
                return

    def _trial(self, run: VariantRun, search: Search, trial: Trial) -> Iterator[Work]:
        stage = run.model(trial, run.searched_fold)
        if stage.key in self.stages:  # the driver died between the stage's commit and the trial's
            self._complete(Work(stage, run, search, trial))
        elif failed := self._failure_under(stage):
            search.tell(trial, "failed", **vars(failed))
        else:
            for work in self._towards([stage], run):
                yield replace(work, search=search, trial=trial) if work.stage is stage else work

    def _towards(self, goals: list[Stage], run: VariantRun) -> Iterator[Work]:
        for stage in goals:
            if stage.key in self.running or stage.key in self.failures or stage.key in self.stages:
                continue
            if all(parent.key in self.stages for parent in stage.parents):
                yield Work(stage, run)
            else:
                yield from self._towards(stage.parents, run)

    def _in_time(self, trials: int) -> bool:
        """A new round of trials opens only if every variant can finish it, and then its folds, within the limit."""
        limit = self.plan.spec.protocol.time_limit
        self._rounds = max(self._rounds, *(len(run.trials) for run in self.runs))
        if limit is None or trials <= self._rounds:
            return True
        left = self.seconds_left(trials)
        if left is None:  # nothing has been timed: wait for what is in flight, if anything is
            return not self.running
        if time.monotonic() - self.plan.began + left <= TIME_MARGIN * limit:
            return True
        self.budget = self._rounds
        self.listener.alert(
            f"time limit: every search stops at {self.budget} of {self.plan.spec.protocol.trials} trials"
        )
        return False

    # What went wrong

    def _failure_under(self, *goals: Stage) -> Failed | None:
        if not self.failures:
            return None
        keys = (stage.key for goal in goals for stage in goal.lineage())
        return next((self.failures[key] for key in keys if key in self.failures), None)

    def failure(self, run: VariantRun) -> str | None:
        """Why a variant cannot finish."""
        search = run.search
        if run.parent and search is None:
            reason = self.failure(run.parent)
            return f"its parent failed: {reason}" if reason else None
        if self.failures and (failed := self._failure_under(*run.shared(run.searched_fold), *run.predictions())):
            return failed.reason
        if search and not search.best and run.searched(self.budget):
            return f"every trial failed: {search.trials[-1].reason}"
        return None

    # Outcomes

    def _prunes(self, work: Work, step: Step) -> bool:
        if not (work.search and work.trial and step.score is not None):
            return False
        if not (work.search.should_prune(work.trial, step, step.score) and self.plan.spec.protocol.pruning):
            return False
        work.search.tell(work.trial, "pruned", seconds=step.seconds or work.seconds, epochs=work.epochs)
        return True

    def _complete(self, work: Work) -> None:
        record = self.stages[work.stage.key]
        if work.search and work.trial:
            beaten = work.search.tell(
                work.trial,
                "complete",
                value=record.value,
                nll=record.nll,
                seconds=record.seconds,
                stage=work.stage.key,
                best_epoch=record.history.best_epoch if record.history else 0,
            )
            if beaten:
                self.stages.drop_weights(beaten.stage)
