"""A volume as a stack of 8-bit slices: turned to one orientation, windowed as a whole, and resampled."""

import numpy as np
from nibabel import orientations
from numpy.typing import NDArray

from analysis.predictions import Floats
from search_spaces.geometry import WHITE
from study.data.images import tiff
from study.data.images.decoding import NO_DATA, Decoded, Decoding, fit, is_dicom, shape_of
from study.data.images.files import ITK, NIFTI, PAIRS, ImageFile
from study.data.images.pixels import CLIPPED, to_image, valid_values, windowed
from study.data.volumes.itk import read_with_itk
from study.data.volumes.nifti import read_nifti
from study.data.volumes.series import read_series
from study.data.volumes.tiff_stack import read_tiff_stack
from study.data.volumes.volume import ALIKE, NO_ORIENTATION, Volume


def read_volume(file: ImageFile, decoding: Decoding) -> Volume:
    if file.slices:
        return read_series(file.slices, decoding)
    name = file.name.lower()
    if name.endswith(PAIRS) and not file.voxel_file:
        raise ValueError("it is a header, and no file of its name beside it holds the voxels")
    if name.endswith(ITK):
        return read_with_itk(file)
    if name.endswith((*NIFTI, *PAIRS)):
        return read_nifti(file, decoding.orientation)
    head = file.head()
    if is_dicom(head):  # first, as its preamble may be a TIFF header
        return read_series([file], decoding)
    if head.startswith(tiff.MARKS):
        return read_tiff_stack(file, decoding)
    raise ValueError("it is no NIfTI, NRRD or MHA file, DICOM series or TIFF stack, and data.slices asks for volumes")


def _even_weights(have: int, wanted: int) -> NDArray[np.float32]:
    """(wanted, have): a triangular filter, as wide as it takes to skip no slice."""
    centres = (np.arange(wanted) + 0.5) * have / wanted - 0.5
    weights = (1 - np.abs(np.arange(have) - centres[:, None]) / max(have / wanted, 1)).clip(0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _evenly_spaced(volume: Volume) -> Volume:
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
    return volume._replace(values=even, positions=None)


def _upright(volume: Volume) -> tuple[NDArray[np.floating], Floats]:
    """(slices, rows, columns): axial, from the feet up, as a radiologist looks at them. And width, height and depth."""
    affine = np.eye(4)
    affine[:3, :3] = volume.axes
    if not np.isfinite(affine).all() or not np.linalg.det(affine):
        raise ValueError("its header gives no orientation")
    turn = orientations.io_orientation(affine)
    values = np.swapaxes(orientations.apply_orientation(volume.values, turn), 0, 2)[:, ::-1, ::-1]
    return values, (np.linalg.norm(volume.axes, axis=0) * volume.values.shape[:3])[np.argsort(turn[:, 0])]


def slice_shape(file: ImageFile) -> tuple[int, ...]:
    return _upright(read_volume(file, Decoding(1, 1)))[0].shape[1:3]


def _window(volume: Volume, decoding: Decoding) -> tuple[float, float]:
    common = decoding.window or (decoding.measured_window if volume.is_ct is not False else None)
    if common:
        return common
    inside = valid_values(volume.values, without_fill=NO_DATA not in decoding.ignores)
    low, high = np.percentile(inside, [CLIPPED, 100 - CLIPPED], overwrite_input=True)
    return (low, high) if low < high else (inside.min(), inside.max())


def decode_volume(file: ImageFile, decoding: Decoding) -> Decoded:
    """The slices are stacked along the height axis, as the cache holds them. It takes about 9 bytes a voxel."""
    volume = _evenly_spaced(read_volume(file, decoding))
    values, (width, height, depth) = _upright(volume)
    if all(np.isnan(plane).all() for plane in values):
        raise ValueError("it has no voxel with a value")
    window = _window(volume, decoding)
    shown = np.empty(values.shape, np.float32)
    for level, plane in enumerate(values):
        outside = np.isnan(plane)  # a scanner's padding, or a mask's
        levels = windowed(np.where(outside, window[0], plane), window)
        shown[level] = np.where(outside, 0, WHITE - levels if volume.inverted else levels)
    resampled = np.tensordot(_even_weights(len(shown), decoding.slices), shown, 1)
    size = shape_of(width, height)
    slices = np.broadcast_arrays(*(fit(to_image(plane.clip(0, WHITE)), decoding, size) for plane in resampled))
    is_settled = volume.doubt == NO_ORIENTATION if decoding.orientation == ALIKE else bool(decoding.orientation)
    doubt = "" if is_settled else volume.doubt
    return Decoded(np.concatenate(slices, axis=1), size, (width, height, depth), volume.owner, doubt)
