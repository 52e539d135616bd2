"""Masks that are kept as outlines: COCO's files and LabelMe's."""

import base64
import io
import json
import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from search_spaces.common.errors import InputError, cause_of
from search_spaces.common.text import decode_text
from study.data.images.files import ImageFile

Size = tuple[int, ...]  # width and height
FAR_OUTSIDE = 4  # times the image's longer side


@dataclass(frozen=True)
class Outlines:
    """All that one reader drew on one image."""

    shapes: Sequence[tuple[str, Any]]  # each one's label, and its entry in the file
    size: Size | None  # of the image, as the file states it
    is_coco: bool

    def drawn(self, entry: Any, size: Size) -> NDArray[np.bool_]:
        return _coco_mask(entry, size) if self.is_coco else _labelme_mask(entry, size)


def read_json(file: ImageFile) -> Any:
    try:
        return json.loads(decode_text(file.read(), file.name))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{file.name}: this is no JSON that can be read ({cause_of(error)}).") from None


def _stated_size(entry: dict[str, Any], width: str, height: str) -> Size | None:
    return (int(entry[width]), int(entry[height])) if entry.get(width) and entry.get(height) else None


def of_labelme(content: Any, name: str) -> Outlines:
    try:
        shapes = [(str(shape["label"]), shape) for shape in content["shapes"]]
        return Outlines(shapes, _stated_size(content, "imageWidth", "imageHeight"), is_coco=False)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{name}: this is no LabelMe file, which lists labelled `shapes`.") from None


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and {"images", "annotations"} <= set(content)


def of_coco(content: Any, name: str) -> dict[str, Outlines]:
    """By the name of each image's file. An image that is listed with no annotation has an empty mask."""
    try:
        labels = {category["id"]: str(category["name"]) for category in content["categories"]}
        shapes = defaultdict(list)
        for annotation in content["annotations"]:
            shapes[annotation["image_id"]].append((labels[annotation["category_id"]], annotation.get("segmentation")))
        return {
            str(image["file_name"]).replace("\\", "/"): Outlines(
                shapes[image["id"]], _stated_size(image, "width", "height"), is_coco=True
            )
            for image in content["images"]
        }
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{name}: this is no COCO file, which has images, annotations and categories ({cause_of(error)})."
        ) from None


def _points(values: Any, size: Size) -> NDArray[np.float64]:
    points = np.asarray(values, float).reshape(-1, 2)
    if not (np.abs(points) <= FAR_OUTSIDE * max(size)).all():
        raise ValueError("an outline lies far outside the image")
    if len(points) > 2 and points.max() <= 1 < min(size) / 4:
        raise ValueError("an outline's points lie between 0 and 1; give them in pixels")
    return points


def _coco_mask(shape: Any, size: Size) -> NDArray[np.bool_]:
    from pycocotools import mask as coco

    width, height = size
    if not shape:
        raise ValueError("an annotation has a box and no outline")
    if isinstance(shape, list):
        polygons = [_points(polygon, size).ravel().tolist() for polygon in shape if len(polygon) >= 6]
        if not polygons:
            raise ValueError("an outline has fewer than three points")
        encoded = coco.merge(coco.frPyObjects(polygons, height, width))
    elif list(shape["size"]) != [height, width]:
        raise ValueError(f"a run-length mask is not of the image's {width} x {height} pixels")
    elif isinstance(shape["counts"], list):
        if sum(shape["counts"]) != width * height or min(shape["counts"]) < 0:
            raise ValueError("a run-length mask does not add up to the image")
        encoded = coco.frPyObjects(shape, height, width)
    else:
        encoded = shape
    with warnings.catch_warnings(action="ignore"):
        return coco.decode(encoded).astype(bool)


def _labelme_mask(shape: dict[str, Any], size: Size) -> NDArray[np.bool_]:
    picture, kind = Image.new("1", list(size)), shape.get("shape_type") or "polygon"
    pen, points = ImageDraw.Draw(picture), _points(shape["points"], size)
    if kind == "polygon":
        pen.polygon(points.ravel().tolist(), fill=1, outline=1)
    elif kind == "rectangle":
        pen.rectangle([*points.min(axis=0), *points.max(axis=0)], fill=1)
    elif kind == "circle":
        radius = math.dist(*points)
        pen.ellipse([*(points[0] - radius), *(points[0] + radius)], fill=1)
    elif kind == "mask":
        patch = Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"])
        if patch.width > FAR_OUTSIDE * size[0] or patch.height > FAR_OUTSIDE * size[1]:
            raise ValueError("a painted shape is far larger than the image")
        picture.paste(1, tuple(points[0].astype(int).tolist()), Image.fromarray(np.asarray(patch.convert("L")) > 0))
    else:
        raise ValueError(f"a {kind} has no area")
    return np.asarray(picture)
