"""The one writer of the files that a user names. It never replaces an input, or a file of another kind."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from search_spaces.common.errors import InputError
from search_spaces.common.files import atomic_file, blaming, remove_leftovers, to_disk

HEAD_BYTES = 2**16


@dataclass(frozen=True)
class OutputKind:
    name: str  # as in "it is not <name>"
    matches: Callable[[Path], bool]  # whether an existing file is of this kind
    private: bool = False  # it holds patients' images or ids, so only its owner may read it
    one_of_many: bool = False  # so its writer looks through the folder for leftovers once, and not for each


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def is_another_file(path: Path, kind: OutputKind) -> bool:
    """Whether a file with content, and of another kind, has this name."""
    return path.is_file() and path.stat().st_size > 0 and not kind.matches(path)


def check_output(path: Path, kind: OutputKind, inputs: Iterable[Path] = ()) -> None:
    """Call it before any long work. An empty file, a pipe and a device may be written to."""
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Name a file.")
    if not path.is_file():
        return
    if any(given.exists() and path.samefile(given) for given in inputs):
        raise InputError(f"{path}: this is one of the inputs. Choose another name.")
    if is_another_file(path, kind):
        raise InputError(
            f"{path}: this file exists and is not {kind.name}, so it is left as it is. Choose another name, or remove "
            "it."
        )


@contextmanager
def output_file(path: Path, kind: OutputKind, inputs: Iterable[Path] = ()) -> Iterator[IO[bytes]]:
    """A link stays a link, and its target is written."""
    check_output(path, kind, inputs)
    if path.exists() and not path.is_file():
        with blaming(path), path.open("wb") as stream:
            yield stream
    else:
        if not kind.one_of_many:
            remove_leftovers(path.resolve().parent)
        with atomic_file(path.resolve(), 0o600 if kind.private else 0o666) as file:
            yield file


def write_together(files: Iterable[tuple[Path, OutputKind, bytes]]) -> None:
    """No file is replaced until all are on the disk, so that a full one leaves no new file beside an old one."""
    with ExitStack() as stack:
        for path, kind, content in files:
            file = stack.enter_context(output_file(path, kind))
            with blaming(path):
                file.write(content)
                to_disk(file)
