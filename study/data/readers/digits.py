"""scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak, UCI), which need no download."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from search_spaces.data_schema import Source
from study.data.readers.listing import Listing
from study.data.tables.table import Table
from trainables.extension.registry import register

ROTATIONS = 2  # of each digit
MAX_ANGLE = 90
SIDE = 20


def _digits() -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return np.rint(digits.images * 255 / 16).astype(np.uint8), digits.target


@register("reader", "digits")
def read(source: Source) -> Listing:
    images, labels = _digits()
    return Listing(Table.of({"id": range(len(labels)), "digit": labels}, "digits"), images[:, None], "id", ["digit"])


@register("reader", "digit-angles")
def read_angles(source: Source) -> Listing:
    """Each digit at a few random angles. Some shapes hide their angle more than others, so doubt has a meaning."""
    images, labels = _digits()
    original = np.repeat(np.arange(len(images)), ROTATIONS)
    angles = np.random.default_rng(0).uniform(-MAX_ANGLE, MAX_ANGLE, len(original)).round(1)
    rotated = []
    for number, angle in zip(original, angles, strict=True):
        canvas = Image.new("L", (SIDE, SIDE))
        canvas.paste(Image.fromarray(images[number]).resize((SIDE - 4, SIDE - 4), Image.Resampling.BILINEAR), (2, 2))
        rotated.append(np.asarray(canvas.rotate(angle, Image.Resampling.BILINEAR)))
    ids = [f"{number}-{row % ROTATIONS}" for row, number in enumerate(original)]
    table = Table.of({"id": ids, "angle": angles, "original": original, "digit": labels[original]}, "digit-angles")
    return Listing(table, np.stack(rotated)[:, None], "id", ["angle"], group="original")
