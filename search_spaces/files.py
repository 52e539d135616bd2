"""Text as people's editors and spreadsheets save it, and files that appear whole or not at all."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from charset_normalizer import from_bytes
from charset_normalizer.utils import iana_name

from search_spaces.errors import InputError

ENCODINGS = ("utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32")  # the first that fits is taken


def decode_text(raw: bytes, source: object, encoding: str | None = None) -> str:
    """Text with Unix line ends. A byte-order mark wins over `encoding`."""
    try:
        allowed = (
            [iana_name(codecs.lookup(encoding).name, strict=False), "utf_8", "utf_16"] if encoding else list(ENCODINGS)
        )
    except LookupError:
        raise InputError(f"{source}: '{encoding}' is not an encoding. Use a name such as cp1251.") from None
    # The library's own favourite is not taken: it reads some short UTF-8 tables as Windows-1252.
    fitting = {
        name: str(each)
        for each in from_bytes(raw, cp_isolation=allowed, threshold=100)
        for name in each.could_be_from_charset
    }
    texts = [fitting[name] for name in allowed if name in fitting and "\0" not in fitting[name]]
    if not texts:
        raise InputError(
            f"{source}: this is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Save it as UTF-8."
        )
    text = max(texts, key=lambda each: "\n" in each or "\r" in each)  # UTF-16 in the wrong byte order has no lines
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """A hidden file to write, which takes the place of `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)
