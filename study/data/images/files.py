"""One image or volume on a disk or in a zip, which may be made of several files."""

import io
import os
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO

from search_spaces.common.text import name_as_text
from study.data.images.decoding import is_dicom, is_image

_DICOM = (".dcm", ".dicom", ".ima")
ID_EXTENSIONS = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", *_DICOM)
EXTENSIONS = (*ID_EXTENSIONS, ".jfif", ".jpe", ".jif", ".pjpeg", ".dib")
NIFTI = (".nii", ".nii.gz")
ITK = (".nrrd", ".nhdr", ".mha", ".mhd")
PAIRS = (".hdr", ".hdr.gz", ".nhdr", ".mhd")  # headers, whose voxels are in a file of the same stem
VOXEL_FILES = (".img", ".img.gz", ".raw", ".raw.gz", ".zraw")
VOLUMES = (*NIFTI, *ITK, *PAIRS)  # read only as volumes, as beside ordinary images they are often masks
MAX_FILE_BYTES = 2**30
HEAD_BYTES = 1024
# The SOP classes of PS3.4, B.5 that hold no image: directories, waveforms, presentation states, raw data and
# registrations, reports, documents, and the structures, plans and records of radiotherapy.
_NO_IMAGE = re.compile(
    rb"1\.2\.840\.10008\.(1\.3\.10|5\.1\.4\.1\.1\.((9|11|88|104)\.[0-9.]+|66(\.[1-35])?|481\.[3-9]))(?![0-9.])"
)
_SEGMENTATIONS = (b"1.2.840.10008.5.1.4.1.1.66.4", b"1.2.840.10008.5.1.4.1.1.66.7")
_OWN_SOP_CLASS = re.compile(rb"(?:\x02\x00\x02\x00|\x08\x00\x16\x00).{4}([0-9.]+)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class ImageFile:
    name: str  # below the folder or zip that the user named, with forward slashes, as text
    path: str  # on disk, or inside the zip
    archive: zipfile.ZipFile | None = None
    slices: tuple["ImageFile", ...] = ()  # if it is the folder of a DICOM series
    voxel_file: "ImageFile | None" = None  # if it is the header of a pair
    sequences: tuple[tuple[str, "ImageFile"], ...] = ()  # by name, if it stands for several. Its path is then made up.

    @property
    def location(self) -> str:
        if self.slices:
            return posixpath.dirname(self.slices[0].location)
        if self.archive:
            return f"{name_as_text(str(self.archive.filename))}/{member_name(self.archive.getinfo(self.path))}"
        return name_as_text(self.path)

    @property
    def is_volume_file(self) -> bool:
        return self.name.lower().endswith((*VOLUMES, *VOXEL_FILES))

    @property
    def size(self) -> int:
        return self.archive.getinfo(self.path).file_size if self.archive else os.path.getsize(self.path)

    def is_image(self) -> bool:
        """By its extension, or else by its first bytes. DICOM files often have no extension, or end in a number."""
        if self.slices or self.sequences:
            return True
        suffix = os.path.splitext(self.name)[1].lower()
        if suffix in EXTENSIONS and suffix not in _DICOM:
            return True
        if self.name.endswith("DICOMDIR") or not (self.archive or suffix in _DICOM or os.path.isfile(self.path)):
            return False
        try:
            head = self.head()
        except (OSError, ValueError, RuntimeError, zipfile.BadZipFile):  # reading it will say what is wrong
            return True
        sop_class = is_dicom(head) and _OWN_SOP_CLASS.search(head)
        if sop_class and _NO_IMAGE.match(sop_class[1]):
            return False
        return suffix in _DICOM or is_image(head) or (is_dicom(head) and (not suffix or suffix[1:].isdigit()))

    def is_segmentation(self) -> bool:
        """Whether it is a DICOM SEG."""
        if self.slices or self.sequences or self.is_volume_file or not self.is_image():
            return False
        try:
            sop_class = _OWN_SOP_CLASS.search(self.head())
        except (OSError, ValueError, RuntimeError, zipfile.BadZipFile):
            return False
        return bool(sop_class and sop_class[1] in _SEGMENTATIONS)

    def open(self) -> IO[bytes]:
        size = self.size
        if not size:  # reading a pipe would wait for ever
            return io.BytesIO()
        if size > MAX_FILE_BYTES:
            raise ValueError(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20:,} MiB")
        return self.archive.open(self.path) if self.archive else open(self.path, "rb")

    def head(self) -> bytes:
        with self.open() as stream:
            return stream.read(HEAD_BYTES)

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def stamp(self) -> str:
        """Changes when the content does."""
        if self.sequences:
            return " ".join(f"{name} {file.stamp()}" for name, file in self.sequences)
        if self.slices:
            return " ".join(slice_file.stamp() for slice_file in self.slices)
        if self.voxel_file:
            return f"{replace(self, voxel_file=None).stamp()} {self.voxel_file.stamp()}"
        if self.archive:
            member = self.archive.getinfo(self.path)
            return f"{self.location} {member.file_size} {member.CRC}"
        try:
            status = os.stat(self.path)
        except OSError:  # a broken link, which decoding reports
            return self.path
        return f"{self.path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def without_extension(name: str, extensions: tuple[str, ...] = (*EXTENSIONS, *VOLUMES, *VOXEL_FILES)) -> str:
    """Only image extensions count, as DICOM files are often named by a dotted number."""
    lower = name.lower()
    return next((name[: -len(extension)] for extension in extensions if lower.endswith(extension)), name)


def member_name(member: zipfile.ZipInfo) -> str:
    """Zips from macOS and Linux hold UTF-8 names without saying so."""
    name = member.filename.replace("\\", "/")
    if name.isascii() or member.flag_bits & 0x800:
        return name
    with suppress(UnicodeError):
        return name.encode("cp437").decode()
    return name


def volumes_among(files: Sequence[ImageFile]) -> list[ImageFile]:
    """The single-frame DICOM files of a folder become one series, and a header gets the file of its voxels.

    Any other image stays, as it may hold a volume.
    """
    listed: list[ImageFile] = []
    by_folder: dict[str, list[ImageFile]] = defaultdict(list)
    voxels = {without_extension(file.location): file for file in files if file.name.lower().endswith(VOXEL_FILES)}
    for file in files:
        name = file.name.lower()
        if name.endswith(PAIRS):
            listed.append(replace(file, voxel_file=voxels.get(without_extension(file.location))))
        elif name.endswith((*VOLUMES, *EXTENSIONS)) and not name.endswith(_DICOM):
            listed.append(file)
        elif file.is_image():
            by_folder[posixpath.dirname(file.location)].append(file)
    for location, inside in by_folder.items():
        if _hold_volumes(inside):
            listed += inside
        else:
            name = posixpath.dirname(inside[0].name) or posixpath.basename(location)
            listed.append(ImageFile(name, os.path.dirname(inside[0].path), slices=tuple(inside)))
    return sorted(listed, key=lambda file: file.name)


def _hold_volumes(files: Sequence[ImageFile]) -> bool:
    """Whether each of a folder's DICOM files is a volume of its own. The first that is no dose or the like tells."""
    from study.data.images import dicom

    has_frames = False
    for file in files:
        with suppress(Exception), file.open() as stream:  # decoding names a file that cannot be read
            header = dicom.header_alone(stream)
            has_frames = dicom.frames_of(header) > 1
            if not dicom.accompanies_slices(header):
                break
    return has_frames


def lone_file(path: str, name: str) -> ImageFile:
    """A file that was named by itself, with the file of its voxels if it is the header of a pair."""
    stem = without_extension(path)
    beside = (stem + extension for extension in VOXEL_FILES if path.lower().endswith(PAIRS))
    voxels = next(filter(os.path.isfile, beside), None)
    return ImageFile(name, path, voxel_file=ImageFile(os.path.basename(voxels), voxels) if voxels else None)
