"""The image files of folders and zips, and the match between a table's ids and those files."""

import os
import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from search_spaces.errors import InputError
from study.data.archives import open_zip

EXTENSIONS = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".dcm", ".dicom", ".ima")
MAX_FILE_BYTES = 2**30


@dataclass(frozen=True, slots=True)
class ImageFile:
    name: str  # below the folder or zip that the user named, with forward slashes
    path: str  # on disk, or inside the zip
    archive: zipfile.ZipFile | None = None

    @property
    def location(self) -> str:
        return f"{self.archive.filename}/{self.path}" if self.archive else self.path

    def read(self) -> bytes:
        size = self.archive.getinfo(self.path).file_size if self.archive else os.path.getsize(self.path)
        if size > MAX_FILE_BYTES:
            raise ValueError(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20:,} MiB")
        return self.archive.read(self.path) if self.archive else Path(self.path).read_bytes()

    def stamp(self) -> str:
        """Changes when the content does."""
        if self.archive:
            member = self.archive.getinfo(self.path)
            return f"{self.location} {member.file_size} {member.CRC}"
        try:
            status = os.stat(self.path)
        except OSError:  # a broken link, which decoding reports
            return self.path
        return f"{self.path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def without_extension(name: str) -> str:
    """Only image extensions count, as DICOM files are often named by a dotted number."""
    return name[: name.rindex(".")] if name.lower().endswith(EXTENSIONS) else name


def may_be_image(name: str) -> bool:
    """DICOM files often have no extension, or end in a number."""
    suffix = os.path.splitext(name)[1].lower()
    return suffix in EXTENSIONS or ((not suffix or suffix[1:].isdigit()) and not name.endswith("DICOMDIR"))


def _hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def walk(root: Path) -> Iterator[ImageFile]:
    """Every file of a folder, a zip, or a folder inside a zip (`images.zip/train`), in a fixed order."""
    if root.is_dir():
        seen = set()
        for folder, folders, names in os.walk(root, followlinks=True):
            seen.add(os.path.realpath(folder))
            inner = (name for name in folders if os.path.realpath(os.path.join(folder, name)) not in seen)
            folders[:] = sorted(name for name in inner if not _hidden(name))
            prefix = "" if folder == str(root) else Path(folder).relative_to(root).as_posix() + "/"
            yield from (ImageFile(prefix + n, os.path.join(folder, n)) for n in sorted(names) if not _hidden(n))
        return
    outer = next((path for path in (root, *root.parents) if path.is_file()), None)
    if outer is None:
        raise InputError(f"{root}: no such folder or zip.")
    archive, inside = open_zip(outer), "" if outer == root else root.relative_to(outer).as_posix() + "/"
    members = [(member.replace("\\", "/"), member) for member in sorted(archive.namelist())]
    if inside and not any(name.startswith(inside) for name, _ in members):
        raise InputError(f"{outer}: there is no folder {inside} in it.")
    for name, member in members:
        if name.startswith(inside) and not name.endswith("/") and not any(map(_hidden, _parts(name, fold=False))):
            yield ImageFile(name.removeprefix(inside), member, archive)


def _parts(name: str, fold: bool = True) -> list[str]:
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    return [part for part in (name.casefold() if fold else name).split("/") if part not in ("", ".")]


def _key(name: str) -> str:
    return "/".join(_parts(without_extension(name)))


class ImageIndex:
    """Finds the files that an id can mean: with or without its extension and its folders, in any letter case."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.files = [file for root in roots for file in walk(root)]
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
        found = [file for file in candidates if f"/{_key(file.location)}".endswith(f"/{key}")]
        if not found and re.fullmatch(r"[0-9]+[.,]0", name):  # a spreadsheet made the id a real number
            return self.find(name[:-2])
        written = "/".join(_parts(name, fold=False))
        for closer in (
            lambda file: file.location.casefold().endswith(written.casefold()),  # the extension too
            lambda file: "/" in key and _key(file.name) == key,  # the whole path
            lambda file: without_extension(file.location).endswith(without_extension(written)),  # the letter case
        ):
            if len(found) > 1:
                found = [file for file in found if closer(file)] or found
        return found

    def hint(self, missing: str) -> str:
        """Why an id may have found no file."""
        digits = without_extension(missing)
        if digits.isdigit() and any(self.find(digits.lstrip("0").zfill(width)) for width in range(1, 20)):
            return "A file has that number with other leading zeros: store the ids as text."
        return f"The files have names like {self.files[0].name}." if self.files else "data.images holds no files."
