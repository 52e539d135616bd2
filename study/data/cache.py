"""Images decoded once, in parallel, into memory-mapped arrays that later studies reuse."""

import errno
import hashlib
import itertools
import json
import os
import shutil
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import PIL
from filelock import Timeout
from numpy.typing import NDArray
from pydantic import TypeAdapter

from analysis.masks.planes import side_by_side
from analysis.predictions import Booleans, Floats
from search_spaces.common.errors import StudyStopped
from search_spaces.common.files import make_private, try_lock, write_atomically
from search_spaces.common.locks import lease
from search_spaces.common.machine import cores
from search_spaces.geometry import Geometry
from study.data.file_decoding import decode_file, why_unreadable
from study.data.images.decoding import READING, Decoded, Decoding, decode_array
from study.data.images.files import ImageFile
from study.data.images.owner import Owner
from study.data.images.pixels import LOW_CONTRAST, contrast
from study.data.survey import PROBED, SURVEYED, FileValues, spread, survey

WINDOW_BYTES = 2**24  # of decoded images in memory at once
MOST_SCANS_AT_ONCE = 4  # as a CT takes most of a gigabyte
ARRAY = "images.npy"  # of an entry
_HEADER_BYTES = 128
_SURVEY = TypeAdapter(list[FileValues])
OnProgress = Callable[[int, int], None]
Decoder = Callable[[int], Decoded]
T = TypeVar("T")


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uq-study"
    folder = Path(os.environ.get("STUDY_CACHE") or default).absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def image_folder() -> Path:
    """It holds patients' images, and the user may have made the folder around it."""
    return make_private(cache_folder() / "images")


@contextmanager
def writing_to_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        remedy = "Free it with `study cache --clear`, or set STUDY_CACHE to a folder on a larger disk"
        raise StudyStopped(f"the disk of the cache, {cache_folder()}, is full. {remedy}") from None


def in_parallel(work: Callable[[Any], T], items: Sequence[Any], values: int = 0) -> Iterator[T]:
    """In order, and with few results in memory at once. `values` is the size of the largest, if that is great."""
    threads = side_by_side(values, cores())
    window = side_by_side(values, 4 * threads)
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(items), window):
            yield from pool.map(work, items[start : start + window])


def decoding_threads(decoding: Decoding) -> int:
    return min(cores(), MOST_SCANS_AT_ONCE) if decoding.scan else cores()


@dataclass(frozen=True)
class DecodedRows:
    """`images` is empty if any file is unreadable; `errors` then gives the reason for each such row."""

    images: NDArray[Any]  # (rows, channels, height, width), with any slices stacked along the height axis
    sizes: NDArray[np.int64]  # (rows, 2): each image's own width and height
    digests: NDArray[np.uint64]  # of each image's decoded pixels
    flat: Booleans  # the images that have almost no contrast
    extents: Floats  # (rows, 3): width, height and depth in millimetres, as far as they were read
    owners: NDArray[np.str_]  # (rows, 3): each header's `Owner`
    doubts: NDArray[np.str_]  # about each volume's orientation
    scans: Floats  # (rows, numbers): each whole volume's `ScanFile.to_numbers`
    errors: dict[int, str]

    def of_each_row(self) -> dict[str, Any]:
        return {name: values for name, values in vars(self).items() if name not in ("images", "errors")}

    def only(self, rows: Booleans) -> "DecodedRows":
        return replace(self, **{name: values[rows] for name, values in self.of_each_row().items()})

    @property
    def channels(self) -> int:
        return self.images.shape[1]


def from_files(files: Sequence[ImageFile], decoding: Decoding, progress: OnProgress | None = None) -> DecodedRows:
    stamps = (file.stamp().encode(errors="surrogatepass") + b"\0" for file in files)
    shape = (len(files), decoding.channels or 1, decoding.height * (decoding.slices or 1), decoding.width)
    return _cached(decoding, stamps, shape, decoding.dtype, lambda row: decode_file(files[row], decoding), progress)


def surveyed(files: Sequence[ImageFile], volumes: bool) -> list[FileValues]:
    """What some of these files hold. It is kept, as volumes and deep images are slow to read."""
    stamps = " ".join(file.stamp() for size in (PROBED, SURVEYED) for file in spread(files, size))
    key = hashlib.sha256(
        f"{READING} {FileValues._fields} {volumes} {stamps}".encode(errors="surrogatepass")
    ).hexdigest()[:24]
    with writing_to_cache():
        path = make_private(cache_folder() / "surveys") / f"{key}.json"
        with suppress(OSError, ValueError):
            return _SURVEY.validate_json(path.read_bytes())
        with warnings.catch_warnings(action="ignore"):
            values = survey(files, volumes)
        if any(own.kind != "picture" for own in values):
            write_atomically(path, _SURVEY.dump_json(values))
    return values


