"""What a stage is told, and what is stored to build its model again. It imports no heavy library."""

from typing import Literal

from pydantic import BaseModel
from pydantic.dataclasses import dataclass

from search_spaces.augmentation import Augment
from search_spaces.catalogue import Settings
from search_spaces.geometry import Geometry

StageKind = Literal["pretrain", "extract", "fit", "ensemble", "predict", "test"]


@dataclass(frozen=True)
class ModelConfig:
    """All that is needed to build a network again."""

    task: str
    width: int  # targets or classes
    geometry: Geometry
    inputs: int  # the width of the table's extra inputs
    rows: int  # for training
    backbone: str
    transfer: str
    output: str  # empty for an encoder alone
    settings: Settings
    enlarged: tuple[int, ...] = ()  # the height and width that the backbone sees, if they are not the image's
    architecture: str = ""  # of a backbone from the hub, as JSON
    class_distance: bool = False  # whether it measures how far an image lies from the training classes
    corrects_changes: bool = False  # whether it is told how augmentation changed each training image
    readers: int = 1  # of its masks
    overlapping: bool = False  # whether a pixel can be in several of their structures


class EnsembleConfig(BaseModel):
    method: str
    values: Settings
    layers: str


class FittedConfig(BaseModel):
    """A fitted model, but for its weights."""

    network: ModelConfig
    constants: list[float] = []  # from validation rows: each target's noise and stretch, or each finding's threshold
    ensemble: EnsembleConfig | None = None
    calibration: list[float] = []  # the factors that soften its predictions


class Blend(BaseModel):
    """One fold's mixture of some of an export's models."""

    models: list[int]  # their places, each as often as it counts
    calibration: list[float] = []


class StageParams(BaseModel, frozen=True):
    """What a stage's result depends on, besides its input files. Each kind of stage has only some."""

    network: ModelConfig
    augment: Augment | None = None
    auto_augment: bool = False  # the user left the changes to us, so their strength may follow the training
    objective: str = ""
    seed: int = 0
    method: str = ""  # a pre-training or an ensemble
    values: Settings | None = None  # that method's
    layers: str = ""
    last_epoch: int = 0  # of a fit whose length another fold chose
    copies: int = 0  # augmented ones of each image, whose features are stored

    def fitted(self, constants: list[float]) -> FittedConfig:
        ensemble = (
            EnsembleConfig(method=self.method, values=self.values or {}, layers=self.layers) if self.method else None
        )
        return FittedConfig(network=self.network, constants=constants, ensemble=ensemble)
