"""What a stage is told, and what is stored to build its model again. It imports no heavy library."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from pydantic.dataclasses import dataclass

from search_spaces.augmentation import FAMILIES, Augment
from search_spaces.budget import USUAL_EPOCHS
from search_spaces.catalogue import Count, NonNegative, Positive, Setting, Settings, Whole
from search_spaces.distributions import Range

StageKind = Literal["pretrain", "extract", "fit", "ensemble", "predict", "test"]
_CLASSIC = {
    "epochs": Setting(Count | Literal["auto"], USUAL_EPOCHS),
    "batch_size": Setting(Count, 64),
    "lr": Setting(Positive, 3e-3, Range(3e-4, 1e-2, log=True)),
    "head_lr": Setting(Positive, 1e-2, Range(1e-3, 5e-2, log=True)),
    "weight_decay": Setting(NonNegative, 1e-5, Range(1e-6, 1e-3, log=True)),
    "hidden": Setting(Count | list[Count], []),  # its default comes from the task
    "optimizer": Setting(Literal["adam", "sgd", "muon"], "adam"),
    "schedule": Setting(Literal["one_cycle", "constant", "warm_up", "halving"], "one_cycle"),
    "averaging": Setting(bool, False, neutral=False),
    "patience": Setting(Whole, 0),
    "class_weights": Setting(Literal["none", "balanced"], "none", neutral="none"),
} | dict.fromkeys(FAMILIES, Setting(Annotated[float, Field(ge=0, le=4)], 0.0, neutral=0.0))


def _with_defaults(settings: dict[str, Setting], **defaults: Any) -> dict[str, Setting]:
    return settings | {name: replace(settings[name], default=value) for name, value in defaults.items()}


_FAST = _with_defaults(_CLASSIC, epochs="auto", schedule="warm_up", averaging=True)
_FINE_TUNING = {"lr": Setting(Positive, 1e-3, Range(3e-5, 3e-3, log=True))}
# By recipe and kind of transfer.
FIT_SETTINGS = {
    "classic": {"none": _CLASSIC, "finetune": _CLASSIC | _FINE_TUNING, "frozen": _CLASSIC},
    "fast": {"none": _with_defaults(_FAST, optimizer="muon"), "finetune": _FAST | _FINE_TUNING, "frozen": _FAST},
}


@dataclass(frozen=True)
class ModelConfig:
    """All that is needed to build a network again. A field that is added needs a default, which enters no key."""

    task: str
    width: int  # targets or classes
    shape: tuple[int, ...]  # of one image
    inputs: int  # extra columns
    rows: int  # for training
    backbone: str
    transfer: str
    output: str  # empty for an encoder alone
    settings: Settings
    enlarged: tuple[int, ...] = ()  # the height and width that the backbone sees, if they are not the image's
    architecture: str = ""  # of a backbone from the hub, as JSON
    class_distance: bool = False  # whether it measures how far an image lies from the training classes
    views: int = 0  # the most images of one case. They lie one under the other within `shape`,
    slices: int = 0  # and so do a volume's slices
    scaled: bool = False  # it learns a length in pixels, and its last input is that of one pixel

    @property
    def tile(self) -> tuple[int, ...]:
        """The shape of one image, view or slice."""
        return self.shape[0], self.shape[1] // (self.views or self.slices or 1), self.shape[2]


class EnsembleConfig(BaseModel):
    method: str
    values: Settings
    layers: str


class FittedConfig(BaseModel, populate_by_name=True):
    """A fitted model, but for its weights."""

    network: ModelConfig = Field(alias="blueprint")  # its name in stored files
    noise: list[float] = []  # the constant variance of each target, for a model that learns none
    ensemble: EnsembleConfig | None = None
    calibration: list[float] = []  # the factors that soften its predictions


class StageParams(BaseModel, populate_by_name=True, frozen=True):
    """What a stage's result depends on, besides its input files. Each kind of stage has only some."""

    network: ModelConfig = Field(alias="blueprint")  # its name in stored files
    augment: Augment | None = None
    objective: str = ""
    seed: int = 0
    method: str = ""  # a pre-training or an ensemble
    values: Settings | None = None  # that method's
    layers: str = ""
    last_epoch: int = 0  # of a fit whose length another fold chose
    views: int = 0  # augmented copies of each image, whose features are stored

    def keyed(self) -> Settings:
        """The form that is hashed. Whatever is at its default is left out, so a new field changes no earlier key."""
        plain = self.model_dump(by_alias=True, exclude_defaults=True)
        return plain | {"augment": self.augment.keyed()} if self.augment else plain

    def fitted(self, noise: list[float]) -> FittedConfig:
        ensemble = (
            EnsembleConfig(method=self.method, values=self.values or {}, layers=self.layers) if self.method else None
        )
        return FittedConfig(network=self.network, noise=noise, ensemble=ensemble)
