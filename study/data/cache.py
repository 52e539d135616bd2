"""Images decoded once, in parallel, into memory-mapped arrays that later studies reuse."""

import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from filelock import FileLock
from numpy.typing import NDArray

from study.data.images.decoding import Decoding, decode, decode_array
from study.data.images.files import ImageFile

VERSION = 2  # raise it when decoding changes
WINDOW_BYTES = 2**24  # of decoded images in memory at once
_HEADER_BYTES = 128

OnProgress = Callable[[int, int], None]
Decoder = Callable[[int], tuple[NDArray[Any], tuple[int, int]]]


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uq-study"
    folder = Path(os.environ.get("STUDY_CACHE") or default).absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it may hold patients' images
    return folder


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Decoded:
    """`images` is empty if any file is unreadable; `errors` then gives the reason for each such row."""

    images: NDArray[Any]  # (rows, channels, height, width)
    sizes: NDArray[np.int64]  # (rows, 2): each image's own width and height
    digests: NDArray[np.uint64]  # of each image's decoded pixels
    errors: dict[int, str]


def from_files(files: Sequence[ImageFile], decoding: Decoding, progress: OnProgress | None = None) -> Decoded:
    stamps = (file.stamp().encode(errors="replace") + b"\0" for file in files)
    shape = (len(files), decoding.channels or 1, decoding.height, decoding.width)
    return _cached(decoding, stamps, shape, np.uint8, lambda row: decode(files[row].read(), decoding), progress)


def from_array(array: NDArray[Any], rows: NDArray[np.int64], decoding: Decoding) -> Decoded:
    """Rows of (N, C, H, W) images of any type, or of (N, D) feature vectors, which become (N, D, 1, 1)."""
    content = (str((array.shape, array.dtype)).encode(), np.ascontiguousarray(array).data, rows.tobytes())
    vectors = array.ndim == 2
    shape = (
        len(rows),
        array.shape[1] if vectors else decoding.channels or array.shape[1],
        decoding.height,
        decoding.width,
    )
    dtype = np.float32 if vectors else np.uint8
    return _cached(
        decoding, content, shape, dtype, lambda row: decode_array(array[rows[row]], decoding), None, threads=1
    )


def _cached(
    decoding: Decoding,
    content: Iterable[Any],
    shape: tuple[int, ...],
    dtype: type,
    decoder: Decoder,
    progress: OnProgress | None,
    threads: int | None = None,
) -> Decoded:
    key = hashlib.sha256(f"{VERSION} {PIL.__version__} {decoding}".encode())
    for piece in content:
        key.update(piece)
    folder = cache_folder() / "images" / key.hexdigest()[:24]
    folder.parent.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if (found := _read(folder)) is not None:
            return found
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            sizes, digests, errors = _fill(_Writer(folder / "images.npy", shape, dtype), decoder, progress, threads)
            if errors:  # not kept: the cause may be a permission or a missing decoder
                return Decoded(np.empty((0, *shape[1:]), dtype), sizes, digests, errors)
            np.savez(folder / "rows.npz", sizes=sizes, digests=digests)
            (folder / "whole.json").write_text(json.dumps({"bytes": (folder / "images.npy").stat().st_size}))
        finally:
            if not (folder / "whole.json").exists():
                shutil.rmtree(folder)
        return Decoded(np.load(folder / "images.npy", mmap_mode="r"), sizes, digests, {})


def _read(folder: Path) -> Decoded | None:
    try:
        if json.loads((folder / "whole.json").read_text())["bytes"] != (folder / "images.npy").stat().st_size:
            return None
        with np.load(folder / "rows.npz") as rows:
            return Decoded(np.load(folder / "images.npy", mmap_mode="r"), rows["sizes"], rows["digests"], {})
    except Exception:  # whatever is wrong with an entry, decoding again mends it
        return None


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
        self.file.write(pixels.tobytes())

    def _widen(self) -> None:
        self.file.close()
        grey = self.path.rename(self.path.with_suffix(".grey"))
        self.shape, self.file = (self.shape[0], 3, *self.shape[2:]), self.path.open("wb")
        self.file.seek(_HEADER_BYTES)
        with grey.open("rb") as file:
            file.seek(_HEADER_BYTES)
            while plane := file.read(self.shape[2] * self.shape[3]):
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
    writer: _Writer, decoder: Decoder, progress: OnProgress | None, threads: int | None
) -> tuple[NDArray[np.int64], NDArray[np.uint64], dict[int, str]]:
    total, threads = writer.shape[0], threads or cores()
    sizes, digests, errors = np.ones((total, 2), np.int64), np.zeros(total, np.uint64), {}

    def work(rows: range) -> list[NDArray[Any]]:
        done = []
        for row in rows:
            try:
                pixels, sizes[row] = decoder(row)
            except Exception as error:  # each format's decoder has errors of its own
                errors[row] = (str(error).splitlines() or [type(error).__name__])[0]
                continue
            # A grey image is the same image in one channel and in three.
            content = pixels[:1] if len(pixels) == 3 and (pixels == pixels[:1]).all() else pixels
            digests[row] = int.from_bytes(hashlib.sha256(content.tobytes()).digest()[:8])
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
    return sizes, digests, errors
