"""The image files of folders and zips, and the match between a table's ids and those files."""

import os
import posixpath
import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from analysis.records import Note
from search_spaces.common.errors import InputError, count, some
from search_spaces.common.text import name_as_text
from study.data.archives import open_zip
from study.data.images.decoding import is_dicom, is_image

ID_EXTENSIONS = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".dcm", ".dicom", ".ima")
EXTENSIONS = (*ID_EXTENSIONS, ".jfif", ".jpe", ".jif", ".pjpeg", ".dib")
NIFTI = (".nii", ".nii.gz")  # read only as volumes, as beside ordinary images they are often masks
MAX_FILE_BYTES = 2**30
_LITTER = re.compile(r"\.DS_Store|\._.*|__MACOSX|Thumbs\.db|desktop\.ini", re.IGNORECASE)  # of file managers


@dataclass(frozen=True, slots=True)
class ImageFile:
    name: str  # below the folder or zip that the user named, with forward slashes, as text
    path: str  # on disk, or inside the zip
    archive: zipfile.ZipFile | None = None
    slices: tuple["ImageFile", ...] = ()  # if it is the folder of a DICOM series

    @property
    def location(self) -> str:
        if self.slices:
            return posixpath.dirname(self.slices[0].location)
        if self.archive:
            return f"{name_as_text(str(self.archive.filename))}/{_member_name(self.archive.getinfo(self.path))}"
        return name_as_text(self.path)

    @property
    def is_nifti(self) -> bool:
        return self.name.lower().endswith(NIFTI)

    def is_image(self) -> bool:
        """By its extension, or else by its first bytes. DICOM files often have no extension, or end in a number."""
        if self.slices:
            return True
        suffix = os.path.splitext(self.name)[1].lower()
        if suffix in EXTENSIONS or self.name.endswith("DICOMDIR"):
            return suffix in EXTENSIONS
        if not (self.archive or os.path.isfile(self.path)):
            return False
        try:
            with self.archive.open(self.path) if self.archive else open(self.path, "rb") as file:
                head = file.read(132)
        except (OSError, RuntimeError, zipfile.BadZipFile):  # it may be one, and reading it will say what is wrong
            return True
        return is_image(head) or (is_dicom(head) and (not suffix or suffix[1:].isdigit()))

    def read(self) -> bytes:
        size = self.archive.getinfo(self.path).file_size if self.archive else os.path.getsize(self.path)
        if not size:  # reading a pipe would wait for ever
            return b""
        if size > MAX_FILE_BYTES:
            raise ValueError(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20:,} MiB")
        return self.archive.read(self.path) if self.archive else Path(self.path).read_bytes()

    def stamp(self) -> str:
        """Changes when the content does."""
        if self.slices:
            return " ".join(slice_file.stamp() for slice_file in self.slices)
        if self.archive:
            member = self.archive.getinfo(self.path)
            return f"{self.location} {member.file_size} {member.CRC}"
        try:
            status = os.stat(self.path)
        except OSError:  # a broken link, which decoding reports
            return self.path
        return f"{self.path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def without_extension(name: str, extensions: tuple[str, ...] = (*EXTENSIONS, *NIFTI)) -> str:
    """Only image extensions count, as DICOM files are often named by a dotted number."""
    return next((name[: -len(extension)] for extension in extensions if name.lower().endswith(extension)), name)


def volumes_among(files: Sequence[ImageFile]) -> list[ImageFile]:
    """The single-frame DICOM files of a folder become one series. Any other file stays, as it may hold a volume."""
    from study.data.images.dicom import frames_in

    listed: list[ImageFile] = []
    by_folder: dict[str, list[ImageFile]] = defaultdict(list)
    for file in files:
        plain = file.name.lower().endswith(tuple(set(EXTENSIONS) - {".dcm", ".dicom", ".ima"})) or not file.is_image()
        (listed if plain else by_folder[posixpath.dirname(file.location)]).append(file)
    for location, inside in by_folder.items():
        with suppress(Exception):  # decoding names a file that cannot be read
            if frames_in(inside[0].read()) > 1:
                listed += inside
                continue
        name = posixpath.dirname(inside[0].name) or posixpath.basename(location)
        listed.append(ImageFile(name, os.path.dirname(inside[0].path), slices=tuple(inside)))
    return sorted(listed, key=lambda file: file.name)


def _member_name(member: zipfile.ZipInfo) -> str:
    """Zips from macOS and Linux hold UTF-8 names without saying so."""
    name = member.filename.replace("\\", "/")
    if name.isascii() or member.flag_bits & 0x800:
        return name
    with suppress(UnicodeError):
        return name.encode("cp437").decode()
    return name


