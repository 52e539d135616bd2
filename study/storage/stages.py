"""The files of stages: finished ones, those that are arriving, and the snapshots of unfinished ones."""

import os
import shutil
from pathlib import Path

from search_spaces.errors import InputError
from study.storage.records import StageRecord, read_record, write_record
from trainables.messages import KEPT, MEMBERS, NETWORK, SNAPSHOT, Chunk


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
                raise InputError(f"{self.folder(key)}: this stage is missing. Copy the whole run folder.")
            self._records[key] = read_record(self.folder(key) / "stage.json", StageRecord)
        return self._records[key]

    def receive(self, key: str, chunk: Chunk) -> None:
        """What is kept only grows, and a snapshot says how much of it counts. So it alone is written in place."""
        path = self.snapshot(key, KEPT) if chunk.name == KEPT else self.incoming(key) / Path(chunk.name).name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("r+b" if chunk.offset else "wb") as file:
            file.seek(chunk.offset)
            file.write(chunk.data)
            if chunk.last:
                file.flush()
                os.fsync(file.fileno())
        if chunk.last and chunk.name == SNAPSHOT:
            self.snapshot(key).parent.mkdir(exist_ok=True)
            os.replace(path, self.snapshot(key))

    def commit(self, key: str, record: StageRecord) -> None:
        write_record(self.incoming(key) / "stage.json", record)
        self.folder(key).parent.mkdir(exist_ok=True)
        shutil.rmtree(self.folder(key), ignore_errors=True)
        os.replace(self.incoming(key), self.folder(key))
        self._records[key] = record
        self.abandon(key)

    def abandon(self, key: str) -> None:
        """Forget the unfinished work of a stage."""
        for name in (SNAPSHOT, KEPT):
            self.snapshot(key, name).unlink(missing_ok=True)
        shutil.rmtree(self.incoming(key), ignore_errors=True)

    def drop_weights(self, key: str) -> None:
        """Keep only the record of a trial that another has beaten."""
        for name in (NETWORK, MEMBERS):
            (self.folder(key) / name).unlink(missing_ok=True)
