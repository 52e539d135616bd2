"""A network that a notebook registers: what it may be, and which edits a run notices."""

import pytest

from trainables.extension import registry
from trainables.extension.caller_methods import CallerMethod
from trainables.models.backbones import SmallCnn, build

CELL = """
import types
import numpy, torch
from torch import nn
PRIOR, MASK, KINDS = numpy.array([0.25]), torch.tensor([7]), {8}
WIDTH, config, size = 4, types.SimpleNamespace(depth=2), 10
class Net(nn.Sequential):
    def __init__(self, *, rate=0.1):
        super().__init__(*(nn.Linear(WIDTH, WIDTH) for _ in range(config.depth)))
        self.size, self.read = 3, (PRIOR, MASK, KINDS)
    @staticmethod
    def gain():
        return 5
    @property
    def scale(self):
        return 6
"""


def digest(monkeypatch, cell):
    exec(cell, names := {"__name__": "__main__"})
    monkeypatch.setitem(registry.methods("backbone"), "mine", names["Net"])
    return CallerMethod.pack("backbone", "mine").digest


@pytest.mark.parametrize("old", ["= 4", "depth=2", "rate=0.1", "return 5", "return 6", "0.25", "[7", "{8", ", 10"])
def test_the_digest_changes_with_the_code_and_with_nothing_else(monkeypatch, old):
    changed = digest(monkeypatch, CELL) != digest(monkeypatch, CELL.replace(old, f"{old}1"))
    assert changed == (old != ", 10")


def test_a_function_may_return_a_backbone(monkeypatch):
    monkeypatch.setitem(registry.methods("backbone"), "mine", lambda s: SmallCnn(s))
    assert type(build("mine", (1, 16, 16))) is SmallCnn
