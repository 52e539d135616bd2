"""`--mirror`, against a real S3 server and against a folder."""

import json
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import pandas as pd
import paramiko
import pytest

import study
from search_spaces.loading import load_spec
from study.engine import mirroring
from study.engine.listener import Listener
from study.other_data.request import Request, score_sets
from study.runner import run_study
from study.storage import mirror
from study.storage.mirror import Mirror
from study.storage.remote import Remote, Unreachable, _options
from study.storage.run_folder import RunFolder
from tests.support.inline import execute, inline_backend, run_inline
from tests.support.object_store import BUCKET, ObjectStore, SftpServer
from tests.support.processes import STRACE, WITHOUT_RAY, Driver, finished_trials, outside_addresses, wait_for
from tests.support.samples import CHECKOUT, small_spec, write_data, write_spec

URL = f"s3://{BUCKET}/first"


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(mirror, "BEAT_SECONDS", 0.3)
    monkeypatch.setattr(mirroring, "ROUND_SECONDS", 0.05)
    monkeypatch.setattr(mirroring, "LAST_SECONDS", 0)


@pytest.fixture
def store(tmp_path, monkeypatch):
    server = ObjectStore(tmp_path / "store")
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def spec(tmp_path):
    return small_spec(write_data(tmp_path), protocol={"trials": 3, "folds": 2})


class Heard(Listener):
    def __init__(self):
        self.lines = []

    def alert(self, line):
        self.lines.append(line)


def mirrored(spec, out, url, run_stage=execute, listener=None):
    """The stages that were started, and why the mirror is behind."""
    started = []
    behind = run_study(load_spec(spec), "spec", out, listener or Heard(), inline_backend(started, run_stage), str(url))
    return started, behind