def from_array(array: NDArray[Any], rows: NDArray[np.int64], decoding: Decoding) -> DecodedRows:
    """Rows of (N, C, H, W) images of any type, or of (N, D) feature vectors, which become (N, D, 1, 1)."""
    content = (str((array.shape, array.dtype)).encode(), np.ascontiguousarray(array).data, rows.tobytes())
    if array.ndim == 2:
        geometry = Geometry("vector", array.shape[1])
    else:
        geometry = Geometry(
            "image", decoding.channels or array.shape[1], decoding.height, decoding.width, deep=decoding.deep
        )

    def decoder(row: int) -> Decoded:
        return Decoded(*decode_array(array[rows[row]], decoding))

    return _cached(decoding, content, (len(rows), *geometry.shape), geometry.dtype, decoder, None, threads=1)


def _cached(
    decoding: Decoding,
    content: Iterable[Any],
    shape: tuple[int, ...],
    dtype: type,
    decoder: Decoder,
    progress: OnProgress | None,
    threads: int | None = None,
) -> DecodedRows:
    about = f"{READING} {PIL.__version__} {decoding}".encode()
    with _locked(itertools.chain([about], content)) as folder:
        cached = _read(folder)
        if cached is not None:
            return cached
        with _filling(folder):
            filled = _fill(_Writer(folder / ARRAY, shape, dtype), decoder, decoding, progress, threads)
            if filled.errors:  # not kept: the cause may be a permission or a missing decoder
                return filled
            np.savez(folder / "rows.npz", **filled.of_each_row())
            _seal(folder)
        return replace(filled, images=_open(folder))


def entry(content: Iterable[bytes], write: Callable[[Path], None]) -> NDArray[Any]:
    """A map of the ARRAY that `write` puts into a folder, beside any other files. It runs once for that content."""
    with _locked(content) as folder:
        if not _is_whole(folder):
            with _filling(folder):
                write(folder)
                _seal(folder)
        return _open(folder)


@contextmanager
def appending(folder: Path, shape: tuple[int, ...], dtype: type) -> Iterator[Callable[[NDArray[Any]], None]]:
    """Gives a function that adds the next values to an entry's ARRAY."""
    with closing(_Writer(folder / ARRAY, shape, dtype)) as writer:
        yield writer.write


@contextmanager
def _locked(content: Iterable[Any]) -> Iterator[Path]:
    key = hashlib.sha256()
    for piece in content:
        key.update(piece)
    with writing_to_cache():
        folder = image_folder() / key.hexdigest()[:24]
        with lease(f"{folder}.lease"):
            yield folder


