"""The forms in which people write a spec's values."""

import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, TypeAdapter

from search_spaces.augmentation import Augment
from search_spaces.common.cells import PART_NAMES

MAX_SIZE = 4096
T = TypeVar("T")


def as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def number_as_text(value: Any) -> Any:
    """Columns, classes and cells are text, even those that YAML reads as a number or a truth value."""
    return str(value) if isinstance(value, int | float) else value


def as_mapping(value: Any) -> Any:
    return {str(entry): entry for entry in value} if isinstance(value, list | tuple) else value


def as_name(value: Any) -> Any:
    return "none" if value is None or value is False else str(value).strip().lower()


def as_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    part = r"(\d+(?:\.\d+)?)\s*(s|min|m|h|d)\s*"
    if not re.fullmatch(f"(?:{part})+", value):
        raise ValueError(f"'{value}' is not a duration. Write seconds, or a form like 90m or 1h30m")
    units = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
    return sum(float(number) * units[unit] for number, unit in re.findall(part, value))


def _as_augment(value: Any) -> Any:
    if isinstance(value, str) and value.strip().lower() != "auto":
        raise ValueError(f"'{value}' will not do. Write auto, or keys as in {{flip: true, rotate: 15}}")
    return "auto" if isinstance(value, str) else Augment.model_validate(value)


def _augment_as_written(value: Any) -> Any:
    return value if value == "auto" else value.model_dump()


def plain_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,59}", name):
        raise ValueError(f"'{name}' cannot be a name. Use up to 60 letters, digits, _, . and -")
    return name


def as_set_name(name: str) -> str:
    if name.casefold() in (*PART_NAMES, "ood", "corrupted"):
        raise ValueError(f"'{name}' names one of the study's own sets. Choose another name")
    return plain_name(name)


def as_setups(value: Any) -> Any:
    """`plain:` with nothing after it changes nothing."""
    return {name: entry or {} for name, entry in value.items()} if isinstance(value, dict) else value


def _as_size(value: Any) -> Any:
    sides = as_list(value)
    if len(sides) not in (1, 2):
        raise ValueError("give one side, or [height, width]")
    checked = tuple(map(TypeAdapter(Annotated[int, Field(ge=4, le=MAX_SIZE)]).validate_python, sides))
    return checked if len(checked) == 2 else checked[0]


def _as_columns(value: Any) -> Any:
    names = [number_as_text(name) for name in as_list(value)]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError("name a column, or list several")
    return names if len(names) > 1 else names[0]


def listed(columns: str | list[str] | None) -> list[str]:
    """A key of the type `Columns` as a list."""
    return as_list(columns) if columns else []


Columns = Annotated[str | list[str], BeforeValidator(_as_columns)]
Size = Annotated[int | tuple[int, int], BeforeValidator(_as_size)]
Augmentation = Annotated[Augment | Literal["auto"], PlainValidator(_as_augment), PlainSerializer(_augment_as_written)]
Many = Annotated[list[T], BeforeValidator(as_list)]
Text = Annotated[str, BeforeValidator(number_as_text)]
Names = Annotated[Many[Annotated[str, BeforeValidator(as_name)]], Field(min_length=1)]
