"""A plug-in: the last sample of SGD's chain alone. It has had all of the chain's training, and is no ensemble."""

import study
from trainables.ensembles.chains import Sgd


@study.register("ensemble", "sgd_last")
class LastSample(Sgd):
    def members(self, problem):
        *_, last = super().members(problem)
        yield last
