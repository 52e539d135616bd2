"""The commented spec, with a search space that suits the size of the data."""

import json
import os
import re
from pathlib import Path
from typing import Any

from rich.console import Console

from search_spaces.errors import InputError
from study.starter.guessing import Guess

_ORDER = ("task", "labels", "images", "arrays", "image", "target", "split", "group", "subgroups")


def _written(value: Any, folder: Path) -> str:
    """YAML for a value. Anything but a plain word is quoted, so a column's name cannot become syntax."""
    if isinstance(value, list):
        return _written(value[0], folder) if len(value) == 1 else f"[{', '.join(_written(v, folder) for v in value)}]"
    if isinstance(value, Path):
        relative = os.path.relpath(value.absolute(), folder)
        value = str(value.absolute()) if relative.startswith("../..") else relative
    plain = re.fullmatch(r"[A-Za-z_/][\w./-]*", value) and value.lower() not in ("true", "false", "null")
    return value if plain else json.dumps(value, ensure_ascii=not value.isprintable())


def _line(text: str, comment: str = "") -> str:
    return f"{text:<44} # {' '.join(comment.split())}" if comment else text


def spec_text(found: Guess, folder: Path) -> str:
    data, rows = found.data, found.rows
    epochs, batch, trials, folds = (
        (30, 32, 8, 5) if rows < 2000 else (15, 64, 8, 3) if rows < 50_000 else (8, 128, 5, 1)
    )
    points = [size for size in (16, 32, 64, 128, 256, 512) if size <= max(rows // 8, 32)][-3:]
    classifies = data["task"] == "classification"
    lines = [
        "# Written by `study init`. Check the guesses, choose the variants and the budget, then run `study plan`.",
        f"name: {_written(found.name, folder)}",
        "data:",
        *(_line(f"  {key}: {_written(data[key], folder)}", found.why.get(key, "")) for key in _ORDER if key in data),
        _line("  # group: patient", "set this if one patient has several images, or scores will flatter")
        * ("group" not in data),
        _line("  # unit: months", "for the tables and axes") * (data["task"] == "regression"),
        _line("  # inputs: [sex]", "columns given to the model beside the image") * ("labels" in data),
        _line("  size: 64", "pixels a side; the cost grows with its square") * ("arrays" not in data),
        _line("  # augment: {flip: true, rotate: 15}", "only changes that leave the label true"),
        "variants:",
        _line("  backbone: [small_cnn]", "also resnet18, densenet121, vgg16, mlp, any timm name"),
        _line("  # transfer: [none, finetune, frozen]", "ImageNet weights; they help most on small data"),
        _line("  # pretraining: [none, dml, cae]"),
        _line("  ensemble: [none, sgld, bootstrap, dropout]", "also sgd, laplace, deep") * classifies,
        _line("  output: [linear, svgp, ppgp]", "also gaussian, mc_dropout") * (not classifies),
        _line("search:", "a value is fixed, a list is a choice, a range is sampled"),
        _line(f"  epochs: {epochs}", f"for {rows:,} images"),
        f"  batch_size: {batch}",
        "  lr: {low: 1e-4, high: 1e-2, log: true}",
        *(f"  {output}: {{inducing_points: {points}}}" for output in ("svgp", "ppgp") if not classifies),
        "protocol:",
        _line(f"  trials: {trials}", "for each variant; raise it later to extend the run"),
        _line(f"  folds: {folds}", "more than one lets the verdict speak of methods, not of single fits"),
        _line(f"  test_share: {0.2 if rows < 5000 else 0.1}", "unless the data fixes the test set"),
    ]
    return "".join(f"{line}\n" for line in lines if line)


def write_spec(found: Guess, out: Path, console: Console) -> None:
    if out.exists():
        raise InputError(f"{out} exists already. Remove it, or name another file with --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(spec_text(found, out.absolute().parent), "utf-8")
    for key in _ORDER:
        if key in found.why:
            value = found.data[key]
            console.print(f"{key}: {', '.join(value) if isinstance(value, list) else value} ({found.why[key]})")
    if "group" not in found.data:
        found.warnings.append("No patient column was found. If one patient has several images, set data.group.")
    for warning in found.warnings:
        console.print(f"Note: {warning}", style="yellow")
    console.print(f"Wrote {out}. Next: study plan {out}", soft_wrap=True)
