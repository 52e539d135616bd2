"""What the nodes of a Ray that a study starts itself have in common: their settings, folders, resources and end."""

import os
import secrets
import signal
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from search_spaces.common import machine
from search_spaces.common.scratch import private_folder
from trainables import devices
from trainables.node_folder import OWN_SCRATCH

LONGEST_BASE = 13  # characters. Ray puts sockets under it, and their paths may have at most 107 bytes.
RAY_BYTES, DRIVER_BYTES = 2**28, 2**29  # that are not for trials
LEAST_STORE, MOST_STORE = 2**28, 2**30  # a study's files go by path or in pieces. A plain Tuner's data spills to disk.
PRIVATE_ENVIRONMENT = {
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
NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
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


def _roomy_base() -> Path:
    """A Slurm job's own scratch folder, if it has one."""
    of_the_job = os.environ.get("SLURM_TMPDIR", "")
    return Path(of_the_job if os.path.isdir(of_the_job) else tempfile.gettempdir())


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For Ray's sockets and logs."""
    base = _roomy_base()
    with private_folder(base if len(str(base)) <= LONGEST_BASE else Path("/tmp")) as folder:
        yield folder


def end_processes(scratch: Path) -> None:
    """Those of a private Ray, with their workers."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(str(scratch) in word for word in child.cmdline()):
                for process in (*child.children(recursive=True), child):
                    with suppress(psutil.Error):
                        process.kill()


def local_cpus() -> int:
    """Ray knows a container's quota, but not the cores that a scheduler such as Slurm has given this process."""
    import ray

    return min(machine.cores(), int(ray._private.utils.get_num_cpus()))


def _only(cards: devices.Cards) -> dict[str, str]:
    """Ray hands out the first cards that it sees, so it must see only the usable ones."""
    if not (cards.usable and cards.problem):
        return {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    names = [visible[card.index] if visible[0] else str(card.index) for card in cards.usable]
    return {"CUDA_VISIBLE_DEVICES": ",".join(names)}


@contextmanager
def _holding_sigterm_back() -> Iterator[None]:
    """Processes that start meanwhile never get it. Slurm sends it to all of a job's at once, and the driver would then
    wait for a head that is gone until it is killed, with its files left behind."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def starting_node(scratch: Path, stack: ExitStack, has_driver: bool) -> Iterator[dict[str, Any]]:
    """Around a node's start. It gives the node's resources, and `stack` removes its files."""
    from ray._private import node, ray_constants

    # Ray reads this switch when it is imported, which may have happened before.
    stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False
    # Only this file in HOME stops Ray from asking cloud metadata addresses where it runs.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    files = stack.enter_context(private_folder(_roomy_base()))
    stack.callback(end_processes, scratch)  # before those files go, or a worker would write new ones
    cards, memory = devices.find_cards(), machine.memory()
    # An autoscaler, a dashboard's server and a forwarder of logs would each take a second, and have nothing to do.
    idle_helpers = dict.fromkeys(("start_monitor", "start_api_server", "start_log_monitor"), mock.DEFAULT)
    own = {"HOME": str(scratch), OWN_SCRATCH: str(files)} | _only(cards)
    with environment(own), mock.patch.multiple(node.Node, **idle_helpers), _holding_sigterm_back():
        yield {
            "num_cpus": local_cpus(),
            "num_gpus": len(cards.usable),
            "memory": max(memory - RAY_BYTES - DRIVER_BYTES * has_driver, 1),
            "object_store_memory": min(max(memory // 8, LEAST_STORE), MOST_STORE),
            "temp_dir": str(scratch / "r"),  # Ray opens its folder to all users, so it lies inside a private one
        }
