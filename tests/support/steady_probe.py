"""A stand-in for the timing of stages, which gives the same seconds on every machine."""

from search_spaces.budget import ample_epochs

SECONDS_A_PIXEL = {True: 1.6e-6, False: 3e-7}  # of one row in a training step, by whether the network is pretrained


class SteadyProbe:
    def __init__(self, plan, folder, device, timings):
        self.rows = len(plan.prepared.split.folds[0][0])

    def seconds(self, pending):
        network = pending.stage.params.network
        if pending.stage.kind != "fit":
            return 0.1
        pixels, pretrained = (
            network.geometry.tiles * network.geometry.height * network.geometry.width,
            network.transfer != "none",
        )
        return self.rows * ample_epochs(self.rows, pretrained) * pixels * SECONDS_A_PIXEL[pretrained]
