"""Several findings an image: a column of 0 and 1 for each, or one column that lists them."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from analysis.metrics.findings import FEWEST_CASES, rarest_finding
from analysis.predictions import Floats, Integers
from search_spaces.common import cells
from search_spaces.common.errors import InputError, count, some
from search_spaces.data_schema import CellCodes
from study.data.images.decoding import Decoding
from study.data.inspection import Inspection
from study.data.tables.selection import Selection
from study.data.tables.table import Table, Texts
from study.data.tasks.base import Targets, Task

MAX_FINDINGS = 1000
NO_FINDING = re.compile(r"no[ _-]?findings?|none|normal", re.IGNORECASE)
NONE_LISTED = ""  # the one finding of a list that names none, as that of healthy controls does
SEPARATORS = "|;,/+ "
_VALUES = dict.fromkeys(("true", "t", "present", "positive", "pos", "+"), 1.0)
_VALUES |= dict.fromkeys(("false", "f", "absent", "negative", "neg"), 0.0)
# As Python, JSON, R and SQL write a list. Its first bracket closes at its end, unlike that of "(L) mass|mass (R)".
_BRACKETED = re.compile(r"(?:c?\(|[\[{])((?:[^()\[\]{}]|\([^()]*\)|\[[^\[\]]*\])*)[\])}]")
_QUOTED = re.compile(r"'([^']*)'|" + r'"([^"]*)"')


def names_in(cell: str, separator: str) -> list[str]:
    """The entries of a list, which may have brackets and quotes."""
    if NO_FINDING.fullmatch(cell):
        return [cell]
    bracketed = _BRACKETED.fullmatch(cell)
    if bracketed and not _QUOTED.sub("", bracketed[1]).replace(",", "").strip():
        return [(single or double).strip() for single, double in _QUOTED.findall(bracketed[1])]
    if bracketed:
        cell, separator = bracketed[1], "," if "," in cell else separator
    return [part.strip().strip('"') for part in cell.split(separator)]


def _is_cut_off(cell: str) -> bool:
    """Whether it begins as a list does, and does not end so."""
    return bool(re.match(r"\[|\{|c\(", cell)) and not re.search(r"[\])}]", cell)


def _places(theirs: Sequence[str], own: Sequence[str]) -> dict[str, int]:
    """Of another set's findings among the study's. Spaces and hyphens count only where they tell two apart."""
    places: dict[str, int] = {}
    for key_of in (cells.column_key, cells.name_key, str):
        keys = list(map(key_of, own))
        places |= {name: keys.index(key_of(name)) for name in theirs if keys.count(key_of(name)) == 1}
    return {name: place for name, place in places.items() if _numbers(name) == _numbers(own[place])}  # T1-2 is not T12


def _numbers(name: str) -> list[str]:
    return re.findall("[0-9]+", name)


def _combinations(names: set[str]) -> list[str]:
    """Those that are other findings, with another separator between them."""
    keys = set(map(cells.name_key, names))
    parts = {name: re.split(r"[|;,\uff0c\uff1b&+]| and ", cells.name_key(name)) for name in sorted(names)}
    return [name for name, own in parts.items() if len(own) > 1 and {part.strip() for part in own} <= keys]


def _key(cell: str) -> str:
    return "blank" if cells.is_blank(cell) else cells.truth_key(cells.name_key(cell))


@dataclass(frozen=True)
class Multilabel(Task):
    """The findings are in the order of their names, so that both forms of a table give one study."""

    separator: str | None = None
    unknown: Sequence[str] = ()
    absent: Sequence[str] = ()
    starter_ensembles = ("sgld", "bootstrap", "sgd", "dropout")

    def reading(self, codes: CellCodes) -> Task:
        return Multilabel(codes.separator, codes.unknown, codes.absent)

    def _is_open(self, cell: str) -> bool:
        """In a list, an empty cell means no finding, so only the word blank declares it unknown."""
        declared = [marker for marker in self.unknown if marker == "blank" or cell or not self.separator]
        return _key(cell) in map(_key, declared)

    def as_written(self, table: Table, columns: Sequence[str], asked: bool) -> dict[str, Any] | None:
        keys = {_key(cell) for column in columns for cell in set(table[column])}
        if keys <= {*_VALUES, "blank", "-1"} and (asked or len(columns) > 1):
            odd = sorted(keys - set(_VALUES))
            if odd == ["blank"] and not any(_VALUES.get(key) == 0 for key in keys):  # only what is there was marked
                return {"absent": odd}
            return {"unknown": odd} if odd else {}
        if len(columns) > 1 or (not asked and np.isfinite(table.numbers(columns[0])).any()):
            return None
        keys -= {"blank"}
        if all(map(_BRACKETED.fullmatch, keys)):
            return {"separator": "," if any("," in key for key in keys) else " "}
        for separator in SEPARATORS:
            lists = [names_in(key, separator) for key in keys]
            parts = {part for names in lists for part in names}
            are_combinations = len(parts) < len(keys) and parts & keys
            is_plain = separator == "|" or (asked and separator in ";,")
            if any(len(names) > 1 for names in lists) and (
                is_plain or (are_combinations and (asked or separator in ";,"))
            ):
                return {"separator": separator}
        return {"separator": "|"} if asked else None

    def check_columns(self, columns: Sequence[str]) -> None:
        if self.separator and len(columns) != 1:
            raise InputError("data.target: with a separator, name the one column that lists the findings.")

    def array_columns(self, width: int, classes: Sequence[str], source: str) -> list[str]:
        """Numbers are padded, so that the order of the names is that of the array."""
        if classes and not len(classes) == len({*classes} - {"id", "split"}) == width:
            raise InputError(f"{source}: classes must give each of the {width:,} columns of labels a name of its own.")
        return list(classes) or [f"label_{column:0{len(str(width - 1))}}" for column in range(width)]

    def read(self, selection: Selection, columns: Sequence[str], classes: Sequence[str]) -> Targets:
        by_finding = (
            self._listed(selection, columns[0])
            if self.separator
            else {name: self._column(selection, name) for name in columns}
        )
        if not 0 < len(by_finding) <= MAX_FINDINGS:
            raise InputError(
                f"data.target: there are {len(by_finding):,} findings, and a study takes 1 to {MAX_FINDINGS:,}."
            )
        names = sorted(by_finding, key=str.casefold)
        return Targets(np.stack([by_finding[name] for name in names], axis=1), names)

    def _column(self, selection: Selection, column: str) -> Floats:
        written = selection.table[column]
        keys = np.array(list(map({cell: _key(cell) for cell in set(written)}.get, written)))
        values, open_ = (
            np.array([_VALUES.get(key, np.nan) for key in keys]),
            np.isin(keys, list(map(_key, self.unknown))),
        )
        values[np.isin(keys, list(map(_key, self.absent)))] = 0
        blank = (keys == "blank") & np.isnan(values) & ~open_
        remedy = "If a blank means 0, add blank to data.absent. If it leaves the finding open, add it to data.unknown."
        selection.refuse(blank, f"a blank '{column}'", None, remedy, "blank_values")
        remedy = (
            "List a code for an open finding in data.unknown, and one for 0 in data.absent. For a column that lists "
            "findings, set data.separator."
        )
        selection.refuse(np.isnan(values) & ~open_ & ~blank, f"neither 0 nor 1 in '{column}'", written, remedy)
        return np.where(open_, np.nan, values)

    def _listed(self, selection: Selection, column: str) -> dict[str, Floats]:
        written = selection.table[column]
        open_ = np.array(list(map(self._is_open, written)), dtype=bool)
        absent = set(map(_key, self.absent))
        is_absent = np.array([_key(cell) in absent for cell in written], dtype=bool)
        unclear = np.array([bool(cell) and _key(cell) in ("blank", "-1") for cell in written], dtype=bool)
        remedy = "If it means that there is no finding, list it in data.absent, and else in data.unknown."
        selection.refuse(unclear & ~open_ & ~is_absent, f"no list of findings in '{column}'", written, remedy)
        cut_off = np.array(list(map(_is_cut_off, written)), dtype=bool)
        selection.refuse(cut_off, f"a list that is cut off in '{column}'", written, "Put quotes around the whole cell.")
        if any(map(NO_FINDING.fullmatch, written)):
            selection.ask(
                (written == "") & ~open_ & ~is_absent,
                f"with an empty '{column}', where other rows say that there is no finding",
                None,
                "If they were not read, add blank to data.unknown. If they are normal too, add it to data.absent.",
            )
        lists = [
            [] if skipped else names_in(cell, str(self.separator))
            for cell, skipped in zip(written, open_ | is_absent, strict=True)
        ]
        lists = [
            [part for part in listed_names if not (cells.is_blank(part) or NO_FINDING.fullmatch(part))]
            for listed_names in lists
        ]
        spelled = cells.commonest_spellings(
            Counter(part for listed_names in lists for part in listed_names), selection.match_case
        )
        names = set(spelled.values())
        if len(names) > MAX_FINDINGS:
            raise InputError(
                f"data.target: '{column}' lists {len(names):,} findings, and the limit is {MAX_FINDINGS:,}."
            )
        for name in _combinations(names):
            remedy = f"Put '{self.separator}' between all findings. If it is one finding, write it another way."
            rows = np.array([name in map(spelled.get, own) for own in lists], dtype=bool)
            selection.ask(rows, f"with the finding '{name}', which is made of others", None, remedy)
        by_finding = {name: np.where(open_, np.nan, 0.0) for name in names or [NONE_LISTED]}
        for row, listed_names in enumerate(lists):
            for part in listed_names:
                by_finding[spelled[part]][row] = 1
        return by_finding

    def finish(
        self, read: Targets, selection: Selection, rows: Integers, sizes: Integers, decoding: Decoding
    ) -> Targets:
        return Targets(read.values[rows], read.names)

    def matched(self, new: Targets, names: Sequence[str], match_case: bool) -> Floats:
        """A finding that a list never names is absent. One that has no column is unknown."""
        places = _places(new.names, names)
        if new.names != [NONE_LISTED] and not places:
            raise InputError(
                f"the model knows none of its findings ({some(new.names)}). It knows {some(names, 10)}. In a spec for "
                "these rows, data.classes can rename theirs."
            )
        values = np.full((len(new.values), len(names)), np.nan)
        values[~np.isnan(new.values).all(axis=1) & bool(self.separator)] = 0
        for name, column in zip(new.names, new.values.T, strict=True):
            if name in places:  # several of theirs may be one of the study's
                values[:, places[name]] = np.fmax(values[:, places[name]], column)
        return values

    def check_matched(self, new: Targets, names: Sequence[str], inspection: Inspection) -> None:
        places = _places(new.names, names)
        further = [name for name in dict.fromkeys(new.names) if name not in (*places, NONE_LISTED)]
        unnamed = [name for place, name in enumerate(names) if place not in places.values()]
        for name in further:  # "Pleural Effusion" for "Effusion" would make every effusion a false alarm
            key = cells.column_key(name)
            for known in unnamed:
                other = cells.column_key(known)
                if key in other or other in key or difflib.get_close_matches(key, [other], cutoff=0.8):
                    inspection.ask(
                        f"its finding '{name}' may be the study's '{known}', which it never names. If so, set its "
                        f"data.classes to {{{name}: {known}}}. To leave it out, rename it there to 'other'."
                    )
        if further:
            inspection.say(f"The study does not have the finding {some(further, 20)}, which is left out")

    def truths(self, table: Table, columns: Sequence[str], names: Sequence[str]) -> dict[str, Any]:
        selection, present = Selection(table, Inspection()), [name for name in columns if table.find(name)]
        if not present:
            return {}
        if not self.separator:
            return {f"{name}_y": self._column(selection, name) for name in present}
        by_finding = {cells.name_key(name): column for name, column in self._listed(selection, present[0]).items()}
        absent = np.array(
            [np.nan if self._is_open(cell) or (cell and cells.is_blank(cell)) else 0.0 for cell in table[present[0]]]
        )
        return {f"{name}_y": by_finding.get(cells.name_key(name), 0) + absent for name in names}

    def strata(self, values: Floats) -> Integers:
        return rarest_finding(values, (values == 1).sum(axis=0))

    def check_counts(self, targets: Targets, groups: Texts | None, folds: int | None, inspection: Inspection) -> None:
        sizes = np.minimum(*((targets.values == value).sum(axis=0) for value in (0, 1)))
        if not sizes.any():
            raise InputError("data.target: no finding is present in some images and absent in others.")
        for name in filter(NO_FINDING.fullmatch, targets.names):
            inspection.warn(
                f"'{name}' counts as a finding, in the averages and the guarantees too. Take it out of data.target"
            )
        few = [f"{name} ({size})" for name, size in zip(targets.names, sizes, strict=True) if size < 5 * FEWEST_CASES]
        if few:
            inspection.warn(
                f"Too few cases in the whole data to learn or to judge {some(few, 20)}. A finding with fewer than "
                f"{FEWEST_CASES} test cases is left out of the means of ROC AUC, average precision and the five rates"
            )

    def describe(self, targets: Targets) -> str:
        sizes = [
            f"{name} ({size:,})" for name, size in zip(targets.names, (targets.values == 1).sum(axis=0), strict=True)
        ]
        open_ = np.isnan(targets.values).sum()
        unknown = f"; {open_:,} cells are unknown" if open_ else ""
        return f"{count(len(sizes), 'finding')}: {some(sizes, 20)}{unknown}"

    def annotate(self, picture: Image.Image, target: NDArray[Any], names: Sequence[str]) -> str:
        return ", ".join(name for name, value in zip(names, target, strict=True) if value == 1) or "no finding"
