"""What a worker does only once, such as importing a library or starting CUDA. No stage's time includes it."""

from contextlib import suppress

import torch

from trainables.messages import Job
from trainables.models.encoder import Encoder
from trainables.models.mask_network import network_of

_warm: set[tuple[str, ...]] = set()


def warm_up(job: Job, device: torch.device) -> None:
    config = job.params.network
    key = config.backbone, config.output, device.type
    if key in _warm:
        return
    _warm.add(key)
    with suppress(Exception):  # the stage itself then fails, and says why
        (network_of if config.output else Encoder.of)(config)
        layer = torch.nn.Conv2d(1, 1, 2).to(device)
        layer(torch.ones(1, 1, 2, 2, device=device)).sum().backward()
        torch.optim.Adam(layer.parameters()).step()
