"""Serves the report's page on loopback, and follows the run folder. It only ever reads that folder.

Any user of the machine can reach a port, so images and ids go only to a request that carries the token.
"""

import json
import re
import secrets
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from analysis.comparison.comparison import Comparison
from analysis.report import page
from analysis.tasks.base import Columns
from search_spaces.errors import InputError
from study.reporting.report import held_out_images
from study.storage.reader import RunReader
from study.storage.run_folder import RunFolder

BUSY_SHARE = 0.1  # of the time that may go into rebuilding the data, so that the study keeps its cores
LARGEST_IMAGE = 1024
NO_TOKEN = "To see images and ids, open the whole address that `study dashboard` printed."


class _Feed:
    """The page's data, rebuilt when the study has moved on."""

    def __init__(self, run: Path, data: Path | None) -> None:
        self.run, self.lock = run, threading.Lock()
        reader = RunReader(run)
        self.rows, self.no_images = len(reader.test_rows), ""
        try:
            self.image: Any = held_out_images(reader, data)
        except InputError as error:
            if data:
                raise
            self.image, self.no_images = None, f"No images are shown. {error}"
        self.token = secrets.token_urlsafe(24)
        self._state: object = None
        self._due = 0.0
        self._payloads: dict[bool, Columns] = {}  # with ids and images, and without

    def current(self, trusted: bool) -> Columns:
        with self.lock:
            began, folder = time.monotonic(), RunFolder(self.run)
            if (
                began >= self._due
                and (state := (folder.progress().variants, folder.is_running(), sorted(folder.sets.path.glob("*/*"))))
                != self._state
            ):
                self._comparison = Comparison(RunReader(self.run).experiment())
                self._state, self._payloads = state, {}
            if trusted not in self._payloads:
                self._payloads[trusted] = self._payload(trusted)
                self._due = began + (time.monotonic() - began) / BUSY_SHARE
            return self._payloads[trusted]

    def _payload(self, trusted: bool) -> Columns:
        pictures = (lambda position: f"image/{position}?token={self.token}") if trusted and self.image else None
        fresh = page.payload(self._comparison, pictures)
        fresh["notes"] += filter(None, [self.no_images if trusted else NO_TOKEN])
        return fresh | {"version": str(time.time_ns())}


class Dashboard(ThreadingHTTPServer):
    def __init__(self, run: Path, port: int, data: Path | None = None) -> None:
        self.feed = _Feed(run, data)
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise InputError(f"--port {port}: {error}. Choose another, or 0 for any free one.") from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/?token={self.feed.token}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A reader who closes the page in mid-answer is no error."""


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard

    def do_GET(self) -> None:
        feed, address = self.server.feed, urlsplit(self.path)
        query = dict(parse_qsl(address.query, keep_blank_values=True))
        trusted = secrets.compare_digest(query.get("token", "").encode(), feed.token.encode())
        image = re.fullmatch(r"/image/([0-9]{1,9})", address.path)
        # Another site's script could reach this port through a name of its own that resolves to loopback.
        if not re.fullmatch(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?", self.headers.get("Host", "")):
            return self.send_error(HTTPStatus.FORBIDDEN)
        try:
            if address.path == "/":
                return self._answer(page.render(feed.current(trusted), live=True).encode(), "text/html; charset=utf-8")
            if address.path == "/data":
                data = feed.current(trusted)
                return self._answer(json.dumps(None if data["version"] in query else data).encode(), "application/json")
        except InputError as error:
            return self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, explain=str(error))
        if image and not trusted:
            return self.send_error(HTTPStatus.FORBIDDEN, explain=NO_TOKEN)
        if image and feed.image and int(image[1]) < feed.rows:
            return self._answer(*feed.image(int(image[1]), LARGEST_IMAGE))
        return self.send_error(HTTPStatus.NOT_FOUND)

    def _answer(self, body: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Referrer-Policy", "no-referrer")
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The terminal stays quiet."""
