"""Asks a cluster's nodes about themselves. Import it only inside `ray_session`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from search_spaces.common.errors import InputError
from search_spaces.schema import Resources
from study.cluster import capacity
from trainables.checkup import NodeFacts
from trainables.tune import describe_node


def on_each(nodes: Iterable[str], function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Each node's answer. The call takes no CPU or GPU, so it does not wait for trials, and it sees every card."""
    task = ray.remote(num_cpus=0, max_calls=1)(function)  # its worker ends, and with it its hold on the cards
    calls = {
        node: task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(*arguments)
        for node in nodes
    }
    answers = {}
    for node, call in calls.items():
        try:
            answers[node] = ray.get(call)
        except ray.exceptions.RayError as error:
            if node in capacity.live_nodes():  # else it has just left
                name = next(listed["NodeManagerAddress"] for listed in ray.nodes() if listed["NodeID"] == node)
                raise InputError(
                    f"node {name} cannot run uq-study: {str(error).splitlines()[-1]}. Install it on every node."
                ) from None
    return answers


def facts_of(nodes: Iterable[str], versions: Mapping[str, str]) -> dict[str, NodeFacts]:
    here = ray.get_runtime_context().get_node_id()
    return {here: describe_node(versions)} | on_each([node for node in nodes if node != here], describe_node, versions)


def survey(
    versions: Mapping[str, str], resources: Resources, alone: bool, say: Callable[[str], None]
) -> tuple[list[capacity.Node], list[int]]:
    """The live nodes, and their cards' memory. A node that would fail its trials is refused by name.

    `alone` says that no node can be added. A single machine then passes over cards that it cannot use.
    """
    live = capacity.live_nodes()
    facts = facts_of(live, versions)
    for node, fact in facts.items():
        if fact.mismatch:
            raise InputError(fact.mismatch)
        if resources.gpu != 0 and (problem := fact.card_problem(live[node].get("GPU", 0))):
            if not (alone and len(live) == 1 and resources.gpu == "auto"):
                raise InputError(f"node {fact.name}: {problem}. Or set resources.gpu to 0.")
            say(f"This machine's GPU is passed over: {problem}.")
            live[node] = {**live[node], "GPU": 0}
    cards = (card for node, fact in facts.items() if live[node].get("GPU") for card in fact.cards.usable)
    return list(live.values()), [card.memory for card in cards]
