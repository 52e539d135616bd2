"""An .npz file that is written and read one array at a time, so that memory does not grow with the file."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search_spaces.common.errors import DamagedFileError

OPEN_FILES = 64
Write = Callable[[str, NDArray[Any]], None]


@contextmanager
def writing_arrays(path: Path) -> Iterator[Write]:
    """Gives a function that adds an array under a name."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:

        def write(name: str, array: NDArray[Any]) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)

        yield write


@lru_cache(maxsize=OPEN_FILES)
def _opened(path: Path, version: tuple[int, int]) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


class ArrayArchive:
    """Several threads may read at once. `remedy` ends the message about a damaged file."""

    def __init__(self, path: Path, remedy: str = "") -> None:
        self.path, self.remedy = path, remedy

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            status = self.path.stat()
            yield _opened(self.path, (status.st_mtime_ns, status.st_size))
        except (OSError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise DamagedFileError(f"{self.path}: this file is missing or damaged ({error}).", self.remedy) from None

    def __getitem__(self, name: str) -> NDArray[Any]:
        with self._archive() as archive, archive.open(f"{name}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def __contains__(self, name: str) -> bool:
        with self._archive() as archive:
            return f"{name}.npy" in archive.NameToInfo

    def size(self, name: str) -> int:
        """In bytes, once it is read."""
        with self._archive() as archive:
            return archive.getinfo(f"{name}.npy").file_size

    def stamp(self, name: str) -> str:
        """Changes when that array does, and not when the file moves."""
        with self._archive() as archive:
            member = archive.getinfo(f"{name}.npy")
            return f"{member.CRC}:{member.file_size}"
