"""Inside a job: Slurm's warning pauses the study, and a submitted study then goes back in the queue."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from search_spaces.common import machine
from search_spaces.common.errors import InputError, StudyStopped
from study.cluster.slurm.commands import job_fields, seconds_of, slurm
from study.engine.pause import Pause, Paused

REQUEUES = "STUDY_REQUEUE"  # set in the script that `study submit` writes
LONGEST_PAUSE = 600  # seconds, if the job has far more left, as when it is preempted or warned by hand
LEAVING_SECONDS = 20  # for ending Ray, and for the mirror
NO_PROGRESS = (
    "this whole job finished no epoch and no stage, so it does not go back in the queue. Submit it with a longer --time"
)


@contextmanager
def heeding_the_wall_time(say: Callable[[str], None]) -> Iterator[Pause]:
    """Outside Slurm it does nothing."""
    pause, job = Pause(), machine.slurm_job()
    if job:
        signal.signal(signal.SIGUSR1, lambda *_: pause.request(_seconds_to_pause(job)))
    requeues = bool(job and os.environ.get(REQUEUES))
    try:
        yield pause
    except Paused:
        if not requeues:
            raise
        if not pause.has_progress:
            raise StudyStopped(NO_PROGRESS) from None
        if _state(job) not in ("RUNNING", "PREEMPTED", "TIMEOUT"):
            raise
        _requeue(job, say)
    except KeyboardInterrupt:
        # scancel sends SIGTERM too, so only the job's state can tell. Where preemption requeues, Slurm does that.
        state = _state(job) if requeues else ""
        if not (state == "PREEMPTED" or (state == "TIMEOUT" and pause.has_progress)):
            raise
        _requeue(job, say)


def _seconds_to_pause(job: str) -> float:
    with suppress(InputError, IndexError):
        return min(seconds_of(job_fields(job, "TimeLeft")[0]) - LEAVING_SECONDS, LONGEST_PAUSE)
    return LEAVING_SECONDS


def _state(job: str) -> str:
    """Slurm calls any job that is ending COMPLETING, and a preempted one RUNNING while its grace time lasts."""
    state, reason, preempted_at = job_fields(job, "State", "Reason", "PreemptTime") or ("", "", "")
    if state in ("RUNNING", "COMPLETING") and preempted_at not in ("N/A", "None"):
        return "PREEMPTED"
    if state == "COMPLETING" and reason == "TimeLimit":
        return "TIMEOUT"
    return state


def _requeue(job: str, say: Callable[[str], None]) -> None:
    say(f"The study is saved. Job {job} goes back in the queue, and will go on by itself.")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # which requeueing sends to this very process
    try:
        slurm("scontrol", "requeue", job)
    except InputError as error:
        raise StudyStopped(f"the job could not go back in the queue ({error}). Submit it again") from None
    raise SystemExit(0)
