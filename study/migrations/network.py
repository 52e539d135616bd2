"""The description of a network and of its pixels, which stage records and model files share."""

from typing import Any

from study.data.images.decoding import NO_DATA, SPACING_CORRECTIONS, STACK_TAGS

Json = dict[str, Any]


def renamed(record: Json, **new_names: str) -> Json:
    return {new_names.get(key, key): value for key, value in record.items()}


def with_its_own_reading(decoding: Json) -> Json:
    """Before format 4, some of what a file states was not read, and a NIfTI header's sform always held."""
    return decoding | {"ignores": [NO_DATA, STACK_TAGS, SPACING_CORRECTIONS], "orientation": "sform"}


def geometry_json(channels: int, height: int, width: int, views: int, slices: int, scaled: bool) -> Json:
    """Before format 4, a feature vector was an image of one pixel."""
    if views:
        kind = "views"
    elif slices:
        kind = "volume"
    else:
        kind = "vector" if (height, width) == (1, 1) else "image"
    sides = {"channels": channels, "height": height, "width": width}
    return {"kind": kind, **sides, "tiles": views or slices or 1, "scaled": scaled}


def with_todays_network(holder: Json) -> Json:
    """Before format 4 a network was a `blueprint`.

    Its `shape` had the tiles stacked along the height, and its `inputs` counted the columns of physical sizes too.
    """
    if "blueprint" not in holder:
        return holder
    network = holder.pop("blueprint")
    views, slices, scaled = network.pop("views", 0), network.pop("slices", 0), network.pop("scaled", False)
    channels, stacked_height, width = network.pop("shape")
    network["geometry"] = geometry_json(
        channels, stacked_height // (views or slices or 1), width, views, slices, scaled
    )
    if slices:
        network["inputs"] -= 3
    elif scaled:
        network["inputs"] -= 1
    return holder | {"network": network}
