"""What a dashboard serves: the page's data and the test images of a run folder, as that folder is now."""

import secrets
import threading
import time
from collections.abc import Callable
from pathlib import Path

from analysis.comparison.comparison import Comparison
from analysis.report import page
from analysis.report.cases import Pictures
from analysis.tasks.part import Columns
from search_spaces.common.errors import InputError
from study.reporting.report import held_out_images
from study.storage.reader import RunReader
from study.storage.run_folder import RunFolder

BUSY_SHARE = 0.1  # of the time that may go into rebuilding the data, so that the study keeps its cores
LARGEST_IMAGE = 1024
NO_TOKEN = "To see images and ids, open the whole address that `study dashboard` printed."


class Feed:
    """It is rebuilt when the study has moved on, or when the folder holds another study."""

    def __init__(self, run: Path, data: Path | None) -> None:
        self.folder, self.data, self.token = RunFolder(run), data, secrets.token_urlsafe(24)
        self._lock, self._explaining = threading.Lock(), threading.Lock()
        self._state: object = None
        self._due = 0.0
        self._identity, self._no_images = "", ""
        self._image: Callable[[int, int], tuple[bytes, str]] | None = None
        self._payloads: dict[bool, Columns] = {}  # with ids and images, and without
        self._was_there = False
        if self.folder.earlier_manifest() and self.folder.progress().variants:
            self._refresh()
            if data and self._no_images:
                raise InputError(self._no_images)

    def status(self) -> dict[str, str]:
        """Cheap, and never out of date."""
        try:
            self._require_run()
            return self.folder.progress().status(self.folder.is_running(), self.folder.manifest().spec).model_dump()
        except (InputError, OSError) as error:
            return {"state": "unreadable", "text": str(error)}

    def _require_run(self) -> None:
        if (self.folder.path / "run.json").exists() and self.folder.progress().variants:
            self._was_there = True
        elif self._was_there:
            raise InputError(f"The run folder {self.folder.path.name} has been moved or removed. Waiting for it.")
        else:
            raise InputError(f"Waiting for a study to start in {self.folder.path.name}.")

    def _refresh(self) -> None:
        self._require_run()
        folder = self.folder
        state = (
            folder.manifest(),
            folder.progress().variants,
            folder.is_running(),
            sorted(folder.sets.path.glob("*/*")),
        )
        if state == self._state:
            return
        reader = RunReader(folder.path)
        comparison = Comparison(reader.experiment())
        if reader.identity != self._identity:
            try:
                self._image, self._no_images = held_out_images(reader, self.data), ""
            except InputError as error:
                self._image, self._no_images = None, f"No images are shown. {error}"
        self._reader, self._comparison, self._identity = reader, comparison, reader.identity
        self._state, self._payloads = state, {}

    def current(self, trusted: bool) -> Columns:
        with self._lock:
            began = time.monotonic()
            if began >= self._due:
                self._refresh()
            if trusted not in self._payloads:
                self._payloads[trusted] = self._payload(trusted)
                self._due = began + (time.monotonic() - began) / BUSY_SHARE
            return self._payloads[trusted]

    def _payload(self, trusted: bool) -> Columns:
        # A browser keeps an image under its address, so that names the data too.
        pictures = Pictures(lambda position: f"image/{position}?token={self.token}&of={self._identity}", live=True)
        fresh = page.payload(self._comparison, pictures if trusted and self._image else None)
        fresh["notes"] += filter(None, [self._no_images if trusted else NO_TOKEN])
        return fresh | {"version": str(time.time_ns())}

    def _has(self, position: int, identity: str | None) -> bool:
        return bool(self._image) and identity in (None, self._identity) and position < len(self._reader.test_rows)

    def image(self, position: int, identity: str | None) -> tuple[bytes, str] | None:
        with self._lock:
            return self._image(position, LARGEST_IMAGE) if self._image and self._has(position, identity) else None

    def saliency(self, position: int, identity: str | None, variant: str) -> tuple[bytes, str] | None:
        from study.reporting.explained_case import explained_case  # deferred, as it loads torch

        with self._lock:
            if not self._has(position, identity):
                return None
            reader, experiment = self._reader, self._comparison.experiment
        with self._explaining:
            return explained_case(reader, experiment, variant, position, self.data), "image/png"
