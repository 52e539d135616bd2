"""Which stage runs next, and what its outcome means. This is all of the study's logic, and it knows no Ray."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from search_spaces.grid import Variant
from study.engine import forecast
from study.engine.files import Files
from study.engine.graph import Graph, Stage
from study.engine.lane import Lane
from study.engine.search import Search
from study.plan import Plan
from study.store import Json, Store, StudyStopped
from trainables.messages import SNAPSHOT, Done, Failed, Job, Message, Piece, Progress, Started

MAX_CRASHES = 3  # of a stage's worker, on a node that lives on, with no snapshot in between
TIME_MARGIN = 0.85  # of the time limit that the forecast may fill


@dataclass
class Work:
    """A stage in flight. `trial` is its record, if it is a trial of the lane's search."""

    stage: Stage
    lane: Lane
    search: Search | None = None
    trial: Json | None = None
    started: float = field(default_factory=time.monotonic)
    share: float = 0.0
    node: str | None = None

    @property
    def label(self) -> str:
        return f"{self.lane.label}, trial {self.trial['number']}" if self.trial else self.stage.label


class Schedule:
    def __init__(self, plan: Plan, store: Store, say: Callable[[str], None]) -> None:
        self.plan, self.store, self.say, self.files = plan, store, say, Files(plan, store)
        graph = Graph(plan)
        lanes: dict[Variant, Lane] = {}
        for variant in plan.variants.kept:
            lanes[variant] = Lane(variant, lanes[variant.parent] if variant.parent else None, graph, store)
        self.lanes: list[Lane] = list(lanes.values())
        # The time limit may lower the budget. It stays lowered, or a resumed run would search on and discard its folds.
        self.asked, earlier = [plan.spec.protocol.trials, plan.spec.protocol.time_limit], store.progress()
        self.budget: int = earlier["budget"] if earlier.get("asked") == self.asked else plan.spec.protocol.trials
        self.slots, self.card_share, self.has_started = 1, 0.0, False
        self.flying: dict[str, Work] = {}
        self.failures: dict[str, Failed] = {}  # of stages other than trials; the next run tries them again
        self._crashes: Counter[str] = Counter()
        self._whole_card: set[str] = set()
        self._rounds = 1  # the most trials that any variant has been allowed so far

    # What to run

    def next(self) -> tuple[Work, Job] | None:
        """A stage whose inputs all exist, or None if there is none just now."""
        work = next(self._ready(), None)
        if work is None:
            return None
        self.flying[work.stage.key] = work
        return work, replace(self.files.job(work.stage), whole_card=work.stage.key in self._whole_card)

    def has_work(self) -> bool:
        return bool(self.flying) or next(self._ready(), None) is not None

    def _ready(self) -> Iterator[Work]:
        # TPE learns little from trials that run at once, so the variant with the fewest in flight goes first.
        # Under a time limit, the one that has had the fewest goes first.
        busy = Counter(work.lane for work in self.flying.values())

        def turn(lane: Lane) -> tuple[int, int]:
            had = len(lane.search.records) if lane.search else 0
            return (had, busy[lane]) if self.plan.spec.protocol.time_limit else (busy[lane], had)

        for lane in sorted(self.lanes, key=turn):
            yield from self._trials(lane)
            if lane.searched(self.budget):
                yield from self._towards(lane.predictions(), lane)
        for lane in self.lanes:  # a slot would idle, so pre-train the later folds ahead of their turn
            if not lane.parent and not self.failure(lane):
                for fold in range(1, self.plan.spec.protocol.folds):
                    yield from self._towards(lane.shared(fold), lane)

    def _trials(self, lane: Lane) -> Iterator[Work]:
        search = lane.search
        if search is None or (lane.parent and not lane.parent.searched(self.budget)):
            return
        for trial in list(search.open.values()):
            yield from self._trial(lane, search, trial)
        if not search.can_ask(self.budget):
            return
        if not all(self.store.record(stage.key) for stage in lane.shared(0)):
            yield from self._towards(lane.shared(0), lane)
        elif self._in_time(len(search.records) + 1) and (fresh := search.ask()):
            yield from self._trial(lane, search, fresh)

    def _trial(self, lane: Lane, search: Search, trial: Json) -> Iterator[Work]:
        stage = lane.model(trial, 0)
        if record := self.store.record(stage.key):  # the driver died between the stage's commit and the trial's
            self._complete(Work(stage, lane, search, trial), record)
        elif failed := self._failure_under(stage):
            search.tell(trial, "failed", **vars(failed))
        else:
            for work in self._towards([stage], lane):
                yield replace(work, search=search, trial=trial) if work.stage is stage else work

    def _towards(self, goals: list[Stage], lane: Lane) -> Iterator[Work]:
        for stage in goals:
            if stage.key in self.flying or stage.key in self.failures or self.store.record(stage.key):
                continue
            if all(self.store.record(parent.key) for parent in stage.parents):
                yield Work(stage, lane)
            else:
                yield from self._towards(stage.parents, lane)

    def _in_time(self, trials: int) -> bool:
        """A new round of trials opens only if every variant can finish it, and then its folds, within the limit."""
        limit = self.plan.spec.protocol.time_limit
        self._rounds = max(self._rounds, *(len(lane.search.records) for lane in self.lanes if lane.search))
        if limit is None or trials <= self._rounds:
            return True
        left = forecast.seconds_left(self, trials)
        if left is None:  # nothing has been timed: wait for what is in flight, if anything is
            return not self.flying
        if time.monotonic() - self.plan.began + left <= TIME_MARGIN * limit:
            return True
        self.budget = self._rounds
        self.say(f"time limit: every search stops at {self.budget} of {self.plan.spec.protocol.trials} trials")
        return False

    # What went wrong

    def _failure_under(self, *goals: Stage) -> Failed | None:
        if not self.failures:
            return None
        keys = (stage.key for goal in goals for stage in goal.lineage())
        return next((self.failures[key] for key in keys if key in self.failures), None)

    def failure(self, lane: Lane) -> str | None:
        """Why a variant cannot finish."""
        search = lane.search
        if lane.parent and search is None:
            return f"its parent failed: {reason}" if (reason := self.failure(lane.parent)) else None
        if self.failures and (failed := self._failure_under(*lane.shared(0), *lane.predictions())):
            return failed.reason
        if search and not search.best and lane.searched(self.budget):
            return f"every trial failed: {search.records[-1]['reason']}"
        return None

    # Outcomes

    def handle(self, work: Work, message: Message) -> bool:
        """Take a worker's message. Returns whether its stage should go on."""
        key = work.stage.key
        if isinstance(message, Started):
            work.node, work.started, self.has_started = message.node, time.monotonic(), True
            return True
        if isinstance(message, Piece):
            self.store.receive(key, message)
            if message.name == SNAPSHOT:
                self._crashes[key] = 0
            return True
        if isinstance(message, Progress):
            work.share = message.share
            if not (work.search and work.trial and message.score is not None):
                return True
            if not (
                work.search.should_prune(work.trial, message.share, message.score) and self.plan.spec.protocol.pruning
            ):
                return True
            work.search.tell(work.trial, "pruned", seconds=time.monotonic() - work.started)
            self.store.abandon(key)
            self.say(f"{work.label}: pruned at {message.share:.0%}")
        elif isinstance(message, Done):
            stage = work.stage
            about = {"kind": stage.kind, "label": stage.label, "fold": stage.fold, "params": stage.params}
            self.store.commit(key, about | message.record)
            self._complete(work, message.record)
        else:
            self._fail(work, message)
        del self.flying[key]
        return False

    def lose(self, work: Work, node_lost: bool) -> None:
        """The worker died. The stage runs again from its last snapshot, and no setting is blamed at first."""
        del self.flying[work.stage.key]
        self._crashes[work.stage.key] += not node_lost
        if self._crashes[work.stage.key] < MAX_CRASHES:
            self.say(f"{work.label}: its {'node' if node_lost else 'worker'} was lost; it will run again")
        else:
            self._fail(work, Failed(f"its worker died {MAX_CRASHES} times; it may have run out of memory", "crash"))

    def _complete(self, work: Work, record: Json) -> None:
        if work.search and work.trial:
            outcome = {"value": record["value"], "seconds": record["seconds"], "stage": work.stage.key}
            if beaten := work.search.tell(work.trial, "complete", **outcome):
                self.store.drop_weights(beaten["stage"])
        if work.stage.kind != "predict":
            score = f"{self.plan.spec.objective} {record['value']:.4g}" if "value" in record else "done"
            self.say(f"{work.label}: {score} ({record['seconds']:.0f} s)")

    def _fail(self, work: Work, failed: Failed) -> None:
        key = work.stage.key
        if failed.cause in ("disk", "environment"):
            raise StudyStopped(failed.reason)
        if failed.cause == "gpu_memory":
            if self.card_share < 1 and key not in self._whole_card:
                self._whole_card.add(key)
                self.say(f"{work.label}: out of GPU memory; it will run again on a whole card")
                return
            failed = Failed(
                "out of GPU memory on a whole card; lower batch_size, data.size or inducing_points", "gpu_memory"
            )
        self.store.abandon(key)
        if work.search and work.trial:
            seconds = time.monotonic() - work.started
            work.search.tell(work.trial, "failed", seconds=seconds, **vars(failed))
        else:
            self.failures[key] = replace(failed, reason=f"{work.label}: {failed.reason}")
        self.say(f"{work.label}: failed: {failed.reason}")
