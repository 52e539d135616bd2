"""The checks of `study doctor`: this machine, Ray's start, and a real fit on each kind of device."""

import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from typing import Literal

from search_spaces.common import machine
from search_spaces.common.errors import InputError, StudyStopped, cause_of, count
from study.cluster import capacity
from study.cluster.ray_session import cluster_address, passed_over, ray_session
from study.data.cache import cache_folder
from study.engine.manifest import package_versions
from trainables.checkup import try_devices

GIB = 2**30
LEAST_DISK = 2 * GIB

Finding = tuple[Literal["ok", "note", "mend"], str]


def examine(address: str | None) -> Iterator[Finding]:
    """Each finding as soon as it is known. None names a user's file, so they can be passed on."""
    yield from _this_machine()
    address = cluster_address(address)
    try:
        with open(os.devnull, "w") as log, ray_session(address, log):
            yield "ok", "Ray: joined the cluster" if address else "Ray: started, on loopback only"
            if not address and (problem := passed_over()):
                yield "note" if platform.system() == "Darwin" else "mend", f"A GPU is passed over: {problem}."
            yield from _nodes(local=not address)
    except (InputError, StudyStopped) as error:
        yield "mend", f"Ray: {str(error).rstrip('.')}."


def _this_machine() -> Iterator[Finding]:
    versions = ", ".join(f"{name} {version}" for name, version in package_versions().items())
    yield "ok", f"{platform.system()} on {platform.machine()}, Python {platform.python_version()}, {versions}"
    whose = " in this Slurm job" if machine.slurm_job() else ""
    yield "ok", f"{count(machine.cores(), 'core')} and {machine.memory() / GIB:.1f} GiB of memory{whose}"
    try:
        with tempfile.TemporaryFile(dir=cache_folder()):
            free = shutil.disk_usage(cache_folder()).free
    except OSError as error:
        yield "mend", f"The cache cannot be written ({cause_of(error)}). Set STUDY_CACHE to another folder."
    else:
        remedy = "" if free >= LEAST_DISK else ". Free it with `study cache --clear`, or set STUDY_CACHE"
        yield "mend" if remedy else "ok", f"The cache has {free / GIB:,.0f} GiB free{remedy}"


def _nodes(local: bool) -> Iterator[Finding]:
    from study.cluster.nodes import facts_of, on_each

    live, on_demand = capacity.live_nodes(), [] if local else capacity.nodes_on_demand()
    facts, kinds = facts_of(live, package_versions()), {}
    for node, fact in facts.items():
        cpus, gpus = (live[node].get(name, 0) for name in ("CPU", "GPU"))
        if fact.mismatch:
            yield "mend", fact.mismatch
        elif problem := fact.card_problem(gpus):
            yield "mend", f"Node {fact.name}: {problem}."
        elif not local:
            yield "ok", f"Node {fact.name}: {cpus:g} CPU and {gpus:g} GPU"
        if cpus and not fact.mismatch:
            kinds[cpus, *sorted({card.name for card in fact.cards.usable})] = node
    for node, tried in on_each(kinds.values(), try_devices).items():
        for works, text in tried:
            yield "ok" if works else "mend", text if local else f"Node {facts[node].name}: {text}"
    if not any(node.get("GPU") for node in live.values()):
        if any(kind.get("GPU") for kind in on_demand):
            yield "note", "No GPU node is up, so none was tried. Set min_workers to 1 for a while, and ask again."
        else:
            yield "note", "No GPU is in use, so studies train on the processor."
    if not (kinds or on_demand):
        yield "mend", "No node can take a trial."
