"""An image beside its two saliency maps, as a PNG file."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from analysis.predictions import Floats
from search_spaces.common.errors import InputError
from search_spaces.common.files import remove_leftovers
from search_spaces.common.outputs import OutputKind, head_of, output_file
from search_spaces.geometry import Geometry
from study.data.images.contact import as_tiles, picture_of, shown_levels
from study.serving.saliency import Saliency

SIDE, TITLE, GAP = 288, 40, 6  # in pixels: the least side of a panel, the height of its title, and between panels
WARM, COOL = (255, 90, 0), (0, 130, 255)  # which colour-blind readers can tell apart
OPACITY = 0.65  # where a map is strongest
MARK = "uq-study saliency"

PICTURE = OutputKind(
    "a saliency map from `study predict`", lambda path: MARK.encode() in head_of(path), private=True, one_of_many=True
)


def to_png(pixels: NDArray[Any], maps: Saliency, geometry: Geometry) -> bytes:
    if geometry.is_scan:
        pixels, maps = as_tiles(pixels, geometry), Saliency(*(own[shown_levels(len(own))] for own in maps))
    plain = np.broadcast_to(pixels, (*pixels.shape[:-3], 3, *pixels.shape[-2:]))
    doubt = "orange adds doubt, blue removes it" if maps.uncertainty.any() else "no patch changes it"
    panels = {
        "Image\nas the model sees it": plain,
        "Prediction\nit rests on the orange parts": _tinted(plain, maps.prediction),
        f"Uncertainty\n{doubt}": _tinted(plain, maps.uncertainty),
    }
    pictures = [picture_of(panel) for panel in panels.values()]
    zoom = max(SIDE / pictures[0].width, 1)
    width, height = (round(side * zoom) for side in pictures[0].size)
    sheet = Image.new("RGB", (3 * width + 2 * GAP, TITLE + height), "white")
    for place, (title, picture) in enumerate(zip(panels, pictures, strict=True)):
        left = place * (width + GAP)
        sheet.paste(picture.resize((width, height), Image.Resampling.BILINEAR), (left, TITLE))
        ImageDraw.Draw(sheet).text((left + 2, 2), title, "black", ImageFont.load_default(14))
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
        remove_leftovers(path)

    def write(self, row: int, image: str, content: bytes) -> str:
        stem = re.sub(r"[^\w.-]+", "_", Path(image).stem)[-60:]
        path = self.path / f"{row + 1:04d}-{stem}.png"
        with output_file(path, PICTURE) as file:
            file.write(content)
        return str(path)
