"""The layers after a locator have learned from maps that were still changing. At the end they learn from its last."""

import torch

from trainables.data.batches import Batches
from trainables.models.network import Network
from trainables.models.precision import predicting

STEPS, ROWS, RATE = 300, 128, 5e-3


def refit_box_head(network: Network, training: Batches) -> None:
    with predicting():
        encoded = torch.cat([network.encoded(images) for images, _ in training.in_order()])
    targets = network.task.encode(training.targets)
    optimizer = torch.optim.Adam([*network.hidden.parameters(), *network.output.parameters()])
    network.output.train()
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = RATE * (1 - step / STEPS)
        rows = torch.randint(len(encoded), (ROWS,), device=encoded.device)
        optimizer.zero_grad()
        network.output.loss(network.latent(encoded[rows], training.inputs[rows]), targets[rows]).backward()
        optimizer.step()
    network.eval()
