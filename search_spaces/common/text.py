"""Text as people's editors, spreadsheets and disks save it."""

import codecs
import json
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from search_spaces.common.errors import InputError


def decode_text(raw: bytes, source: object, encoding: str | None = None) -> str:
    """A file's text with Unix line ends: in `encoding`, or else in Unicode or Windows-1252.

    A byte-order mark wins over `encoding`.
    """
    from bs4 import UnicodeDammit  # deferred, so that --help is instant

    try:
        expected = [codecs.lookup(encoding).name] if encoding else [json.detect_encoding(raw), "cp1252"]
    except LookupError:
        raise InputError(f"{source}: '{encoding}' is not an encoding. Use a name such as cp1251.") from None
    decoded = UnicodeDammit(raw, user_encodings=expected)
    text = decoded.unicode_markup or ""
    is_guess = decoded.original_encoding not in (*expected, decoded.detector.sniffed_encoding)
    if is_guess or "\0" in text:
        raise InputError(
            f"{source}: this is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Save it as UTF-8."
        )
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def name_as_text(name: str) -> str:
    """A file's name or path that can be shown and stored. A part that is not UTF-8 is taken as Windows-1252."""
    if name.isascii():
        return name
    parts = name.split("/")
    return "/".join(
        os.fsencode(part).decode("cp1252", "backslashreplace") if re.search("[\udc80-\udcff]", part) else part
        for part in parts
    )


def printable(text: str) -> str:
    """With the codes spelt out that would steer a terminal, break LaTeX or turn the direction of the text."""
    steering = "[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
    return re.sub(steering, lambda match: ascii(match[0])[1:-1], name_as_text(text))


def distinct_names(paths: Sequence[Path], taken: Collection[str] = (), separator: str = "/") -> list[str]:
    """The paths' own names, with as many of their parents' as it takes to tell them apart."""
    names: list[str] = []
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        names = [name_as_text(separator.join(path.parts[-depth:])) for path in paths]
        if len({*names, *taken}) == len(paths) + len(taken):
            break
    return names
