"""What every format's reader gives."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from analysis.predictions import Floats
from study.data.images.owner import Owner

MAX_VOXELS = 2**28  # 512 x 512 x 1,024
MAX_SEQUENCES = 8
MOST_COMPRESSION = 2000  # deflate reaches 1,032
FREE_BYTES = 2**24  # that any file may claim
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0])
NO_ORIENTATION = "its header states no orientation"
ALIKE = "alike"  # the orientation of a study in which no header states one
TWO_ORIENTATIONS = "its qform and its sform face different ways"


class Volume(NamedTuple):
    values: NDArray[Any]  # three axes, and then any colours or sequences. Padding is NaN.
    axes: Floats  # (3, 3): the step along each of them, as a column of millimetres to the right, the front and the head
    inverted: bool = False
    positions: Floats | None = None  # of the slices along the first axis, if they are unevenly spaced
    is_ct: bool | None = None  # None if the format cannot say
    doubt: str = ""  # about its orientation
    owner: Owner = Owner()
    affine: Floats | None = None  # (4, 4): from a voxel's index to its place in the patient, if the file states that
    header: Any = None  # of a NIfTI file
    states_spacing: bool = True  # along all three axes. What it does not state counts as 1 mm.


def in_file_order(frames: NDArray[Any], spacing: Sequence[float] = (1, 1, 1)) -> Volume:
    """(frames, rows, columns) with no place in the body. They are shown as they are stored."""
    return Volume(frames, LPS_TO_RAS @ np.diag(spacing)[:, ::-1])


def affine_of(axes: Floats, origin: Any) -> Floats:
    return np.vstack([np.c_[axes, origin], [0, 0, 0, 1]])


def has_air_or_fat(values: NDArray[Any]) -> bool:
    """Only DICOM says that it is a CT. In another format these tell, as MR and PET have no such negative values."""
    sample = values.ravel(order="K")[:: max(values.size // 10**6, 1)]
    return bool(((sample >= -1100) & (sample <= -50)).mean() > 0.02)


def check_claim(shape: Sequence[int], file_bytes: int) -> None:
    """Call it before memory is taken for the voxels that a header claims."""
    voxels, shown = math.prod(shape), " x ".join(map(str, shape))
    if voxels > MAX_VOXELS:
        raise ValueError(f"{shown} voxels is past the limit of {MAX_VOXELS:,}")
    if voxels > FREE_BYTES + MOST_COMPRESSION * file_bytes:
        raise ValueError(f"it is cut short or damaged: {file_bytes:,} bytes cannot hold {shown} voxels")


def refuse_several(shape: object) -> ValueError:
    return ValueError(f"it has the shape {shape}; save the one volume that you mean as a file of its own")
