"""What a spec may name. Methods describe themselves in these terms, so a spec is checked without torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from search_spaces.common.errors import InputError
from search_spaces.distributions import Distribution
from search_spaces.tasks import EVERY_TASK

Settings = dict[str, Any]  # one trial's value of each setting
Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True)
class Setting:
    """A hyperparameter: its type, its value in trial 0, and how it is searched when the spec is silent."""

    type: Any
    default: Any
    search: Distribution | None = None

    def check(self, value: Any) -> Any:
        if isinstance(value, bool) and self.type is not bool:
            raise InputError(f"{str(value).lower()} is not a value for this setting.")
        try:
            return TypeAdapter(self.type).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{value!r} will not do. {error.errors()[0]['msg']}.") from None


@dataclass(frozen=True)
class Method:
    """An output, a pre-training or an ensemble.

    `layers` is for ensembles: "any" depth, the "last" layer only, or always "all" of the network.
    """

    settings: Mapping[str, Setting]
    tasks: tuple[str, ...] = EVERY_TASK
    layers: str = "any"


@dataclass(frozen=True)
class BackboneTraits:
    transferable: bool  # ImageNet weights exist for it
    trainable: bool = True  # it has weights at all
    has_maps: bool = True  # of features, as far as that is known before it is built
    fine_tuning: Mapping[str, Setting] = field(default_factory=dict)  # its own settings for that


@dataclass(frozen=True)
class Catalogue:
    """Every registered name. `fit` holds the settings of the main fit, by recipe and kind of transfer."""

    fit: Mapping[str, Mapping[str, Mapping[str, Setting]]]
    backbones: Mapping[str, BackboneTraits]
    pretrainings: Mapping[str, Method]
    outputs: Mapping[str, Method]
    ensembles: Mapping[str, Method]
    spaces: Mapping[str, Callable[..., Mapping[str, Any]]] = field(default_factory=dict)
