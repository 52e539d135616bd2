"""Writes a report's files into a folder, and never replaces or deletes one that its user has written or edited."""

import hashlib
import json
import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from search_spaces.common.files import atomic_file, write_atomically
from search_spaces.common.outputs import OutputKind, check_output, output_file

LEDGER = ".written.json"  # the digests of what was written under each name
PAGE = "report.html"
EARLIER = "earlier-report"  # the folder of copies of a report that had no ledger
WRITING_SECONDS = 30  # that such a report's tables may be newer than its page


def beside(path: Path) -> Path:
    """Where the new form of a file goes, if the user has edited the old one."""
    return path.with_name(f"{path.stem}.new{path.suffix}")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class ReportFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.ledger = path, dict[str, list[str]]()
        with suppress(OSError, ValueError):
            stored = json.loads((path / LEDGER).read_bytes())
            self.ledger = {name: list(digests) for name, digests in dict(stored).items() if self._is_inside(name)}

    def _is_inside(self, name: str) -> bool:
        return not Path(name).is_absolute() and ".." not in Path(name).parts

    def _is_ours(self, name: str) -> bool:
        return _digest((self.path / name).read_bytes()) in self.ledger.get(name, ())

    def _is_free(self, name: str, content: bytes) -> bool:
        path = self.path / name
        return not path.is_file() or self._is_ours(name) or path.read_bytes() in (b"", content)

    def adopt(self, names: Collection[str]) -> None:
        """For a report that has no ledger: the files that are about as old as its page count as written with it, and
        so does a log.

        A copy of the folder may have lost their times, so each is first saved in a folder of its own.
        """
        written_at = (self.path / PAGE).stat().st_mtime + WRITING_SECONDS
        for name in names:
            path, copy = self.path / name, self.path / EARLIER / name
            if path.is_file() and (path.stat().st_mtime <= written_at or name.endswith(".log")) and not copy.exists():
                with path.open("rb") as source, atomic_file(copy, path.stat().st_mode & 0o666) as file:
                    shutil.copyfileobj(source, file)
                self.ledger[name] = [_digest(path.read_bytes())]

    def write(
        self, contents: Mapping[str, bytes], private: Collection[str], on_kept: Callable[[Path], None]
    ) -> dict[str, Path]:
        """Returns where each went. Files of the last report that this one lacks are removed."""
        places = {}
        for name, content in contents.items():
            place = Path(name)
            while not self._is_free(place.as_posix(), content):
                on_kept(self.path / place)
                place = beside(place)
            places[name] = place.as_posix()
        kinds = {name: OutputKind("part of a report", lambda _: True, name in private) for name in contents}
        for name, place_name in places.items():
            check_output(self.path / place_name, kinds[name])
        new = {places[name]: [_digest(content)] for name, content in contents.items()}
        # Both forms count as ours while the files are written, so that a kill makes none look edited.
        self._save({name: [*self.ledger.get(name, ()), *new.get(name, ())] for name in self.ledger | new})
        for name, content in contents.items():
            with output_file(self.path / places[name], kinds[name]) as file:
                file.write(content)
        for name in set(self.ledger) - set(new):
            if (self.path / name).is_file() and self._is_ours(name):
                (self.path / name).unlink()
        self._save(new)
        return {name: self.path / place for name, place in places.items()}

    def _save(self, ledger: Mapping[str, list[str]]) -> None:
        write_atomically(self.path / LEDGER, json.dumps(ledger, indent=1).encode())
