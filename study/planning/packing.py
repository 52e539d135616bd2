"""How many of a study's trials share one GPU under `gpu: auto`."""

import math
from dataclasses import dataclass, replace

from search_spaces.distributions import Choice
from search_spaces.space import Space, pretraining_settings
from study.planning.graph import Graph
from study.planning.plan import Plan
from trainables.data.batches import CARD_SHARE
from trainables.models.footprint import training_bytes

UNSEEN_CARD = 15 * 2**30  # until a node has joined: a T4, the smallest that clouds rent
MOST_ON_CARD = 8  # processes take turns on a card, so that more would gain nothing
PRETRAINING_FACTOR = 2  # an autoencoder's decoder mirrors the backbone


@dataclass(frozen=True)
class Demand:
    """Of the study's largest trial."""

    network_bytes: float
    image_bytes: float  # of all images, which stay on the card if they are few
    side_by_side: int  # trials that could ever run at once

    def bytes_on(self, card: float) -> float:
        return self.network_bytes + min(self.image_bytes, CARD_SHARE * card)

    def trials_on(self, card: float, cores: float, cards: float) -> int:
        """`cores` is how many trials a node's cores serve for each card. No card is to idle while another is shared."""
        spread = math.ceil(self.side_by_side / max(cards, 1))
        return int(max(min(card // self.bytes_on(card), cores, spread, MOST_ON_CARD), 1))


def _largest(space: Space, name: str) -> int:
    """The largest value that a setting may take, or 0 if the space has no such setting."""
    distribution = space.distributions.get(name)
    if distribution is None:
        return 0
    return max(distribution.values) if isinstance(distribution, Choice) else int(distribution.high)


def demand_of(plan: Plan, graph: Graph) -> Demand:
    needs, image_bytes = {}, 0
    for variant in plan.variants.kept:
        fitted = variant.parent or variant
        space = plan.space(fitted)
        config = graph.setups.get(fitted.setup, graph).fit(fitted, space.defaults, 0).params.network
        points = _largest(space, "inducing_points")
        if points:
            config = replace(config, settings=config.settings | {"inducing_points": points})
        sizes = [_largest(space, "batch_size")]
        if variant.layers == "all":
            sizes.append(_largest(plan.space(variant), "batch_size"))
        if variant.pretraining != "none":
            own = pretraining_settings(plan.spec, plan.catalogue, variant.pretraining)
            sizes.append(PRETRAINING_FACTOR * own.get("batch_size", max(sizes)))
        needs[repr(replace(config, transfer="none")), max(sizes)] = config, max(sizes)
        image_bytes = max(image_bytes, plan.of(variant).prepared.data.images.nbytes)
    protocol = plan.spec.protocol
    side_by_side = len(plan.variants.kept) * max(protocol.trials, protocol.folds)
    return Demand(
        max(training_bytes(*need) for need in needs.values()),
        image_bytes,
        min(side_by_side, plan.spec.resources.max_concurrent or side_by_side),
    )
