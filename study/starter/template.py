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
    "absent",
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
        return "{" + ", ".join(f"{key}: {_written(entry, folder)}" for key, entry in value.items()) + "}"
    if isinstance(value, list):
        return _written(value[0], folder) if len(value) == 1 else f"[{', '.join(_written(v, folder) for v in value)}]"
    if isinstance(value, Path):
        relative = os.path.relpath(value.absolute(), folder)
        value = str(value.absolute()) if relative.startswith("../..") else relative
    plain = re.fullmatch(r"[A-Za-z_/][\w./-]*", value) and value.lower() not in ("true", "false", "null")
    return value if plain else json.dumps(value, ensure_ascii=not value.isprintable())


def _noted(text: str, comment: str) -> str:
    return f"{text:<44} # {' '.join(comment.split())}" if comment else text


def spec_text(guessed: Guess, study: Study, minutes: float | None, folder: Path) -> str:
    """`minutes` is a limit that the user asked for."""
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"yaml": partial(_written, folder=folder), "noted": _noted}
    data = {key: guessed.data[key] for key in _ORDER if key in guessed.data}
    template = environment.from_string(TEMPLATE.read_text("utf-8"))
    coded = guessed.classes if all(map(str.isdigit, guessed.classes)) and len(guessed.classes) <= MOST_CLASSES else []

    return template.render(
        name=guessed.name,
        classes=guessed.classes,
        coded=coded,
        crossed=is_crossed(guessed, study),
        study=study,
        minutes=minutes,
        side=guessed.side,
        inputs=guessed.possible_inputs,
        scale=guessed.possible_scale,
        frozen=frozen_backbone(),
        batch=batch_size(guessed),
        outputs=search_spaces.tasks.TASKS[data["task"]].outputs,
        fixes_split=guessed.fixes_split,
        rows=guessed.rows,
        data=data,
        why=guessed.why,
        task=TASKS[data["task"]],
    )
