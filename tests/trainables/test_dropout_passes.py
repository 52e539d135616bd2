"""Passes that share their first layers give exactly what whole passes give."""

import pytest
import torch
from torch import nn

from trainables.configs import ModelConfig
from trainables.models.dropout import Dropout
from trainables.models.dropout_passes import thinned
from trainables.models.network import Network


def whole_passes(network, dropout, *arguments):
    outputs = []
    for dropout.draw in range(3):
        outputs.append(network(*arguments))
    dropout.draw = None
    return torch.stack(outputs)


@pytest.mark.parametrize("transfer", ["none", "frozen"])
@pytest.mark.parametrize("backbone", ["mlp", "small_cnn", "vgg16", "resnet18", "densenet121", "test_vit"])
@torch.no_grad()
def test_the_first_layer_runs_once_and_no_result_changes(backbone, transfer):
    settings = {"hidden": [8], "dropout_rate": 0.3, "passes": 3}
    network = Network(
        ModelConfig("regression", 1, (1, 32, 32), 1, 10, backbone, transfer, "mc_dropout", settings)
    ).eval()
    batch = torch.randint(255, (2, 1, 32, 32)), torch.randn(2, 1)
    expected = whole_passes(network, network.dropout, *batch)
    first = next(each for each in network.modules() if isinstance(each, nn.Conv2d | nn.Linear))
    calls, forward = [], first.forward
    first.__class__ = type("Counted", (type(first),), {"forward": lambda _, x: calls.append(x) or forward(x)})
    assert torch.equal(torch.cat(list(thinned(network, network.dropout, 3, *batch))), expected)
    assert not torch.equal(expected[0], expected[1])
    assert len(calls) == 1
    assert not any("forward" in vars(each) for each in network.modules())


class Awkward(nn.Module):
    """Uses one layer before and after its dropout, writes to results and views, and ignores what a ReLU returns."""

    def __init__(self):
        super().__init__()
        self.dense, self.relu, self.site = nn.Linear(6, 6), nn.ReLU(inplace=True), nn.Tanh()
        self.same = nn.Identity()

    def forward(self, x):
        x = self.dense(self.dense(x).add_(1))
        self.relu(x)
        self.same(x).mul_(2)
        return self.dense(self.site(x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_plug_in_that_reuses_layers_and_writes_in_place_gets_the_same_results(mode):
    torch.manual_seed(0)
    network, x = Awkward(), torch.randn(5, 6)
    dropout = Dropout(0.3, [network.site], [])
    with mode():
        assert torch.equal(torch.cat(list(thinned(network, dropout, 3, x))), whole_passes(network, dropout, x))
