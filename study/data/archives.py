"""Zip files, which also carry .xlsx and .npz, opened within limits."""

import zipfile
from pathlib import Path

from search_spaces.common.errors import InputError

FREE_BYTES = 2**28  # an archive may always expand to this size
MAX_EXPANSION = 200


def open_zip(path: Path) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, EOFError, NotImplementedError):
        raise InputError(f"{path}: this is not a whole {path.suffix or 'zip'} file. Copy or save it again.") from None
    expanded = sum(member.file_size for member in archive.infolist())
    if expanded > max(FREE_BYTES, MAX_EXPANSION * path.stat().st_size):
        archive.close()
        raise InputError(
            f"{path}: it expands to {expanded / 2**20:,.0f} MiB, past the limit of {MAX_EXPANSION} times its size. "
            "If you trust it, unpack it or save it without compression."
        )
    return archive
