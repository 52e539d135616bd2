"""What a study that has not begun will cost on this machine. `study init` and `study plan` both ask here."""

import tempfile
from dataclasses import dataclass, replace

import torch

from search_spaces.common.machine import cores
from search_spaces.common.scratch import private_folder
from study.engine.costs import START_SECONDS, Pending, pending_stages, wall_seconds
from study.engine.timing import MaskProbe, Probe, Timings
from study.engine.variant_run import variant_runs
from study.planning.graph import Graph
from study.planning.plan import Plan
from study.storage.run_folder import RunFolder
from trainables.devices import choose_device, find_cards


@dataclass(frozen=True)
class Forecast:
    seconds: float  # of the whole command
    unlimited_seconds: float  # that it would take without its time limit
    trial_seconds: float  # of all its stages together, without that limit too
    slots: int  # stages that run at once
    on_gpu: bool


def all_stages(plan: Plan) -> list[Pending]:
    """Every stage of a new run, at the default settings."""
    with tempfile.TemporaryDirectory() as empty:
        return pending_stages(variant_runs(plan, Graph(plan), RunFolder(empty)), plan.spec.protocol.trials)


def forecast(plan: Plan, timings: Timings | None = None) -> Forecast:
    """`timings` keeps what is measured, for a caller that asks of several studies."""
    resources = plan.spec.resources
    device = choose_device("cpu" if resources.gpu == 0 else "auto")
    on_gpu = device.type == "cuda"
    slots = len(find_cards().usable) if on_gpu else max(cores() // resources.cpu, 1)
    slots = min(slots, resources.max_concurrent or slots)
    stages, threads = all_stages(plan), torch.get_num_threads()
    torch.set_num_threads(resources.cpu)
    try:
        with private_folder() as scratch:
            probe = (MaskProbe if plan.spec.data.masks else Probe)(
                plan, scratch, device, {} if timings is None else timings
            )
            seconds = unlimited = START_SECONDS + wall_seconds(stages, probe.seconds, slots)
            limit = plan.spec.protocol.time_limit
            if limit and limit < unlimited:  # it shortens the searches and the training, and nothing else
                fixed = [replace(own, trials=0) for own in stages if not own.stage.is_elastic]
                seconds = max(limit, START_SECONDS + wall_seconds(fixed, probe.seconds, slots))
            return Forecast(seconds, unlimited, wall_seconds(stages, probe.seconds, 1), slots, on_gpu)
    finally:
        torch.set_num_threads(threads)
