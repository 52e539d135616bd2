"""Predicted masks as files: a picture for an image, and for a scan a NIfTI file on its own grid."""

import gzip
import io
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from analysis.formats import file_stem
from analysis.masks import planes
from search_spaces.common.errors import InputError, cause_of
from search_spaces.common.files import make_private
from search_spaces.common.outputs import OutputKind, check_output, head_of, output_file
from search_spaces.geometry import WHITE
from search_spaces.mask_coding import PREDICTED_BY_US, MaskCoding, channels_of
from study.data.images.files import ImageFile, without_extension
from study.data.masks.dicom_seg import segmentation_bytes
from study.serving.examples import Example

DOUBT, OUTER, STRUCTURES, SEG = "doubt", "outer", "structures", "dicom-seg"  # the subfolders
Mask = NDArray[np.bool_]


class NoSegWarning(UserWarning):
    """A series' mask was written as NIfTI alone."""


def _is_ours(path: Path) -> bool:
    if path.name.endswith(".gz"):
        with suppress(OSError, EOFError), gzip.open(path) as file:
            return PREDICTED_BY_US.encode() in file.read(1024)
    return PREDICTED_BY_US.encode() in head_of(path)[:1024]


PREDICTED_MASK = OutputKind("a mask from `study predict`", _is_ours, private=True, one_of_many=True)


def _codes(masks: Mask, coding: MaskCoding) -> NDArray[np.integer]:
    """The values of the training masks. Where structures overlap, the smaller lies on top."""
    background, *codes = coding.written
    values = np.full(masks.shape[1:], background, np.result_type(*map(np.min_scalar_type, coding.written)))
    for structure in np.argsort([-np.count_nonzero(mask) for mask in masks], kind="stable"):
        values[masks[structure]] = codes[structure]
    return values


def _png_bytes(values: NDArray[Any], palette: dict[int, int]) -> bytes:
    if values.dtype.itemsize > 2:  # only colours have such codes
        distinct, places = np.unique(values, return_inverse=True)
        values = np.array([channels_of(code) for code in distinct.tolist()], np.uint8)[places]
    picture, content, about = Image.fromarray(values), io.BytesIO(), PngImagePlugin.PngInfo()
    if palette:
        picture.putpalette([value for place in range(256) for value in channels_of(palette.get(place, 0))])
    about.add_text("Software", PREDICTED_BY_US)
    picture.save(content, "png", pnginfo=about)
    return content.getvalue()


class MaskFolder:
    """Each input gets STEM.png or STEM.nii.gz, below the subfolders that it had in its own folder."""

    def __init__(self, path: Path, coding: MaskCoding) -> None:
        if path.is_file():
            raise InputError(f"--masks {path}: this is a file. Name a folder.")
        self.path, self.coding, self._taken = path, coding, set[str]()
        if not path.exists():
            make_private(path)

    def _stem(self, example: Example) -> str:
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
        return name

    def _save(self, content: bytes, *parts: str) -> Path:
        with output_file(self.path.joinpath(*parts), PREDICTED_MASK) as file:
            file.write(content)
        return self.path.joinpath(*parts)

    def _save_map(self, example: Example, values: NDArray[Any], *parts: str, are_codes: bool = False) -> Path:
        """The last of the parts is the stem."""
        (*folders, stem), scan = parts, example.scan
        if scan:
            from study.data.volumes.nifti import nifti_bytes  # nibabel is slow to import

            content = nifti_bytes(scan.turn.as_stored(values), scan.turn.stored_affine, scan.header)
            return self._save(content, *folders, f"{stem}.nii.gz")
        return self._save(_png_bytes(values, self.coding.written_palette if are_codes else {}), *folders, f"{stem}.png")

    def _save_each(self, example: Example, masks: Iterable[Mask], folder: str, stem: str) -> None:
        for structure, mask in zip(self.coding.structures, masks, strict=True):
            if len(self.coding.structures) == 1:
                self._save_map(example, _codes(mask[None], self.coding), folder, stem, are_codes=True)
            else:
                values = mask.view(np.uint8) * np.uint8(1 if example.scan else WHITE)
                self._save_map(example, values, folder, file_stem(structure), stem)

    def write_doubts(self, example: Example, masks: Mask, log_odds: planes.Planes, margins: Sequence[float]) -> str:
        """The map of doubt, and the outer masks. Returns the example's stem."""
        stem, doubt = self._stem(example), planes.doubt(log_odds)
        check_output(
            self.path / f"{stem}{'.nii.gz' if example.scan else '.png'}", PREDICTED_MASK
        )  # before any is written
        self._save_map(example, np.rint(np.multiply(doubt, WHITE, out=doubt), out=doubt).astype(np.uint8), DOUBT, stem)
        outer = (mask | (odds > -margin) for mask, odds, margin in zip(masks, log_odds, margins, strict=True))
        self._save_each(example, outer, OUTER, stem)
        return stem

    def write_masks(self, example: Example, stem: str, masks: Mask) -> str:
        """Returns the path of the file that has them all."""
        path = self._save_map(example, _codes(masks, self.coding), stem, are_codes=True)
        if self.coding.overlapping:
            self._save_each(example, masks, STRUCTURES, stem)
        if example.scan:
            self._write_seg(example, masks, stem)
        return str(path)

    def _write_seg(self, example: Example, masks: Mask, stem: str) -> None:
        file: Any = example.item.content
        series = file.sequences[0][1] if file.sequences else file
        self._remove(SEG, f"{stem}.dcm")
        if not series.slices:
            return
        try:
            content = segmentation_bytes(series, masks, example.scan.turn.grid, self.coding.structures)
        except Exception as error:  # highdicom objects to a sloppy header in many ways
            warnings.warn(f"a series got no DICOM SEG beside its NIfTI: {cause_of(error)}", NoSegWarning, stacklevel=2)
            return
        self._save(content, SEG, f"{stem}.dcm")

    def _remove(self, *parts: str) -> None:
        with suppress(OSError):
            if PREDICTED_MASK.matches(self.path.joinpath(*parts)):
                self.path.joinpath(*parts).unlink()

    def forget(self, example: Example) -> None:
        """An image with no prediction must not seem to have the one of an earlier call."""
        stem = self._stem(example)
        of_each = [f"{kind}/{file_stem(own)}" for kind in (OUTER, STRUCTURES) for own in self.coding.structures]
        for folder in ("", DOUBT, OUTER, SEG, *of_each):
            for extension in (".png", ".nii.gz", ".dcm"):
                self._remove(folder, stem + extension)
