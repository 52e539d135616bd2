"""What the benchmarks share."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def real_data(name: str) -> Path:
    folder = Path(os.environ.get("STUDY_TEST_DATA", ""), name)
    if not folder.is_dir():
        sys.exit(f"Set STUDY_TEST_DATA to a folder that holds {name}.")
    return folder.absolute()
