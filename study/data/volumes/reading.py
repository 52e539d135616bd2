"""A file of any format as a volume."""

import numpy as np

from study.data.images import tiff
from study.data.images.decoding import Decoding, is_dicom
from study.data.images.files import ITK, NIFTI, PAIRS, ImageFile
from study.data.volumes.itk import read_with_itk
from study.data.volumes.nifti import read_nifti
from study.data.volumes.series import read_series
from study.data.volumes.tiff_stack import read_tiff_stack
from study.data.volumes.volume import ALIKE, NO_ORIENTATION, Volume, affine_of


def read_volume(file: ImageFile, decoding: Decoding) -> Volume:
    if file.slices:
        return read_series(file.slices, decoding)
    name = file.name.lower()
    if name.endswith(PAIRS) and not file.voxel_file:
        raise ValueError("it is a header, and no file of its name beside it holds the voxels")
    if name.endswith(ITK):
        return read_with_itk(file)
    if name.endswith((*NIFTI, *PAIRS)):
        return read_nifti(file, decoding.orientation, takes_sequences=decoding.scan is not None)
    head = file.head()
    if is_dicom(head):  # first, as its preamble may be a TIFF header
        return read_series([file], decoding)
    if head.startswith(tiff.MARKS):
        return read_tiff_stack(file, decoding)
    raise ValueError("it is no NIfTI, NRRD or MHA file, DICOM series or TIFF stack, and the study takes volumes")


def evenly_spaced(volume: Volume) -> Volume:
    """Uneven slices, interpolated by their positions onto as many even ones over the same depth."""
    if volume.positions is None:
        return volume
    positions, values = volume.positions, volume.values
    step = np.linalg.norm(volume.axes[:, 0])
    wanted = positions[0] - (positions[1] - positions[0]) / 2 + step * (np.arange(len(positions)) + 0.5)
    # Each slice stands for the depth that is nearest to it, so that thin ones are averaged and none is skipped.
    widths = np.gradient(positions)
    weights = (1 - np.abs(positions - wanted[:, None]) / np.maximum(widths, step)).clip(0) * np.minimum(widths, step)
    even = np.empty_like(values)
    for level, own in enumerate(weights):
        near = np.flatnonzero(own)
        even[level] = np.tensordot(own[near] / own.sum(), values[near], 1)
    moved = affine_of(np.eye(3), [(wanted[0] - positions[0]) / step, 0, 0])
    return volume._replace(values=even, positions=None, affine=None if volume.affine is None else volume.affine @ moved)


def open_doubt(volume: Volume, decoding: Decoding) -> str:
    """About its orientation, unless the study has settled that."""
    is_settled = volume.doubt == NO_ORIENTATION if decoding.orientation == ALIKE else bool(decoding.orientation)
    return "" if is_settled else volume.doubt
