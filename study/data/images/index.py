"""The image files of folders and zips, and the match between a table's ids and those files."""

import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from analysis.records import Note
from search_spaces.common.errors import InputError, count, some
from search_spaces.common.text import name_as_text
from study.data.archives import open_zip
from study.data.images.files import ImageFile, member_name, volumes_among, without_extension
from study.data.images.sequences import of_sequences, with_sequences_joined

_LITTER = re.compile(r"\.DS_Store|\._.*|__MACOSX|Thumbs\.db|desktop\.ini", re.IGNORECASE)  # of file managers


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

    def images(self, volumes: bool = False, joins_sequences: bool = False) -> list[ImageFile]:
        """For a reader that takes whatever is there. The other files join `skipped`."""
        if self.unreadable:
            raise InputError(
                f"{count(len(self.unreadable), 'folder')} cannot be read: {some(self.unreadable)}. Mend the "
                "permissions, or move them away."
            )
        listed = []
        for file in self.files:
            if file.is_image() or (volumes and file.is_volume_file):
                listed.append(file)
            elif file.is_volume_file:
                self.skipped["a volume among images"].append(file.name)
            else:
                self.skipped["no image in PNG, JPEG, TIFF, BMP, GIF, WebP or DICOM"].append(file.name)
        if not volumes:
            return listed
        return with_sequences_joined(volumes_among(listed)) if joins_sequences else volumes_among(listed)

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
            (member_name(member), member.filename)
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

    def __init__(
        self,
        roots: Sequence[Path],
        volumes: bool = False,
        ignored: frozenset[str] = frozenset(),
        joins_sequences: bool = False,
    ) -> None:
        """`ignored` has the locations of files that are no images of a case."""
        self.contents, self.volumes = Contents(roots), volumes
        if ignored:
            self.contents.files = [file for file in self.contents.files if file.location not in ignored]
        if volumes:
            self.files = volumes_among(self.contents.files)
        else:
            self.files = [file for file in self.contents.files if not file.is_volume_file]
        if joins_sequences:
            self.files = with_sequences_joined(self.files)
        self._findable = [*self.files, *(own for file in self.files for _, own in file.sequences)]
        self._parts = [tuple(_parts(without_extension(file.location))) for file in self._findable]
        self._by_ending: dict[int, dict[tuple[str, ...], list[ImageFile]]] = {}
        self._found: dict[str, list[ImageFile]] = {}

    def find(self, name: str) -> list[ImageFile]:
        """The closest matches. More than one means that the id is ambiguous."""
        if name not in self._found:
            self._found[name] = self._find(name)
        return self._found[name]

    def find_sequences(self, names: Mapping[str, str]) -> list[ImageFile]:
        """As `find`, for a scan that has an id for each of its sequences."""
        found = [self.find(name) if name else [] for name in names.values()]
        if any(len(own) != 1 for own in found):
            return next(own for own in found if len(own) != 1)
        files = [own[0] for own in found]
        shared = with_sequences_joined(files)[0]
        return [of_sequences(shared.name, shared.location, list(zip(names, files, strict=True)))]

    def _ending_in(self, parts: tuple[str, ...]) -> list[ImageFile]:
        """An index is made for each depth that ids have, as a thousand folders may each hold study1/view1.png."""
        depth = len(parts)
        if depth not in self._by_ending:
            self._by_ending[depth] = defaultdict(list)
            for file, own in zip(self._findable, self._parts, strict=True):
                self._by_ending[depth][own[-depth:]].append(file)
        return self._by_ending[depth].get(parts, [])

    @cached_property
    def _by_folder(self) -> dict[str, list[ImageFile]]:
        """The volumes at any depth under each folder, by its name and by each longer ending of its path."""
        under = defaultdict(list)
        for file in self.files:
            folders = _parts(file.name)[:-1]
            spans = itertools.combinations(range(len(folders) + 1), 2)
            for path in {"/".join(folders[start:stop]) for start, stop in spans}:
                under[path].append(file)
        return under

    def _find(self, name: str) -> list[ImageFile]:
        key = _key(name)
        matching = self._ending_in(tuple(key.split("/")))
        if not matching and self.volumes:
            matching = self._by_folder.get(key, [])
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
        if not self.volumes and len(self.files) < len(self.contents.files):
            return "If the rows are volumes in NIfTI, NRRD or MHA, write data.spacing: auto."
        if digits.isdigit() and any(self.find(digits.lstrip("0").zfill(width)) for width in range(1, 20)):
            return "A file has that number with other leading zeros: store the ids as text."
        return f"The files have names like {self.files[0].name}." if self.files else "data.images holds no files."