class Contents:
    """Everything under folders, zips, or folders inside zips (`images.zip/train`), in a fixed order."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.files: list[ImageFile] = []
        self.skipped: dict[str, list[str]] = defaultdict(list)  # names, by the reason
        self.unreadable: list[str] = []  # folders
        for root in roots:
            for file in self._on_disk(root) if root.is_dir() else self._in_zip(root):
                parts = file.name.split("/")
                if any(map(_LITTER.fullmatch, parts)):
                    continue
                if any(part.startswith(".") and part != "." for part in parts):
                    self.skipped["hidden"].append(file.name)
                else:
                    self.files.append(file)

    def images(self, volumes: bool = False) -> list[ImageFile]:
        """For a reader that takes whatever is there. The other files join `skipped`."""
        if self.unreadable:
            raise InputError(
                f"{count(len(self.unreadable), 'folder')} cannot be read: {some(self.unreadable)}. Mend the "
                "permissions, or move them away."
            )
        listed = []
        for file in self.files:
            if file.is_image() or (volumes and file.is_nifti):
                listed.append(file)
            else:
                reason = (
                    "NIfTI, which needs data.slices"
                    if file.is_nifti
                    else "not PNG, JPEG, TIFF, BMP, GIF, WebP or DICOM"
                )
                self.skipped[reason].append(file.name)
        return volumes_among(listed) if volumes else listed

    @property
    def notes(self) -> list[Note]:
        return [
            Note(text=f"{count(len(names), 'file')} left out ({reason})", details=f"{some(names)}.")
            for reason, names in self.skipped.items()
        ]

    def _on_disk(self, root: Path) -> Iterator[ImageFile]:
        seen = set()
        for folder, folders, names in os.walk(
            root, followlinks=True, onerror=lambda error: self.unreadable.append(name_as_text(error.filename))
        ):
            seen.add(os.path.realpath(folder))
            prefix = "" if folder == str(root) else Path(folder).relative_to(root).as_posix() + "/"
            for name in sorted(folders):
                if name.startswith(".") or os.path.realpath(os.path.join(folder, name)) in seen:
                    reason = "a hidden folder" if name.startswith(".") else "a second link to a folder"
                    self.skipped[reason].append(name_as_text(f"{prefix}{name}/"))
                    folders.remove(name)
            folders.sort()
            yield from (ImageFile(name_as_text(prefix + name), os.path.join(folder, name)) for name in sorted(names))

    def _in_zip(self, root: Path) -> list[ImageFile]:
        outer = next((path for path in (root, *root.parents) if path.is_file()), None)
        if outer is None:
            raise InputError(f"{root}: no such folder or zip.")
        archive, inside = open_zip(outer), "" if outer == root else root.relative_to(outer).as_posix() + "/"
        members = [
            (_member_name(member), member.filename)
            for member in sorted(archive.infolist(), key=lambda member: member.filename)
        ]
        if inside and not any(name.startswith(inside) for name, _ in members):
            raise InputError(f"{outer}: there is no folder {inside} in it.")
        return [
            ImageFile(name.removeprefix(inside), path, archive)
            for name, path in members
            if name.startswith(inside) and not name.endswith("/")
        ]


def _parts(name: str, fold: bool = True) -> list[str]:
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    return [part for part in (name.casefold() if fold else name).split("/") if part not in ("", ".")]


def _key(name: str) -> str:
    return "/".join(_parts(without_extension(name)))


class ImageIndex:
    """Finds the files that an id can mean: with or without its extension and its folders, in any letter case."""

    def __init__(self, roots: Sequence[Path], volumes: bool = False) -> None:
        self.contents = Contents(roots)
        self.files = (
            volumes_among(self.contents.files)
            if volumes
            else [file for file in self.contents.files if not file.is_nifti]
        )
        # By the last name and the last two, as a thousand folders may each hold a 001.png.
        self._by_ending: dict[str, list[ImageFile]] = defaultdict(list)
        for file in self.files:
            parts = _parts(without_extension(file.location))
            self._by_ending[parts[-1]].append(file)
            self._by_ending["/".join(parts[-2:])].append(file)

    def find(self, name: str) -> list[ImageFile]:
        """The closest matches. More than one means that the id is ambiguous."""
        key = _key(name)
        candidates = self._by_ending.get("/".join(key.split("/")[-2:]), [])
        matching = [file for file in candidates if f"/{_key(file.location)}".endswith(f"/{key}")]
        if not matching and re.fullmatch(r"[0-9]+[.,]0", name):  # a spreadsheet made the id a real number
            return self.find(name[:-2])
        written = "/".join(_parts(name, fold=False))
        for closer in (
            lambda file: file.location.casefold().endswith(written.casefold()),  # the extension too
            lambda file: "/" in key and _key(file.name) == key,  # the whole path
            lambda file: without_extension(file.location).endswith(without_extension(written)),  # the letter case
        ):
            if len(matching) > 1:
                matching = [file for file in matching if closer(file)] or matching
        return matching

    def hint(self, missing: str) -> str:
        """Why an id may have found no file."""
        digits = without_extension(missing)
        if self.contents.unreadable:
            return f"These folders cannot be read: {some(self.contents.unreadable)}."
        if len(self.files) < len(self.contents.files) and not any(file.slices for file in self.files):
            return "For NIfTI files, set data.slices."
        if digits.isdigit() and any(self.find(digits.lstrip("0").zfill(width)) for width in range(1, 20)):
            return "A file has that number with other leading zeros: store the ids as text."
        return f"The files have names like {self.files[0].name}." if self.files else "data.images holds no files."
