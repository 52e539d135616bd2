"""Files that appear whole or not at all, and folders that only their owner can read."""

import errno
import os
import secrets
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

LEFTOVER_SECONDS = 60  # on a disk without locks, a younger file may still have its writer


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


def to_disk(file: IO[bytes]) -> None:
    file.flush()
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        os.fsync(file.fileno())


def try_lock(file: IO[bytes], exclusive: bool) -> bool:
    """Whether no other lock is in the way. Windows has none, and refuses to remove a file in use."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
    return True


def remove_leftovers(folder: Path) -> None:
    """Removes the hidden files that `atomic_file` left in a folder when its process was killed."""
    for path in folder.glob(f".*.{'[0-9a-f]' * 8}.part"):
        with suppress(OSError):
            if path.is_file() and time.time() - path.stat().st_mtime > LEFTOVER_SECONDS:
                with path.open("rb") as file:
                    is_abandoned = try_lock(file, exclusive=False)
                if is_abandoned:
                    path.unlink()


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
            try_lock(file, exclusive=True)  # which tells `remove_leftovers` that its writer lives
            yield file
            to_disk(file)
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
