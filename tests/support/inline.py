"""Runs a study in this process, one stage at a time. Tests of logic use it where Ray adds nothing."""

import math
import tempfile
from contextlib import suppress
from pathlib import Path

import torch

from search_spaces.loading import load_spec
from study.data import in_memory
from study.engine.listener import Listener
from study.runner import run_study
from trainables.messages import ENCODER, FEATURES, MEMBERS, NETWORK, PREDICTIONS, Chunk, StageResult, Step
from trainables.stages.worker import Node, run_job

CPU = torch.device("cpu")


class Stopped(BaseException):
    pass


def execute(schedule, work, job, snapshot_seconds=math.inf, watch=lambda message: None, device=CPU):
    """The real worker, with Tune's report replaced by a direct call."""

    def report(parcel):
        for message in parcel.take():
            going_on = schedule.handle(work, message)
            watch(message)
            if not going_on:
                raise Stopped

    with tempfile.TemporaryDirectory() as folder, suppress(Stopped):
        run_job(job, Node("here", "127.0.0.1", Path(folder), device), report, {}, snapshot_seconds)


def made_up_score(job):
    """Lowest at a rate of 1e-3, and far higher for svgp."""
    settings = job.params.values or job.params.network.settings
    rate = settings["relative_lr"] / 500 if "relative_lr" in settings else settings.get("lr", 1)
    return abs(math.log10(rate) + 3) + (100 if job.params.network.output == "svgp" else 0)


def pretend(schedule, work, job):
    score = made_up_score(job)
    if job.kind == "fit" and not all(schedule.handle(work, Step(share, score, 6 * share)) for share in (0.5, 1.0)):
        return
    for name in (NETWORK, ENCODER, MEMBERS, FEATURES, PREDICTIONS, *(f"{n}.npz" for n in range(len(job.models)))):
        schedule.handle(work, Chunk(name, b"", 0, True))
    schedule.handle(work, StageResult(value=score, seconds=1.0))


def inline_backend(started, run_stage=execute):
    def backend(schedule, tick):
        while chosen := schedule.next():
            started.append(chosen[0].stage)
            run_stage(schedule, *chosen)

    return backend


def run_inline(spec, out, run_stage=execute, redo=()):
    """Returns the stages that were started."""
    started = []
    with in_memory.saved(spec) as with_files:
        run_study(load_spec(with_files), "spec", Path(out), Listener(), inline_backend(started, run_stage), redo=redo)
    return started
