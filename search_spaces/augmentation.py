"""The spec's `augment` block, and what `auto` stands for."""

from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator

_SWITCHED_ON = {
    "rotate": 15,
    "crop": 0.9,
    "shift": 0.1,
    "zoom": 0.15,
    "brightness": 0.1,
    "contrast": 0.25,
    "gamma": 0.2,
    "noise": 0.03,
    "blur": 0.015,
}


class Augment(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """Each number is the largest change. Every image draws its own, up to that."""

    flip: bool = False
    rotate: float = Field(default=0, ge=0, le=180)  # degrees, either way
    crop: float = Field(default=1, gt=0, le=1)  # share of the side that is kept
    shift: float = Field(default=0, ge=0, lt=1)  # share of the side, either way
    zoom: float = Field(default=0, ge=0, le=1)  # by a factor between 1 / (1 + zoom) and 1 + zoom
    brightness: float = Field(default=0, ge=0, le=1)  # share of the range from black to white, either way
    contrast: float = Field(default=0, ge=0, le=1)  # a factor as for zoom, around the image's mean
    gamma: float = Field(default=0, ge=0, le=1)  # an exponent, drawn as zoom's factor is
    noise: float = Field(default=0, ge=0, le=1)  # standard deviation, as a share of the range
    blur: float = Field(default=0, ge=0, le=0.1)  # standard deviation, as a share of the side
    fill: Literal["black", "edge"] = "black"  # what lies beyond the image
    probability: float = Field(default=1, gt=0, le=1)  # of each change but the flip

    @field_validator(*_SWITCHED_ON, mode="before")
    @classmethod
    def _switch(cls, value: Any, info: Any) -> Any:
        if not isinstance(value, bool):
            return value
        return _SWITCHED_ON[info.field_name] if value else cls.model_fields[info.field_name].default

    @property
    def warps(self) -> bool:
        return bool(self.rotate or self.shift or self.zoom or self.crop < 1)

    @property
    def shades(self) -> bool:
        """Whether it changes the pixels' values."""
        return bool(self.brightness or self.contrast or self.gamma or self.noise or self.blur)

    @property
    def active(self) -> bool:
        return self.flip or self.warps or self.shades

    def scaled(self, moves: float, light: float) -> "Augment":
        """With multiples of the changes that `auto` makes: those that move the image, and the others."""
        factors = {"rotate": moves, "shift": moves, "zoom": moves, "brightness": light, "contrast": light}
        return self.model_copy(update={key: factor * getattr(self, key) for key, factor in factors.items()})

    def strengthened(self, settings: dict[str, Any], usual: "Augment") -> "Augment":
        """With the families that a trial's settings switch on, as multiples of their `usual` strength."""
        changes = {
            key: settings[name] * getattr(usual, key)
            for name, keys in FAMILIES.items()
            for key in keys
            if settings.get(name)
        }
        return self.model_copy(update=changes | {"fill": usual.fill}) if changes else self


# It has no flip, as a side may be the label. It has no noise or blur, as they can erase a small finding.
# Black corners, which no real image has, would cost a small network several times its error.
MODERATE = Augment(rotate=10, shift=0.08, zoom=0.15, brightness=0.1, contrast=0.25, fill="edge")
# A mask moves with its image, so no move can make it wrong.
FOR_MASKS = Augment(rotate=20, shift=0.1, zoom=0.25, brightness=0.1, contrast=0.25, gamma=0.2, fill="edge")
# A scan's values are standardised already, and its anatomy is posed alike.
FOR_SCANS = Augment(rotate=10, shift=0.05, zoom=0.15, brightness=0.02, contrast=0.15, gamma=0.1, fill="edge")

# Each changes one kind of target: an angle, a place, a size, a brightness. As a setting, 1 is the usual strength.
FAMILIES = {
    "augment_rotate": ("rotate",),
    "augment_shift": ("shift",),
    "augment_zoom": ("zoom",),
    "augment_light": ("brightness", "contrast"),
}
