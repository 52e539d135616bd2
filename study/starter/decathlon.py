"""A folder in the layout of the Medical Segmentation Decathlon, or of nnU-Net."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from search_spaces.common.errors import InputError
from search_spaces.common.text import name_as_text
from study.data.images.files import ImageFile
from study.data.masks.polygons import read_json
from study.starter.guess import Given, Guess
from study.starter.masks import from_images_and_masks

DESCRIPTION, IMAGES, MASKS = "dataset.json", "imagesTr", "labelsTr"
IGNORED = "ignore"


def _names_by_value(labels: Any) -> dict[int, str]:
    """The Decathlon lists a name for each value, and nnU-Net the values of each name.

    Its regions nest, and a study's values do not, so a region is left with what no smaller one has, and is named so.
    """
    if all(key.isdigit() and isinstance(name, str) and not name.isdigit() for key, name in labels.items()):
        return {int(key): name for key, name in labels.items()}
    regions = {name: values if isinstance(values, list) else [values] for name, values in labels.items()}
    names, larger_first = dict[int, str](), sorted(regions, key=lambda own: -len(regions[own]))
    for place, name in enumerate(larger_first):
        inner = [own for own in larger_first[place + 1 :] if set(regions[own]) & set(regions[name])]
        names |= dict.fromkeys(map(int, regions[name]), f"{name} without {' and '.join(inner)}" if inner else name)
    return names


def from_description(folder: Path, given: Given) -> Guess:
    """The test images of such a folder have no masks, so the study splits the others."""
    path = folder / DESCRIPTION
    for name in (IMAGES, MASKS):
        if not (folder / name).is_dir():
            raise InputError(f"{folder}: it has a {DESCRIPTION} and no folder {name}. Give --images and --masks.")
    described = read_json(ImageFile(DESCRIPTION, str(path)))
    try:
        labels = described["labels"]
        names = dict(sorted(_names_by_value(labels).items()))
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError):
        raise InputError(f'{path}: it must have labels, as in {{"background": 0, "liver": 1}}.') from None
    guessed = from_images_and_masks(folder / IMAGES, replace(given, masks=[folder / MASKS]))
    guessed.name = name_as_text(folder.absolute().name)
    guessed.settle(
        "classes", {value: name for value, name in names.items() if value and name != IGNORED}, f"from {DESCRIPTION}"
    )
    if IGNORED in names.values():
        guessed.settle("unknown", [value for value, name in names.items() if name == IGNORED], f"from {DESCRIPTION}")
    return guessed
