"""A data set's masks, decoded once into the cache: at each file's own size for the scores, and in a model's frame."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from analysis.masks import planes
from analysis.masks.judge import TrueMasks
from analysis.predictions import Floats, Integers
from search_spaces.common.array_archive import ArrayArchive, writing_arrays
from search_spaces.common.errors import InputError, count, some
from search_spaces.mask_coding import MaskCoding
from study.data import cache
from trainables.data.masks import to_stored

ARCHIVE, ABOUT = "masks.npz", "masks.json"
MASK_READING = 1  # the version of the rules by which masks are read. Raising it renews the cache.
LEAST_OVERLAP = 1e-3  # of all structures' pixels. Less is taken for outlines that touch.


class _About(BaseModel):
    coding: MaskCoding
    remarks: list[str]
    digest: str
    overlap: float


@dataclass(frozen=True, eq=False)
class Masks:
    shares: Floats  # (rows, structures): of the image that each covers, as a mean over the readers
    coding: MaskCoding
    remarks: Sequence[str]
    digest: str
    overlap: float  # the share of the drawn pixels that are in several structures
    spacing: Floats  # (rows, axes): the sides of a file's pixel
    _entry: Any  # the cache's map of `shares`, which keeps the entry from being cleared
    _framed: dict[Any, NDArray[np.uint8]] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        return Path(self._entry.filename).with_name(ARCHIVE)

    @property
    def truths(self) -> TrueMasks:
        return TrueMasks(ArrayArchive(self.path, "Run `study cache --clear`."), self.spacing)

    def shares_in_frame(self, row: int, frame: Sequence[int], pads: bool = False) -> planes.Planes:
        return planes.shares_in_frame(self.truths[row], tuple(frame[::-1]), pads)

    def in_frames(self, rows: Integers, frames: Integers, pads: bool) -> NDArray[np.uint8]:
        """Those rows alone, each in its own frame and one after the other, as a map of what `FoldMasks` reads."""
        key = repr((MASK_READING, self.digest, pads)).encode() + rows.tobytes() + frames.tobytes()

        def stored(place: int) -> NDArray[np.uint8]:
            return to_stored(self.shares_in_frame(int(rows[place]), frames[place].tolist(), pads))

        def write(folder: Path) -> None:
            values = len(self.coding.structures) * int(frames.prod(axis=1).sum())
            largest = max(self.truths.archive.size(str(row)) for row in rows)
            with cache.appending(folder, (values,), np.uint8) as append:
                for shares in cache.in_parallel(stored, range(len(rows)), largest):
                    append(shares)

        if key not in self._framed:
            self._framed[key] = cache.entry([key], write)
        return self._framed[key]


Settle = Callable[[], tuple[MaskCoding, list[str]]]  # gives the coding, and the remarks on it
Decode = Callable[[int, MaskCoding], NDArray[np.int8]]


def cached_masks(stamps: Iterable[str], rows: int, settle: Settle, decode: Decode, voxels: int = 0) -> Masks:
    """`stamps` says all that the result depends on. `decode` gives a row's masks, or raises a ValueError.

    `voxels` is the size of the largest, if they are volumes.
    """

    def write(folder: Path) -> None:
        coding, remarks = settle()
        shares, digest, faults, overlap = np.zeros((rows, len(coding.structures))), hashlib.sha256(), [], np.zeros(2)

        def attempt(row: int) -> NDArray[np.int8] | str:
            try:
                return decode(row, coding)
            except ValueError as error:
                return str(error)

        with writing_arrays(folder / ARCHIVE) as add:
            for row, truth in enumerate(cache.in_parallel(attempt, range(rows), voxels * len(coding.structures))):
                if isinstance(truth, str):
                    faults.append(truth)
                    continue
                add(str(row), truth)
                digest.update(repr(truth.shape).encode())
                digest.update(np.ascontiguousarray(truth).data)
                shares[row] = planes.mean_shares(truth)
                depth = (truth == planes.PRESENT).sum(axis=1, dtype=np.int8)
                overlap += np.count_nonzero(depth > 1), np.count_nonzero(depth)
        if faults:
            raise InputError(f"{count(len(faults), 'mask')} cannot be used. {some(faults, 3)}.")
        shared = float(overlap[0] / max(overlap[1], 1))
        coding = replace(coding, overlapping=coding.overlapping or shared > LEAST_OVERLAP)
        about = _About(coding=coding, remarks=remarks, digest=digest.hexdigest()[:16], overlap=shared)
        (folder / ABOUT).write_text(about.model_dump_json(), "utf-8")
        np.save(folder / cache.ARRAY, shares)

    content = (f"{stamp}\0".encode(errors="surrogatepass") for stamp in (f"masks {MASK_READING}", *stamps))
    entry: Any = cache.entry(content, write)
    about = _About.model_validate_json(Path(entry.filename).with_name(ABOUT).read_bytes())
    return Masks(np.array(entry), about.coding, about.remarks, about.digest, about.overlap, np.ones((rows, 2)), entry)
