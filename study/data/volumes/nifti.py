"""NIfTI-1 and NIfTI-2 files, and pairs of .hdr and .img, which may be Analyze's."""

import gzip
import math
import zlib
from contextlib import ExitStack
from typing import IO, Any

import nibabel
import numpy as np
from nibabel import orientations
from nibabel.fileholders import FileHolder
from numpy.lib.recfunctions import structured_to_unstructured

from analysis.predictions import Floats
from study.data.images.files import ImageFile
from study.data.volumes.volume import NO_ORIENTATION, TWO_ORIENTATIONS, Volume, check_claim, refuse_several

_DAMAGE = (EOFError, OSError, zlib.error, nibabel.wrapstruct.WrapStructError, nibabel.spatialimages.HeaderDataError)
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}


def read_nifti(file: ImageFile, form: str | None) -> Volume:
    """`form` names the one of the header's two orientations to trust, where it has both."""
    try:
        with ExitStack() as stack:
            header, voxels = (_opened(part, stack) for part in (file, file.voxel_file or file))
            image = _image(header, voxels, is_pair=file.voxel_file is not None)
            values = _values(image, (file.voxel_file or file).size)
            voxels.read(1)  # gzip checks its sum at the end
    except _DAMAGE as error:
        raise ValueError(f"it is cut short, damaged or no NIfTI file ({str(error).splitlines()[0]})") from None
    axes, doubt = _axes(image, form)
    return Volume(values, axes, doubt=doubt)


def _opened(file: ImageFile, stack: ExitStack) -> Any:
    stream = stack.enter_context(file.open())
    is_packed = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    return gzip.GzipFile(fileobj=stream) if is_packed else stream


def _image(header: IO[bytes], voxels: IO[bytes], is_pair: bool) -> Any:
    start = header.read(nibabel.Nifti2Header.sizeof_hdr)
    header.seek(0)
    is_second = nibabel.Nifti2Header.may_contain_header(start)
    if not is_pair:
        kind: Any = nibabel.Nifti2Image if is_second else nibabel.Nifti1Image
        return kind.from_file_map({"image": FileHolder(fileobj=voxels)}, mmap=False)  # type: ignore[arg-type]
    if is_second:
        kind = nibabel.Nifti2Pair
    elif nibabel.Nifti1Header.may_contain_header(start):
        kind = nibabel.Nifti1Pair
    else:
        kind = nibabel.AnalyzeImage
    holders = {"header": FileHolder(fileobj=header), "image": FileHolder(fileobj=voxels)}  # type: ignore[arg-type]
    return kind.from_file_map(holders, mmap=False)


def _values(image: Any, file_bytes: int) -> Any:
    """Slice by slice, as nibabel scales in float64."""
    shape, fields = image.shape, image.get_data_dtype().names
    check_claim(shape, file_bytes)
    if len(shape) < 3 or math.prod(shape[3:]) > 1:
        raise refuse_several(shape)
    if image.get_data_dtype().kind == "c":
        raise ValueError("its values are complex; save their magnitude")
    values = np.empty((shape[2], *shape[:2], *([3] if fields else [])), np.float32)
    for level in range(shape[2]):
        try:
            plane = np.asarray(image.dataobj[:, :, level]).reshape(shape[:2])
        except ValueError as error:  # nibabel's word for too few bytes
            raise EOFError(error) from None
        values[level] = structured_to_unstructured(plane)[..., :3] if fields else plane
    return np.moveaxis(values, 0, 2)


def _axes(image: Any, form: str | None) -> tuple[Floats, str]:
    header = image.header
    if not isinstance(header, nibabel.Nifti1Header):
        return image.affine[:3, :3], NO_ORIENTATION
    (qform, _), (sform, _) = header.get_qform(coded=True), header.get_sform(coded=True)
    affine, doubt = image.affine, ""
    if qform is None and sform is None:
        doubt = NO_ORIENTATION
    elif qform is not None and sform is not None:
        affine = qform if form == "qform" else sform
        are_finite = np.isfinite([qform, sform]).all()
        if not (are_finite and np.array_equal(*map(orientations.io_orientation, (qform, sform)))):
            doubt = TWO_ORIENTATIONS
    return affine[:3, :3] * _MILLIMETRES.get(header.get_xyzt_units()[0], 1), doubt
