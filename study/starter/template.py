"""The commented spec."""

import json
import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

import search_spaces.tasks
from study.data.tasks import TASKS
from study.starter.guess import Guess
from study.starter.ladder import Study, batch_size, frozen_backbone, is_crossed
from study.starter.targets import MOST_CLASSES

TEMPLATE = Path(__file__).with_name("spec.yaml.jinja")

_ORDER = (
    "task",
    "labels",
    "images",
    "arrays",
    "image",
    "target",
    "separator",
    "unknown",
    "unit",
    "positive",
    "split",
    "group",
    "case",
    "slices",
    "subgroups",
)


def _written(value: Any, folder: Path) -> str:
    """YAML for a value. Anything but a plain word is quoted, so a column's name cannot become syntax."""
    if isinstance(value, int):
        return str(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_written(each, folder)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return _written(value[0], folder) if len(value) == 1 else f"[{', '.join(_written(v, folder) for v in value)}]"
    if isinstance(value, Path):
        relative = os.path.relpath(value.absolute(), folder)
        value = str(value.absolute()) if relative.startswith("../..") else relative
    plain = re.fullmatch(r"[A-Za-z_/][\w./-]*", value) and value.lower() not in ("true", "false", "null")
    return value if plain else json.dumps(value, ensure_ascii=not value.isprintable())


def _noted(text: str, comment: str) -> str:
    return f"{text:<44} # {' '.join(comment.split())}" if comment else text


def spec_text(found: Guess, study: Study, minutes: float | None, folder: Path) -> str:
    """`minutes` is a limit that the user asked for."""
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"yaml": partial(_written, folder=folder), "noted": _noted}
    data = {key: found.data[key] for key in _ORDER if key in found.data}
    template = environment.from_string(TEMPLATE.read_text("utf-8"))
    coded = found.classes if all(map(str.isdigit, found.classes)) and len(found.classes) <= MOST_CLASSES else []

    return template.render(
        name=found.name,
        classes=found.classes,
        coded=coded,
        crossed=is_crossed(found, study),
        study=study,
        minutes=minutes,
        side=found.side,
        inputs=found.possible_inputs,
        scale=found.possible_scale,
        frozen=frozen_backbone(),
        batch=batch_size(found),
        outputs=search_spaces.tasks.TASKS[data["task"]].outputs,
        fixes_split=found.fixes_split,
        rows=found.rows,
        data=data,
        why=found.why,
        task=TASKS[data["task"]],
    )
