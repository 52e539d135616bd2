"""A last-layer problem, and the DataLoader and torch.optim loop that a user would write for it."""

import copy
import math

import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from search_spaces.augmentation import Augment
from search_spaces.geometry import Geometry, Inputs
from trainables.configs import ModelConfig
from trainables.data.batches import Batches, Rows
from trainables.data.fold import Fold
from trainables.ensembles.base import Problem
from trainables.models.network import Network
from trainables.models.stochastic_layers import StochasticLayers
from trainables.training.monitor import Monitor

VALUES = {"lr": 0.05, "batch_size": 32, "prior_variance": 0.5}


class Workload:
    def __init__(self, rows: int, features: int, classes: int) -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        torch.manual_seed(0)
        self.x = torch.randn(rows, features)
        self.y = (
            self.x @ torch.randn(features, classes) / math.sqrt(features) + 0.3 * torch.randn(rows, classes)
        ).argmax(1)
        config = ModelConfig(
            "classification",
            classes,
            Geometry("vector", features),
            0,
            rows,
            "features",
            "none",
            "linear",
            {"hidden": []},
        )
        self.network = Network(config)

    def problem(self) -> Problem:
        rows = Rows(self.x.numpy(), np.arange(len(self.x)), Inputs.of(np.empty((len(self.x), 0))), self.y.numpy())
        batches = Batches(rows, torch.device("cpu"))
        return Problem(
            StochasticLayers(copy.deepcopy(self.network), "1"),
            Fold(batches, batches, Augment()),
            0,
            Monitor(),
            iter(()),
        )

    def plain_epochs(self, rows: torch.Tensor, epochs: int, sliced: bool) -> list[torch.Tensor]:
        """The weights after each epoch on these rows. A `sliced` loop indexes its batches, with no DataLoader."""
        layer, size, kept = copy.deepcopy(self.network.output.dense), len(rows), []
        optimizer = torch.optim.SGD(
            layer.parameters(), VALUES["lr"], weight_decay=1 / (size * VALUES["prior_variance"])
        )
        loader = DataLoader(TensorDataset(self.x[rows], self.y[rows]), VALUES["batch_size"], shuffle=True)
        for _ in range(epochs):
            order = rows[torch.randperm(size)].split(VALUES["batch_size"]) if sliced else ()
            for x, y in ((self.x[batch], self.y[batch]) for batch in order) if sliced else loader:
                optimizer.zero_grad()
                functional.cross_entropy(layer(x), y).backward()
                optimizer.step()
            kept.append(torch.cat([layer.weight.detach().flatten(), layer.bias.detach()]))
        return kept

    def nll(self, members: list[torch.Tensor]) -> float:
        """Of the members' mean probability, on the rows that they trained on."""
        classes = self.network.task.width
        mean = sum((self.x @ each[:-classes].view(classes, -1).T + each[-classes:]).softmax(1) for each in members)
        return functional.nll_loss((mean / len(members)).log(), self.y).item()
