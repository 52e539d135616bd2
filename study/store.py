"""The run folder. Every file appears whole or not at all, and only the driver that holds the lock writes.

docs/run-folder.md describes the format.
"""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from search_spaces.errors import InputError
from trainables.messages import KEPT, SNAPSHOT, Piece

FORMAT = 1
Json = dict[str, Any]
AT_REST: Json = {"running": [], "seconds_left": None, "starting": False}  # of progress.json, when no driver runs


class StudyStopped(RuntimeError):
    """The study cannot go on, for a reason outside it. The run folder is intact."""


def write_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, lambda file: file.write(json.dumps(value, indent=1).encode()))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"{path}: this file is damaged. Restore it from a copy of the run folder.") from None


class Store:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._records: dict[str, Json] = {}

    # The run as a whole

    def manifest(self) -> Json:
        if not (self.path / "run.json").is_file():
            raise InputError(f"{self.path}: this is not a run folder, as it has no run.json. `study run` makes one.")
        manifest = read_json(self.path / "run.json")
        if manifest.get("format") != FORMAT:
            raise InputError(
                f"{self.path}: the run folder has format {manifest.get('format')}, and this uq-study reads "
                f"format {FORMAT}. Upgrade uq-study."
            )
        return manifest

    def earlier_manifest(self) -> Json | None:
        """The manifest of the run to resume, or None for a new run. A folder of other things is refused."""
        if (self.path / "run.json").exists():
            return self.manifest()
        if self.path.is_file() or any(not each.name.startswith(".") for each in self.path.glob("*")):
            raise InputError(f"{self.path}: this exists and is not a run folder. Choose another --out.")
        return None

    def progress(self) -> Json:
        path = self.path / "progress.json"
        return read_json(path) if path.exists() else {"variants": [], "running": [], "complete": False}

    @contextmanager
    def held(self) -> Iterator[None]:
        """The system drops the lock when its process dies, so none is ever stale."""
        self.earlier_manifest()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=1)  # a reader may be testing it this instant
        except Timeout:
            raise InputError(f"{self.path}: another `study run` is using this folder. Wait, or stop it.") from None
        try:
            shutil.rmtree(self.path / ".incoming", ignore_errors=True)
            for partial in list(self.path.rglob(".*.part")):
                if time.time() - partial.stat().st_mtime > 600:  # a newer one may be `study report`'s
                    partial.unlink()
            yield
        finally:
            shutil.rmtree(self.path / ".incoming", ignore_errors=True)
            lock.release()

    def is_running(self) -> bool:
        if not (self.path / ".lock").exists():  # a reader makes no file
            return False
        try:
            with FileLock(self.path / ".lock", timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a folder that this user cannot write
            return False

    # Stages

    def stage(self, key: str) -> Path:
        return self.path / "stages" / key

    def record(self, key: str) -> Json | None:
        """What a finished stage returned, or None if it has not finished."""
        if key not in self._records and (self.stage(key) / "stage.json").exists():
            self._records[key] = read_json(self.stage(key) / "stage.json")
        return self._records.get(key)

    def snapshot(self, key: str, name: str = SNAPSHOT) -> Path:
        return self.path / "snapshots" / f"{key}.{name}"

    def receive(self, key: str, piece: Piece) -> None:
        """What is kept only grows, and a snapshot says how much of it counts. So it alone is written in place."""
        incoming = self.path / ".incoming" / key / Path(piece.name).name
        path = self.snapshot(key, KEPT) if piece.name == KEPT else incoming
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("r+b" if piece.offset else "wb") as file:
            file.seek(piece.offset)
            file.write(piece.data)
            if piece.last:
                file.flush()
                os.fsync(file.fileno())
        if piece.last and piece.name == SNAPSHOT:
            self.snapshot(key).parent.mkdir(exist_ok=True)
            os.replace(path, self.snapshot(key))

    def commit(self, key: str, record: Json) -> None:
        incoming = self.path / ".incoming" / key
        write_json(incoming / "stage.json", record)
        self.stage(key).parent.mkdir(exist_ok=True)
        shutil.rmtree(self.stage(key), ignore_errors=True)
        os.replace(incoming, self.stage(key))
        self.abandon(key)

    def abandon(self, key: str) -> None:
        """Forget the unfinished work of a stage."""
        for name in (SNAPSHOT, KEPT):
            self.snapshot(key, name).unlink(missing_ok=True)
        shutil.rmtree(self.path / ".incoming" / key, ignore_errors=True)

    def drop_weights(self, key: str) -> None:
        """Keep only the record of a trial that another has beaten."""
        for path in self.stage(key).glob("*"):
            if path.name not in ("stage.json", "predictions.npz"):
                path.unlink()

    # Trials

    def trials(self, search: str) -> list[Json]:
        records = [read_json(path) for path in (self.path / "trials" / search).glob("[0-9]*.json")]
        return sorted(records, key=lambda record: record["number"])

    def save_trial(self, search: str, record: Json) -> None:
        write_json(self.path / "trials" / search / f"{record['number']}.json", record)
