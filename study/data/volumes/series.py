"""A DICOM series, or one file with several frames, ordered by PS3.3, C.7.6.2."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.predictions import Booleans, Floats
from study.data.images import dicom
from study.data.images.decoding import SPACING_CORRECTIONS, STACK_TAGS, Decoding
from study.data.images.dicom_codecs import stored_values
from study.data.images.files import ImageFile
from study.data.volumes.volume import LPS_TO_RAS, Volume, affine_of, check_claim, in_file_order

UNEVEN = 0.2  # of the usual distance between two slices, by which another may differ
MAX_FRAMES = 2**16

Frame = tuple[Any, int]  # a file's header, and the number of a frame in it


def read_series(files: Sequence[ImageFile], decoding: Decoding) -> Volume:
    files, headers = slices_among(files)
    _check_alike(headers, sum(file.size for file in files))
    frames = [(header, number) for header in headers for number in range(dicom.frames_of(header))]
    spacings = [dicom.pixel_spacing(*frame, corrected=SPACING_CORRECTIONS not in decoding.ignores) for frame in frames]
    spacing = spacings[0] or (1.0, 1.0)
    if STACK_TAGS not in decoding.ignores and not np.allclose([own or spacing for own in spacings], spacing, 0.02):
        raise ValueError("its slices differ in their pixel spacing")
    located = _places(frames, len(files), STACK_TAGS not in decoding.ignores)
    if located is None:
        depth = abs(_step_between_frames(headers[0]))
        volume = in_file_order(_values(files, np.arange(len(frames))), (*spacing, depth))
    else:
        places, directions = located
        if np.abs(directions - directions[0]).max() > 0.01:
            raise ValueError("its slices face different ways, as a localiser among them would")
        along_row, along_column = directions[0].reshape(2, 3)
        normal = np.cross(along_row, along_column)
        order = np.argsort(places @ normal)
        step, positions = _spacing_of_slices((places @ normal)[order], [frames[number] for number in order])
        axes = np.c_[normal * step, along_column * spacing[1], along_row * spacing[0]]
        volume = Volume(_values(files, np.argsort(order)), LPS_TO_RAS @ axes, positions=positions)
        if dicom.macro_of(headers[0], "PlanePositionSequence").get("ImagePositionPatient"):
            across = places[order[-1]] - places[order[0]]  # which a tilted gantry turns away from the normal
            steps = np.c_[across / (across @ normal) * step, axes[:, 1:]]
            volume = volume._replace(affine=affine_of(LPS_TO_RAS @ steps, LPS_TO_RAS @ places[order[0]]))
    first = headers[0]
    is_ct = dicom.is_ct(first) if first.get("Modality") else None
    measures = dicom.macro_of(first, "PixelMeasuresSequence")
    has_depth = located or measures.get("SpacingBetweenSlices") or measures.get("SliceThickness")
    return volume._replace(
        states_spacing=bool(spacings[0] and has_depth),
        inverted=dicom.is_inverted(first),
        is_ct=is_ct,
        owner=dicom.owner_of(first),
    )


def slices_among(files: Sequence[ImageFile]) -> tuple[list[ImageFile], list[Any]]:
    """The files and their headers, without a localiser, a dose or a segmentation that lies beside the slices."""
    read = []
    for file in files:
        try:
            with file.open() as stream:
                read.append((file, dicom.header_alone(stream)))
        except MemoryError:
            raise
        except Exception as error:  # pydicom has errors of many kinds
            raise ValueError(f"{file.name}: {error}") from None
    slices = [(file, header) for file, header in read if not dicom.accompanies_slices(header)] or read
    return [file for file, _ in slices], [header for _, header in slices]


def _check_alike(headers: Sequence[Any], file_bytes: int) -> None:
    series = {header.get("SeriesInstanceUID") for header in headers}
    if len(series) > 1:
        raise ValueError(f"the folder mixes {len(series)} series; give each a folder of its own")
    frames = sum(map(dicom.frames_of, headers))
    check_claim((frames, headers[0].Rows, headers[0].Columns), file_bytes)
    if frames > min(MAX_FRAMES, file_bytes):
        raise ValueError(f"it claims {frames:,} frames, which is past its size or the limit of {MAX_FRAMES:,}")
    if frames < 2:
        raise ValueError("it has one slice only")
    if len({(header.Rows, header.Columns, header.get("SamplesPerPixel")) for header in headers}) > 1:
        raise ValueError("its slices differ in size")
    if len(set(map(dicom.is_inverted, headers))) > 1:
        raise ValueError("some of its slices are negatives of the others")


def _step_between_frames(header: Any) -> float:
    measures = dicom.macro_of(header, "PixelMeasuresSequence")
    return float(measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 1)


def _places(frames: Sequence[Frame], files: int, follows_stacks: bool) -> tuple[Floats, Floats] | None:
    """Each frame's corner, and the directions of its rows and columns. None for one file that does not say."""
    header = frames[0][0]
    places = [dicom.macro_of(own, "PlanePositionSequence", n).get("ImagePositionPatient") for own, n in frames]
    directions = [
        dicom.macro_of(own, "PlaneOrientationSequence", n).get("ImageOrientationPatient") for own, n in frames
    ]
    are_located = all(places) and all(directions)
    if are_located and (files > 1 or header.get("PerFrameFunctionalGroupsSequence")):
        return np.array(places, float), np.array(directions, float)
    if files > 1:
        raise ValueError("a slice does not say where it lies, and files' names cannot order a series")
    # A dose grid (C.8.8.3.2) and a SPECT volume (C.8.4.15) place their frames along the normal of the first.
    detector = (header.get("DetectorInformationSequence") or [header])[0]
    direction, offsets = detector.get("ImageOrientationPatient"), header.get("GridFrameOffsetVector")
    if not (follows_stacks and direction and (offsets or header.get("SpacingBetweenSlices"))):
        return None
    depths = np.array(offsets, float) if offsets else np.arange(len(frames)) * _step_between_frames(header)
    if len(depths) != len(frames):
        raise ValueError(f"it places {len(depths)} frames, and has {len(frames)}")
    cosines = np.array(direction, float)
    return np.outer(depths, np.cross(cosines[:3], cosines[3:])), np.tile(cosines, (len(frames), 1))


