"""Reads the runs that `study compare` sets side by side."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from analysis.across.ranks import MEAN_RANK, AcrossSets
from analysis.comparison.comparison import Comparison
from analysis.experiment import axes_of
from search_spaces.common.errors import InputError
from search_spaces.common.text import distinct_names
from study.storage.reader import RunReader
from study.storage.records import METHOD_KINDS, SOURCE_NAMES, Manifest


def _refuse_unlike_methods(manifests: Mapping[str, Manifest]) -> None:
    """Variants are matched by their names, which an edited plug-in or another train_share keeps."""
    for (first, one), (second, other) in itertools.combinations(manifests.items(), 2):
        for variant in one.variants.keys() & other.variants.keys():
            axes, definitions = axes_of(variant), (one.variants[variant].definition, other.variants[variant].definition)
            for kind in METHOD_KINDS:
                versions = {definition.get(SOURCE_NAMES[kind]) for definition in definitions}
                if len(versions) > 1 and one.format == other.format:  # another release has other digests
                    raise InputError(
                        f"{first} and {second} ran different versions of the {kind} '{axes[kind]}'. Train the older "
                        f"one again, with `study run --redo {axes[kind]}`."
                    )
        for setup in one.setups.keys() & other.setups.keys():
            if one.setups[setup].changes.train_share != other.setups[setup].changes.train_share:
                raise InputError(f"the setup '{setup}' has another train_share in {first} than in {second}.")


def read_runs(runs: Sequence[Path]) -> AcrossSets:
    paths = [path.expanduser().resolve() for path in runs]
    if len(paths) < 2:
        raise InputError("a comparison across data sets takes two or more run folders.")
    for given, path in zip(runs, paths, strict=True):
        if paths.count(path) > 1:
            raise InputError(f"{given}: this run is named twice.")
    readers = dict(zip(distinct_names(paths, taken=("variant", MEAN_RANK)), map(RunReader, paths), strict=True))
    _refuse_unlike_methods({name: reader.manifest for name, reader in readers.items()})
    comparisons = {name: Comparison(reader.experiment()) for name, reader in readers.items()}
    for given, comparison in zip(runs, comparisons.values(), strict=True):
        if not comparison.resampled.variants:
            raise InputError(f"{given}: no variant has finished all its folds. `study run` resumes it.")
    # The same rows at another image size have other pixels, and still the same ids and targets.
    data = {
        name: own.manifest.fingerprint["ids"] + own.manifest.fingerprint["targets"] for name, own in readers.items()
    }
    return AcrossSets(comparisons, data)
