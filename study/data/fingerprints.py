"""Digests of a study's data, by which a later command knows that it has the same."""

import hashlib
from collections.abc import Iterable
from typing import Any

from study.data.dataset import Dataset


def digest_of(values: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for value in values:
        digest.update(value if isinstance(value, bytes) else str(value).encode(errors="replace") + b"\0")
    return digest.hexdigest()[:16]


def fingerprint_of(data: Dataset) -> dict[str, str]:
    """A digest of each thing that the models get, so that a difference can be named. Run folders store them."""
    return {
        "ids": digest_of(data.ids),
        "images": digest_of([data.geometry.stacked_shape, data.digests.tobytes()]),
        "targets": data.masks.digest if data.masks else digest_of([data.targets.tobytes(), *data.names]),
        "inputs": digest_of([data.inputs.joined().tobytes()]),
    }
