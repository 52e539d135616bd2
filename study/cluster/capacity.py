"""What the cluster has, what it can grow to, and what a trial gets."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from search_spaces.common.errors import InputError
from search_spaces.schema import Resources
from study.planning.packing import UNSEEN_CARD, Demand

JOIN_SECONDS = 900
GRAIN = 10_000  # Ray counts a resource in so many parts

Node = Mapping[str, float]  # Ray's resources: CPU, GPU, memory


def live_nodes() -> dict[str, Node]:
    import ray

    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def is_leaving(node: str) -> bool:
    """A preempted node's workers can die before Ray counts the node as gone."""
    import ray

    return node in ray._private.state.state.get_draining_nodes() or node not in live_nodes()


def nodes_in_config(config: Mapping[str, object]) -> list[Node]:
    """The kinds of worker that a cluster launcher's file allows."""
    kinds = config.get("available_node_types")
    return [
        kind.get("resources") or {}
        for name, kind in (kinds.items() if isinstance(kinds, dict) else ())
        if name != config.get("head_node_type") and kind.get("max_workers", config.get("max_workers"))
    ]


def _launcher_config() -> Mapping[str, Any]:
    """The file that `ray up` leaves on the head."""
    try:
        return yaml.safe_load((Path.home() / "ray_bootstrap_config.yaml").read_text()) or {}
    except (OSError, yaml.YAMLError):
        return {}


def await_lab_workers(resources: Resources, say: Callable[[str], None]) -> None:
    """A lab's machines join minutes after `ray up` returns, and only then is it known whether they have GPUs."""
    config = _launcher_config()
    expected, began = 1 + len(config.get("provider", {}).get("worker_ips", ())), time.monotonic()

    def settled() -> bool:
        nodes = live_nodes().values()
        request = Request(resources.cpu, 1.0 if resources.gpu == "auto" else resources.gpu)
        return len(nodes) >= expected or any(map(request.slots, nodes))

    if not settled():
        say(f"waiting for the {expected - 1} workers of {config.get('cluster_name')} to join")
    while not settled():
        if time.monotonic() - began > JOIN_SECONDS:
            raise InputError(
                f"only {len(live_nodes())} of the cluster's {expected} machines have joined, and none suits a trial. "
                "See `ray monitor`. To run on CPUs, set resources.gpu to 0."
            )
        time.sleep(1)


def nodes_on_demand() -> list[Node]:
    """The kinds of node that an autoscaler may add."""
    import ray

    nodes = nodes_in_config(_launcher_config())
    with suppress(AttributeError):  # the newer autoscaler, as under KubeRay, tells the cluster itself
        config = ray._private.state.state.get_cluster_config()
        nodes += [dict(group.resources) for group in config.node_group_configs if group.max_count]
    return nodes


@dataclass(frozen=True)
class Request:
    cpu: int
    gpu: float

    def __str__(self) -> str:
        return f"{self.cpu} CPU and {self.gpu:.2g} GPU"

    def slots(self, node: Node) -> int:
        """How many trials the node holds. A fraction of a GPU cannot span two cards."""
        by_gpu = int(node.get("GPU", 0)) * math.floor(1 / self.gpu + 1e-9) if self.gpu else math.inf
        return int(min(node.get("CPU", 0) // self.cpu, by_gpu))


def choose_request(
    resources: Resources,
    live: Sequence[Node],
    on_demand: Sequence[Node],
    demand: Demand | None = None,
    card_bytes: Sequence[int] = (),
) -> Request:
    """`gpu: auto` takes a share of a card if there is one or can be one. A request that no node can meet is refused.

    `card_bytes` has the memory of the cards that have been seen.
    """
    nodes = [*live, *on_demand]
    with_cards = [node for node in nodes if node.get("GPU", 0) >= 1]
    share = float(bool(with_cards)) if resources.gpu == "auto" else resources.gpu
    if resources.gpu == "auto" and with_cards and demand:
        # Nodes with fewer cores than this simply hold fewer trials.
        cores = max(node.get("CPU", 0) // resources.cpu // node["GPU"] for node in with_cards)
        trials = demand.trials_on(min(card_bytes, default=UNSEEN_CARD), cores, sum(node.get("GPU", 0) for node in live))
        share = math.floor(GRAIN / trials) / GRAIN
    request = Request(resources.cpu, share)
    # A file may leave a kind's CPUs for Ray to count when the node starts.
    if any(map(request.slots, [*live, *({"CPU": request.cpu, **node} for node in on_demand)])):
        return _within_memory(request, nodes, demand.host_bytes(share > 0)) if demand else request
    kinds = sorted({f"{node.get('CPU', 0):g} CPU and {node.get('GPU', 0):g} GPU" for node in nodes})
    raise InputError(
        f"resources: each trial asks for {request} on one node, and the nodes that "
        f"exist or can be added have {'; '.join(kinds)}. Lower resources.cpu or resources.gpu."
    )


def _within_memory(request: Request, nodes: Sequence[Node], trial_bytes: float) -> Request:
    """A trial claims so many cores that no node takes more than its memory holds. Every node still takes one."""
    usable = [node for node in nodes if request.slots(node)]
    cpu = request.cpu
    for node in (node for node in usable if "memory" in node):
        fitting = max(node["memory"] // trial_bytes, 1)
        if fitting < request.slots(node):
            cpu = max(cpu, int(node["CPU"] // (fitting + 1)) + 1)
    return Request(int(min([cpu, *(node["CPU"] for node in usable)])), request.gpu)
