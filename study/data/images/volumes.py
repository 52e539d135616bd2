"""A volume as a stack of 8-bit slices: turned to one orientation, windowed as a whole, and resampled."""

import gzip
import io
import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import nibabel
import numpy as np
import tifffile
from nibabel import orientations
from numpy.typing import NDArray

from analysis.predictions import Floats
from search_spaces.geometry import WHITE
from study.data.images import dicom
from study.data.images.decoding import Decoded, Decoding, fit, is_dicom
from study.data.images.dicom_codecs import stored_values
from study.data.images.index import ImageFile
from study.data.images.pixels import to_image, windowed

MAX_VOXELS = 2**28  # 512 x 512 x 1,024
CLIPPED = 0.1  # percent of the voxels at either end, if no window is given
UNEVEN = 0.2  # of the usual distance between two slices, by which another may differ
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0])


class Volume(NamedTuple):
    values: NDArray[Any]  # three axes, and then any colours
    axes: Floats  # (3, 3): the step along each of them, as a column of millimetres to the right, the front and the head
    inverted: bool = False


def _in_file_order(frames: NDArray[Any], spacing: Sequence[float] = (1, 1, 1)) -> Volume:
    """(frames, rows, columns) with no place in the body. They are shown as they are stored."""
    return Volume(frames, LPS_TO_RAS @ np.diag(spacing)[:, ::-1])


