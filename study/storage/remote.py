"""The place where a mirror lies: an object store, any other that fsspec knows, or a folder."""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem

from search_spaces.common.errors import InputError, cause_of
from search_spaces.common.files import make_private
from study.storage.records import MirrorClaim
from study.storage.run_folder import CLAIM

TRANSFERS = 8  # at once
SSH_SECONDS = 30  # to connect
_EXTRAS = {"s3": "s3", "sftp": "sftp", "ssh": "sftp"}
_PARTIAL = re.compile(r".*\.[0-9a-f]{8}\.part")


class Unreachable(Exception):
    """The store did not do as it was asked. It may later."""


def is_url(place: str) -> bool:
    return "://" in place


def _options(url: str) -> dict[str, Any]:
    """fsspec hands all options of an SSH store on to paramiko, and would by itself trust any host."""
    if _EXTRAS.get(url.partition(":")[0]) != "sftp":
        return {"use_listings_cache": False}
    import paramiko

    class KnownHosts(paramiko.MissingHostKeyPolicy):
        def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
            file = Path.home() / ".ssh/known_hosts"
            is_known = file.is_file() and paramiko.HostKeys(str(file)).check(hostname, key)
            if not (is_known or urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")):
                raise InputError(
                    f"{hostname}: its {key.get_name()} key is not the one in {file}, or none is there. Connect to it "
                    "once with ssh, which shows the key and stores it."
                )

    return {"host_key_policy": KnownHosts(), "timeout": SSH_SECONDS}


class Remote:
    """Files by their names within the run folder. Each appears whole or not at all."""

    def __init__(self, url: str) -> None:
        self.shown = re.sub(r"(?<=://)[^/]*@", "", url)  # without any password
        try:
            self.fs, root = fsspec.url_to_fs(url, skip_instance_cache=True, **_options(url))
        except ImportError as error:
            extra = _EXTRAS.get(url.partition(":")[0])
            remedy = f"Install the extra: pip install '.[{extra}]'" if extra else cause_of(error)
            raise InputError(f"{self.shown}: this store needs another package. {remedy}.") from None
        except InputError:
            raise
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

    def _every_size(self) -> dict[str, int]:
        with self._reaching():
            listed = self.fs.find(self.root, detail=True)
        return {path[len(self.root) + 1 :]: about["size"] for path, about in listed.items() if about["type"] == "file"}

    def sizes(self) -> dict[str, int]:
        return {name: size for name, size in self._every_size().items() if not name.endswith(("/", ".part"))}

    def remove_leftovers(self) -> None:
        """The partly written files of a writer that was killed. Only the one writer may call it."""
        if not self.fs.async_impl:
            for name in filter(_PARTIAL.fullmatch, self._every_size()):
                self.remove(name)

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
            raise InputError(
                f"{self.shown}: its {CLAIM} is damaged, or not that of a mirror. Choose another place."
            ) from None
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
            elif "sftp" in self.fs.protocol:
                self.fs.makedirs(self.root, exist_ok=True, mode=0o700)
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
