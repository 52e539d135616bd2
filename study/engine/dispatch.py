"""Stages on their way through the workers: what is running, what its messages mean, and when it is tried again."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from search_spaces.common.errors import StudyStopped
from search_spaces.schema import Resources
from study.engine.listener import Listener
from study.engine.pause import Pause
from study.engine.work import Work
from study.planning.packing import Demand
from study.storage.run_folder import RunFolder
from trainables.messages import SNAPSHOT, Chunk, Failed, Job, Message, StageResult, Started, Step

MAX_CRASHES = 3  # of a stage's worker, on a node that lives on, with no snapshot in between


class Dispatcher(ABC):
    """What a backend drives. A subclass says which stages there are."""

    def __init__(self, folder: RunFolder, resources: Resources, listener: Listener) -> None:
        self.folder, self.stages, self.resources, self.listener = folder, folder.stages, resources, listener
        self.slots, self.card_share, self.has_started = 1, 0.0, False
        self.waiting_for = ""  # a node, while none can take a trial
        self.running: dict[str, Work] = {}
        self.finished = 0  # stages, since this driver started
        self.failures: dict[str, Failed] = {}  # of stages other than trials; the next run tries them again
        self.pause = Pause()
        self._crashes: Counter[str] = Counter()
        self._whole_card: set[str] = set()

    @abstractmethod
    def _ready(self) -> Iterator[Work]:
        """The stages that could start now, the most urgent first."""

    @abstractmethod
    def _job(self, work: Work) -> Job: ...

    @abstractmethod
    def _complete(self, work: Work) -> None:
        """Its files and its record are in the store."""

    @abstractmethod
    def demand(self) -> Demand:
        """What its stages need of memory."""

    def _prunes(self, work: Work, step: Step) -> bool:
        return False

    def next(self) -> tuple[Work, Job] | None:
        """A stage whose inputs all exist, or None if there is none just now."""
        work = None if self.pause.has_begun else next(self._ready(), None)
        if work is None:
            return None
        self.running[work.stage.key] = work
        return work, replace(self._job(work), whole_card=work.stage.key in self._whole_card)

    def has_work(self) -> bool:
        """Whether a stage is running or ready. To find out, it may open a search's next trial."""
        return bool(self.running) or next(self._ready(), None) is not None

    def handle(self, work: Work, message: Message) -> bool:
        """Take a worker's message. Returns whether its stage should go on."""
        self.folder.lock.check()
        key = work.stage.key
        if isinstance(message, Started):
            work.node, work.started, self.has_started = message.node, time.monotonic(), True
            return True
        if isinstance(message, Chunk):
            self.stages.receive(key, message)
            if not (message.name == SNAPSHOT and message.last):
                return True
            self._crashes[key], self.pause.has_progress = 0, True
            if not self.pause.has_begun:
                return True
        elif isinstance(message, Step):
            work.share = message.share
            if message.epochs:
                work.epochs.append(message.row())
            if not self._prunes(work, message):
                return True
            self.stages.abandon(key)
        elif isinstance(message, StageResult):
            self.stages.commit(key, work.stage.record(message))
            self.finished += 1
            self._complete(work)
        elif message.cause == "crash":
            self.lose(work, node_lost=False, reason=message.reason)
            return False
        else:
            self._fail(work, message)
        self.pause.has_progress = True
        del self.running[key]
        return False

    def lose(self, work: Work, node_lost: bool, reason: str = "") -> None:
        """The worker died, or its machine failed it for that reason. The stage runs again from its last snapshot."""
        del self.running[work.stage.key]
        if not node_lost:
            self._crashes[work.stage.key] += 1
        if self._crashes[work.stage.key] < MAX_CRASHES:
            what = reason or f"its {'node' if node_lost else 'worker'} was lost"
            self.listener.alert(f"{work.label}: {what}; it will run again")
        else:
            reason = reason or f"its worker died {MAX_CRASHES} times; it may have run out of memory"
            self._fail(work, Failed(reason, "crash"))

    def _fail(self, work: Work, failed: Failed) -> None:
        key = work.stage.key
        if failed.cause in ("disk", "environment"):
            raise StudyStopped(failed.reason)
        if failed.cause == "gpu_memory":
            if self.card_share < 1 and key not in self._whole_card:
                self._whole_card.add(key)
                self.listener.alert(f"{work.label}: out of GPU memory; it will run again on a whole card")
                return
            failed = Failed(
                "out of GPU memory on a whole card; lower batch_size, data.size or inducing_points", "gpu_memory"
            )
        self.stages.abandon(key)
        if work.search and work.trial:
            work.search.tell(work.trial, "failed", seconds=work.seconds, epochs=work.epochs, **vars(failed))
        else:
            self.failures[key] = replace(failed, reason=f"{work.label}: {failed.reason}")
        self.listener.alert(f"{work.label}: failed: {failed.reason}")


Backend = Callable[[Dispatcher, Callable[[], None]], None]  # runs all of its stages, and often calls the function