def results_in(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    named = {path.relative_to(folder).as_posix(): path for path in files}
    return {name: path.read_bytes() for name, path in named.items() if mirror.MIRRORED.fullmatch(name)}


def test_a_head_is_killed_and_its_folder_deleted_and_no_mirrored_trial_is_lost(store, tmp_path, command, monkeypatch):
    protocol, plugins = {"trials": 8, "pruning": False}, str(CHECKOUT / "tests/support/faults.py")
    spec = small_spec(write_data(tmp_path), variants={"output": "slow"}, protocol=protocol, plugins=plugins)
    path, there = write_spec(tmp_path / "s.yaml", spec), store.folder / BUCKET / "first"

    def in_the_store():
        with suppress(ValueError, OSError):  # this looks behind the server's back, at files that it is writing
            return finished_trials(there)
        return {}

    arguments = (path, "--out", tmp_path / "head", "--mirror", URL)
    with Driver(*arguments, cwd=tmp_path, under=STRACE, program=WITHOUT_RAY) as driver:
        driver.until(lambda: len(in_the_store()) >= 2)
    assert outside_addresses(tmp_path) == set()
    shutil.rmtree(tmp_path / "head")
    kept = finished_trials(there)
    assert 2 <= len(kept) < 8

    monkeypatch.setenv("SLOW_STEP_SECONDS", "0")
    started, behind = mirrored(path, tmp_path / "fresh", URL)
    assert behind == ""
    assert study.load(tmp_path / "fresh").complete
    assert kept.items() <= finished_trials(tmp_path / "fresh").items()
    assert not {json.loads(text)["stage"] for text in kept.values()} & {stage.key for stage in started}
    assert results_in(tmp_path / "fresh").items() <= results_in(there).items()

    monkeypatch.chdir(tmp_path)
    code, out, _ = command("status", URL)
    assert code == 0
    assert "s: complete" in out
    assert "8/8" in out
    assert command("report", URL)[1].endswith("Report: first-report/report.html\n")
    local = study.load(tmp_path / "fresh").report().parent
    assert (tmp_path / "first-report/tables/scores.csv").read_text() == (local / "tables/scores.csv").read_text()
    assert "no run is mirrored there" in command("status", f"s3://{BUCKET}/other")[2]


def test_an_absent_store_delays_the_copy_and_loses_nothing(store, spec, tmp_path):
    heard, stages = Heard(), []

    def with_an_outage(*arguments):
        stages.append(execute(*arguments))
        if len(stages) == 1:
            store.stop()
            wait_for(lambda: any("cannot be written" in line for line in heard.lines))
        if len(stages) == 3:
            store.start()
            wait_for(lambda: "up to date again" in heard.lines[-1])

    assert mirrored(spec, tmp_path / "run", URL, with_an_outage, heard)[1] == ""
    assert results_in(tmp_path / "run") == results_in(store.folder / BUCKET / "first")


def test_a_study_that_ends_with_its_mirror_behind_says_so_and_the_same_command_catches_up(spec, tmp_path, command):
    run_inline(path := write_spec(tmp_path / "s.yaml", spec), tmp_path / "run")
    (disk := tmp_path / "disk").write_text("not mounted")
    code, out, errors = command("run", path, "--out", tmp_path / "run", "--mirror", disk / "copy")
    assert code == 1
    assert "Report:" in out
    assert "keep this machine" in errors
    assert "may hold a run to resume" in command("run", path, "--out", tmp_path / "new", "--mirror", disk / "copy")[2]
    disk.unlink()
    assert command("run", path, "--out", tmp_path / "run", "--mirror", disk / "copy")[0] == 0
    assert results_in(tmp_path / "run") == results_in(disk / "copy")
    assert (disk / "copy").stat().st_mode & 0o077 == 0
    assert not (disk / "copy/report.html").exists()


@pytest.mark.parametrize("files", [2, 9, 16, 23, 27])
def test_a_copy_that_is_cut_anywhere_resumes_to_the_same_predictions(spec, tmp_path, monkeypatch, files):
    run_inline(spec, tmp_path / "run")
    write, left = Remote.write, iter(range(files))

    def until_the_head_dies(*arguments):
        if next(left, None) is None:
            raise Unreachable("gone")
        write(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Remote, "write", until_the_head_dies)
        patch.setattr(mirror, "BEAT_SECONDS", 100)
        with suppress(Unreachable):
            Mirror(str(tmp_path / "copy"), RunFolder(tmp_path / "run")).send_changes()
    mirrored(spec, tmp_path / "fresh", tmp_path / "copy")
    pd.testing.assert_frame_equal(*(study.load(tmp_path / name).predictions() for name in ("run", "fresh")))


def test_two_studies_cannot_share_one_mirror(spec, tmp_path):
    copy = tmp_path / "copy"
    mirrored(spec, tmp_path / "first", copy)
    before = results_in(copy)
    run_inline(spec, tmp_path / "twin")
    others = {
        "twin": spec,
        "named": spec | {"name": "other"},
        "seeded": spec | {"protocol": spec["protocol"] | {"seed": 1}},
    }
    for name, other in others.items():
        with pytest.raises(study.InputError, match="cannot share one mirror"):
            mirrored(other, tmp_path / name, copy)
    assert (results_in(copy), results_in(tmp_path / "seeded")) == (before, {})

    assert mirrored(spec, tmp_path / "second", copy) == ([], "")
    with pytest.raises(study.InputError, match="as it went on elsewhere"):
        mirrored(spec, tmp_path / "first", copy)


def test_a_live_writer_keeps_its_mirror(spec, tmp_path):
    refusals = []

    def second_study():
        with pytest.raises(study.InputError, match="another `study run` is writing it") as refused:
            mirrored(spec, tmp_path / "second", tmp_path / "copy")
        refusals.append(refused)

    def meanwhile(*arguments):
        if not refusals:
            (thread := threading.Thread(target=second_study)).start()
            thread.join()
        execute(*arguments)

    assert mirrored(spec, tmp_path / "first", tmp_path / "copy", meanwhile)[1] == ""
    assert len(refusals) == 1


def test_a_folder_that_is_deleted_takes_nothing_from_its_mirror(spec, tmp_path):
    run_inline(spec, tmp_path / "run")
    writer = Mirror(str(tmp_path / "copy"), RunFolder(tmp_path / "run"))
    writer.send_changes()
    before = results_in(tmp_path / "copy")
    for part in ("stages", "trials", "."):
        shutil.rmtree(tmp_path / "run" / part)
        writer.send_changes()
        writer.send_changes()
    assert results_in(tmp_path / "copy") == before


@pytest.mark.parametrize(
    ("place", "message"),
    [("images", "holds other files"), ("run/copy", "overlaps the run folder"), ("nope://a:secret@b/c", "nope://b/c")],
)
def test_a_place_that_cannot_be_a_mirror_is_refused(spec, tmp_path, monkeypatch, place, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(study.InputError, match=message):
        mirrored(spec, tmp_path / "run", place)


def test_a_removed_set_leaves_the_mirror(spec, tmp_path):
    run, copy = tmp_path / "run", tmp_path / "copy"
    run_inline(spec, run)
    other = write_data(tmp_path / "b", rows=20, seed=5)
    score_sets(run, Request(other["labels"], other["images"], "withdrawn"), Listener(), inline_backend([]))
    mirrored(spec, run, copy)
    assert (copy / "sets/withdrawn/set.json").exists()
    shutil.rmtree(run / "sets/withdrawn")
    mirrored(spec, run, copy)
    assert results_in(copy) == results_in(run)


def test_a_copy_of_the_folder_from_midway_never_overwrites_the_mirror(spec, tmp_path):
    run, copy = tmp_path / "run", tmp_path / "copy"

    def backed_up_early(*job):
        if not (tmp_path / "backup").exists():
            shutil.copytree(run, tmp_path / "backup", ignore=shutil.ignore_patterns("*.part"))
        execute(*job)

    mirrored(spec, run, copy, backed_up_early)
    with pytest.raises(study.InputError, match="it has work that this folder lacks"):
        mirrored(spec, tmp_path / "backup", copy)
    assert results_in(copy) == results_in(run)


def test_damage_is_blamed_on_the_mirror_and_its_remedy_works(spec, tmp_path):
    run, copy = tmp_path / "run", tmp_path / "copy"
    mirrored(spec, run, copy)
    (copy / "run.json").write_bytes(b"x" * (copy / "run.json").stat().st_size)
    (copy / "progress.json.0123abcd.part").write_text("half")
    with pytest.raises(study.InputError, match=r"copy/run.json: this file is damaged. `study run --mirror` writes it"):
        mirrored(spec, tmp_path / "fresh", copy)
    mirrored(spec, run, copy)
    assert mirrored(spec, tmp_path / "fresh", copy) == ([], "")
    assert not list(copy.glob("*.part"))


def test_a_real_sftp_server(spec, tmp_path):
    server = SftpServer(tmp_path / "store")
    server.start()
    try:
        assert mirrored(spec, tmp_path / "run", server.url)[1] == ""
        assert mirrored(spec, tmp_path / "fresh", server.url) == ([], "")
    finally:
        server.stop()
    pd.testing.assert_frame_equal(*(study.load(tmp_path / name).predictions() for name in ("run", "fresh")))


def test_an_sftp_host_must_have_the_key_that_ssh_knows(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    policy = _options("sftp://lab.example/runs")["host_key_policy"]
    known, other = paramiko.ECDSAKey.generate(), paramiko.ECDSAKey.generate()
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/known_hosts").write_text(f"lab.example {known.get_name()} {known.get_base64()}\n")
    assert policy.missing_host_key(None, "lab.example", known) is None
    with pytest.raises(study.InputError, match="Connect to it once with ssh"):
        policy.missing_host_key(None, "lab.example", other)
