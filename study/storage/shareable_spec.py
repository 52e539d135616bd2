"""A run's spec in the form that its report shows."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from search_spaces.schema import Spec
from study.storage.relocation import data_folder

WITHHELD = "(withheld)"
_EMPTY: tuple[Any, ...] = (None, "", [], {})


def shareable_spec(spec: Spec) -> Any:
    """The spec without empty keys, this machine's folders, or any list that could hold patients' ids."""
    folder = data_folder(spec.data)

    def tidy(value: Any, key: str = "", in_search: bool = False) -> Any:
        if key in ("where", "options") and isinstance(value, Mapping) and not in_search:
            return dict.fromkeys(value, WITHHELD)
        if key in ("images", "masks") and isinstance(value, list) and len(value) > 1:
            return [WITHHELD]
        if isinstance(value, Mapping):
            keeps_empty = in_search or key == "setup"  # where an empty value has a meaning
            return {
                name: tidy(entry, name, in_search or name == "search")
                for name, entry in value.items()
                if keeps_empty or entry not in _EMPTY
            }
        if isinstance(value, list):
            return [tidy(entry, in_search=in_search) for entry in value]
        if isinstance(value, str) and os.path.isabs(value):
            return os.path.relpath(value, folder) if folder and Path(value).is_relative_to(folder) else Path(value).name
        return value

    return tidy(spec.model_dump(mode="json"))
