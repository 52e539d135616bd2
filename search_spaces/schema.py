"""The spec's keys, types and defaults."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from search_spaces.data_schema import Block, Data, Setup
from search_spaces.tasks import TASKS
from search_spaces.values import (
    Many,
    Names,
    Text,
    as_name,
    as_seconds,
    as_setups,
    plain_name,
)

MAX_FOLDS = 100
MAX_TRIALS = 100_000


class Grid(Block):
    backbone: Names = ["small_cnn"]
    transfer: Names = ["none"]
    pretraining: Names = ["none"]
    output: Names | None = None
    ensemble: Names = ["none"]
    layers: Names = ["1"]
    setup: Annotated[dict[Annotated[Text, AfterValidator(plain_name)], Setup], BeforeValidator(as_setups)] = {}

    @field_validator("layers")
    @classmethod
    def _depths(cls, values: list[str]) -> list[str]:
        for value in values:
            if value != "all" and not re.fullmatch("[1-9][0-9]*", value):
                raise ValueError(f"'{value}' is neither a number of dense layers nor 'all'")
        return values


class Protocol(Block):
    trials: int = Field(default=20, ge=1, le=MAX_TRIALS)
    folds: int = Field(default=5, ge=1, le=MAX_FOLDS)
    test: Literal["holdout", "cross"] = "holdout"
    calibrate: bool = False
    blend: bool = False
    test_share: float = Field(default=0.1, gt=0, lt=1)
    validation_share: float = Field(default=0.1, gt=0, lt=1)
    seed: int = Field(default=0, ge=0)
    objective: str | None = None
    confidence: str | None = None
    reference: Text | None = None
    pruning: bool = True
    time_limit: Annotated[float | None, Field(gt=0), BeforeValidator(as_seconds)] = None

    @property
    def crossed(self) -> bool:
        """One fold cannot test every row, so a quick trial with `folds: 1` holds some out."""
        return self.test == "cross" and self.folds > 1

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.crossed and self.validation_share + 1 / self.folds >= 1:
            raise ValueError("each fold's test rows and validation_share leave no rows to train on")
        if self.folds == 1 and self.test_share + self.validation_share >= 1:
            raise ValueError("test_share and validation_share leave no rows to train on")
        return self


class Resources(Block):
    cpu: int = Field(default=1, ge=1)
    gpu: float | Literal["auto"] = "auto"
    precision: Literal["auto", "float32"] = "auto"
    max_concurrent: int | None = Field(default=None, ge=1)
    snapshot_seconds: float = Field(default=120, ge=0)

    @field_validator("gpu", mode="before")
    @classmethod
    def _share_of_a_card(cls, value: Any) -> Any:
        if value != "auto" and not (isinstance(value, int | float) and 0 <= value <= 1):
            raise ValueError("a trial uses at most one card. Write auto, 0, 1 or a fraction such as 0.25")
        return value


class Spec(Block):
    """A whole study. docs/spec.md describes each key."""

    name: Text = "study"
    description: str = ""
    recipe: Annotated[Literal["fast", "classic"], BeforeValidator(as_name)] = "fast"
    data: Data
    variants: Annotated[Many[Grid], Field(min_length=1)] = [Grid()]
    search: dict[str, Any] = {}
    protocol: Protocol = Protocol()
    resources: Resources = Resources()
    weights: dict[Annotated[str, BeforeValidator(as_name)], Path] = {}
    plugins: Many[Path] = []

    @model_validator(mode="after")
    def _objective_fits_task(self) -> Self:
        valid = TASKS[self.data.task].objectives
        if self.objective not in valid:
            raise ValueError(
                f"protocol.objective: '{self.objective}' is no objective for {self.data.task}. "
                f"Choose from: {', '.join(valid)}."  # the nearest name is often another metric, as aurc is to auc
            )
        return self

    @model_validator(mode="after")
    def _confidence_fits_task(self) -> Self:
        wanted, valid = self.protocol.confidence, TASKS[self.data.task].confidences
        if wanted is not None and wanted not in valid:
            remedy = f"Choose from: {', '.join(valid)}." if valid else "Remove the key: it ranks by its variance."
            raise ValueError(
                f"protocol.confidence: '{wanted}' is no confidence function for {self.data.task}. {remedy}"
            )
        return self

    @model_validator(mode="after")
    def _setups_agree(self) -> Self:
        for name, setup in (named for grid in self.variants for named in grid.setup.items()):
            if setup != self.setups[name]:
                raise ValueError(f"variants.setup: '{name}' means two different things. Rename one")
            if setup.window and setup.window[0] >= setup.window[1]:
                raise ValueError(
                    f"variants.setup.{name}: window is [lowest, highest], and the first must be the smaller"
                )
        return self

    @property
    def setups(self) -> dict[str, Setup]:
        return {name: setup for grid in self.variants for name, setup in grid.setup.items()}

    def under(self, setup: Setup) -> Self:
        changes = {key: value for key, value in setup if value is not None and key in Data.model_fields}
        return self.model_copy(update={"data": self.data.model_copy(update=changes)})

    @property
    def objective(self) -> str:
        return (self.protocol.objective or TASKS[self.data.task].objectives[0]).lower()
