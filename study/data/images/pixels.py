"""From stored values to levels of 0 to 255, and the limits that every format shares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from search_spaces.geometry import PIXEL_TYPE, WHITE

MAX_PIXELS = 100_000_000
DARK = 32  # of 255
CLIPPED = 0.1  # percent of the values at either end, which set no window
FILL_VALUES = (-2000, -2048, -3024, -9999, -32767, -32768)  # that scanners and maps write outside their field
HIGH_FILL_VALUES = (9999, 32767, 65535)
FILL_GAP = 500  # at least, between such a value and all real ones
LOW_CONTRAST = 4  # an image with fewer levels than this is nearly of one colour


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width:,} x {height:,} pixels is past the limit of {MAX_PIXELS:,}")


def check_frames(frames: int) -> None:
    if frames > 1:
        raise ValueError(
            f"it holds {frames} frames; write data.spacing: auto for volumes, or save the one that you mean as a file "
            "of its own"
        )


def valid_values(values: NDArray[Any], without_fill: bool = True) -> NDArray[Any]:
    """A flat copy without NaN, and perhaps without a fill value that no header declares."""
    flat = values.ravel(order="K")
    keeps = ~np.isnan(flat)
    lowest = np.fmin.reduce(flat)
    if without_fill and (float(lowest) in FILL_VALUES or -np.inf < lowest < -1e30):
        above = flat > lowest
        next_lowest = flat.min(where=above, initial=np.fmax.reduce(flat))
        if float(next_lowest) - float(lowest) > FILL_GAP:
            keeps = above
    highest = np.fmax.reduce(flat)
    if without_fill and (float(highest) in HIGH_FILL_VALUES or 1e30 < highest < np.inf):
        below = keeps & (flat < highest)
        rest = flat[below]
        # A saturated pixel has the highest value too, and is no further from the rest than they are wide.
        if len(rest) and float(highest) - float(rest.max()) > max(FILL_GAP, 10 * float(np.ptp(rest))) and np.ptp(rest):
            keeps = below
    return flat[keeps]


def windowed(values: NDArray[Any], window: tuple[float, float] | None) -> NDArray[np.floating]:
    """Values as 0..255. Without a window, the image's own lowest and highest values are black and white."""
    if not np.isfinite(values).all():
        raise ValueError("it has pixels that are not finite numbers")
    low, high = window or (values.min(), values.max())
    span = float(high) - float(low)
    # float32 serves unless the window is narrow for its distance from 0. Its rounding is part of a run's pixels.
    enough = max(abs(float(low)), abs(float(high))) < 2**16 * span and 1e-30 < span < 1e30
    kind = np.float32 if enough else np.float64
    if window is None:
        low, high = kind(low), kind(high)
    floats: NDArray[Any] = values.astype(kind)
    with np.errstate(over="ignore"):  # what is far outside the window is cut anyway
        return np.clip((floats - low) * kind(WHITE / (high - low) if high > low else 0), 0, WHITE)


def to_image(values: NDArray[Any], deep: bool = False) -> Image.Image:
    """(height, width) or (height, width, 3) values of 0..255. With `deep`, grey ones keep their fractions."""
    if deep and values.ndim == 2:
        return Image.fromarray(values.astype(np.float32))
    return Image.fromarray(values if values.dtype == PIXEL_TYPE else np.rint(values).astype(PIXEL_TYPE))


def flattened(image: Image.Image) -> Image.Image:
    """Grey or RGB. Transparency is black, except under a dark drawing, which would vanish."""
    if not image.has_transparency_data:
        if image.mode in ("L", "RGB"):
            return image
        return image.convert("L" if image.mode == "1" else "RGB")
    layers = image.convert("RGBA")
    values = np.asarray(layers)
    dark = values[..., :3].max(axis=2)[values[..., 3] > 0] < DARK
    drawing = dark.size and (dark.all() or (dark.mean() > 0.5 and (values[..., 3] == 0).mean() > 0.5))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white" if drawing else "black"), layers).convert("RGB")


def contrast(pixels: NDArray[np.uint8]) -> int:
    """The levels between the darkest and the brightest pixels of (C, H, W), but for half a percent at each end."""
    ordered = np.sort(pixels.reshape(len(pixels), -1), axis=1, kind="stable")  # a radix sort, for bytes
    ends = ordered.shape[1] // 200
    return int((ordered[:, -1 - ends] - ordered[:, ends]).max())
