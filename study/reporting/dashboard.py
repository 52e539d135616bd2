"""Serves the report's page on loopback, and follows the run folder. It only ever reads that folder.

Any user of the machine can reach a port, so images and ids go only to a request that carries the token.
"""

import html
import json
import re
import secrets
import socket
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from analysis.report import page
from search_spaces.common.errors import InputError
from study.reporting.feed import NO_TOKEN, Feed, NoSuchCase

HTML, JSON, TEXT = "text/html; charset=utf-8", "application/json", "text/plain; charset=utf-8"
WAITING_PAGE = (
    '<!doctype html><meta http-equiv="refresh" content="2"><meta name="color-scheme" content="light dark">'
    '<link rel="icon" href="data:,"><title>Waiting</title><p style="font: 16px system-ui; margin: 2rem">{}</p>'
)


class Dashboard(ThreadingHTTPServer):
    def __init__(self, run: Path, port: int, data: Path | None = None) -> None:
        self.feed = Feed(run, data)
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
        address = urlsplit(self.path)
        # Another site's script could reach this port through a name of its own that resolves to loopback.
        if not re.fullmatch(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?", self.headers.get("Host", "")):
            return self.send_error(HTTPStatus.FORBIDDEN)
        try:
            self._route(address.path, dict(parse_qsl(address.query, keep_blank_values=True)))
        except NoSuchCase:
            self._answer(b"there is no such case.", TEXT, HTTPStatus.NOT_FOUND)
        except (InputError, FileNotFoundError) as error:
            if address.path == "/":
                return self._answer(WAITING_PAGE.format(html.escape(str(error))).encode(), HTML)
            self._answer(str(error).encode(), TEXT, HTTPStatus.SERVICE_UNAVAILABLE)

    def _route(self, path: str, query: dict[str, str]) -> None:
        feed = self.server.feed
        trusted = secrets.compare_digest(query.get("token", "").encode(), feed.token.encode())
        if path == "/":
            return self._answer(page.render(feed.current(trusted), live=True).encode(), HTML)
        if path == "/status":
            return self._answer(json.dumps(feed.status()).encode(), JSON)
        if path == "/data":
            data = feed.current(trusted)
            return self._answer(json.dumps(None if data["version"] in query else data).encode(), JSON)
        picture = re.fullmatch(r"/(image|saliency)/([0-9]{1,9})", path)
        if not picture:
            return self.send_error(HTTPStatus.NOT_FOUND)
        if not trusted:
            return self._answer(NO_TOKEN.encode(), TEXT, HTTPStatus.FORBIDDEN)
        case = int(picture[2]), query.get("of")
        if picture[1] == "image":
            return self._answer(*feed.image(*case, query.get("setup", "")))
        finding = int(query["finding"]) if re.fullmatch("[0-9]{1,9}", query.get("finding", "")) else None
        return self._answer(*feed.saliency(*case, query.get("variant", ""), finding, self._check_wanted))

    def _check_wanted(self) -> None:
        """A browser cancels a request by closing its connection."""
        with suppress(BlockingIOError):
            if not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT):
                raise ConnectionAbortedError

    def _answer(self, body: bytes, kind: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(status)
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
