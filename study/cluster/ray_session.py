"""Starts a private Ray that talks only to its own nodes, or joins a cluster. Ray starts in no other way."""

import atexit
import errno
import importlib
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from unittest import mock

from search_spaces.common.errors import InputError, cause_of
from study.cluster.private_ray import (
    NO_REPORTS,
    PRIVATE_ENVIRONMENT,
    end_processes,
    environment,
    scratch_folder,
    starting_node,
)
from study.cluster.slurm import allocation
from study.cluster.watchdog import RayFailed, Watchdog
from trainables import devices

ALLOCATOR = {
    # glibc would hand each large tensor back to the system, and page faults would take a quarter of the time.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "MALLOC_ARENA_MAX": "1",  # Tune runs a trial in a thread, whose own arena could not hold a tensor past 64 MiB
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # transparent huge pages, where the system gives them on request
}
# A pruned trial that is slow to exit must not run into the next one on its worker.
_WORKER_ENVIRONMENT = {"TUNE_FUNCTION_THREAD_TIMEOUT_S": "60"}
_DRIVER_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_SCHEDULER_EVENTS": "0",
    # Else Tune itself starts a preempted trial again, from the snapshot that its job had at first.
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),  # the run folder is the only state worth keeping
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",  # the searcher sets the real limit
}


@contextmanager
def _quiet(log: IO[str]) -> Iterator[None]:
    """Send all that Ray says to the log."""
    logger, handler = logging.getLogger("ray"), logging.StreamHandler(log)
    before, logger.handlers = logger.handlers, [handler]
    try:
        with redirect_stdout(log), redirect_stderr(log):
            yield
    finally:
        logger.handlers = before


@contextmanager
def _own_sigterm() -> Iterator[None]:
    """Ray replaces the handler of SIGTERM with one that skips our clean-up."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _check_reachable(address: str) -> None:
    """Ray itself would retry for many minutes."""
    if address.startswith("ray://"):
        raise InputError(f"--address {address}: Ray Client is not supported. Run `study` on a node of the cluster.")
    host, colon, port = address.rpartition(":")
    if colon:
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except (OSError, ValueError) as error:
            raise InputError(
                f"--address {address}: no Ray answers there ({error}). Check the head's address."
            ) from None


def refuse_windows() -> None:
    """Ray does not read HOME there, so nothing would stop its query of cloud metadata addresses."""
    if sys.platform == "win32":
        raise InputError(
            "training needs Ray, which uq-study does not start on Windows. Use WSL 2: run `wsl --install`, and "
            "install uq-study inside it. All commands but run, test and doctor work on Windows itself."
        )


def cluster_address(given: str | None = None) -> str | None:
    address = given or os.environ.get("RAY_ADDRESS")  # `ray job submit` sets it
    return None if address == "local" else address


def ray_is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@dataclass(frozen=True)
class Session:
    scratch: Path
    check: Callable[[], None]  # raises RayFailed once Ray has died


@contextmanager
def ray_session(address: str | None, log: IO[str], allocator: Mapping[str, str] = ALLOCATOR) -> Iterator[Session]:
    """Ray for the length of the block. A Ray that the caller started is used and left."""
    refuse_windows()
    with ExitStack() as stack:
        watchdog = Watchdog()
        stack.callback(watchdog.stop)  # last, as Ray's own shutdown may hang
        scratch = stack.enter_context(scratch_folder())
        stack.enter_context(environment(_DRIVER_ENVIRONMENT))
        if not ray_is_running():
            _connect(address, scratch, stack, allocator, log)
        else:
            stack.enter_context(_quiet(log))
        watchdog.watch(clean_up=lambda: end_processes(scratch))
        try:
            yield Session(scratch, watchdog.check)
        except Exception:
            watchdog.look()  # Ray's death shows as any of a dozen errors
            watchdog.check()
            raise
        if not watchdog.death:
            watchdog.stop()


def _shut_down(scratch: Path) -> None:
    """A private Ray holds nothing worth the seconds that it would give its processes to end by themselves."""
    import ray
    from ray._private.node import Node

    gently = Node.kill_all_processes

    def at_once(node: Node, *arguments: Any, **options: Any) -> None:
        end_processes(scratch)
        gently(node, *arguments, **options)

    with mock.patch.object(Node, "kill_all_processes", at_once):
        ray.shutdown()


def start_privately_for_tune() -> None:
    """If a user's Tuner finds no Ray, it gets a private one until Python exits, and not one with Ray's defaults."""

    def start(entrypoint: str) -> None:
        if not ray_is_running():
            refuse_windows()
            stack = ExitStack()
            atexit.register(stack.close)
            _connect(cluster_address(), stack.enter_context(scratch_folder()), stack, ALLOCATOR)

    importlib.import_module("ray.tune.tune")._ray_auto_init = start  # type: ignore[attr-defined]


def _connect(
    address: str | None, scratch: Path, stack: ExitStack, allocator: Mapping[str, str], log: IO[str] | None = None
) -> None:
    stack.enter_context(environment(NO_REPORTS | (PRIVATE_ENVIRONMENT if address is None else {})))
    from ray._private import ray_constants

    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True  # it prints a C++ trace on SIGTERM
    if log:
        stack.enter_context(_quiet(log))
    node = stack.enter_context(ExitStack())  # it outlasts the driver's leaving, which would wait for a dead head
    stack.callback(_shut_down, scratch)
    # Workers put the driver's folder first on their path, where a user's analysis.py would replace ours.
    (scratch / "empty").mkdir()
    workers = _WORKER_ENVIRONMENT | dict(allocator)
    with chdir(scratch / "empty"), _own_sigterm():
        try:
            if address is None:
                _start(scratch, stack, node, workers)
            else:
                _join(address, workers)
        except SystemExit:  # Ray's answer to SIGTERM
            raise KeyboardInterrupt from None
        except Exception as error:  # a busy machine makes Ray time out, with errors of many kinds
            if isinstance(error, InputError | RayFailed) or getattr(error, "errno", None) in (
                errno.ENOSPC,
                errno.EDQUOT,
            ):
                raise
            raise RayFailed(f"Ray did not start ({cause_of(error)})") from error


def passed_over() -> str:
    """Why the private Ray has fewer GPUs than this machine seems to, if it has."""
    from ray._private.accelerators import get_accelerator_manager_for_resource

    manager, cards = get_accelerator_manager_for_resource("GPU"), devices.find_cards()
    counted = manager.get_current_node_num_accelerators() if manager else 0
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return cards.problem if counted > len(cards.usable) and not hidden else ""


def _start(scratch: Path, stack: ExitStack, node: ExitStack, workers: dict[str, str]) -> None:
    """On this machine, and on the others of its Slurm job."""
    import ray

    workers, others = workers | {"HOME": str(Path.home())}, allocation.other_nodes()
    with starting_node(scratch, node, has_driver=True) as own:
        ray.init(
            address="local",
            include_dashboard=False,
            runtime_env={"env_vars": workers},
            log_to_driver=False,
            configure_logging=False,
            _node_ip_address=allocation.address_towards(others[0]) if others else None,
            _memory=own.pop("memory"),
            _temp_dir=own.pop("temp_dir"),
            **own,
        )
    if others:
        stack.enter_context(allocation.joined(others, ray.get_runtime_context().gcs_address, scratch))


def _join(address: str, workers: dict[str, str]) -> None:
    import ray

    _check_reachable(address)
    try:
        ray.init(address, runtime_env={"env_vars": workers}, log_to_driver=False, configure_logging=False)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"--address {address}: could not join the cluster: {error}") from None
