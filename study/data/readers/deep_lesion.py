"""NIH's DeepLesion: key slices with one lesion each, as 16-bit PNGs."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from analysis.records import Note
from search_spaces.common import cells
from search_spaces.common.errors import InputError, suggest
from search_spaces.data_schema import Source
from study.data.readers.listing import Listing
from study.data.tables.reading import read_table
from trainables.extension.registry import register

TAGS = "text_mined_labels_171_and_split.json"


@register("reader", "deep-lesion")
def read(source: Source) -> Listing:
    """`options.tag` keeps the lesions that LesaNet's file, beside the table, gives that tag."""
    if len(source.labels) != 1:
        raise InputError("data.labels: name DeepLesion's one DL_info.csv.")
    table = read_table(source.labels[0], ["File_name", "Bounding_boxes"], source)
    slices = Counter(table["File_name"])
    reasons = {
        "marked as possibly noisy": table.numbers("Possibly_noisy") == 1,
        "on a slice with several lesions": np.array([slices[name] > 1 for name in table["File_name"]]),
    }
    warnings, tag, tags = [], source.options.get("tag"), source.labels[0].with_name(TAGS)
    if tag and tags.is_file():
        reasons[f"not tagged '{tag}'"] = ~_tagged(tags, tag, len(table))
    elif tag:
        warnings.append(
            Note(text=f"LesaNet's {TAGS} is not beside the table, so all lesions are used, not only '{tag}'")
        )
    keep, dropped = np.ones(len(table), bool), {}
    for reason, marked in reasons.items():
        dropped[reason] = int((marked & keep).sum())
        keep &= ~marked
    table = table.take(keep)
    corners = [[part.strip() for part in f"{cell},,,".split(",")[:4]] for cell in table["Bounding_boxes"]]
    boxes = (
        cells.to_numbers((part for corner in corners for part in corner), ".").reshape(-1, 4) - 1
    )  # they are 1-based
    table = table.with_columns(
        slice=["/".join(name.rsplit("_", 1)) for name in table["File_name"]],
        **dict(zip(("x1", "y1", "x2", "y2"), boxes.T, strict=True)),
    )
    target = ["x1", "y1", "x2", "y2"]
    return Listing(
        table, source.images, "slice", target, "Patient_index", offset=-32768, dropped=dropped, warnings=warnings
    )


def _tagged(path: Path, tag: str, rows: int) -> NDArray[np.bool_]:
    tagged = np.zeros(rows, bool)
    try:
        labels = json.loads(path.read_bytes())
        if tag not in labels["term_list"]:
            raise InputError(f"data.options.tag: '{tag}' is not in {path.name}. {suggest(tag, labels['term_list'])}")
        term = labels["term_list"].index(tag)
        for part in ("train", "val", "test"):
            for row, terms in zip(labels[f"{part}_lesion_idxs"], labels[f"{part}_relevant_labels"], strict=True):
                tagged[row] = term in terms
    except (json.JSONDecodeError, KeyError, IndexError) as error:
        raise InputError(f"{path}: it does not fit this table ({error!r}). Use the whole DL_info.csv.") from None
    return tagged
