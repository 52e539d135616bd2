"""A model file of formats 1 to 3."""

from typing import Any

from search_spaces.common.errors import InputError
from study.migrations import FORMAT
from study.migrations.network import Json, renamed, with_its_own_reading, with_todays_network

INPUT_SPREAD = 8  # standard deviations, which stand for the range of an input that format 1 did not store
OUT_OF_REACH = 1e30  # as the median of a distance, which then never counts


def require_known_format(version: str, path: object) -> int:
    if version not in map(str, range(1, FORMAT + 1)):
        raise InputError(
            f"{path}: the model has format {version}, and this uq-study reads up to format {FORMAT}. Upgrade uq-study."
        )
    return int(version)


def migrate_model(version: int, description: Json, tensors: dict[str, Any]) -> tuple[Json, dict[str, Any]]:
    """The description and the tensors, once their checksum has been checked."""
    if version < 2:
        description["rules"]["input_ranges"] = _ranges_from_spread(description["inputs"], tensors)
    if version < 3:
        tensors = _with_plain_detector(tensors)
    if version < 4:
        description["folds"] = [renamed(with_todays_network(fold), noise="constants") for fold in description["folds"]]
        description["rules"]["min_confidence"] = description["rules"].pop("min_sureness")
        tensors = {name.replace("familiarity/", "ood_detector/", 1): tensor for name, tensor in tensors.items()}
        tensors.pop("probe/inputs", None)  # they were never anything but NaN
        description["decoding"] = with_its_own_reading(description["decoding"])
        description["codes"] = {key: description.pop(key) for key in ("separator", "unknown") if key in description}
        if description.get("case_column"):
            tensors["ood_detector/sees_absent_views"] = tensors["ood_detector/scales"].new_ones(())
            _forget_looks(description.get("drift"))
    return description, tensors


def _forget_looks(drift: Json | None) -> None:
    """Before format 4, those of a case counted its absent views, so they cannot be compared with today's."""
    for distributions in (drift["by_image"], drift["by_group"]) if drift else ():
        for name in ("brightness", "contrast", "sharpness"):
            distributions.pop(name, None)


def _with_plain_detector(tensors: dict[str, Any]) -> dict[str, Any]:
    """Before format 3 the distance was the unscaled mean over two aspects, each with one centre and no clusters."""
    centres = [name for name in tensors if name.startswith("familiarity/") and name.endswith("/centre")]
    like = tensors[centres[0]]
    added = {name.replace("/centre", "/clusters"): like.new_empty(0) for name in centres}
    added["familiarity/scales"] = like.new_tensor([[0, OUT_OF_REACH], [1, OUT_OF_REACH]])
    return tensors | added


def _ranges_from_spread(columns: list[Json], tensors: dict[str, Any]) -> list[Json]:
    ranges, position = [], 0
    for column in columns:
        categories = len(column["categories"])
        if not categories:
            mean, std = (float(tensors[f"0/network/input_{name}"][position]) for name in ("mean", "std"))
            ends = {"low": mean - INPUT_SPREAD * std, "high": mean + INPUT_SPREAD * std}
            ranges.append({"name": column["name"], "position": position} | ends)
        position += categories if categories > 2 else 1
    return ranges
