"""A worker's link to the driver, with Tune's report replaced by a direct call to the schedule."""

import math

import numpy as np
import pytest

import study
from tests.support.inline import execute, run_inline
from tests.support.samples import small_spec, write_data
from trainables.messages import SNAPSHOT, Chunk
from trainables.models import weights


class Lost(BaseException):
    pass


@pytest.mark.parametrize(
    ("name", "layers", "kept"), [("sgld", "all", 2), ("sgld", 1, 2), ("bootstrap", "all", 2), ("dropout", "all", 0)]
)
def test_an_ensemble_that_is_lost_keeps_its_members_and_its_time(tmp_path, monkeypatch, name, layers, kept):
    monkeypatch.setattr("trainables.stages.link.CHUNK_BYTES", 100_000)
    snapshots, before = [], []

    def lose_after_two_snapshots(schedule, work, job):
        def watch(message):
            if isinstance(message, Chunk) and message.name == SNAPSHOT and message.last:
                snapshots.append(weights.load(schedule.stages.snapshot(work.stage.key))["seconds"].item())
                if len(snapshots) == 2:
                    before.append(np.fromfile(schedule.stages.snapshot(work.stage.key, "kept"), np.float32))
                    raise Lost

        try:
            execute(schedule, work, job, 0 if job.kind == "ensemble" else math.inf, watch)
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
