"""NRRD and MetaImage files, by SimpleITK."""

import re
import shutil
import threading
from pathlib import Path
from typing import Any

import numpy as np

from search_spaces.common.errors import InputError
from search_spaces.common.scratch import private_folder
from study.data.images.files import ImageFile
from study.data.volumes.volume import LPS_TO_RAS, NO_ORIENTATION, Volume, affine_of, check_claim, refuse_several

HEADER_BYTES = 2**16
_VOXEL_FILE = re.compile(rb"^[ \t]*(?:ElementDataFile\s*=|data ?file:)[ \t]*(.*?)\s*$", re.MULTILINE | re.IGNORECASE)
_DIRECTIONS = re.compile(rb"^[ \t]*(space directions:|(TransformMatrix|Orientation|Rotation)\s*=)", re.MULTILINE)
_ONE_AT_A_TIME = threading.Lock()  # both of ITK's readers keep global state


def _simple_itk() -> Any:
    try:
        import SimpleITK
    except ImportError:
        raise InputError(
            "The formats NRRD and MHA need an extra. In the checkout, run: pip install '.[itk]'. Or convert to NIfTI."
        ) from None
    return SimpleITK


def read_with_itk(file: ImageFile) -> Volume:
    itk = _simple_itk()
    with file.open() as stream:
        header = stream.read(HEADER_BYTES)
    _require_own_voxels(header, file)
    # ITK opens files only by name, and a volume may lie in a zip.
    with private_folder() as folder, _ONE_AT_A_TIME:
        for part in filter(None, [file.voxel_file, file]):
            path = Path(folder, Path(part.name).name)
            with part.open() as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy)
        reader = itk.ImageFileReader()
        reader.SetImageIO("NrrdImageIO" if header.startswith(b"NRRD") else "MetaImageIO")
        reader.SetFileName(str(path))
        try:
            reader.ReadImageInformation()
            shape, colours = reader.GetSize(), reader.GetNumberOfComponents()
            check_claim((*shape, colours) if colours > 1 else shape, (file.voxel_file or file).size)
            if len(shape) != 3 or colours not in (1, 3):
                raise refuse_several((*shape, colours))
            image = reader.Execute()
        except RuntimeError as error:
            if "allocate memory" in str(error):
                raise MemoryError from None
            raise ValueError("it is cut short, damaged, or no NRRD or MetaImage file") from None
    axes = LPS_TO_RAS @ (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing())[:, ::-1]
    values = itk.GetArrayViewFromImage(image).astype(np.float32)
    doubt = "" if _DIRECTIONS.search(header) else NO_ORIENTATION
    return Volume(values, axes, doubt=doubt, affine=affine_of(axes, LPS_TO_RAS @ image.GetOrigin()))


def _require_own_voxels(header: bytes, file: ImageFile) -> None:
    """A header may name any file of the machine for its voxels."""
    beside = Path(file.voxel_file.name).name if file.voxel_file else None
    for named in _VOXEL_FILE.findall(header):
        name = named.decode(errors="replace").removeprefix("./")
        if name != beside and (name.upper() != "LOCAL" or header.startswith(b"NRRD")):
            raise ValueError(f"its voxels are in '{name[:80]}', which must lie beside it, and be named as it is")
