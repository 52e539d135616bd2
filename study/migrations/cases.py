"""The digests of cases, by which a run of format 3 knows its data."""

import hashlib
from dataclasses import replace

import numpy as np

from study.data.dataset import Dataset


def with_digests_of_its_format(data: Dataset, version: int) -> Dataset:
    """Before format 4, a case's digest was that of its views and its black tiles, stacked as one image."""
    if version >= 4 or not data.geometry.has_views:
        return data
    digests = np.empty(len(data), np.uint64)
    for case in range(len(data)):
        [pixels] = data.geometry.stacked(data.images[[case]])
        content = pixels[:1] if (pixels == pixels[:1]).all() else pixels
        digests[case] = int.from_bytes(hashlib.sha256(content.tobytes()).digest()[:8])
    return replace(data, digests=digests)
