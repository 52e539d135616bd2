"""Ray on the other nodes of a Slurm job. Each lives for as long as the driver holds its standard input open."""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from search_spaces.common import machine
from search_spaces.common.errors import InputError
from study.cluster import capacity
from study.cluster.slurm.commands import slurm
from study.cluster.watchdog import RayFailed

JOIN_SECONDS, LEAVE_SECONDS = 600, 30
# They describe the first node, or the tasks that the job asked for. srun sets each node's own.
_NOT_PASSED_ON = re.compile(r"CUDA_VISIBLE_DEVICES|(SLURM|SRUN)_(CPUS_PER_TASK|TRES_PER_TASK|NTASKS\w*|NPROCS)")


def other_nodes() -> list[str]:
    """Their names. There are none inside a step, as whoever started that with srun has laid out the job."""
    if machine.slurm_number("JOB_NUM_NODES") < 2 or "SLURMD_NODENAME" not in os.environ:
        return []
    if 0 <= int(os.environ.get("SLURM_STEP_ID", -1)) < 2**31:  # the shell of salloc has a higher one
        return []
    names = slurm("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).stdout.split()
    return [name for name in names if name != os.environ["SLURMD_NODENAME"]]


def address_towards(node: str) -> str:
    """This machine's address, as that node of the job reaches it."""
    return own_address(slurm("sinfo", "--noheader", f"--nodes={node}", "--format=%o").stdout.split()[0])


def own_address(peer: str) -> str:
    """Its host name may stand for loopback, so the route to the peer decides. No packet is sent."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(peer, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)
            return probe.getsockname()[0]
    except OSError as error:
        raise InputError(f"the job's node {peer} cannot be reached ({error}). Ask for one node.") from None


@contextmanager
def joined(nodes: Sequence[str], address: str, scratch: Path) -> Iterator[None]:
    """Holds from when all have joined the Ray at that address. Its token reaches them in the environment."""
    layout = [f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}", "--ntasks-per-node=1", f"--nodelist={','.join(nodes)}"]
    # A node that fails costs only its own trials, however early it ends.
    options = [
        "--overlap",
        "--whole",
        "--cpu-bind=none",
        "--export=ALL",
        "--no-kill",
        "--kill-on-bad-exit=0",
        "--wait=0",
    ]
    program = [sys.executable, "-P", "-m", "study.cluster.slurm.node", address]
    passed_on = {name: value for name, value in os.environ.items() if not _NOT_PASSED_ON.fullmatch(name)}
    log = scratch / "nodes.log"
    with log.open("wb") as output:
        step = subprocess.Popen(
            ["srun", "--mpi=none", "--chdir=/", *layout, *options, *program],
            env=passed_on,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
        )
    try:
        _wait_for(len(nodes) + 1, step, log)
        yield
    finally:
        with suppress(subprocess.TimeoutExpired):
            step.communicate(timeout=LEAVE_SECONDS)
        step.terminate()
        step.wait()


def _wait_for(nodes: int, step: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + JOIN_SECONDS
    while len(capacity.live_nodes()) < nodes:
        said = log.read_text(errors="replace").strip().splitlines()
        if (
            step.poll() is not None
            or time.monotonic() > deadline
            or any(line.startswith("srun: error") for line in said)
        ):
            joined = len(capacity.live_nodes())
            raise RayFailed(f"only {joined} of the job's {nodes} nodes have joined Ray ({'; '.join(said[-3:])})")
        time.sleep(0.2)
