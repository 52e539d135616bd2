"""Keeps a copy of a run folder in another place, and makes a run folder from such a copy.

At any moment the mirror is a run folder as a crash could have left it: no record arrives before the files that it
names. `mirror.json` there says who writes it, and the folder's ledger says which writers were its own.
"""

import os
import re
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from search_spaces.common.errors import DamagedFileError, InputError, some
from search_spaces.common.files import make_private
from search_spaces.common.scratch import private_folder
from study.storage.records import MirrorClaim, MirrorLedger, read_record, write_record
from study.storage.remote import Remote, Unreachable, is_url
from study.storage.run_folder import CLAIM, RunFolder
from trainables.messages import ENCODER, FEATURES, MEMBERS, NETWORK

LEDGER = ".mirrored.json"
BEAT_SECONDS = 10.0  # between a writer's signs of life
MISSED_BEATS = 3  # after which another may take its place
_NAME = r"[^/\\.][^/\\]*"  # neither hidden, nor a way out of the folder
# Not the snapshots, which are large and soon stale, nor the report, which may hold images.
MIRRORED = re.compile(
    rf"run\.json|progress\.json|(data|trials|sets|stages(?!/test-)|in-memory-data|plugins)(/{_NAME})+"
)

_RESULT = re.compile(r"stages/(?!test-)[^/]+/stage\.json|trials/[^/]+/[0-9]+\.json|sets/[^/]+/set\.json")
_MAIN_RECORDS = ("run.json", "progress.json")

Stamp = tuple[int, int]
UNKNOWN = (-1, -1)  # as the stamp of a file in the mirror, which is then sent again or removed


def _is_of_a_removed_set(name: str, folder: RunFolder) -> bool:
    return name.startswith("sets/") and bool(MIRRORED.fullmatch(name)) and not (folder.path / name).exists()


def _stamps(folder: Path, *parts: str) -> dict[str, Stamp]:
    listed = {}
    for path in (path for part in parts for path in _files_under(folder / part)):
        with suppress(FileNotFoundError):
            name = path.relative_to(folder).as_posix()
            if MIRRORED.fullmatch(name):
                status = path.stat()
                listed[name] = status.st_size, status.st_mtime_ns
    return listed


def _files_under(path: Path) -> list[Path]:
    return [path] if path.is_file() else [Path(folder, name) for folder, _, names in os.walk(path) for name in names]


@contextmanager
def _blaming(remote: Remote, copy: Path) -> Iterator[None]:
    """A fault in a passing copy is the mirror's, and only a folder that has the run can mend it."""
    try:
        yield
    except InputError as error:
        if str(copy) not in str(error):
            raise
        message = str(error)
        if isinstance(error, DamagedFileError):
            message = f"{error.fault} `study run --mirror` writes it again, in the folder that wrote this mirror."
        raise InputError(message.replace(str(copy), remote.shown)) from None


