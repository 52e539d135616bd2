"""A run's spec without the folders of its machine: as its report shows it, and as a file that repeats the study."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from search_spaces.schema import Spec
from study.data import in_memory
from study.storage.plugin_copies import places_of
from study.storage.relocation import data_folder

SPEC = "spec.yaml"
WITHHELD = "(withheld)"
_EMPTY: tuple[Any, ...] = (None, "", [], {})


def shareable_spec(spec: Spec) -> str:
    """Without any folder, and any list that could hold patients' ids or values."""
    return _as_yaml(_tidied(spec.model_dump(mode="json"), None, withholds=True))


def spec_to_repeat(spec: Spec) -> str:
    """The data's paths start from one folder, and the plug-ins are the run's own copies."""
    sites = {name: site for name, site in spec.data.external.items() if not in_memory.was_not_kept(site)}
    folder, written = (
        data_folder(spec.data, *filter(None, [spec.data.ood]), *sites.values()),
        spec.model_dump(mode="json"),
    )
    written["data"]["external"] = {name: written["data"]["external"][name] for name in sites}
    written["plugins"] = places_of(spec.plugins)
    if folder:
        comment = (
            "# Repeats this study: study run spec.yaml --data FOLDER\n# The paths under `data` start from FOLDER.\n"
        )
    else:
        comment = "# Repeats this study: study run spec.yaml\n"
    if spec.weights:
        comment += "# Put the files under `weights` beside this one.\n"
    return comment + _as_yaml(_tidied(written, folder, withholds=False))


def _as_yaml(tree: Any) -> str:
    return yaml.safe_dump(tree, sort_keys=False, default_flow_style=None, allow_unicode=True)


def _tidied(tree: Any, folder: Path | None, withholds: bool) -> Any:
    """Without empty keys and absolute paths."""

    def tidy(value: Any, keys: tuple[str, ...]) -> Any:
        key, in_search = keys[-1] if keys else "", keys[:1] == ("search",)
        if withholds and key in ("where", "options") and isinstance(value, Mapping) and not in_search:
            return dict.fromkeys(value, WITHHELD)
        if withholds and key in ("images", "masks") and isinstance(value, list) and len(value) > 1:
            return [WITHHELD]
        if withholds and key == "real" and value and not in_search:
            return [WITHHELD]
        if isinstance(value, Mapping):
            keeps_empty = in_search or key in ("setup", "where", "options")  # where an empty value has a meaning
            keeps_empty |= keys[-2:-1] == ("external",)  # where it says not to inherit
            in_a_setup = keys[-2:-1] == ("setup",)  # where `inputs: []` takes the inputs away
            return {
                name: tidy(entry, (*keys, name))
                for name, entry in value.items()
                if keeps_empty or (entry is not None if in_a_setup else entry not in _EMPTY)
            }
        if isinstance(value, list):
            return [tidy(entry, keys[:1]) for entry in value]
        if isinstance(value, str) and os.path.isabs(value):
            return _relative(Path(value), folder if keys[0] == "data" else None)
        return value

    return tidy(tree, ())


def _relative(path: Path, folder: Path | None) -> str:
    if in_memory.is_saved(path):
        return f"{in_memory.FOLDER}/{path.name}"
    return path.relative_to(folder).as_posix() if folder and path.is_relative_to(folder) else path.name