@contextmanager
def _filling(folder: Path) -> Iterator[None]:
    """An empty folder, which is removed again unless it gets its seal."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield
    finally:
        if not (folder / "whole.json").exists():
            shutil.rmtree(folder)


def _sizes(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in folder.iterdir() if path.name != "whole.json"}


def _seal(folder: Path) -> None:
    write_atomically(folder / "whole.json", json.dumps(_sizes(folder)).encode())


def _is_whole(folder: Path) -> bool:
    try:
        return json.loads((folder / "whole.json").read_text()) == _sizes(folder)
    except (OSError, ValueError):
        return False


def _open(folder: Path) -> NDArray[Any]:
    """While the array lives, its shared lock keeps `study cache --clear` away."""
    (folder / "whole.json").touch()
    images = np.load(folder / ARRAY, mmap_mode="r")
    file = (folder / ARRAY).open("rb")
    weakref.finalize(images, file.close)
    try_lock(file, exclusive=False)
    return images


def _read(folder: Path) -> DecodedRows | None:
    try:
        if not _is_whole(folder):
            return None
        with np.load(folder / "rows.npz") as rows:
            return DecodedRows(_open(folder), errors={}, **rows)
    except Exception:  # whatever is wrong with an entry, decoding again mends it
        return None


def remove_entry(folder: Path) -> bool:
    """Unless a study is decoding it or using it."""
    with suppress(Timeout, PermissionError), lease(f"{folder}.lease").acquire(timeout=0):
        with (folder / ARRAY).open("ab") as file:
            unused = try_lock(file, exclusive=True)
        if unused:  # Windows removes no file that is open, even here
            (folder / ARRAY).unlink()
            shutil.rmtree(folder)
    return not folder.exists()


class _Writer:
    """Appends images to a .npy file. It is grey until the first colour image, and then widened once."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: type) -> None:
        self.path, self.shape, self.dtype = path, shape, np.dtype(dtype)
        self.file = path.open("wb")
        self.file.seek(_HEADER_BYTES)

    def append(self, pixels: NDArray[Any]) -> None:
        if len(pixels) > self.shape[1]:
            self._widen()
        if len(pixels) < self.shape[1]:
            pixels = np.repeat(pixels, self.shape[1], axis=0)
        self.write(pixels)

    def write(self, values: NDArray[Any]) -> None:
        self.file.write(np.ascontiguousarray(values, self.dtype).data)

    def _widen(self) -> None:
        self.file.close()
        grey = self.path.rename(self.path.with_suffix(".grey"))
        self.shape, self.file = (self.shape[0], 3, *self.shape[2:]), self.path.open("wb")
        self.file.seek(_HEADER_BYTES)
        with grey.open("rb") as file:
            file.seek(_HEADER_BYTES)
            while plane := file.read(self.shape[2] * self.shape[3] * self.dtype.itemsize):
                self.file.write(plane * 3)
        grey.unlink()

    def close(self) -> None:
        with self.file:
            self.file.seek(0)
            header = {"descr": self.dtype.str, "fortran_order": False, "shape": self.shape}
            np.lib.format.write_array_header_1_0(self.file, header)  # pads to _HEADER_BYTES for any such shape
            self.file.flush()
            os.fsync(self.file.fileno())


def _fill(
    writer: _Writer, decoder: Decoder, decoding: Decoding, progress: OnProgress | None, threads: int | None
) -> DecodedRows:
    """All but the images, which go to the writer."""
    total, threads = writer.shape[0], threads or decoding_threads(decoding)
    sizes, digests, flat, errors = np.ones((total, 2), np.int64), np.zeros(total, np.uint64), np.zeros(total, bool), {}

    extents, owners, doubts = np.full((total, 3), np.nan), [Owner()] * total, [""] * total
    scans: list[Any] = [None] * total

    def work(rows: range) -> list[NDArray[Any]]:
        done = []
        for row in rows:
            try:
                pixels, sizes[row], extents[row], owners[row], doubts[row], scan = decoder(row)
            except Exception as error:  # each format's decoder has errors of its own
                errors[row] = why_unreadable(error)
                continue
            scans[row] = scan and scan.to_numbers()
            # A grey image is the same image in one channel and in three.
            content = pixels[:1] if len(pixels) == 3 and (pixels == pixels[:1]).all() else pixels
            digests[row] = int.from_bytes(hashlib.sha256(content.tobytes()).digest()[:8])
            left, top, width, height = decoding.content(tuple(sizes[row]))
            inner = content.reshape(len(content), -1, decoding.height, decoding.width)[
                ..., top : top + height, left : left + width
            ]
            flat[row] = width * height > 1 and contrast(inner) < LOW_CONTRAST
            done.append(pixels)
        return done

    window = max(WINDOW_BYTES // int(np.prod(writer.shape[1:])), 4 * threads)
    step = min(max(min(window, total) // (16 * threads), 1), 64)
    # Pillow and zlib release the interpreter's lock, so threads use all cores without a process's start-up.
    with ThreadPoolExecutor(threads) as pool, warnings.catch_warnings(action="ignore"):
        try:
            for start in range(0, total, window):
                stop = min(start + window, total)
                tasks = [range(first, min(first + step, stop)) for first in range(start, stop, step)]
                for rows, done in zip(tasks, pool.map(work, tasks), strict=True):
                    for pixels in done:
                        writer.append(pixels)
                    if progress:
                        progress(rows.stop, total)
        finally:
            pool.shutdown(cancel_futures=True)
            writer.close()
    no_images = np.empty((0, *writer.shape[1:]), writer.dtype)
    blank = np.zeros(max((len(own) for own in scans if own is not None), default=0))
    numbers = np.array([blank if own is None else own for own in scans])
    return DecodedRows(no_images, sizes, digests, flat, extents, np.array(owners), np.array(doubts), numbers, errors)
