"""Text as people's editors, spreadsheets and disks save it."""

import codecs
import os
import re

from charset_normalizer import from_bytes
from charset_normalizer.utils import iana_name

from search_spaces.common.errors import InputError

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


def name_as_text(name: str) -> str:
    """A file's name or path that can be shown and stored. A part that is not UTF-8 is taken as Windows-1252."""
    if name.isascii():
        return name
    parts = name.split("/")
    return "/".join(
        os.fsencode(part).decode("cp1252", "backslashreplace") if re.search("[\udc80-\udcff]", part) else part
        for part in parts
    )