def _spacing_of_slices(depths: Floats, frames: Sequence[Frame]) -> tuple[float, Floats | None]:
    """The mean depth of a slice, and if the slices are uneven, each one's position."""
    steps = np.diff(depths)
    if steps.min() < 1e-3:
        raise ValueError("two of its slices lie in one place, as copies, echoes or phases would")
    usual = np.quantile(steps, 0.5, method="lower")
    if np.abs(steps - usual).max() <= UNEVEN * usual:
        return float(steps.mean()), None
    measures = (dicom.macro_of(header, "PixelMeasuresSequence", number) for header, number in frames)
    gaps = _gaps(steps, np.array([float(own.get("SliceThickness") or 0) for own in measures]))
    if gaps.any():
        worst = np.where(gaps, steps, 0).argmax()
        raise ValueError(
            f"the series has a gap: its slices are {usual:.3g} mm apart, but {steps[worst]:.3g} mm after slice "
            f"{worst + 1}"
        )
    return float(steps.sum() + (steps[0] + steps[-1]) / 2) / len(depths), depths


def _gaps(steps: Floats, thicknesses: Floats) -> Booleans:
    """The steps where a slice is missing: those that neither the slices' thickness nor a run of like steps explains."""
    explained = np.maximum(np.maximum(thicknesses[:-1], thicknesses[1:]), np.quantile(steps, 0.25, method="lower"))
    if len(steps) >= 3:
        runs = np.lib.stride_tricks.sliding_window_view(steps, 3)
        even = np.where(np.ptp(runs, axis=1) <= UNEVEN * runs.min(axis=1), runs.max(axis=1), 0)
        # The step from one run to the next is explained by the wider of the two.
        nearby = np.lib.stride_tricks.sliding_window_view(np.pad(even, 3), 5).max(axis=1)
        explained = np.maximum(explained, nearby)
    return steps > (1 + UNEVEN) * explained


def _values(files: Sequence[ImageFile], levels: NDArray[np.intp]) -> NDArray[np.float32]:
    """`levels` has the place of each frame in the result. One file's pixels are in memory at a time."""
    values, remaining = None, iter(levels)
    for file in files:
        try:
            with file.open() as stream:
                header = dicom.image_header(stream)
            stored = stored_values(header)
        except MemoryError:
            raise
        except Exception as error:  # pydicom has errors of many kinds
            raise ValueError(f"{file.name}: {error}") from None
        for number in range(dicom.frames_of(header)):
            plane = dicom.frame_values(stored[number] if dicom.frames_of(header) > 1 else stored, header, number)
            if values is None:
                values = np.empty((len(levels), *plane.shape), np.float32)
            values[next(remaining)] = plane
    return np.asarray(values)
