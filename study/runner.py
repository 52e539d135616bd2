"""Runs, resumes or extends a study in its run folder."""

import errno
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from search_spaces.schema import Spec
from study import manifest
from study.engine import progress
from study.engine.ray_session import ray_session
from study.engine.schedule import Schedule
from study.plan import make_plan
from study.store import AT_REST, Json, Store, StudyStopped, write_json
from study.terminal.live import Display

PUBLISH_SECONDS = 0.5
PUBLISH_SHARE = 0.05  # of the driver's time, at most


class _Publisher:
    """Keeps progress.json and the terminal up to date."""

    def __init__(self, schedule: Schedule, recorded: Json, display: Display) -> None:
        self.schedule, self.recorded, self.display = schedule, recorded, display
        self.due = 0.0

    def publish(self, final: bool = False) -> None:
        began, store = time.monotonic(), self.schedule.store
        if final or began >= self.due:
            state: Json = progress.describe(self.schedule) | (AT_REST if final else {})
            manifest.note_searches(self.recorded, store, state)
            write_json(store.path / "progress.json", state)
            self.display.show(state)
            self.due = time.monotonic() + max(PUBLISH_SECONDS, (time.monotonic() - began) / PUBLISH_SHARE)


def default_folder(spec: Spec) -> Path:
    return Path("runs") / ("".join(each if each.isalnum() or each in "-_" else "-" for each in spec.name) or "study")


def run_study(spec: Spec, source: str, out: Path, address: str | None, display: Display) -> None:
    store, address = Store(out), address or os.environ.get("RAY_ADDRESS")  # `ray job submit` sets it
    store.earlier_manifest()
    try:
        plan = make_plan(spec, source, display.decoding)
        with store.held():
            recorded = manifest.write(plan, store, manifest.check_resumable(plan, store))
            schedule = Schedule(plan, store, display.say)
            publisher = _Publisher(schedule, recorded, display)
            with display.live(plan, out):
                try:
                    publisher.publish()
                    if schedule.has_work():
                        _on_ray(schedule, None if address == "local" else address, publisher)
                except BaseException:
                    with suppress(OSError):
                        publisher.publish(final=True)
                    raise
                publisher.publish(final=True)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise StudyStopped(f"the disk is full (while writing {error.filename or out})") from None


def _on_ray(schedule: Schedule, address: str | None, publisher: _Publisher) -> None:
    local = address is None and not ("ray" in sys.modules and sys.modules["ray"].is_initialized())
    with (schedule.store.path / "ray.log").open("w", errors="replace") as log, ray_session(address, log) as scratch:
        from study.engine import tuning

        tuning.run_trials(schedule, scratch, manifest.versions(), local, publisher.publish)