class Mirror:
    def __init__(self, url: str, folder: RunFolder) -> None:
        self.url, self.remote, self.folder = url, Remote(url), folder
        self.ledger, self.writer, self._beaten = MirrorLedger(), "", 0.0
        self._gone: set[str] = set()
        there = self.remote.folder
        if there:
            there, here = there.resolve(), folder.path.resolve()
            if there.is_relative_to(here) or here.is_relative_to(there):
                raise InputError(f"--mirror {url}: it overlaps the run folder. Choose a place on another disk.")

    def _refusal(self, text: str) -> InputError:
        return InputError(f"--mirror {self.remote.shown}: {text}")

    def _listing(self) -> tuple[MirrorClaim | None, dict[str, int]]:
        claim, sizes = self.remote.claim(), self.remote.sizes()
        if sizes and not claim:
            raise self._refusal(f"it holds other files ({some(sorted(sizes), 3)}). Choose an empty place.")
        return claim, sizes

    @contextmanager
    def fetched(self, say: Callable[[str], None]) -> Iterator[RunFolder | None]:
        """For a folder with no run: the mirror's run, if it has one. It moves in unless the block raises."""
        claim, sizes = self._listing()
        if claim and claim.running:
            self._outwait(claim, say)
            claim, sizes = self._listing()
        ledger = MirrorLedger(writers=[claim.writer] if claim else [])
        names = list(filter(MIRRORED.fullmatch, sizes)) if "run.json" in sizes else []
        with tempfile.TemporaryDirectory(prefix=".fetched-", dir=make_private(self.folder.path)) as scratch:
            if names:
                say(f"Fetching the run from {self.remote.shown}: {sum(map(sizes.__getitem__, names)) / 2**20:,.0f} MiB")
                self.remote.fetch(names, Path(scratch))
            with _blaming(self.remote, Path(scratch)):
                yield RunFolder(scratch) if names else None
            with self.folder.held():
                ledger.sent = _stamps(Path(scratch), ".")
                write_record(self.folder.path / LEDGER, ledger)
                for entry in sorted(Path(scratch).iterdir(), key=lambda path: path.name == "run.json"):
                    entry.rename(self.folder.path / entry.name)

    def _outwait(self, claim: MirrorClaim, say: Callable[[str], None]) -> None:
        """A writer that died could not say so. Two machines' clocks may differ, so this watches for a change."""
        say(f"Waiting {MISSED_BEATS * BEAT_SECONDS:.0f} s, to be sure that nothing still writes the mirror")
        for _ in range(MISSED_BEATS):
            time.sleep(BEAT_SECONDS)
            now = self.remote.claim()
            if now != claim and now and now.running:
                raise self._refusal("another `study run` is writing it. Two studies cannot share one mirror.")

    def attach(self) -> None:
        """Become its writer, if it is empty or was last written from this folder."""
        with suppress(FileNotFoundError, InputError):  # a damaged ledger proves nothing
            self.ledger = read_record(self.folder.path / LEDGER, MirrorLedger)
        (claim, sizes), writers = self._listing(), self.ledger.writers
        if claim and claim.writer not in writers:
            raise self._refusal(
                "it holds another study, or this one as it went on elsewhere. Two cannot share one mirror. Choose "
                "another place, or resume from the mirror with a new --out."
            )
        newer = [name for name in sizes if _RESULT.fullmatch(name) and name not in self.ledger.sent]
        newer = [name for name in newer if not (self.folder.path / name).exists()]
        if newer and "run.json" in sizes:  # else it is the start of a copy, from which nothing can resume
            raise self._refusal(
                f"it has work that this folder lacks ({some(newer, 2)}), so this folder is an older copy. Resume from "
                "the mirror with a new --out, or choose another place."
            )
        known = self.ledger.sent if claim and claim.writer == writers[-1] else {}
        self.ledger.sent = {name: stamp for name, stamp in known.items() if sizes.get(name) == stamp[0]}
        # The records are small, and one that was damaged without a change of its size would stop every reader.
        self.ledger.sent |= {
            name: UNKNOWN for name in sizes if name in _MAIN_RECORDS or _is_of_a_removed_set(name, self.folder)
        }
        writers.append(secrets.token_hex(16))
        write_record(self.folder.path / LEDGER, self.ledger)
        self._sign(writers[-1], running=True)
        self.writer = writers[-1]
        self.remote.remove_leftovers()

    def _sign(self, writer: str, running: bool, remote: Remote | None = None) -> None:
        self._beaten = time.monotonic()
        claim = MirrorClaim(writer=writer, time=time.time(), running=running)
        (remote or self.remote).write(CLAIM, claim.model_dump_json().encode())

    def _require_own(self) -> None:
        claim = self.remote.claim()
        if claim is None:  # the store has been emptied
            self.attach()
        elif claim.writer != self.writer:
            raise self._refusal("another `study run` has taken it over, so this one no longer writes it.")

    def beat(self, running: bool = True) -> None:
        if not running or time.monotonic() - self._beaten > BEAT_SECONDS:
            self._beaten = time.monotonic()
            self._require_own()
            self._sign(self.writer, running)

    @contextmanager
    def _looking_alive(self) -> Iterator[None]:
        """During an upload of any length. It takes a connection of its own, as the other is busy."""
        over = threading.Event()

        def beat() -> None:
            while not over.wait(BEAT_SECONDS):
                with suppress(Unreachable, InputError):  # the upload then meets the same trouble, and reports it
                    remote = Remote(self.url)
                    claim = remote.claim()
                    if claim and claim.writer == self.writer:
                        self._sign(self.writer, running=True, remote=remote)

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def send_changes(self) -> None:
        if not self.writer:
            self.attach()
        self._require_own()
        self.beat()
        with self._looking_alive():
            self._send_changes()

    def _send_changes(self) -> None:
        """The records are read first and sent last, as the study goes on meanwhile."""
        path, sent = self.folder.path, self.ledger.sent
        stamps: dict[str, Stamp] = {}
        records: list[dict[str, bytes]] = []
        for part in ("progress.json", "trials", "run.json"):
            own = _stamps(path, part)
            stamps |= own
            records.append({name: (path / name).read_bytes() for name in own if own[name] != sent.get(name)})
        others = _stamps(path, "data", "in-memory-data", "plugins", "stages", "sets")
        stamps |= others
        changed = [name for name in others if others[name] != sent.get(name)]
        if "run.json" not in stamps:
            return

        def send(name: str, content: Path | bytes) -> None:
            try:
                self.remote.write(name, content)
                sent[name] = stamps[name]
            except Unreachable:
                if (path / name).exists():  # else they were the weights of a trial that has just been beaten
                    raise
            self.beat()

        for are_records in (False, True):
            names = [name for name in changed if name.endswith(".json") == are_records]
            self.remote.for_each(lambda name: send(name, path / name), names)
        for contents in reversed(records):
            self.remote.for_each(lambda name: send(name, contents[name]), contents)  # noqa: B023
        # Only beaten weights and removed sets are ever removed. They wait for one more round, which brings the record
        # of the trial that beat them, and by which a folder that is being deleted has lost its run.json.
        gone = {name for name in sent if name not in stamps}
        for name in sorted(gone & self._gone, key=lambda name: not name.endswith(".json")):
            is_beaten = Path(name).name in (NETWORK, MEMBERS) and (path / name).with_name("stage.json").exists()
            if is_beaten or _is_of_a_removed_set(name, self.folder):
                self.remote.remove(name)
                del sent[name]
                changed.append(name)
        self._gone = gone
        if changed or any(records):
            write_record(path / LEDGER, self.ledger)


@contextmanager
def readable(place: str, predictions: bool) -> Iterator[Path]:
    """A run folder as it is, or a passing copy of what a mirror has besides weights and images."""
    if not is_url(place):
        yield Path(place)
        return
    remote = Remote(place)
    with private_folder() as scratch:
        try:
            if remote.claim() is None or remote.read("progress.json") is None:
                raise InputError(f"{remote.shown}: no run is mirrored there. `study run --mirror` makes a mirror.")
            remote.fetch([CLAIM, "progress.json", "run.json"], scratch)  # all that they name is there
            wanted = ("trials/", "data/", "stages/", "sets/") if predictions else ("trials/",)
            names = (name for name in remote.sizes() if MIRRORED.fullmatch(name) and name.startswith(wanted))
            large = (NETWORK, MEMBERS, ENCODER, FEATURES)
            remote.fetch([name for name in names if Path(name).name not in large], scratch)
        except Unreachable as error:
            raise InputError(f"{remote.shown}: it cannot be read ({error}).") from None
        with _blaming(remote, scratch):
            yield scratch
