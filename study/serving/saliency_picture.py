"""An image beside its saliency maps, as a PNG file."""

import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from analysis.predictions import Floats
from search_spaces.common.errors import InputError
from search_spaces.common.files import make_private, remove_leftovers
from search_spaces.common.outputs import OutputKind, head_of, output_file
from search_spaces.common.text import printable
from search_spaces.geometry import Geometry
from study.data.images.contact import as_tiles, picture_of, shown_levels
from study.serving.saliency import Saliency

SIDE, TITLE, GAP = 288, 40, 6  # in pixels: the least side of a panel, the height of its title, and between panels
WARM, COOL = (255, 90, 0), (0, 130, 255)  # which colour-blind readers can tell apart
ACROSS = 3  # panels
OPACITY = 0.65  # where a map is strongest
MARK = "uq-study saliency"

PICTURE = OutputKind(
    "a saliency map from `study predict`", lambda path: MARK.encode() in head_of(path), private=True, one_of_many=True
)


def to_png(pixels: NDArray[Any], maps: Saliency, geometry: Geometry, names: Sequence[str]) -> bytes:
    """`names` are those of the model's findings."""
    answers, uncertainty = maps.answers, maps.uncertainty
    if geometry.is_scan:
        levels = shown_levels(len(uncertainty))
        pixels, answers, uncertainty = as_tiles(pixels, geometry), answers[:, levels], uncertainty[levels]
    plain = np.broadcast_to(pixels, (*pixels.shape[:-3], 3, *pixels.shape[-2:]))
    titles = [f"{printable(names[finding])}\norange speaks for it, blue against" for finding in maps.findings]
    doubt = "orange adds doubt, blue removes it" if uncertainty.any() else "no patch changes it"
    titles = ["Image\nas the model sees it", *(titles or ["Prediction\nit rests on the orange parts"])]
    titles.append(f"Uncertainty\n{doubt}")
    pictures = [picture_of(plain), *(picture_of(_tinted(plain, values)) for values in (*answers, uncertainty))]
    zoom = max(SIDE / pictures[0].width, 1)
    width, height = (round(side * zoom) for side in pictures[0].size)
    rows = math.ceil(len(pictures) / ACROSS)
    sheet = Image.new("RGB", (ACROSS * (width + GAP) - GAP, rows * (TITLE + height)), "white")
    for place, (title, picture) in enumerate(zip(titles, pictures, strict=True)):
        left, top = place % ACROSS * (width + GAP), place // ACROSS * (TITLE + height)
        sheet.paste(picture.resize((width, height), Image.Resampling.BILINEAR), (left, top + TITLE))
        ImageDraw.Draw(sheet).text((left + 2, top + 2), title, "black", ImageFont.load_default(14))
    file, notes = io.BytesIO(), PngInfo()
    notes.add_text("Software", MARK)
    sheet.save(file, "PNG", pnginfo=notes)
    return file.getvalue()


def _tinted(pixels: NDArray[Any], values: Floats) -> NDArray[np.uint8]:
    """Each map is scaled to its own largest value. The image under it is grey, as tissue may be orange itself."""
    values = np.expand_dims(values, -3)  # the axis of channels
    strength = OPACITY * np.abs(values) / (np.abs(values).max() or 1)
    colour = np.where(values > 0, np.reshape(WARM, (3, 1, 1)), np.reshape(COOL, (3, 1, 1)))
    grey = pixels.mean(axis=-3, keepdims=True)
    return np.rint(grey * (1 - strength) + colour * strength).astype(np.uint8)


class PictureFolder:
    """Its files are named by the row of the answers, and by the image."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"--explain {path}: this is a file. Name a folder.")
        self.path = path
        if not path.exists():
            make_private(path)
        remove_leftovers(path)

    def write(self, row: int, image: str, content: bytes) -> str:
        stem = re.sub(r"[^\w.-]+", "_", Path(image).stem)[-60:]
        path = self.path / f"{row + 1:04d}-{stem}.png"
        with output_file(path, PICTURE) as file:
            file.write(content)
        return str(path)
