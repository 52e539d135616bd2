"""One volume of masks: its codes, and its structures on its scan's grid."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from analysis.masks.overlap import bounding_box, connected_parts
from analysis.masks.planes import slabs
from search_spaces.mask_coding import PREDICTED_BY_US
from study.data.images.decoding import Decoding
from study.data.images.files import ImageFile
from study.data.masks.pictures import MOST_LESIONS_CHECKED, MOST_SURVEYED, Survey, Tally
from study.data.volumes.grid import Grid, Turn
from study.data.volumes.volume import TWO_ORIENTATIONS

LOWEST_CODE, HIGHEST_CODE = -(2**7), 2**15 - 1 - 2**7
WHOLE = 0.01  # the most by which a header's scaling moves a code


class MaskVolume(NamedTuple):
    codes: NDArray[np.int16]  # upright
    grid: Grid
    is_ours: bool  # `study predict` wrote it


def read_mask_volume(file: ImageFile, orientation: str | None) -> MaskVolume:
    """Raises if it cannot."""
    from study.data.volumes.reading import read_volume

    volume = read_volume(file, Decoding(1, 1, orientation=orientation))
    if volume.doubt == TWO_ORIENTATIONS and not orientation:
        raise ValueError(f"{TWO_ORIENTATIONS}; mend its header, or set data.orientation to sform or qform")
    if volume.values.ndim > 3:
        raise ValueError("it has colours or layers; give each structure a value, or a file of its own")
    turn = Turn.of(volume)
    codes = np.empty(turn.grid.shape, np.int16)
    for level, plane in enumerate(turn.upright(volume.values)):
        whole = np.rint(plane)
        if not (np.abs(plane - whole).max() <= WHOLE and whole.min() >= LOWEST_CODE and whole.max() <= HIGHEST_CODE):
            raise ValueError(
                "its values are those of a scan or of probabilities; give a whole number for each structure"
            )
        codes[level] = whole
    return MaskVolume(codes, turn.grid, PREDICTED_BY_US in str(volume.header["descrip"] if volume.header else ""))


def count_codes(codes: NDArray[np.int16]) -> dict[int, int]:
    parts = (codes[slab].ravel() - LOWEST_CODE for slab in slabs(codes[None]))
    counts = np.sum([np.bincount(part, minlength=HIGHEST_CODE - LOWEST_CODE + 1) for part in parts], axis=0)
    return {int(place) + LOWEST_CODE: int(counts[place]) for place in np.flatnonzero(counts)}


def survey_volume(volume: MaskVolume) -> Survey:
    """Its formats lose nothing, so every voxel counts as solid."""
    codes, counts = volume.codes, count_codes(volume.codes)
    faces = np.concatenate([codes.take([0, -1], axis).ravel() for axis in range(3)])
    on_border = count_codes(faces)
    commonest = sorted(counts, key=lambda code: -counts[code])[:MOST_SURVEYED]
    tallies = {code: Tally(counts[code], counts[code], on_border.get(code, 0), counts[code]) for code in commonest}
    numbers = [code for code in counts if code]

    def parts(mask: NDArray[np.bool_]) -> int:
        return connected_parts(mask[bounding_box(mask)])[1]

    numbers_parts = numbers == list(range(1, len(numbers) + 1)) and all(
        parts(codes == number) == 1 for number in numbers[:MOST_LESIONS_CHECKED]
    )
    parts_touch = numbers_parts and len(numbers) > 1 and parts(codes != 0) < len(numbers)
    return Survey(tallies, {}, False, numbers_parts, parts_touch, volume.is_ours)


def on_grid(volume: MaskVolume, scan: Grid) -> NDArray[np.int16]:
    """By each voxel's place in the patient."""
    own = volume.grid
    if own.coincides_with(scan):
        return volume.codes
    if own.shape == scan.shape:  # most likely it was saved with another header than its scan's
        raise ValueError(
            f"it has its scan's shape and lies elsewhere, with {own.in_words()} against {scan.in_words()}; save it "
            "with its scan's header"
        )
    if not (own.is_placed and scan.is_placed and own.covers(scan)):
        raise ValueError(
            f"it does not cover its scan, as it has {own.in_words()} and the scan {scan.in_words()}; save it on the "
            "scan's grid"
        )
    return scan.taking(volume.codes, own)


def segment_on_grid(mask: NDArray[np.bool_], own: Grid, scan: Grid) -> NDArray[np.bool_]:
    """A SEG leaves out its empty slices, so it need only lie within its scan."""
    if not (scan.is_placed and scan.covers(own)):
        raise ValueError(f"it lies outside its scan, as it has {own.in_words()} and the scan {scan.in_words()}")
    return scan.taking(mask.view(np.uint8), own, beyond=0).view(bool)
