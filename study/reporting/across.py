"""Reads the runs that `study compare` sets side by side."""

from collections.abc import Sequence
from pathlib import Path

from analysis.across.ranks import MEAN_RANK, AcrossSets
from analysis.comparison.comparison import Comparison
from search_spaces.common.errors import InputError
from search_spaces.common.text import name_as_text
from study.storage.reader import RunReader


def _names(paths: Sequence[Path]) -> list[str]:
    """The folders' own, with as many of their parents' as it takes to tell them apart."""
    for depth in range(1, max(len(path.parts) for path in paths)):
        names = [name_as_text("/".join(path.parts[-depth:])) for path in paths]
        if len({*names, "variant", MEAN_RANK}) == len(paths) + 2:
            return names
    return [name_as_text(str(path)) for path in paths]


def read_runs(runs: Sequence[Path]) -> AcrossSets:
    paths = [path.expanduser().resolve() for path in runs]
    if len(paths) < 2:
        raise InputError("a comparison across data sets takes two or more run folders.")
    for given, path in zip(runs, paths, strict=True):
        if paths.count(path) > 1:
            raise InputError(f"{given}: this run is named twice.")
    readers = dict(zip(_names(paths), map(RunReader, paths), strict=True))
    comparisons = {name: Comparison(reader.experiment()) for name, reader in readers.items()}
    for given, comparison in zip(runs, comparisons.values(), strict=True):
        if not comparison.resampled.variants:
            raise InputError(f"{given}: no variant has finished all its folds. `study run` resumes it.")
    # The same rows at another image size have other pixels, and still the same ids and targets.
    data = {
        name: own.manifest.fingerprint["ids"] + own.manifest.fingerprint["targets"] for name, own in readers.items()
    }
    return AcrossSets(comparisons, data)
