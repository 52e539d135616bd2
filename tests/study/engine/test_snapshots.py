"""A worker's link to the driver, with Tune's report replaced by a direct call to the schedule."""

import numpy as np
import pytest

import study
from tests.inline import execute, run_inline
from tests.samples import small_spec, write_data
from trainables import worker
from trainables.messages import SNAPSHOT, Piece


class Lost(BaseException):
    pass


@pytest.mark.parametrize(
    ("name", "layers", "kept"), [("sgld", "all", 2), ("sgld", 1, 2), ("bootstrap", "all", 2), ("dropout", "all", 0)]
)
def test_an_ensemble_that_is_lost_keeps_its_members_and_its_time(tmp_path, monkeypatch, name, layers, kept):
    monkeypatch.setattr(worker, "_node_folder", lambda: tmp_path)
    monkeypatch.setattr(worker, "CHUNK_BYTES", 100_000)
    monkeypatch.setattr(worker.torch, "set_flush_denormal", bool)  # it would outlast the test
    monkeypatch.setattr(worker.ray, "get_gpu_ids", list)
    monkeypatch.setattr(worker.ray, "get_runtime_context", lambda: type("Here", (), {"get_node_id": lambda: "here"}))
    snapshots, before = [], []

    def lose_after_two_snapshots(schedule, work, job):
        def report(result):
            for message in result["parcel"].take():
                schedule.handle(work, message)
                if isinstance(message, Piece) and message.name == SNAPSHOT and message.last:
                    snapshots.append(worker.weights.load(schedule.store.snapshot(work.stage.key))["seconds"].item())
                    if len(snapshots) == 2:
                        before.append(np.fromfile(schedule.store.snapshot(work.stage.key, "kept"), np.float32))
                        raise Lost

        if job.kind != "ensemble":
            return execute(schedule, work, job)
        monkeypatch.setattr(worker.tune, "report", report)
        try:
            worker.run_trial({"job": job}, worker.Site("here", None, {}, 1, snapshot_seconds=0))
        except Lost:
            schedule.lose(work, node_lost=True)

    values = {"samples": 4, "lr": 1e-5} | ({} if name == "sgld" else {"epochs": 4})
    spec = small_spec(write_data(tmp_path), variants={"ensemble": name, "layers": layers}, search={name: values})
    run_inline(spec, tmp_path / "run", lose_after_two_snapshots)
    assert study.load(tmp_path / "run").complete
    assert len(snapshots) == 4  # nothing was done twice
    assert snapshots == sorted(snapshots)
    (path,) = (tmp_path / "run").glob("stages/ensemble-*/members.f32")
    members = np.fromfile(path, np.float32).reshape(4 if kept else 1, -1)
    np.testing.assert_array_equal(members[:kept].ravel(), before[0])
    assert len(np.unique(members, axis=0)) == len(members)
