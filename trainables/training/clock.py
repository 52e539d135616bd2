"""How much of its time a fit has used, under a study's time limit."""

import math
import time

from trainables.messages import Allowance

LEAST_STEPS = 30  # or one epoch. A fit takes these even if its time is up.
LEAST_TRAINING_SHARE = 0.3  # of the allowance, however long the predictions will take
PREDICTION_COST = 1 / 3  # of a row, against a training step's, until that has been timed


class Clock:
    """The time that the fit's predictions will need is set aside. Without an allowance no time is ever used."""

    def __init__(self, allowance: Allowance | None, steps_in_epoch: int) -> None:
        self.seconds = allowance.seconds_left() if allowance else math.inf
        self.predicted_rows = allowance.predicted_rows if allowance else 0
        self.least_steps, self.began = min(steps_in_epoch, LEAST_STEPS), time.monotonic()
        self.used = self._used_before = 0.0  # shares of the fit
        self._steps = self._rows = 0
        self._seconds_a_prediction: float | None = None

    def resume(self, used: float, seconds: float) -> None:
        """From a snapshot, by which it had used that share, and had those seconds left."""
        self.used = self._used_before = used
        self.seconds = min(self.seconds, seconds) if math.isfinite(self.seconds) else math.inf

    @property
    def seconds_left(self) -> float:
        return self.seconds - (time.monotonic() - self.began)

    @property
    def is_up(self) -> bool:
        return self.used >= 1

    def count_step(self, rows: int) -> None:
        self._steps, self._rows = self._steps + 1, self._rows + rows
        self._read()

    def count_prediction(self, rows: int, seconds: float) -> None:
        self._seconds_a_prediction = seconds / rows if rows else None
        self._read()

    def _read(self) -> None:
        if math.isinf(self.seconds) or self.is_up:
            return
        elapsed = time.monotonic() - self.began
        a_prediction = self._seconds_a_prediction or PREDICTION_COST * elapsed / self._rows
        for_training = max(self.seconds - self.predicted_rows * a_prediction, LEAST_TRAINING_SHARE * self.seconds, 1e-6)
        share = min(elapsed / for_training, self._steps / self.least_steps, 1.0)
        self.used = 1 - (1 - self._used_before) * (1 - share)
