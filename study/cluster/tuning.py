"""Runs the schedule's stages as Ray Tune trials. Import it only inside `ray_session`."""

import importlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

import ray
from ray import tune
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from search_spaces.common.errors import InputError, count
from study.cluster import autoscaler, capacity
from study.cluster.nodes import on_each, survey
from study.cluster.ray_session import Session
from study.cluster.relay import Relay
from study.cluster.watchdog import RayFailed
from study.engine.dispatch import Dispatcher
from study.engine.pause import Paused
from study.engine.work import Work
from trainables.messages import Failed, Job, StageResult
from trainables.node_folder import remove_copies
from trainables.tune import WorkerOptions, ask_to_save, stage_trainable

LOOK_SECONDS = 2.0  # between looks at the cluster's nodes
PATIENCE_SECONDS = 10.0  # with no trial under way, before the study says what it waits for
REMINDER_SECONDS = 300.0


class _FileServer:
    """Lives on the driver's node, and hands its files to the others."""

    def read(self, path: str, offset: int, size: int) -> bytes:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)


class _Driver:
    """The state behind Tune's three hooks. They must not raise, so an error waits for the end of Tune's step."""

    def __init__(
        self, schedule: Dispatcher, request: capacity.Request, elastic: bool, tick: Callable[[], None], relay: Relay
    ) -> None:
        self.relay = relay
        self.schedule, self.request, self.elastic, self.tick = schedule, request, elastic, tick
        self.trials: dict[str, Work] = {}
        self.error: Exception | None = None
        self.idle = False  # nothing was ready, and nothing has happened since
        self._looked = self._asked = self._reminded = -math.inf
        self._worked, self._has_asked_to_save = time.monotonic(), False
        self.nodes: set[str] = set()  # that have run a stage

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def limit(self) -> int:
        schedule, most = self.schedule, self.schedule.resources.max_concurrent
        if time.monotonic() - self._looked > LOOK_SECONDS:
            self._looked, self.idle = time.monotonic(), False
            nodes = capacity.live_nodes()
            if ray.get_runtime_context().get_node_id() not in nodes:
                raise RayFailed("Ray has given up this machine's node, which did not answer in time")
            slots = sum(map(self.request.slots, nodes.values()))
            schedule.slots = min(slots, most or slots)
        # Trials that wait for a slot are what makes an autoscaler add nodes.
        wanted = max(schedule.slots + self.elastic * max(schedule.slots // 2, 4), 1)
        return min(wanted, most or wanted)

    def explain_wait(self) -> None:
        """A node may never come, as with no quota for its kind. Ray would wait in silence."""
        schedule, now = self.schedule, time.monotonic()
        if now - self._asked < LOOK_SECONDS:
            return
        self._asked = now
        if not self.trials or any(work.node for work in self.trials.values()):
            self._worked, schedule.waiting_for = now, ""
        elif now - self._worked > PATIENCE_SECONDS:
            if not any(map(self.request.slots, capacity.live_nodes().values())):
                said = "; ".join(autoscaler.reasons() if self.elastic else ())
                said = f"The autoscaler says: {said}" if said else "Nothing is starting one; see `ray status`"
                waiting_for = f"a node with {self.request}. {said}"
            elif now - self._worked > REMINDER_SECONDS:
                waiting_for = f"{self.request} to be free. Other jobs may hold them; see `ray status`"
            else:  # a worker is starting
                waiting_for = ""
            if waiting_for and (waiting_for != schedule.waiting_for or now - self._reminded > REMINDER_SECONDS):
                self._reminded = now
                schedule.listener.alert(f"waiting for {waiting_for}")
            schedule.waiting_for = waiting_for

    def heed_pause(self) -> None:
        pause = self.schedule.pause
        if pause.is_requested and not self._has_asked_to_save:
            self._has_asked_to_save = True
            self.schedule.listener.alert("Time is nearly up. Each trial saves its state at the end of its epoch.")
            ask_to_save()
        if pause.is_overdue:
            raise Paused("time is up")

    def suggest(self, trial_id: str) -> Any:
        if len(self.trials) >= self.limit() or self.error or (self.idle and self.trials):
            return None
        chosen = self.schedule.next()
        if chosen:
            self.trials[trial_id] = chosen[0]
            return {"job": chosen[1]}
        self.idle = True
        has_more = self.schedule.has_work() and not self.schedule.pause.has_begun
        return None if self.trials or has_more else Searcher.FINISHED

    def deliver(self, trial: Any, result: Mapping[str, Any]) -> bool:
        """Returns whether the trial should go on."""
        work = self.trials.get(trial.trial_id)
        if work is None:
            return True
        for message in result["parcel"].take():
            goes_on = self.schedule.handle(work, message)
            self.nodes.add(work.node or "")
            self.relay.hear(trial, work, message, goes_on)
            if not goes_on:
                self.idle = False
                del self.trials[trial.trial_id]
                # A trial that has sent its last word ends by itself.
                return isinstance(message, StageResult | Failed)
        return True

    def ended(self, trial_id: str) -> None:
        work = self.trials.pop(trial_id, None)
        if work:  # it never said how it ended
            self.idle = False
            self.relay.end(trial_id, failed=True)
            self.schedule.lose(work, node_lost=work.node is not None and capacity.is_leaving(work.node))


class _Searcher(Searcher):
    def __init__(self, driver: _Driver) -> None:
        super().__init__()
        self.driver = driver

    def suggest(self, trial_id: str) -> Any:
        with self.driver.guarded():
            return self.driver.suggest(trial_id)
        raise self.driver.error or RuntimeError  # Tune would wait for a trial, and never end its step

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        with self.driver.guarded():
            self.driver.ended(trial_id)

    def save(self, checkpoint_path: str) -> None:
        """The run folder holds the state."""

    def __getstate__(self) -> object:
        return {}


class _Pruner(FIFOScheduler):
    def __init__(self, driver: _Driver) -> None:
        super().__init__()
        self.driver = driver

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        with self.driver.guarded():
            return self.CONTINUE if self.driver.deliver(trial, result) else self.STOP
        return self.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials in order by itself. FIFO's own answer scans every trial there ever was."""


class _Ticker(tune.Callback):
    def __init__(self, driver: _Driver) -> None:
        self.driver = driver

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self.driver.relay.iteration = iteration
        self.driver.relay.step("on_step_begin")

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self.driver.relay.step("on_step_end")
        if self.driver.error:
            raise self.driver.error
        self.driver.heed_pause()
        self.driver.explain_wait()
        self.driver.tick()


@contextmanager
def _surviving_lost_reports() -> Iterator[None]:
    """A large report waits on its node until it is fetched. If that node dies first, Tune would end all trials.

    Here it ends that one, as it does when the trial's worker has died.
    """
    usual = RayActorManager._actor_task_failed

    def task_failed(manager: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
        if isinstance(exception, ray.exceptions.ObjectLostError):
            exception = ray.exceptions.RayActorError(error_msg=str(exception))
        usual(manager, tracked_actor_task, exception)

    with mock.patch.object(RayActorManager, "_actor_task_failed", task_failed):
        yield


def _leaving_signals_alone() -> Any:
    """Tune would take SIGUSR1, which is Slurm's warning, and end all trials at once."""
    return mock.patch.object(importlib.import_module("ray.tune.tune"), "_setup_signal_catching", threading.Event)


@_leaving_signals_alone()
@_surviving_lost_reports()
def run_trials(
    schedule: Dispatcher,
    session: Session,
    versions: Mapping[str, str],
    local: bool,
    tick: Callable[[], None],
    relay: Relay,
) -> None:
    """Until the schedule has nothing left. `tick` is called many times a second."""
    resources, here = schedule.resources, ray.get_runtime_context().get_node_id()
    if not local:
        capacity.await_lab_workers(resources, schedule.listener.alert)
    on_demand = [] if local else capacity.nodes_on_demand()
    live, card_bytes = survey(versions, resources, alone=not on_demand, say=schedule.listener.alert)
    request = capacity.choose_request(resources, live, on_demand, schedule.demand(), card_bytes)
    if request.cpu > resources.cpu:
        slots = sum(map(request.slots, live))
        schedule.listener.alert(f"The memory holds {count(slots, 'trial')} at a time, so some cores stay idle.")
    schedule.card_share = request.gpu
    if resources.gpu == "auto" and request.gpu:
        schedule.listener.alert(f"Each trial takes {request}.")
    server = None
    if not local or len(live) > 1:
        placed = NodeAffinitySchedulingStrategy(here, soft=False)
        remote: Any = ray.remote  # its type hints lack max_concurrency
        actor = remote(num_cpus=0, max_concurrency=8, max_restarts=-1, max_task_retries=-1)(_FileServer)
        server = actor.options(scheduling_strategy=placed).remote()
    options = WorkerOptions(here, server, versions, resources.snapshot_seconds, resources.cpu)

    def check_and_tick() -> None:
        session.check()
        tick()

    driver = _Driver(schedule, request, bool(on_demand), check_and_tick, relay)

    def trainable(config: Mapping[str, Job]) -> None:
        stage_trainable(config, options)

    def shape(config: Mapping[str, Any]) -> Any:
        gpu = 1.0 if config["job"].whole_card else request.gpu
        return tune.PlacementGroupFactory([{"CPU": request.cpu} | ({"GPU": gpu} if gpu else {})])

    tune.run(
        tune.with_resources(trainable, shape),
        name="stages",
        search_alg=_Searcher(driver),
        scheduler=_Pruner(driver),
        callbacks=[_Ticker(driver)],
        num_samples=-1,
        reuse_actors=True,
        storage_path=str(session.scratch / "tune"),
        trial_dirname_creator=lambda trial: trial.trial_id,
        raise_on_failed_trial=False,
        verbose=0,
        progress_reporter=tune.CLIReporter(),  # in a notebook Tune's own would draw into the cell
    )
    if driver.error:
        raise driver.error
    if not local:
        with suppress(InputError):  # such a node removes them by itself, a little later
            on_each(driver.nodes & set(capacity.live_nodes()), remove_copies)
    if schedule.pause.has_begun and schedule.has_work():
        raise Paused("time is up")
