"""The file of a model's predictions. Its arrays are called SPLIT/FIELD, and a row's maps SPLIT/maps/N."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from search_spaces.common.array_archive import writing_arrays
from trainables.estimates.base import Estimate
from trainables.models.fitted import finite_prediction


@contextmanager
def writing_predictions(path: Path) -> Iterator[Callable[[str, Estimate], None]]:
    """Gives a function that adds a split's next batch. Maps go to the disk at once."""
    batches: dict[str, list[Estimate]] = defaultdict(list)
    rows: Counter[str] = Counter()
    with writing_arrays(path) as write:

        def add(split: str, estimate: Estimate) -> None:
            for maps in estimate.stored_maps():
                write(f"{split}/maps/{rows[split]}", maps)
                rows[split] += 1
            batches[split].append(estimate.without_maps().to(torch.device("cpu")))

        yield add
        for split, own in batches.items():
            for name, values in vars(finite_prediction(own[0].joined(own))).items():
                write(f"{split}/{name}", values)