def _check_voxels(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_VOXELS:
        raise ValueError(f"{' x '.join(map(str, shape))} voxels is past the limit of {MAX_VOXELS:,}")


def _nifti(raw: bytes) -> Volume:
    stream: Any = gzip.GzipFile(fileobj=io.BytesIO(raw)) if raw.startswith(b"\x1f\x8b") else io.BytesIO(raw)
    try:
        second = nibabel.Nifti2Header.may_contain_header(stream.read(nibabel.Nifti2Header.sizeof_hdr))
        stream.seek(0)
        image: Any = (nibabel.Nifti2Image if second else nibabel.Nifti1Image).from_stream(stream)
        _check_voxels(image.shape)
        if len(image.shape) < 3 or math.prod(image.shape[3:]) > 1:
            raise ValueError(f"it has the shape {image.shape}; save the one volume that you mean as a file of its own")
        values = image.get_fdata(dtype=np.float32).reshape(image.shape[:3])
        stream.read(1)  # gzip checks its sum at the end
    except (
        EOFError,
        OSError,
        zlib.error,
        nibabel.wrapstruct.WrapStructError,
        nibabel.spatialimages.HeaderDataError,
    ) as error:
        raise ValueError(f"it is cut short, damaged or no NIfTI file ({str(error).splitlines()[0]})") from None
    return Volume(
        values, image.affine[:3, :3] * {"meter": 1e3, "micron": 1e-3}.get(image.header.get_xyzt_units()[0], 1)
    )


def _tiff(raw: bytes) -> Volume:
    with tifffile.TiffFile(io.BytesIO(raw)) as file:
        first = file.pages.first
        _check_voxels((len(file.pages), *first.shape))
        if any(len(series.axes.replace("S", "")) > 3 for series in file.series):
            raise ValueError(
                f"it has the axes {file.series[0].axes}; save the one volume that you mean as a file of its own"
            )
        values = file.asarray(key=range(len(file.pages)))
    if values.ndim != (4 if first.samplesperpixel == 3 else 3):
        raise ValueError("it is not a stack of grey or RGB pages")
    return _in_file_order(values)


def _dicom(files: Sequence[ImageFile]) -> Volume:
    headers, voxels = [], 0
    for file in files:
        try:
            header = dicom.image_header(file.read())
        except Exception as error:  # pydicom has errors of many kinds
            raise ValueError(f"{file.name}: {error}") from None
        headers.append(header)
        voxels += header.Rows * header.Columns * int(header.get("NumberOfFrames") or 1)
        _check_voxels([voxels])
    series = {header.get("SeriesInstanceUID") for header in headers}
    if len(series) > 1:
        raise ValueError(f"the folder mixes {len(series)} series; give each a folder of its own")
    frames = [(header, number) for header in headers for number in range(int(header.get("NumberOfFrames") or 1))]
    if len(frames) < 2 or len({(header.Rows, header.Columns) for header in headers}) > 1:
        raise ValueError("it has one slice only" if len(frames) < 2 else "its slices differ in size")
    stored = {
        id(header): stored_values(header)[None if int(header.get("NumberOfFrames") or 1) == 1 else ...]
        for header in headers
    }
    values = np.stack([dicom.frame_values(stored[id(header)][number], header, number) for header, number in frames])
    places, directions = (
        [dicom.macro_of(header, sequence, number).get(name) for header, number in frames]
        for sequence, name in (
            ("PlanePositionSequence", "ImagePositionPatient"),
            ("PlaneOrientationSequence", "ImageOrientationPatient"),
        )
    )
    spacing, inverted = (
        dicom.pixel_spacing(headers[0]) or (1.0, 1.0),
        dicom.is_inverted(headers[0]),
    )
    if len(files) == 1 and not (headers[0].get("PerFrameFunctionalGroupsSequence") and all(places) and all(directions)):
        measures = dicom.macro_of(headers[0], "PixelMeasuresSequence")
        depth = abs(float(measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 1))
        return _in_file_order(values, (*spacing, depth))._replace(inverted=inverted)
    if not (all(places) and all(directions)):
        raise ValueError("a slice does not say where it lies, and files' names cannot order a series")
    order, axes = _geometry(np.array(places, float), np.array(directions, float), spacing)
    return Volume(values[order], LPS_TO_RAS @ axes, inverted)


def _geometry(places: Floats, directions: Floats, spacing: tuple[float, float]) -> tuple[NDArray[np.intp], Floats]:
    """The slices' order along their normal, and the steps between slices, rows and columns (PS3.3, C.7.6.2)."""
    if np.abs(directions - directions[0]).max() > 0.01:
        raise ValueError("its slices face different ways, as a localiser among them would")
    along_row, along_column = directions[0].reshape(2, 3)
    normal = np.cross(along_row, along_column)
    depths = places @ normal
    order = np.argsort(depths)
    steps = np.diff(depths[order])
    if steps.min() < 1e-3:
        raise ValueError("two of its slices lie in one place, as copies, echoes or phases would")
    usual = np.quantile(steps, 0.5, method="lower")
    worst = np.abs(steps - usual).argmax()
    if abs(steps[worst] - usual) > UNEVEN * usual:
        raise ValueError(
            f"the series has a gap: its slices are {usual:.3g} mm apart, but {steps[worst]:.3g} mm after slice "
            f"{worst + 1}"
        )
    return order, np.c_[normal * steps.mean(), along_column * spacing[1], along_row * spacing[0]]


def _read(file: ImageFile) -> Volume:
    if file.slices:
        return _dicom(file.slices)
    raw = file.read()
    if file.name.lower().endswith((".nii", ".nii.gz")):
        return _nifti(raw)
    if raw.startswith((b"II", b"MM")):
        return _tiff(raw)
    if is_dicom(raw):
        return _dicom([file])
    raise ValueError("it is no NIfTI file, DICOM series or TIFF stack, and data.slices asks for volumes")


def _depth_weights(have: int, wanted: int) -> NDArray[np.float32]:
    """(wanted, have): a triangular filter, as wide as it takes to skip no slice."""
    centres = (np.arange(wanted) + 0.5) * have / wanted - 0.5
    weights = (1 - np.abs(np.arange(have) - centres[:, None]) / max(have / wanted, 1)).clip(0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _upright(volume: Volume) -> tuple[NDArray[Any], Floats]:
    """(slices, rows, columns): axial, from the feet up, as a radiologist looks at them. And width, height and depth."""
    affine = np.eye(4)
    affine[:3, :3] = volume.axes
    if not np.isfinite(affine).all() or not np.linalg.det(affine):
        raise ValueError("its header gives no orientation")
    turn = orientations.io_orientation(affine)
    values = np.swapaxes(orientations.apply_orientation(volume.values, turn), 0, 2)[:, ::-1, ::-1]
    return values, (np.linalg.norm(volume.axes, axis=0) * volume.values.shape[:3])[np.argsort(turn[:, 0])]


def slice_shape(file: ImageFile) -> tuple[int, ...]:
    return _upright(_read(file))[0].shape[1:3]


def decode_volume(file: ImageFile, decoding: Decoding) -> Decoded:
    """The slices are stacked along the height axis, as the cache holds them."""
    volume = _read(file)
    values, (width, height, depth) = _upright(volume)
    outside = np.isnan(values)  # a scanner's padding, or a mask's
    if outside.all():
        raise ValueError("it has no voxel with a value")
    window = decoding.window
    if window is None:
        inside = values[~outside]
        low, high = np.percentile(inside, [CLIPPED, 100 - CLIPPED])
        window = (low, high) if low < high else (inside.min(), inside.max())
    shown = windowed(np.where(outside, window[0], values), window)
    shown = np.ascontiguousarray(np.where(outside, 0, WHITE - shown if volume.inverted else shown), np.float32)
    resampled = np.tensordot(_depth_weights(len(shown), decoding.slices), shown, 1)
    size = (round(1000 * width / max(width, height)) or 1, round(1000 * height / max(width, height)) or 1)
    slices = np.broadcast_arrays(*(fit(to_image(plane.clip(0, WHITE)), decoding, size) for plane in resampled))
    return Decoded(np.concatenate(slices, axis=1), size, (width, height, depth))
