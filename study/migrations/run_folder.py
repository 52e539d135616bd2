"""The records of a run folder of formats 1 to 3."""

import json
from pathlib import Path

from analysis.metrics.selective import LOWEST
from search_spaces.common.errors import InputError
from search_spaces.tasks import TASKS
from study.migrations import FORMAT
from study.migrations.network import Json, geometry_json, renamed, with_its_own_reading, with_todays_network
from study.migrations.positive_class import earlier_positive


def migrate_manifest(stored: Json, folder: Path) -> Json:
    """run.json. Its `format` stays, as that tells which release trained the models."""
    version = stored["format"]
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{folder}: the run folder has format {version}, and this uq-study reads up to format {FORMAT}. "
            "Upgrade uq-study."
        )
    spec, data = stored["spec"], stored["data"]
    if version < 2:
        stored["reading"] = 0
        del stored["fingerprint"]["outliers"]
        sentences = [warning.partition(": ") for warning in data["warnings"]]  # ids came after a colon
        data["warnings"] = [{"text": text.rstrip("."), "details": details} for text, _, details in sentences]
    if version < 3:
        spec["recipe"] = "classic"
    if version < 4:
        spec["protocol"].pop("racing", None)
        stored["began_near_defaults"] = spec["recipe"] == "fast"
        stored["default_confidence"] = LOWEST
        if TASKS[spec["data"]["task"]].has_classes and len(data["names"]) == 2:
            data["default_positive"] = earlier_positive(data["names"], spec["data"].get("classes") or {})
        group = spec["data"].get("group")
        data["grouped_by"] = [f"'{group}'"] if isinstance(group, str) else []
        data["fixed_parts"] = ["train"] if spec["data"].get("split") else []  # which others it had was not recorded
        views, scaled = data.pop("views", 0), bool(spec["data"].get("scale"))
        for record in (data, *stored.get("setups", {}).values()):
            decoding = with_its_own_reading(record.pop("decoding"))
            sides = decoding["channels"], decoding["height"], decoding["width"]
            geometry = geometry_json(*sides, views, decoding.get("slices", 0), scaled)
            record["intake"] = {"geometry": geometry, "decoding": decoding, "columns": record.pop("inputs")}
    return stored


def migrate_stage(stored: Json) -> Json:
    """stage.json, which has no format of its own: a folder may hold the stages of several.

    Format 1 has no checksums. They must not be filled in, as a set's predictions are named by their network's.
    """
    params = renamed(with_todays_network(stored["params"]), views="copies")
    return renamed(stored, noise="constants") | {"params": params}


def sets_outside_their_folder(folder: Path) -> list[Json]:
    """The record that a study's own outliers would have under sets/.

    Before format 4 their ids lay in data/, and their predictions in a stage: that of the test set in format 1.
    """
    if not (folder / "data/outliers.parquet").exists():
        return []
    if not json.loads((folder / "run.json").read_bytes())["spec"]["data"]["ood"]:
        return []
    files = {}
    for variant in json.loads((folder / "progress.json").read_bytes())["variants"]:
        for fold in variant["folds"].values():
            if "ood" not in fold.get("pending_sets", ()):
                stage = fold.get("other_sets", {}).get("ood", fold["predictions"])
                files[fold["model"]] = f"../../stages/{stage}/predictions.npz"
    record = {"name": "ood", "kind": "ood", "splits": ["ood"], "fingerprints": {}}
    return [record | {"rows": "../../data/outliers", "files": files}]
