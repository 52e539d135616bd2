"""NIfTI-1 and NIfTI-2 files, and pairs of .hdr and .img, which may be Analyze's."""

import gzip
import math
import zlib
from contextlib import ExitStack, suppress
from typing import IO, Any

import nibabel
import numpy as np
from nibabel import orientations
from nibabel.fileholders import FileHolder
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from analysis.predictions import Floats
from search_spaces.mask_coding import PREDICTED_BY_US
from study.data.images.files import ImageFile
from study.data.volumes.volume import (
    MAX_SEQUENCES,
    NO_ORIENTATION,
    TWO_ORIENTATIONS,
    Volume,
    check_claim,
    refuse_several,
)

_DAMAGE = (EOFError, OSError, zlib.error, nibabel.wrapstruct.WrapStructError, nibabel.spatialimages.HeaderDataError)
_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
_PLACEMENT = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def read_nifti(file: ImageFile, form: str | None, takes_sequences: bool = False) -> Volume:
    """`form` names the one of the header's two orientations to trust, where it has both."""
    try:
        with ExitStack() as stack:
            header, voxels = (_opened(part, stack) for part in (file, file.voxel_file or file))
            image = _image(header, voxels, is_pair=file.voxel_file is not None)
            values = _values(image, (file.voxel_file or file).size, MAX_SEQUENCES if takes_sequences else 1)
            voxels.read(1)  # gzip checks its sum at the end
    except _DAMAGE as error:
        raise ValueError(f"it is cut short, damaged or no NIfTI file ({str(error).splitlines()[0]})") from None
    affine, doubt = _affine(image, form)
    placed = None if doubt == NO_ORIENTATION else affine
    return Volume(values, affine[:3, :3], doubt=doubt, affine=placed, header=image.header)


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


def _values(image: Any, file_bytes: int, most_sequences: int) -> Any:
    """Slice by slice, as nibabel scales in float64."""
    shape, fields = image.shape, image.get_data_dtype().names
    check_claim(shape, file_bytes)
    sequences = math.prod(shape[3:])
    if len(shape) < 3 or sequences > (1 if fields else most_sequences):
        raise refuse_several(shape)
    if image.get_data_dtype().kind == "c":
        raise ValueError("its values are complex; save their magnitude")
    plane_shape = (*shape[:2], sequences) if sequences > 1 else shape[:2]
    values = np.empty((shape[2], *plane_shape, *([3] if fields else [])), np.float32)
    for level in range(shape[2]):
        try:
            plane = np.asarray(image.dataobj[:, :, level]).reshape(plane_shape)
        except ValueError as error:  # nibabel's word for too few bytes
            raise EOFError(error) from None
        values[level] = structured_to_unstructured(plane)[..., :3] if fields else plane
    return np.moveaxis(values, 0, 2)


def _affine(image: Any, form: str | None) -> tuple[Floats, str]:
    header = image.header
    if not isinstance(header, nibabel.Nifti1Header):
        return image.affine, NO_ORIENTATION
    (qform, _), (sform, _) = header.get_qform(coded=True), header.get_sform(coded=True)
    affine, doubt = image.affine, ""
    if qform is None and sform is None:
        doubt = NO_ORIENTATION
    elif qform is not None and sform is not None:
        affine = qform if form == "qform" else sform
        are_finite = np.isfinite([qform, sform]).all()
        if not (are_finite and np.array_equal(*map(orientations.io_orientation, (qform, sform)))):
            doubt = TWO_ORIENTATIONS
    return np.vstack([affine[:3] * _MILLIMETRES.get(header.get_xyzt_units()[0], 1), affine[3]]), doubt


def nifti_bytes(values: NDArray[Any], affine: Floats, header: Any) -> bytes:
    """A predicted map in its scan's order of voxels, as a .nii.gz. A NIfTI scan lends it both its orientations."""
    if header is None:  # the other formats list their fastest axis last
        values, affine = values.T, affine[:, [2, 1, 0, 3]]
    image = nibabel.Nifti1Image(values, affine) if max(values.shape) < 2**15 else nibabel.Nifti2Image(values, affine)
    image.header.set_xyzt_units("mm")
    with suppress(nibabel.spatialimages.HeaderDataError):  # a qform cannot hold a tilted gantry's shear
        image.set_qform(affine, code="scanner", strip_shears=False, update_affine=False)
    if isinstance(header, nibabel.Nifti1Header):
        image = type(image)(values, None)
        for field in _PLACEMENT:
            image.header[field] = header[field]
    image.header["descrip"] = PREDICTED_BY_US
    return gzip.compress(image.to_bytes(), compresslevel=3, mtime=0)
