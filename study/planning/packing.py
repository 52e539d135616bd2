"""How many of a study's trials fit in a node's memory, and share one GPU under `gpu: auto`."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from search_spaces.distributions import Choice
from search_spaces.space import Space, pretraining_settings
from study.data.dataset import Dataset
from study.planning.graph import Graph
from study.planning.plan import Plan
from trainables.configs import ModelConfig
from trainables.data.batches import CARD_SHARE
from trainables.data.scans import Scans
from trainables.models.footprint import Footprint, footprint

UNSEEN_CARD = 15 * 2**30  # until a node has joined: a T4, the smallest that clouds rent
WORKER_BYTES, CUDA_WORKER_BYTES = 2**29, 2**31  # of a process with its libraries
VOXEL_BYTES, STRUCTURE_BYTES = 8, 4  # for each voxel of a scan
MOST_ON_CARD = 8  # processes take turns on a card, so that more would gain nothing
PRETRAINING_FACTOR = 2  # an autoencoder's decoder mirrors the backbone


@dataclass(frozen=True)
class Demand:
    """Of the study's largest trial."""

    networks: Sequence[Footprint]
    image_bytes: float  # of all images, which stay on the card if they are few
    side_by_side: int  # trials that could ever run at once
    scan_bytes: float = 0  # that the largest whole scan takes while it is predicted

    @classmethod
    def of(cls, networks: Iterable[tuple[ModelConfig, int]], datasets: Sequence[Dataset], side_by_side: int) -> Self:
        """`networks` each come with their largest batch size."""
        footprints = []
        distinct = {(repr(replace(own, transfer="none")), size): (own, size) for own, size in networks}
        for config, batch_size in distinct.values():
            with suppress(Exception):  # its trials fail too, and say why
                footprints.append(footprint(config, batch_size))
        scans = [
            data.images.shapes.prod(axis=1).max() * (VOXEL_BYTES + STRUCTURE_BYTES * len(data.names))
            for data in datasets
            if isinstance(data.images, Scans)
        ]
        return cls(footprints, max(data.images.nbytes for data in datasets), side_by_side, max(scans, default=0))

    def bytes_on(self, card: float) -> float:
        network = max((own.on_card(card) for own in self.networks), default=card)
        return network + self.scan_bytes + min(self.image_bytes, CARD_SHARE * card)

    def host_bytes(self, has_card: bool) -> float:
        """Of its node's memory. The images are mapped from the disk, so they do not count."""
        if has_card:
            return CUDA_WORKER_BYTES + self.scan_bytes + max((own.weights for own in self.networks), default=0) / 2
        return WORKER_BYTES + max([self.scan_bytes, *(own.training for own in self.networks)])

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
    networks = []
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
        networks.append((config, max(sizes)))
    protocol = plan.spec.protocol
    side_by_side = len(plan.variants.kept) * max(protocol.trials, protocol.folds)
    datasets = [own.prepared.data for own in (plan, *plan.setups.values())]
    return Demand.of(networks, datasets, min(side_by_side, plan.spec.resources.max_concurrent or side_by_side))
