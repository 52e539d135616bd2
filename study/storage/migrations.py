"""Brings an earlier format's manifest up to date, in memory. The other records read as they are."""

from pathlib import Path
from typing import Any

from analysis.records import Note
from search_spaces.common.errors import InputError
from study.storage.records import FORMAT


def migrate_manifest(stored: Any, folder: Path) -> Any:
    if stored["format"] not in range(1, FORMAT + 1):
        raise InputError(
            f"{folder}: the run folder has format {stored['format']}, and this uq-study reads up to format {FORMAT}. "
            "Upgrade uq-study."
        )
    stored["spec"].setdefault("recipe", "classic")
    if stored["format"] == 1:
        stored["reading"] = 0
        stored["keyed_outliers"] = stored["fingerprint"].pop("outliers")
        sentences = (warning.partition(": ") for warning in stored["data"]["warnings"])  # ids came after a colon
        stored["data"]["warnings"] = [Note(text=text.rstrip("."), details=details) for text, _, details in sentences]
    return stored | {"format": FORMAT}
