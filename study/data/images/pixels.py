"""From stored values to 8 bits, and the limits that every format shares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

MAX_PIXELS = 100_000_000


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width:,} x {height:,} pixels is past the limit of {MAX_PIXELS:,}")


def check_frames(frames: int) -> None:
    if frames > 1:
        raise ValueError(f"it holds {frames} frames; save the one that you mean as a file of its own")


def windowed(values: NDArray[Any], window: tuple[float, float] | None) -> NDArray[np.float32]:
    """Values as 0..255. Without a window, the image's own lowest and highest values are black and white."""
    values = values.astype(np.float32)
    if not np.isfinite(values).all():
        raise ValueError("it has pixels that are not finite numbers")
    low, high = window or (values.min(), values.max())
    return np.clip((values - low) * np.float32(255 / (high - low) if high > low else 0), 0, 255)


def to_image(values: NDArray[Any]) -> Image.Image:
    """(height, width) or (height, width, 3) values of 0..255."""
    return Image.fromarray(values if values.dtype == np.uint8 else np.rint(values).astype(np.uint8))
