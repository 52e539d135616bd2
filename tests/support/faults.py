"""A plug-in of outputs that misbehave."""

import os
import time
from pathlib import Path

import study
from trainables.outputs.linear import Linear


@study.register("output", "broken")
class Broken(Linear):
    def loss(self, latent, targets):
        raise ArithmeticError("this output never works")


@study.register("output", "fickle")
class Fickle(Linear):
    settings = {"mood": study.Setting(str, "fine", study.Choice(("fine", "nan", "crash")))}  # noqa: RUF012

    def __init__(self, features, task, settings, rows):
        super().__init__(features, task, settings, rows)
        self.mood = settings["mood"]

    def loss(self, latent, targets):
        if self.mood == "crash" and not Path(os.environ["CRASH_MARK"]).exists():
            Path(os.environ["CRASH_MARK"]).touch()
            os._exit(1)
        return super().loss(latent, targets) * (float("nan") if self.mood == "nan" else 1)


@study.register("output", "slow")
class Slow(Linear):
    def loss(self, latent, targets):
        time.sleep(float(os.environ.get("SLOW_STEP_SECONDS", 0.08)))
        return super().loss(latent, targets)
