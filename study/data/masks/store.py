"""A data set's masks, decoded once into the cache: at each file's own size for the scores, and in a model's frame."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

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
from study.data.images.decoding import Decoding
from trainables.data.masks import to_stored

ARCHIVE, ABOUT = "masks.npz", "masks.json"
MASK_READING = 1  # the version of the rules by which masks are read. Raising it renews the cache.
LEAST_OVERLAP = 1e-3  # of all structures' pixels. Less is taken for outlines that touch.
T = TypeVar("T")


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
    spacing: Floats  # (rows, 2): the height and width of a file's pixel
    _entry: Any  # the cache's map of `shares`, which keeps the entry from being cleared
    _framed: dict[Any, NDArray[np.uint8]] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        return Path(self._entry.filename).with_name(ARCHIVE)

    @property
    def truths(self) -> TrueMasks:
        return TrueMasks(ArrayArchive(self.path, "Run `study cache --clear`."), self.spacing)

    def shares_in_frame(self, row: int, decoding: Decoding) -> planes.Planes:
        return planes.shares_in_frame(self.truths[row], (decoding.width, decoding.height), decoding.resize == "pad")

    def in_frame(self, rows: Integers, decoding: Decoding) -> NDArray[np.uint8]:
        """Those rows alone, as a map of the array that `FoldMasks` reads."""
        shape = (len(rows), len(self.coding.structures), decoding.height, decoding.width)
        key = repr((MASK_READING, self.digest, shape, decoding.resize)).encode() + rows.tobytes()

        def write(folder: Path) -> None:
            with cache.appending(folder, shape, np.uint8) as append:
                for shares in in_parallel(lambda row: self.shares_in_frame(row, decoding), rows.tolist()):
                    append(to_stored(shares))

        if key not in self._framed:
            self._framed[key] = cache.entry([key], write)
        return self._framed[key]


def in_parallel(work: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """In order, and with few results in memory at once."""
    window = 4 * cache.cores()
    with ThreadPoolExecutor(cache.cores()) as pool:
        for start in range(0, len(items), window):
            yield from pool.map(work, items[start : start + window])


Settle = Callable[[], tuple[MaskCoding, list[str]]]  # gives the coding, and the remarks on it
Decode = Callable[[int, MaskCoding], NDArray[np.int8]]


def cached_masks(stamps: Iterable[str], rows: int, settle: Settle, decode: Decode) -> Masks:
    """`stamps` says all that the result depends on. `decode` gives a row's masks, or raises a ValueError."""

    def write(folder: Path) -> None:
        coding, remarks = settle()
        shares, digest, faults, overlap = np.zeros((rows, len(coding.structures))), hashlib.sha256(), [], np.zeros(2)

        def attempt(row: int) -> NDArray[np.int8] | str:
            try:
                return decode(row, coding)
            except ValueError as error:
                return str(error)

        with writing_arrays(folder / ARCHIVE) as add:
            for row, truth in enumerate(in_parallel(attempt, range(rows))):
                if isinstance(truth, str):
                    faults.append(truth)
                    continue
                add(str(row), truth)
                digest.update(repr(truth.shape).encode() + truth.tobytes())
                shares[row] = np.nan_to_num(planes.share_of_readers(truth)).mean(axis=(1, 2), dtype=float)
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
