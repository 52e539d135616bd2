"""The two dispatchers that predict held-out sets: at the end of a study, and for `study test`."""

from collections.abc import Iterator, Sequence

from search_spaces.common.errors import StudyStopped
from study.engine.dispatch import Backend, Dispatcher
from study.engine.listener import Listener
from study.engine.progress import variants_progress
from study.engine.schedule import Schedule
from study.engine.work import Work
from study.other_data.held_out_sets import HeldOutSet, sets_of_plan
from study.other_data.set_stages import SetStages
from study.planning.packing import Demand
from study.storage.run_folder import RunFolder
from trainables.extension.caller_methods import CallerMethod
from trainables.extension.plugins import Plugin
from trainables.messages import Job


class ScheduleWithSets(Schedule):
    """A study's schedule. Once all has been trained, the same workers predict the sets that the spec names."""

    _sets: SetStages | None = None

    def _ready(self) -> Iterator[Work]:
        if self._sets is None:
            training = next(super()._ready(), None)
            if training:
                yield training
            if training or self.running:
                return
            plan = self.plan
            variants = variants_progress(self)
            self._sets = SetStages(self, sets_of_plan(plan), variants, plan.plugins, plan.spec.protocol.seed)
        yield from self._sets.ready()

    def _job(self, work: Work) -> Job:
        return self._sets.job(work.stage) if self._sets else super()._job(work)

    def _complete(self, work: Work) -> None:
        if self._sets:
            self._sets.complete(work.stage)
        else:
            super()._complete(work)

    def set_failure(self) -> str | None:
        return self._sets.failure() if self._sets else None


class _SetsAlone(Dispatcher):
    def __init__(
        self,
        folder: RunFolder,
        sets: Sequence[HeldOutSet],
        plugins: Sequence[Plugin | CallerMethod],
        listener: Listener,
    ) -> None:
        spec = folder.manifest().spec
        super().__init__(folder, spec.resources, listener)
        self.sets = SetStages(self, sets, folder.progress().variants, plugins, spec.protocol.seed)

    def demand(self) -> Demand:
        return self.sets.demand()

    def _ready(self) -> Iterator[Work]:
        return self.sets.ready()

    def _job(self, work: Work) -> Job:
        return self.sets.job(work.stage)

    def _complete(self, work: Work) -> None:
        self.sets.complete(work.stage)


def predict_sets(
    folder: RunFolder,
    sets: Sequence[HeldOutSet],
    plugins: Sequence[Plugin | CallerMethod],
    listener: Listener,
    backend: Backend,
) -> None:
    """Runs every finished model of a folder on the sets. The caller holds the folder."""
    dispatcher = _SetsAlone(folder, sets, plugins, listener)
    if dispatcher.has_work():
        backend(dispatcher, lambda: None)
    reason = dispatcher.sets.failure()
    if reason:
        raise StudyStopped(reason)
