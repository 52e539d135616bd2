"""Runs, resumes or extends a study in its run folder."""

import errno
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from analysis.formats import file_stem
from search_spaces.common.errors import InputError, StudyStopped, some
from search_spaces.schema import Spec
from study.engine.dispatch import Backend
from study.engine.listener import Listener
from study.engine.manifest import note_searches, record_plan
from study.engine.mirroring import Mirroring
from study.engine.progress import progress_of
from study.engine.redoing import with_redo
from study.engine.repair import discard_damaged_stages
from study.engine.resuming import forbidden_changes, require_nothing_to_train
from study.engine.schedule import Schedule, is_same_job
from study.other_data.dispatcher import ScheduleWithSets
from study.planning.graph import Graph
from study.planning.plan import Plan, make_plan
from study.storage.mirror import Mirror
from study.storage.records import Manifest, write_record
from study.storage.remote import Unreachable
from study.storage.run_folder import RunFolder

ONE_STUDY = "Two studies cannot share one mirror."
PUBLISH_SECONDS = 0.5
PUBLISH_SHARE = 0.05  # of the driver's time, at most


class _Publisher:
    """Keeps progress.json and the listener up to date."""

    def __init__(self, schedule: Schedule, manifest: Manifest) -> None:
        self.schedule, self.manifest, self.due = schedule, manifest, 0.0

    def publish(self, final: bool = False) -> None:
        began, folder = time.monotonic(), self.schedule.folder
        folder.lock.check()
        if final or began >= self.due:
            progress = progress_of(self.schedule).at_rest() if final else progress_of(self.schedule)
            note_searches(self.manifest, folder, progress)
            write_record(folder.path / "progress.json", progress)
            self.schedule.listener.show(progress)
            self.due = time.monotonic() + max(PUBLISH_SECONDS, (time.monotonic() - began) / PUBLISH_SHARE)


def default_folder(spec: Spec) -> Path:
    return Path("runs") / (file_stem(spec.name) or "study")


def run_study(
    spec: Spec,
    source: str,
    out: Path,
    listener: Listener,
    backend: Backend,
    url: str | None = None,
    redo: Sequence[str] = (),
) -> str:
    """`url` is that of a mirror, and `redo` names methods. Returns why that is behind the run folder, if it is."""
    folder = RunFolder(out)
    mirroring = Mirroring(Mirror(url, folder), listener) if url else None
    try:
        if mirroring and not folder.earlier_manifest():
            plan = _plan_from_mirror(spec, source, mirroring.mirror, listener, redo)
        else:
            plan = _plan(spec, source, folder, listener, redo)
        with folder.held():
            if mirroring:
                mirroring.attach()
            with mirroring.following() if mirroring else nullcontext():
                if plan:
                    _run(plan, folder, out, listener, backend)
        return mirroring.problem if mirroring else ""
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise StudyStopped(f"the disk is full (while writing {error.filename or out}). Free some of it") from None


def _plan(spec: Spec, source: str, folder: RunFolder | None, listener: Listener, redo: Sequence[str]) -> Plan | None:
    """None for the complete run of an earlier release, where nothing is left to do but the report."""
    earlier = folder.earlier_manifest() if folder else None
    if earlier and "recipe" not in spec.model_fields_set:  # a run keeps the one that it began with
        spec = spec.model_copy(update={"recipe": earlier.spec.recipe})
    if folder and earlier and not earlier.is_of_this_release:
        require_nothing_to_train(spec, folder, earlier, redo)
        listener.alert("An earlier release finished this run. Only its report is written, and the data is not read.")
        return None
    plan = with_redo(make_plan(spec, source, listener.decoding), folder, redo)
    for name in redo:
        if earlier and name in earlier.redone and plan.redone[name] == earlier.redone[name]:
            listener.alert(
                f"An unfinished --redo of {name} goes on. If you have since changed a file that it imports, give "
                "--redo once more when this one has ended."
            )
    return plan


def _plan_from_mirror(spec: Spec, source: str, mirror: Mirror, listener: Listener, redo: Sequence[str]) -> Plan | None:
    """The mirror's run, if it has one, becomes the folder's, unless it is another study's."""
    shown = f"--mirror {mirror.remote.shown}"
    try:
        with mirror.fetched(listener.alert) as copy:
            if copy and (name := copy.manifest().spec.name) != spec.name:
                raise InputError(f"{shown}: it holds the study '{name}', and this is '{spec.name}'. {ONE_STUDY}")
            plan = _plan(spec, source, copy, listener, redo)
            if copy and plan and (changes := forbidden_changes(plan, copy, copy.manifest())):
                raise InputError(f"{shown}: it holds another study, as {next(iter(changes))}. {ONE_STUDY}")
    except Unreachable as error:
        raise InputError(
            f"{shown}: it cannot be read ({error}), and it may hold a run to resume. Check the URL and the credentials."
        ) from None
    return plan


def _run(plan: Plan, folder: RunFolder, out: Path, listener: Listener, backend: Backend) -> None:
    damaged = [str(path.relative_to(folder.path)) for path in folder.discard_damaged_records()]
    if is_same_job(folder.progress()):
        plan = plan.begun_earlier(folder.progress().seconds)
    manifest = record_plan(plan, folder)
    schedule = ScheduleWithSets(plan, Graph(plan), folder, listener)
    damaged += [stage.label for stage in discard_damaged_stages(schedule.runs, folder.stages)]
    publisher = _Publisher(schedule, manifest)
    with listener.watching(plan, out):
        if damaged:
            listener.alert(f"damaged or missing, and so made again: {some(damaged)}")
        try:
            publisher.publish()
            if schedule.has_work():
                backend(schedule, publisher.publish)
        except BaseException:
            with suppress(OSError):
                publisher.publish(final=True)
            raise
        publisher.publish(final=True)
    reason = schedule.set_failure()
    if reason:
        raise StudyStopped(reason)
