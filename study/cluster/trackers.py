"""TensorBoard and MLflow, through Ray Tune's own callbacks. It imports Ray only once that has been started."""

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import quote

from search_spaces.common.errors import InputError, suggest

TENSORBOARD, MLFLOW = "tensorboard", "mlflow"


@dataclass(frozen=True)
class Tracking:
    """The trackers that the user names, and any callbacks of their own."""

    trackers: Sequence[str] = ()
    own: Sequence[Any] = ()

    def __post_init__(self) -> None:
        for name in self.trackers:
            if name not in (TENSORBOARD, MLFLOW):
                raise InputError(f"--track: '{name}' is unknown. {suggest(name, (TENSORBOARD, MLFLOW))}")
        if MLFLOW in self.trackers and not importlib.util.find_spec("mlflow"):
            raise InputError("--track mlflow needs an extra. In the checkout, run: pip install '.[mlflow]'")
        for callback in self.own:
            if isinstance(callback, type) or not hasattr(callback, "on_trial_result"):
                raise InputError(f"callbacks: {callback!r} is no instance of ray.tune.Callback.")

    def callbacks(self, run: Path, study: str) -> list[Any]:
        made = [_tensorboard() if name == TENSORBOARD else _mlflow(run, study) for name in set(self.trackers)]
        return [*made, *self.own]

    def log_folder(self, run: Path) -> Path:
        """Where a callback's files go, with a folder for each variant and trial."""
        return run / (TENSORBOARD if TENSORBOARD in self.trackers else "logs")


def _tensorboard() -> Any:
    from ray.tune.logger import TBXLoggerCallback

    return TBXLoggerCallback()


def _mlflow(run: Path, study: str) -> Any:
    """Into a database in the run folder, unless MLFLOW_TRACKING_URI names another place."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # which it reads when it is imported
    import mlflow
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{quote(str(run / 'mlflow.db'))}"

    class Callback(MLflowLoggerCallback):
        def setup(self, *args: Any, **kwargs: Any) -> None:
            """MLflow writes its address into the environment, where the next study would take it for the user's."""
            with mock.patch.dict(os.environ):
                super().setup(*args, **kwargs)

        def on_experiment_end(self, *args: Any, **kwargs: Any) -> None:
            with mock.patch.dict(os.environ):
                mlflow.set_tracking_uri(None)  # type: ignore[arg-type]

    return Callback(uri, experiment_name=study)
