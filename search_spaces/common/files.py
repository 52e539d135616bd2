"""Files that appear whole or not at all, and folders that only their owner can read."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


def make_private(folder: Path) -> Path:
    """Create a folder, or close an existing one to other users."""
    folder.mkdir(parents=True, exist_ok=True)
    mode = stat.S_IMODE(folder.stat().st_mode)
    if mode & 0o077:
        with suppress(PermissionError):  # it is another user's, or on a disk that has no modes
            folder.chmod(mode & ~0o077)
    return folder


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """An error in writing names no file, so that a full disk would not say which disk it is."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
            error.filename = str(path)
        raise


@contextmanager
def atomic_file(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A hidden file to write, which takes the place of `path` if the block ends without an error.

    A new file gets `mode`, less the umask. One that is replaced keeps its own.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.part")
    try:
        with blaming(path), open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with suppress(FileNotFoundError, PermissionError):
                earlier = stat.S_IMODE(path.stat().st_mode)
                partial.chmod(earlier if mode & 0o077 else earlier & ~0o077)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        if error.filename == str(partial):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)
