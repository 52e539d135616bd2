"""The files of stages: finished ones, those that are arriving, and the snapshots of unfinished ones."""

import hashlib
import os
import shutil
import zipfile
from pathlib import Path

import safetensors

from search_spaces.common.errors import InputError
from search_spaces.common.files import blaming, write_atomically
from study.migrations.run_folder import migrate_stage
from study.storage.records import StageRecord, read_record, write_record
from trainables.messages import KEPT, MEMBERS, NETWORK, SNAPSHOT, Chunk

SEAL = "seal"  # beside a snapshot: its checksum, and the length of what it had kept


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_whole(path: Path, checksum: str | None = None) -> bool:
    """Whether a file is as it was written. Without a checksum, only its own structure can tell."""
    try:
        if checksum:
            return _checksum(path) == checksum
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is None
        if path.suffix == ".safetensors":
            safetensors.safe_open(path, "numpy")
        return path.is_file()
    except (FileNotFoundError, zipfile.BadZipFile, safetensors.SafetensorError):
        return False


class StageStore:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._records: dict[str, StageRecord] = {}

    def folder(self, key: str) -> Path:
        return self.path / "stages" / key

    def incoming(self, key: str = "") -> Path:
        return self.path / ".incoming" / key

    def snapshot(self, key: str, name: str = SNAPSHOT) -> Path:
        return self.path / "snapshots" / f"{key}.{name}"

    def __contains__(self, key: str) -> bool:
        """Whether the stage has finished."""
        return key in self._records or (self.folder(key) / "stage.json").exists()

    def __getitem__(self, key: str) -> StageRecord:
        if key not in self._records:
            if key not in self:
                raise InputError(
                    f"{self.folder(key)}: this stage is missing. Copy the whole run folder, or `study run` makes it "
                    "again."
                )
            self._records[key] = read_record(self.folder(key) / "stage.json", StageRecord, migrate_stage)
        return self._records[key]

    def receive(self, key: str, chunk: Chunk) -> None:
        """What is kept only grows, and a snapshot says how much of it counts. So it alone is written in place."""
        path = self.snapshot(key, KEPT) if chunk.name == KEPT else self.incoming(key) / Path(chunk.name).name
        path.parent.mkdir(parents=True, exist_ok=True)
        with blaming(path), path.open("r+b" if chunk.offset else "wb") as file:
            file.seek(chunk.offset)
            file.write(chunk.data)
            if chunk.last:
                file.flush()
                os.fsync(file.fileno())
        if chunk.last and chunk.name == SNAPSHOT:
            self.snapshot(key).parent.mkdir(exist_ok=True)
            os.replace(path, self.snapshot(key))
            write_atomically(self.snapshot(key, SEAL), f"{_checksum(self.snapshot(key))} {self._kept(key)}".encode())

    def _kept(self, key: str) -> int:
        path = self.snapshot(key, KEPT)
        return path.stat().st_size if path.exists() else 0

    def has_whole(self, key: str, name: str) -> bool:
        """Whether a finished stage's record can be read, and that file of it is as it was written."""
        try:
            return is_whole(self.folder(key) / name, self[key].checksums.get(name))
        except InputError:
            return False

    def whole_file(self, key: str, name: str) -> Path:
        if not self.has_whole(key, name):
            raise InputError(
                f"{self.folder(key) / name}: the weights of fold {self[key].fold} are missing or damaged. Copy the "
                "whole run folder again, or `study run` makes them again."
            )
        return self.folder(key) / name

    def discard(self, key: str) -> None:
        self._records.pop(key, None)
        shutil.rmtree(self.folder(key))

    def discard_damaged_snapshots(self) -> None:
        for path in list(self.path.glob(f"snapshots/*.{SNAPSHOT}")):
            key = path.name.partition(".")[0]
            seal = self.snapshot(key, SEAL)
            checksum, _, kept = (seal.read_text(errors="replace") if seal.exists() else " 0").partition(" ")
            if not (is_whole(path, checksum) and kept.isdigit() and int(kept) <= self._kept(key)):
                self.abandon(key)

    def commit(self, key: str, record: StageRecord) -> None:
        record.checksums = {path.name: _checksum(path) for path in self.incoming(key).glob("*")}
        write_record(self.incoming(key) / "stage.json", record)
        self.folder(key).parent.mkdir(exist_ok=True)
        shutil.rmtree(self.folder(key), ignore_errors=True)
        os.replace(self.incoming(key), self.folder(key))
        self._records[key] = record
        self.abandon(key)

    def abandon(self, key: str) -> None:
        """Forget the unfinished work of a stage."""
        for name in (SNAPSHOT, KEPT, SEAL):
            self.snapshot(key, name).unlink(missing_ok=True)
        shutil.rmtree(self.incoming(key), ignore_errors=True)

    def drop_weights(self, key: str) -> None:
        """Keep only the record of a trial that another has beaten."""
        for name in (NETWORK, MEMBERS):
            (self.folder(key) / name).unlink(missing_ok=True)
