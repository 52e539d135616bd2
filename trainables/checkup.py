"""What a node says of itself before a study, and the small real fit by which `study doctor` tries a device."""

import importlib.metadata
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from search_spaces.augmentation import Augment
from search_spaces.common.errors import cause_of
from search_spaces.geometry import PIXEL_TYPE, Geometry, Inputs
from trainables import devices
from trainables.configs import ModelConfig
from trainables.data.batches import Batches, Rows
from trainables.data.fold import Fold
from trainables.models import precision
from trainables.models.fitted import FittedModel
from trainables.models.network import Network
from trainables.recipes import FIT_SETTINGS
from trainables.training.fit import Fit
from trainables.training.loop import train
from trainables.training.monitor import Monitor

GEOMETRY, ROWS = Geometry("image", 1, 32, 32), 64
AGREEMENT = 1e-3  # of a card's probabilities with the processor's


@dataclass(frozen=True)
class NodeFacts:
    name: str
    mismatch: str | None  # how its packages differ from the driver's
    cards: devices.Cards
    pretends: bool

    def card_problem(self, counted: float) -> str | None:
        """Why some of the GPUs that Ray has counted there cannot be used."""
        if self.pretends or len(self.cards.usable) >= counted:
            return None
        return self.cards.problem or f"Ray counts {counted:g} GPUs, and PyTorch finds {len(self.cards.usable)}"


@cache
def version_of(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "none"


def version_mismatch(versions: Mapping[str, str], node: str) -> str | None:
    """How this node's packages differ from the driver's."""
    differing = [
        f"{name} {version_of(name)} (the driver has {version})"
        for name, version in versions.items()
        if version_of(name).split("+")[0] != version.split("+")[0]  # a CPU head may serve CUDA workers
    ]
    return f"node {node} has {', '.join(differing)}. Install the same versions on every node." if differing else None


def node_facts(versions: Mapping[str, str], name: str) -> NodeFacts:
    return NodeFacts(name, version_mismatch(versions, name), devices.find_cards(), devices.pretends())


def try_devices() -> list[tuple[bool, str]]:
    """For the processor and each kind of usable card: whether it works, and a sentence on it."""
    kinds = {card.name: torch.device("cuda", card.index) for card in devices.find_cards().usable}
    findings = []
    for name, device in ({"Processor": torch.device("cpu")} | kinds).items():
        try:
            findings.append((True, f"{name}: {_fit_and_predict(device)}"))
        except Exception as error:  # whatever a driver or a library may raise
            findings.append((False, f"{name}: {type(error).__name__}: {cause_of(error)}"))
    return findings


def _fit_and_predict(device: torch.device) -> str:
    """Tells dark images from bright ones, by the code and in the precision of a real trial."""
    began, classes = time.perf_counter(), np.arange(ROWS) % 2
    images = np.random.default_rng(0).integers(100, size=(ROWS, *GEOMETRY.shape)) + 150 * classes[:, None, None, None]
    rows = Rows(images.astype(PIXEL_TYPE), np.arange(ROWS), Inputs.unknown(ROWS, 0, GEOMETRY), classes)
    settings = {name: setting.default for name, setting in FIT_SETTINGS.items()}
    settings |= {"epochs": 3, "batch_size": 8}
    torch.manual_seed(0)
    network = Network(ModelConfig("classification", 2, GEOMETRY, 0, ROWS, "small_cnn", "none", "linear", settings))
    network.encoder.adapt(rows)
    network.encoder.precision = precision.fastest(device, network.encoder.backbone.gains_from_bfloat16)
    batches, processor = Batches(rows, device), torch.device("cpu")
    train(Fit(network.place(device), Fold(batches, batches, Augment()), "nll"), 0, Monitor())
    there, here = (
        np.exp(vars(FittedModel(network.place(place)).predict(Batches(rows, place)))["log_probabilities"])
        for place in (device, processor)
    )
    accuracy = np.mean(there.argmax(axis=1) == classes)
    if accuracy < 0.9:
        raise ArithmeticError(f"a network did not learn an easy task (accuracy {accuracy:.2f})")
    gap = np.abs(there - here).max()
    if gap > AGREEMENT:
        raise ArithmeticError(f"its predictions differ from the processor's by {gap:.2g}")
    number_format = str(network.encoder.precision).removeprefix("torch.")
    return f"trained a small network in {number_format} and predicted with it, in {time.perf_counter() - began:.1f} s"
