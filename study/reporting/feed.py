"""What a dashboard serves: the page's data and the test images of a run folder, as that folder is now."""

import secrets
import threading
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlencode

from analysis.comparison.comparison import Comparison
from analysis.report import page
from analysis.report.cases import Pictures
from analysis.tasks.part import Columns
from search_spaces.common.errors import InputError
from study.reporting.held_out_images import HeldOutImages
from study.storage.reader import RunReader
from study.storage.run_folder import RunFolder

BUSY_SHARE = 0.1  # of the time that may go into rebuilding the data, so that the study keeps its cores
LARGEST_IMAGE = 1024
NO_TOKEN = "To see images and ids, open the whole address that `study dashboard` printed. It is new at each start."


class NoSuchCase(Exception):
    """The request is for a row, a setup or a study that the folder does not hold."""


class Feed:
    """It is rebuilt when the study has moved on, or when the folder holds another study."""

    def __init__(self, run: Path, data: Path | None) -> None:
        self.folder, self.data, self.token = RunFolder(run), data, secrets.token_urlsafe(24)
        self._lock, self._explaining = threading.Lock(), threading.Lock()
        self._state: object = None
        self._due = 0.0
        self._no_images = ""  # the reason
        self._images: HeldOutImages | None = None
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
        if state != self._state:
            reader = RunReader(folder.path)
            self._comparison = Comparison(reader.experiment())
            self._reader, self._state, self._payloads = reader, state, {}
        if self._images and self._images.reader.identity == self._reader.identity:
            self._images.reader = self._reader
        else:
            self._look_for_images()

    def _look_for_images(self) -> None:
        """As long as they are missing, since they may come back."""
        before = self._no_images
        try:
            self._images, self._no_images = HeldOutImages(self._reader, self.data), ""
        except InputError as error:
            self._images, self._no_images = None, f"No images are shown. {error}"
        if self._no_images != before:
            self._payloads = {}

    def current(self, trusted: bool) -> Columns:
        with self._lock:
            began = time.monotonic()
            is_due = began >= self._due
            if is_due:
                self._refresh()
            if trusted not in self._payloads:
                self._payloads[trusted] = self._payload(trusted)
            if is_due:
                self._due = began + (time.monotonic() - began) / BUSY_SHARE
            return self._payloads[trusted]

    def _address(self, position: int, setup: str) -> str:
        """A browser keeps an image under its address, so that names the data too."""
        return f"image/{position}?{urlencode({'token': self.token, 'of': self._reader.identity, 'setup': setup})}"

    def _payload(self, trusted: bool) -> Columns:
        pictures = Pictures(self._address, self._images.setups, live=True) if trusted and self._images else None
        fresh = page.payload(self._comparison, pictures)
        why_no_cases = self._no_images if trusted else NO_TOKEN
        if why_no_cases:
            fresh["notes"].append(why_no_cases)
        return fresh | {"why_no_cases": why_no_cases, "version": str(time.time_ns())}

    def _images_with(self, position: int, identity: str | None) -> HeldOutImages:
        images = self._images
        if not images or identity not in (None, images.reader.identity) or position >= len(images.reader.test_rows):
            raise NoSuchCase
        return images

    def image(self, position: int, identity: str | None, setup: str) -> tuple[bytes, str]:
        with self._lock:
            images = self._images_with(position, identity)
            if setup and setup not in images.setups:
                raise NoSuchCase
            return images.encoded(position, setup, LARGEST_IMAGE)

    def saliency(
        self, position: int, identity: str | None, variant: str, finding: int | None, check_wanted: Callable[[], None]
    ) -> tuple[bytes, str]:
        """One at a time. `check_wanted` raises once the reader has gone on, so that the next need not wait."""
        from study.reporting.explained_case import explained_case  # deferred, as it loads torch

        with self._lock:
            images, experiment = self._images_with(position, identity), self._comparison.experiment
        with self._explaining:
            check_wanted()
            return explained_case(images, experiment, variant, position, finding, check_wanted), "image/png"
