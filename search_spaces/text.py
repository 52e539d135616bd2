"""Decoding of text files in the encodings that people's editors and spreadsheets write."""

import codecs

from search_spaces.errors import InputError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def decode(raw: bytes, source: object, encoding: str | None = None) -> str:
    """Text with Unix line ends. Without a byte-order mark or an `encoding`, try UTF-8 and then Windows-1252."""
    marked = next((name for mark, name in _MARKS if raw.startswith(mark)), None)
    if named := marked or encoding:
        candidates = [named]
    elif raw[:200].count(0) > len(raw[:200]) // 4:
        candidates = ["utf-16-be" if raw[0:200:2].count(0) > raw[1:200:2].count(0) else "utf-16-le"]
    else:
        candidates = ["utf-8", "cp1252"]
    for candidate in candidates:
        try:
            text = raw.decode(candidate)
        except UnicodeError:
            continue
        except LookupError:
            raise InputError(f"{source}: '{candidate}' is not an encoding. Use a name such as cp1251.") from None
        if "\0" not in text:
            return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{source}: this is not text in {' or '.join(candidates)}. Save it as UTF-8.")
