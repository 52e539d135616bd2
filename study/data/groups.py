"""Each row's patient, from a column or from a part of a name."""

import re
from collections.abc import Sequence

import numpy as np

from search_spaces.schema import Pattern
from study.data.tables.selection import Selection
from study.data.tables.table import Texts, texts

# The start of a file's name, up to an underscore or a hyphen.
PREFIXES = (r"(?:^|/)([^/_]+)_[^/]*$", r"(?:^|/)([^/_]+_[^/_]+)_[^/]*$", r"(?:^|/)([^/-]+)-[^/]*$")
FEWEST_GROUPS, MOST_IMAGES = 10, 20  # for a prefix to look like a patient; the second is a mean


def parts_of(names: Sequence[str] | Texts, pattern: str) -> Texts:
    """Empty where the pattern finds nothing."""
    matches = (re.search(pattern, name) for name in names)
    return texts((match[min(match.re.groups, 1)] or "") if match else "" for match in matches)


def read_groups(selection: Selection, group: str | Pattern, paths: Texts) -> Texts:
    if isinstance(group, str):
        return selection.names(group)
    names = selection.table[group.column] if group.column else paths
    parts = parts_of(names, group.pattern)
    selection.refuse(parts == "", f"no match for the group's pattern {group.pattern}", names, "Change the pattern.")
    return selection.table.with_columns(**{"(group)": parts}).names("(group)", selection.match_case)


def shared_prefix(names: Texts, labels: Texts | None) -> str | None:
    """A pattern for the patient, if the names have prefixes that repeat a few times and are not the labels."""
    for pattern in PREFIXES:
        parts = parts_of(names, pattern)
        groups = len(set(parts))
        is_label = labels is not None and groups == len(set(labels)) == len(set(zip(parts, labels, strict=True)))
        if (
            np.all(parts != "")
            and not is_label
            and max(FEWEST_GROUPS, len(names) / MOST_IMAGES) <= groups <= 0.9 * len(names)
        ):
            return pattern
    return None
