"""Starts a private Ray that talks to loopback only, or joins a cluster. This is the only way that Ray starts."""

import atexit
import errno
import importlib
import logging
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from unittest import mock

import psutil

from search_spaces.common.errors import InputError, cause_of
from study.cluster.watchdog import RayFailed, Watchdog
from study.data.cache import cores
from trainables import devices

PREFIX = "uq-study-"
ALLOCATOR = {
    # glibc would hand each large tensor back to the system, and page faults would take a quarter of the time.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "MALLOC_ARENA_MAX": "1",  # Tune runs a trial in a thread, whose own arena could not hold a tensor past 64 MiB
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # transparent huge pages, where the system gives them on request
}
# A pruned trial that is slow to exit must not run into the next one on its worker.
_WORKER_ENVIRONMENT = {"TUNE_FUNCTION_THREAD_TIMEOUT_S": "60"}
_PRIVATE_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the loopback address, and no look-up of a route out
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # one for the process, as Ray keeps the first that it is given
    # Workers that start ahead lack our environment, and would never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_raylet_start_wait_time_s": "120",  # a busy machine needs more than Ray allows
    "RAY_agent_register_timeout_ms": "120000",
    "RAY_worker_register_timeout_seconds": "240",
    "RAY_worker_niceness": "0",  # at Ray's own 15, any other busy program starves the trials
}
_NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}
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
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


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


@contextmanager
def _scratch() -> Iterator[Path]:
    """A private folder, which also clears those of drivers that were killed."""
    # Ray puts sockets in it, and their paths may have at most 107 bytes.
    base = Path(tempfile.gettempdir() if len(tempfile.gettempdir()) < 14 else "/tmp")
    for old in base.glob(f"{PREFIX}*"):
        with suppress(OSError, ValueError):
            space, process = (old / "owner").read_text().split()
            if space == _process_space() and not psutil.pid_exists(int(process)):
                shutil.rmtree(old, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=base, ignore_cleanup_errors=True) as folder:
        Path(folder, "owner").write_text(f"{_process_space()} {os.getpid()}")
        yield Path(folder)


def _process_space() -> str:
    """Process ids mean something only on one host and in one namespace."""
    namespace = Path("/proc/self/ns/pid")
    return socket.gethostname() + (os.readlink(namespace) if namespace.exists() else "")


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
        scratch = stack.enter_context(_scratch())
        stack.enter_context(_environment(_DRIVER_ENVIRONMENT))
        if not ray_is_running():
            _connect(address, scratch, stack, allocator, log)
        else:
            stack.enter_context(_quiet(log))
        watchdog.watch(clean_up=lambda: _end_processes(scratch))
        try:
            yield Session(scratch, watchdog.check)
        except Exception:
            watchdog.look()  # Ray's death shows as any of a dozen errors
            watchdog.check()
            raise
        if not watchdog.death:
            watchdog.stop()


def _end_processes(scratch: Path) -> None:
    """Those of a private Ray, with their workers."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(str(scratch) in word for word in child.cmdline()):
                for process in (*child.children(recursive=True), child):
                    with suppress(psutil.Error):
                        process.kill()


def _shut_down(scratch: Path) -> None:
    """A private Ray holds nothing worth the seconds that it would give its processes to end by themselves."""
    import ray
    from ray._private.node import Node

    gently = Node.kill_all_processes

    def at_once(node: Node, *arguments: Any, **options: Any) -> None:
        _end_processes(scratch)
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
            _connect(cluster_address(), stack.enter_context(_scratch()), stack, ALLOCATOR)

    importlib.import_module("ray.tune.tune")._ray_auto_init = start  # type: ignore[attr-defined]


def _connect(
    address: str | None, scratch: Path, stack: ExitStack, allocator: Mapping[str, str], log: IO[str] | None = None
) -> None:
    stack.enter_context(_environment(_NO_REPORTS | (_PRIVATE_ENVIRONMENT if address is None else {})))
    from ray._private import ray_constants

    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True  # it prints a C++ trace on SIGTERM
    if log:
        stack.enter_context(_quiet(log))
    stack.callback(_end_processes, scratch)
    stack.callback(_shut_down, scratch)
    # Workers put the driver's folder first on their path, where a user's analysis.py would replace ours.
    (scratch / "empty").mkdir()
    workers = _WORKER_ENVIRONMENT | dict(allocator)
    with chdir(scratch / "empty"), _own_sigterm():
        try:
            if address is None:
                _start(scratch, stack, workers)
            else:
                _join(address, workers)
        except SystemExit:  # Ray's answer to SIGTERM
            raise KeyboardInterrupt from None
        except Exception as error:  # a busy machine makes Ray time out, with errors of many kinds
            if isinstance(error, InputError) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise RayFailed(f"Ray did not start ({cause_of(error)})") from error


def local_cpus() -> int:
    """Ray knows a container's quota, but not the cores that a scheduler such as Slurm has pinned this process to."""
    import ray

    return min(cores(), int(ray._private.utils.get_num_cpus()))


def passed_over() -> str:
    """Why the private Ray has fewer GPUs than this machine seems to, if it has."""
    from ray._private.accelerators import get_accelerator_manager_for_resource

    manager, cards = get_accelerator_manager_for_resource("GPU"), devices.find_cards()
    counted = manager.get_current_node_num_accelerators() if manager else 0
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return cards.problem if counted > len(cards.usable) and not hidden else ""


def _only(cards: devices.Cards) -> dict[str, str]:
    """Ray hands out the first cards that it sees, so it must see only the usable ones."""
    if not (cards.usable and cards.problem):
        return {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    names = [visible[card.index] if visible[0] else str(card.index) for card in cards.usable]
    return {"CUDA_VISIBLE_DEVICES": ",".join(names)}


def _start(scratch: Path, stack: ExitStack, workers: dict[str, str]) -> None:
    import ray
    from ray._private import node, ray_constants

    # Ray reads this switch when it is imported, which may have happened before.
    stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False
    # Only this file in HOME stops Ray from asking cloud metadata addresses where it runs.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    workers = workers | {"HOME": str(Path.home())}
    cards = devices.find_cards()
    # An autoscaler, a dashboard's server and a forwarder of logs would each take a second, and have nothing to do.
    idle_helpers = dict.fromkeys(("start_monitor", "start_api_server", "start_log_monitor"), mock.DEFAULT)
    with _environment({"HOME": str(scratch)} | _only(cards)), mock.patch.multiple(node.Node, **idle_helpers):
        ray.init(
            address="local",
            num_cpus=local_cpus(),
            num_gpus=len(cards.usable),
            include_dashboard=False,
            object_store_memory=2**30,  # a study's files go by path or in pieces. A plain Tuner's data spills to disk.
            runtime_env={"env_vars": workers},
            log_to_driver=False,
            configure_logging=False,
            _temp_dir=str(scratch / "r"),  # Ray opens its folder to all users, so it lies inside a private one
        )


def _join(address: str, workers: dict[str, str]) -> None:
    import ray

    _check_reachable(address)
    try:
        ray.init(address, runtime_env={"env_vars": workers}, log_to_driver=False, configure_logging=False)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"--address {address}: could not join the cluster: {error}") from None
