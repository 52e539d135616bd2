"""The commented spec."""

import json
import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from study.data.tasks import TASKS
from study.starter.guess import Guess
from study.starter.studies import (
    Network,
    Study,
    batch_size,
    coarser_spacing,
    is_crossed,
    is_enlarged,
    size_of,
    tested_share,
)
from study.starter.targets import MOST_CLASSES

TEMPLATE = Path(__file__).with_name("spec.yaml.jinja")

_ORDER = (
    "task",
    "labels",
    "images",
    "masks",
    "arrays",
    "image",
    "target",
    "separator",
    "unknown",
    "absent",
    "unit",
    "scale",
    "classes",
    "ordered",
    "positive",
    "split",
    "group",
    "case",
    "spacing",
    "measure",
    "inputs",
    "subgroups",
    "resize",
)


def _written(value: Any, folder: Path) -> str:
    """YAML for a value. Anything but a plain word is quoted, so a column's name cannot become syntax."""
    if isinstance(value, int | float):
        return str(value).lower()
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


def outputs_of(guessed: Guess, study: Study, network: Network) -> tuple[str, ...]:
    """A GP starts slowly, so a pretrained network, which takes few steps, has the second."""
    outputs = TASKS[guessed.data["task"]].starter_outputs
    if study.every_method:
        return outputs
    return outputs[:2][-1:] if network.pretrained else outputs[:1]


def _grids(guessed: Guess, study: Study) -> list[dict[str, Any]]:
    """Ensembles need several passes over the training rows, which a pretrained network can seldom spare."""
    ensembles, grids = TASKS[guessed.data["task"]].starter_ensembles, list[dict[str, Any]]()
    for network in study.networks:
        grid: dict[str, Any] = {"backbone": network.backbone}
        if network.pretrained:
            grid["transfer"] = "finetune"
        if not ensembles:
            grid["output"] = list(outputs_of(guessed, study, network))
        elif study.every_method:
            grid["ensemble"] = ["none", *ensembles]
        elif not (network.pretrained or grids):
            grid["ensemble"] = ["none", *ensembles[:2]]
        grids.append(grid)
    return grids


def _why_size(guessed: Guess, study: Study) -> str:
    if guessed.grids:
        return "a network takes as many voxels at once as a cube of this side has"
    if is_enlarged(guessed, study):
        return f"the files have about {guessed.side}; these networks gain from enlarging them"
    return "the most pixels that help, and that leave time for enough epochs"


def spec_text(guessed: Guess, study: Study, minutes: float, folder: Path) -> str:
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"yaml": partial(_written, folder=folder), "noted": _noted}
    data = {key: guessed.data[key] for key in _ORDER if key in guessed.data}
    why, coarser = dict(guessed.why), coarser_spacing(guessed, study)
    if coarser:
        data["spacing"], why["spacing"] = coarser, "coarser than the scans, to fit the time; auto is their median"
    template = environment.from_string(TEMPLATE.read_text("utf-8"))
    coded = guessed.classes if all(map(str.isdigit, guessed.classes)) and len(guessed.classes) <= MOST_CLASSES else []

    height, width = size_of(guessed, study)
    return template.render(
        guessed=guessed,
        study=study,
        data=data,
        why=why,
        coded=coded,
        size=height if height == width else [height, width],
        why_size=_why_size(guessed, study),
        grids=_grids(guessed, study),
        batch=batch_size(guessed, study),
        minutes=minutes,
        crossed=is_crossed(guessed, study),
        test_share=tested_share(guessed),
        task=TASKS[data["task"]],
    )
