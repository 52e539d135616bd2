"""The run folder's lock, on a disk whose `flock` is missing or holds on one node only."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

import study
from search_spaces.common.errors import StudyStopped
from study.storage.run_folder import RunFolder
from tests.support.processes import wait_for

HOLDER = """
import fcntl, socket, sys
from search_spaces.common import locks
from study.storage.run_lock import RunLock
from pathlib import Path
fcntl.flock = lambda *_: None
locks.LEASE_SECONDS, locks.BEAT_SECONDS = 3.0, 0.2
host = sys.argv[2] or socket.gethostname()
socket.gethostname = lambda: host
with RunLock(Path(sys.argv[1])).held():
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def _short_lease(monkeypatch):
    monkeypatch.setattr("search_spaces.common.locks.LEASE_SECONDS", 3.0)
    monkeypatch.setattr("search_spaces.common.locks.BEAT_SECONDS", 0.2)


@contextmanager
def holder(folder, host):
    with subprocess.Popen([sys.executable, "-c", HOLDER, folder, host], stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        yield process


@pytest.mark.parametrize("host", ["", "another-node"])
def test_a_living_writer_keeps_the_folder_and_a_killed_one_does_not(tmp_path, host):
    folder = RunFolder(tmp_path)
    with holder(tmp_path, host) as process:
        assert folder.is_running()
        with pytest.raises(study.InputError, match="another `study run`"), folder.held():
            pass
        process.send_signal(signal.SIGKILL)
    assert folder.is_running() == bool(host)  # another node's death shows only in time
    with folder.held():
        assert folder.is_running()
    assert not folder.is_running()
    assert list(tmp_path.iterdir()) == []


def test_a_writer_that_has_been_replaced_stops_and_leaves_the_others_files(tmp_path):
    folder = RunFolder(tmp_path)
    with folder.held():
        (tmp_path / ".lease").unlink()
        folder.stages.incoming("theirs").mkdir(parents=True)
        wait_for(lambda: folder.lock.is_lost, 30)
        with pytest.raises(StudyStopped, match="lock"):
            folder.lock.check()
    assert folder.stages.incoming("theirs").exists()


def test_a_mirrors_writer_looks_alive_during_one_long_upload(tmp_path, monkeypatch):
    from study.storage.mirror import Mirror

    monkeypatch.setattr("study.storage.mirror.BEAT_SECONDS", 0.05)
    (tmp_path / "run/data").mkdir(parents=True)
    for name in ("run.json", "data/large"):
        (tmp_path / "run" / name).write_text("{}")
    mirror, beats = Mirror(str(tmp_path / "copy"), RunFolder(tmp_path / "run")), set()
    write = mirror.remote.write

    def slowly(name, content):
        if name == "data/large":
            wait_for(lambda: beats.add(mirror.remote.claim().time) or len(beats) > 3, 30)
        write(name, content)

    monkeypatch.setattr(mirror.remote, "write", slowly)
    mirror.send_changes()
    last = mirror.remote.claim()
    time.sleep(0.2)
    assert mirror.remote.claim() == last
