"""Runs a study's schedule in this process, one stage at a time. Tests of logic use it where Ray adds nothing."""

import math
import tempfile
from pathlib import Path

from search_spaces.loading import load_spec
from study import manifest
from study.engine import progress
from study.engine.schedule import Schedule
from study.plan import make_plan
from study.store import Store, write_json
from trainables import stages
from trainables.loop import Monitor
from trainables.messages import Done, Failed, Piece, Progress


class Pruned(BaseException):
    pass


class Relay(Monitor):
    def __init__(self, schedule, work):
        self.schedule, self.work = schedule, work

    def progress(self, share, score=None):
        if not self.schedule.handle(self.work, Progress(share, score)):
            raise Pruned


def execute(schedule, work, job):
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(blob.path) for name, blob in job.files.items()}
        try:
            record = stages.run(
                job.kind, stages.Context(job.params, files, Path(folder), monitor=Relay(schedule, work))
            )
        except Pruned:
            return
        except Exception as error:
            schedule.handle(work, Failed(f"{type(error).__name__}: {error}"))
            return
        for path in Path(folder).iterdir():
            schedule.handle(work, Piece(path.name, path.read_bytes(), 0, True))
        schedule.handle(work, Done(record | {"seconds": 0.1}))


def score(job):
    """Lowest at a rate of 1e-3, and far higher for svgp."""
    blueprint = job.params["blueprint"]
    return abs(math.log10(job.params.get("values", blueprint["settings"]).get("lr", 1)) + 3) + 100 * (
        blueprint["output"] == "svgp"
    )


def pretend(schedule, work, job):
    if job.kind == "fit" and not all(schedule.handle(work, Progress(share, score(job))) for share in (0.5, 1.0)):
        return
    for name in ("network.safetensors", "encoder.safetensors", "members.f32", "images.npy"):
        schedule.handle(work, Piece(name, b"", 0, True))
    schedule.handle(work, Done({"value": score(job), "noise": [], "seconds": 1.0}))


def run_inline(spec, out, run_stage=execute, say=lambda line: None):
    """Returns the stages that were started."""
    plan, store, started = make_plan(load_spec(spec)), Store(out), []
    with store.held():
        recorded = manifest.write(plan, store, manifest.check_resumable(plan, store))
        schedule = Schedule(plan, store, say)
        while chosen := schedule.next():
            started.append(chosen[0].stage)
            run_stage(schedule, *chosen)
        state = progress.describe(schedule)
        manifest.note_searches(recorded, store, state)
        write_json(store.path / "progress.json", state)
    return started
