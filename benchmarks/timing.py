"""What the benchmarks share."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

SEEDS = (0, 1, 2)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def alternate(*sides: Callable[[], object], rounds: int = 3) -> list[float]:
    """Each side's median time. They take turns, so that a change in the machine's load hits all alike."""
    times = [[seconds(side) for side in sides] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def real_data(name: str) -> Path:
    folder = Path(os.environ.get("STUDY_TEST_DATA", ""), name)
    if not folder.is_dir():
        sys.exit(f"Set STUDY_TEST_DATA to a folder that holds {name}.")
    return folder.absolute()
