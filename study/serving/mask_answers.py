"""From a model's maps to each file's own grid: its masks as files, and their measures."""

import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from analysis.formats import file_stem
from analysis.masks import planes
from analysis.masks.corrections import corrected
from analysis.masks.measures import measured_with_spread
from analysis.tasks.part import Answers
from search_spaces.common.errors import InputError
from search_spaces.common.files import make_private
from search_spaces.common.outputs import OutputKind, head_of, output_file
from search_spaces.geometry import WHITE
from search_spaces.mask_coding import COLOUR, PREDICTED_BY_US, MaskCoding, channels_of
from study.data.images.files import ImageFile, without_extension
from study.data.measures import file_pixel_sides
from study.serving.examples import Example
from study.serving.model_file import ModelDescription

PREDICTED_MASK = OutputKind(
    "a mask from `study predict`",
    lambda path: PREDICTED_BY_US.encode() in head_of(path)[:1024],
    private=True,
    one_of_many=True,
)
DOUBT, OUTER, STRUCTURES = "doubt", "outer", "structures"  # the subfolders


def _label_picture(masks: NDArray[np.bool_], coding: MaskCoding) -> Image.Image:
    """With the values of the training masks. Where structures overlap, the smaller lies on top."""
    background, *codes = coding.written
    picture = np.full(masks.shape[1:], background, np.int32)
    for structure in np.argsort(-masks.sum(axis=(1, 2)), kind="stable"):
        picture[masks[structure]] = codes[structure]
    if max(coding.written) >= COLOUR:
        distinct, places = np.unique(picture, return_inverse=True)
        return Image.fromarray(np.array([channels_of(code) for code in distinct.tolist()], np.uint8)[places])
    image = Image.fromarray(picture.astype(np.uint8 if max(coding.written) <= WHITE else np.uint16))
    if coding.written_palette:
        image.putpalette([value for place in range(256) for value in channels_of(coding.palette.get(place, 0))])
    return image


class MaskFolder:
    """Each input gets STEM.png, below the subfolders that it had in its own folder."""

    def __init__(self, path: Path, coding: MaskCoding) -> None:
        if path.is_file():
            raise InputError(f"--masks {path}: this is a file. Name a folder.")
        self.path, self.coding, self._taken = path, coding, set[str]()
        if not path.exists():
            make_private(path)

    def _name(self, example: Example) -> str:
        content = example.item.content
        given = PurePosixPath(
            (content.name if isinstance(content, ImageFile) else example.item.name).replace("\\", "/")
        )
        is_below = not (given.is_absolute() or ".." in given.parts or ":" in str(given))
        stem = without_extension(str(given) if is_below else given.name) or "image"
        name, number = stem, 1
        while name.casefold() in self._taken:
            number += 1
            name = f"{stem}-{number}"
        self._taken.add(name.casefold())
        return f"{name}.png"

    def _save(self, picture: Image.Image, *parts: str) -> Path:
        content, about, path = io.BytesIO(), PngImagePlugin.PngInfo(), self.path.joinpath(*parts)
        about.add_text("Software", PREDICTED_BY_US)
        picture.save(content, "png", pnginfo=about)
        with output_file(path, PREDICTED_MASK) as file:
            file.write(content.getvalue())
        return path

    def _save_each(self, masks: NDArray[np.bool_], folder: str, name: str) -> None:
        if len(masks) == 1:
            self._save(_label_picture(masks, self.coding), folder, name)
            return
        for structure, mask in zip(self.coding.structures, masks, strict=True):
            self._save(Image.fromarray(mask.astype(np.uint8) * WHITE), folder, file_stem(structure), name)

    def write(self, example: Example, masks: NDArray[np.bool_], outer: NDArray[np.bool_], doubt: planes.Planes) -> str:
        """Returns the mask's path."""
        name = self._name(example)
        path = self._save(_label_picture(masks, self.coding), name)
        self._save(Image.fromarray(np.rint(WHITE * doubt).astype(np.uint8)), DOUBT, name)
        self._save_each(outer, OUTER, name)
        if self.coding.overlapping:
            self._save_each(masks, STRUCTURES, name)
        return str(path)

    def forget(self, example: Example) -> None:
        """An image with no prediction must not seem to have the one of an earlier call."""
        name = self._name(example)
        of_each = [f"{kind}/{file_stem(own)}" for kind in (OUTER, STRUCTURES) for own in self.coding.structures]
        for folder in ("", DOUBT, OUTER, *of_each):
            with suppress(OSError):
                if PREDICTED_MASK.matches(self.path / folder / name):
                    (self.path / folder / name).unlink()


def on_own_grids(
    outputs: Answers, examples: Sequence[Example], description: ModelDescription, folder: MaskFolder | None
) -> dict[str, Any]:
    """The answers that the model's frame cannot give. With a `folder`, each example's masks are written."""
    coding, decoding = description.masks, description.decoding
    assert coding is not None
    sizes = np.array([example.size for example in examples])
    sides = np.ones((len(examples), 2))
    if description.scale_column or decoding.reads_spacing:
        scales = None if decoding.reads_spacing else np.array([example.item.scale for example in examples])
        sides = file_pixel_sides(sizes, np.array([example.extent for example in examples]), scales, description.unit)
    margins, reaches = np.split(np.asarray(description.rules.conformal), [len(coding.structures)])
    pixels, measured, paths = [], [], []
    for example, framed, (across, down) in zip(examples, outputs["log_odds"], sides.tolist(), strict=True):
        log_odds = planes.on_own_grid(framed, example.size, decoding.resize == "pad")
        masks = planes.drawn(log_odds, coding.overlapping)
        pixels.append(masks.sum(axis=(1, 2)))
        measured.append(measured_with_spread(masks, log_odds, (down, across), description.measures))
        if folder:
            paths.append(
                folder.write(example, masks, masks | (log_odds > -margins[:, None, None]), planes.doubt(log_odds))
            )
    values, spreads = np.swapaxes(np.array(measured), 0, 1)
    mean, std = corrected(values, spreads, description.corrections)
    reach = reaches.reshape(mean.shape[1:]) * std
    measures = {
        "measures": mean,
        "measures_std": std,
        "measures_low": (mean - reach).clip(0),
        "measures_high": mean + reach,
    }
    return measures | {"pixels": np.array(pixels)} | ({"mask_path": np.array(paths, object)} if folder else {})
