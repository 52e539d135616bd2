"""Shows Ray Tune callbacks a study's fits and ensembles as ordinary trials: settings in, a result for each epoch out.

Tune's own view of a stage is a job and parcels of files, which no tracker should get.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from analysis.formats import file_stem
from study.engine.work import Work
from trainables.messages import Chunk, Failed, Message, StageResult, Started, Step

LEARNING = ("pretrain", "fit", "ensemble")


class ShownTrial:
    """A Tune trial under its variant's name, with its settings as its config."""

    def __init__(self, trial: Any, work: Work, logs: Path) -> None:
        self._trial, stage = trial, work.stage
        variant, _, own = work.label.partition(", ")
        settings = stage.params.values if stage.params.method else stage.params.network.settings
        self.config = self.evaluated_params = {**(settings or {}), "variant": stage.variant.id, "fold": stage.fold}
        self.custom_trial_name, self.last_result = work.label, dict[str, Any]()
        self.local_path = self.path = str(logs / file_stem(variant) / file_stem(own.replace(",", "")))

    def init_local_path(self) -> None:
        Path(self.local_path).mkdir(parents=True, exist_ok=True)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trial, name)

    def __str__(self) -> str:
        return self.custom_trial_name


class Relay:
    """A callback that raises is dropped, as a tracker's server must not cost a study."""

    def __init__(self, callbacks: Sequence[Any], logs: Path, alert: Callable[[str], None]) -> None:
        self.callbacks, self.logs, self.alert = list(callbacks), logs, alert
        self.iteration, self.trials = 0, list[ShownTrial]()
        self._open: dict[str, ShownTrial] = {}

    def call(self, hook: str, **arguments: Any) -> None:
        for callback in list(self.callbacks):
            try:
                getattr(callback, hook)(**arguments)
            except Exception as error:
                self.callbacks.remove(callback)
                cause = f"{type(error).__name__}: {error}"[:300]
                self.alert(f"Warning: {type(callback).__name__} failed, and the study goes on without it ({cause})")

    def step(self, hook: str, **arguments: Any) -> None:
        self.call(hook, iteration=self.iteration, trials=self.trials, **arguments)

    def hear(self, trial: Any, work: Work, message: Message, goes_on: bool) -> None:
        if not self.callbacks or work.stage.kind not in LEARNING:
            return
        if isinstance(message, Started):
            self._open[trial.trial_id] = shown = ShownTrial(trial, work, self.logs)
            self.trials.append(shown)
            self.step("on_trial_start", trial=shown)
        elif isinstance(message, Step) and message.epochs:
            self._result(trial, int(message.epochs), {"score": message.score, **message.logged}, message.seconds)
        elif isinstance(message, StageResult) and message.value is not None:
            scores = {"final_score": message.value} if message.history else {"score": message.value}
            self._result(trial, len(message.history.loss) if message.history else 1, scores, message.seconds)
        if not goes_on:
            self.end(trial.trial_id, failed=isinstance(message, Failed | Chunk))  # the second is cut off at a snapshot

    def _result(self, trial: Any, epoch: int, values: Mapping[str, float | None], seconds: float) -> None:
        """A look from within the first epoch counts as epoch 0."""
        shown = self._open[trial.trial_id]
        result = {name: value for name, value in values.items() if value is not None}
        result |= {"training_iteration": epoch, "time_total_s": seconds}
        shown.last_result |= result
        self.step("on_trial_result", trial=shown, result=result)

    def end(self, trial_id: str, failed: bool) -> None:
        if trial_id in self._open:
            self.step("on_trial_error" if failed else "on_trial_complete", trial=self._open.pop(trial_id))

    def close(self) -> None:
        for trial_id in list(self._open):
            self.end(trial_id, failed=True)
        self.call("on_experiment_end", trials=self.trials)
