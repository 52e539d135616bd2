"""The place where a mirror lies: an object store, any other that fsspec knows, or a folder."""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from search_spaces.common.errors import InputError, cause_of
from search_spaces.common.files import make_private
from study.storage.records import MirrorClaim
from study.storage.run_folder import CLAIM

TRANSFERS = 8  # at once


class Unreachable(Exception):
    """The store did not do as it was asked. It may later."""


def is_url(place: str) -> bool:
    return "://" in place


class Remote:
    """Files by their names within the run folder. Each appears whole or not at all."""

    def __init__(self, url: str) -> None:
        self.shown = re.sub(r"(?<=://)[^/]*@", "", url)  # without any password
        try:
            self.fs, root = fsspec.url_to_fs(url, skip_instance_cache=True, use_listings_cache=False)
        except ImportError as error:
            remedy = "Install the extra: pip install '.[s3]'" if url.startswith("s3") else cause_of(error)
            raise InputError(f"{self.shown}: this store needs another package. {remedy}.") from None
        except Exception as error:  # an unknown protocol, or a store that connects at once
            raise InputError(f"{self.shown}: {cause_of(error)}. Give a folder, or a URL as s3://BUCKET/RUN.") from None
        self.root = root.rstrip("/")
        self.folder = Path(self.root) if isinstance(self.fs, LocalFileSystem) else None
        if not self.root:
            raise InputError(f"{self.shown}: name a folder of its own, as in s3://BUCKET/RUN.")

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each store's client has errors of its own
            raise Unreachable(cause_of(error).rstrip(".")) from error

    def sizes(self) -> dict[str, int]:
        with self._reaching():
            listed = self.fs.find(self.root, detail=True)
        files = {path[len(self.root) + 1 :]: about["size"] for path, about in listed.items() if about["type"] == "file"}
        return {name: size for name, size in files.items() if not name.endswith(("/", ".part"))}

    def read(self, name: str) -> bytes | None:
        with self._reaching():
            try:
                return self.fs.cat_file(f"{self.root}/{name}")
            except FileNotFoundError:
                return None

    def claim(self) -> MirrorClaim | None:
        try:
            stored = self.read(CLAIM)
            claim = stored and MirrorClaim.model_validate_json(stored)
        except ValueError:
            raise InputError(f"{self.shown}: its {CLAIM} is not that of a mirror. Choose another place.") from None
        if claim and claim.format > MirrorClaim.model_fields["format"].default:
            raise InputError(f"{self.shown}: the mirror has format {claim.format}. Upgrade uq-study.")
        return claim or None

    def write(self, name: str, content: Path | bytes) -> None:
        target = f"{self.root}/{name}"
        put: Any = self.fs.pipe_file if isinstance(content, bytes) else lambda to, own: self.fs.put_file(str(own), to)
        with self._reaching():
            if self.fs.async_impl:  # an object store has no folders, and no partly written objects
                return put(target, content)
            if self.folder:
                make_private(self.folder)
            self.fs.makedirs(target.rpartition("/")[0], exist_ok=True)
            partial = f"{target}.{secrets.token_hex(4)}.part"
            put(partial, content)
            self.fs.mv(partial, target)

    def remove(self, name: str) -> None:
        with self._reaching():
            if self.fs.exists(f"{self.root}/{name}"):
                self.fs.rm_file(f"{self.root}/{name}")

    def fetch(self, names: Iterable[str], folder: Path) -> None:
        def one(name: str) -> None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with self._reaching():
                self.fs.get_file(f"{self.root}/{name}", str(folder / name))

        self.for_each(one, names)

    def for_each(self, transfer: Callable[[str], None], names: Iterable[str]) -> None:
        """Other clients than an object store's may not be safe in threads."""
        with ThreadPoolExecutor(TRANSFERS if self.fs.async_impl else 1) as pool:
            list(pool.map(transfer, names))
