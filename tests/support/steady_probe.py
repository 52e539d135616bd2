"""A stand-in for the timing of stages, which gives the same seconds on every machine."""

SECONDS_A_PIXEL = {"small_cnn": 2e-6}  # of one row through a whole fit; any other backbone takes ten times as long


class SteadyProbe:
    def __init__(self, plan, folder, device, timings):
        self.rows = len(plan.prepared.data)

    def seconds(self, pending):
        network = pending.stage.params.network
        pixels = network.geometry.tiles * network.geometry.height * network.geometry.width
        return self.rows * pixels * SECONDS_A_PIXEL.get(network.backbone, 2e-5)
