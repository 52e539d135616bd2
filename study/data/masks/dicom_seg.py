"""DICOM SEG files, by highdicom."""

import io
import warnings
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search_spaces.common.errors import InputError, cause_of
from search_spaces.mask_coding import PREDICTED_BY_US
from study.data.images.files import ImageFile
from study.data.volumes.grid import Grid, Turn
from study.data.volumes.volume import LPS_TO_RAS, Volume, affine_of, check_claim

EXTRA = "DICOM SEG needs an extra. In the checkout, run: pip install '.[seg]'"
MOST_LABEL_CHARACTERS = 64
# The attributes of a patient and a study that a SEG must have, if only as blanks. Anonymisers remove them.
_MAY_BE_BLANK = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
)


def _highdicom() -> Any:
    try:
        import highdicom
    except ImportError:
        raise InputError(f"{EXTRA}.") from None
    return highdicom


def _header(file: ImageFile) -> Any:
    from study.data.images import dicom

    try:
        with file.open() as stream:
            return dicom.header_alone(stream)
    except Exception as error:  # pydicom has errors of many kinds
        raise InputError(f"{file.name}: {cause_of(error)}.") from None


def series_of(scan: ImageFile) -> str:
    from study.data.images import dicom

    headers = map(_header, scan.slices or [scan])
    return str(next(header for header in headers if not dicom.accompanies_slices(header)).SeriesInstanceUID)


def referenced_series(file: ImageFile) -> str:
    """Empty if it names none."""
    return str((_header(file).get("ReferencedSeriesSequence") or [{}])[0].get("SeriesInstanceUID") or "")


def _labels(header: Any) -> dict[int, str]:
    segments = (own for own in header.get("SegmentSequence") or () if own.get("SegmentNumber"))  # 0 is the background
    return {int(own.SegmentNumber): str(own.get("SegmentLabel") or own.SegmentNumber) for own in segments}


def segment_labels(file: ImageFile) -> tuple[str, ...]:
    return tuple(_labels(_header(file)).values())


def read_segments(file: ImageFile) -> Iterator[tuple[str, NDArray[np.bool_], Grid]]:
    """Each one's label, and its upright mask on a grid that spans only the slices that the file has."""
    highdicom, header = _highdicom(), _header(file)
    check_claim((int(header.get("NumberOfFrames") or 1), header.Rows, header.Columns // 8 + 1), file.size)
    with warnings.catch_warnings(action="ignore"):
        segmentation = highdicom.seg.segread(io.BytesIO(file.read()))
        geometry = segmentation.get_volume_geometry()
    if geometry is None:
        raise ValueError("its frames are not evenly spaced; convert it to NIfTI")
    check_claim(geometry.spatial_shape, 2**62)
    for number, label in _labels(header).items():
        read = segmentation.get_volume(segment_numbers=[number])
        axes = LPS_TO_RAS @ read.affine[:3, :3]
        volume = Volume(read.array[..., 0] > 0.5, axes, affine=affine_of(axes, LPS_TO_RAS @ read.affine[:3, 3]))
        turn = Turn.of(volume)
        yield label, turn.upright(volume.values), turn.grid


def segmentation_bytes(series: ImageFile, masks: NDArray[np.bool_], grid: Grid, names: Sequence[str]) -> bytes:
    """Of upright masks that lie on that grid, as a SEG with a frame for each of the series' slices."""
    from study.data.volumes.series import slices_among

    highdicom, (_, headers) = _highdicom(), slices_among(series.slices)
    frames = np.empty((len(headers), headers[0].Rows, headers[0].Columns, len(masks)), np.uint8)
    for frame, header in zip(frames, headers, strict=True):
        along_row, along_column = np.reshape(np.array(header.ImageOrientationPatient, float), (2, 3))
        down, across = map(float, header.PixelSpacing)
        axes = LPS_TO_RAS @ np.c_[np.cross(along_row, along_column), along_column * down, along_row * across]
        affine = affine_of(axes, LPS_TO_RAS @ np.array(header.ImagePositionPatient, float))
        plane = Grid((1, *frame.shape[:2]), np.array([1.0, down, across]), affine, is_placed=True)
        for structure, mask in enumerate(masks):
            frame[..., structure] = plane.taking(mask.view(np.uint8), grid)[0]
        for name in _MAY_BE_BLANK:
            header.setdefault(name, None)
    tissue, own_version = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue"), version("uq-study")
    family = highdicom.sr.CodedConcept("123110", "DCM", "Artificial Intelligence")
    algorithm = highdicom.AlgorithmIdentificationSequence("uq-study", family, own_version)
    labels = [name.replace("\\", "/")[:MOST_LABEL_CHARACTERS] for name in names]
    with warnings.catch_warnings(action="ignore"):
        segmentation = highdicom.seg.Segmentation(
            source_images=headers,
            pixel_array=frames,
            segmentation_type="BINARY",
            segment_descriptions=[
                highdicom.seg.SegmentDescription(number, label, tissue, tissue, "AUTOMATIC", algorithm)
                for number, label in enumerate(labels, start=1)
            ],
            series_instance_uid=highdicom.UID(),
            series_number=100,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer="uq-study",
            manufacturer_model_name=PREDICTED_BY_US,
            software_versions=own_version,
            device_serial_number="0",
            specific_character_set="ISO_IR 192",
        )
    segmentation.preamble, content = PREDICTED_BY_US.encode().ljust(128, b"\0"), io.BytesIO()
    segmentation.save_as(content)
    return content.getvalue()
