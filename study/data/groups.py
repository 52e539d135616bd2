"""Which rows are one patient's, by every sign of it: the spec's group, other columns, the headers and the paths."""

import hashlib
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.formats import listing
from search_spaces.common import cells, patients
from search_spaces.common.errors import count, some
from search_spaces.common.patients import FEW_GROUPS, INDEPENDENT
from search_spaces.data_schema import Data, Pattern
from search_spaces.values import listed
from study.data.inspection import Inspection
from study.data.paths import is_label, numbering_restarts, shared_part
from study.data.tables.selection import Selection
from study.data.tables.table import Table, Texts, texts

OPT_OUT = f"If the rows are independent, set data.group to {INDEPENDENT}."
COMMON_NUMBER = re.compile("[0-9]{1,3}")  # which any set may give to an exam or a folder

# What one key stands for: a patient; something of one patient's, such as an exam; or either, by the look of it.
Level = Literal["patient", "exam", "guess"]


@dataclass(frozen=True, eq=False)
class Sign:
    """Rows with one key are one patient's. An empty key says nothing."""

    source: str  # as in "by <source>"
    written: Texts  # each row's id, as the source has it
    keys: Texts
    level: Level

    @classmethod
    def of(cls, source: str, written: Iterable[str], key: Callable[[str], str], level: Level = "patient") -> "Sign":
        cells = texts(written)
        keys = {cell: key(cell) if cell else "" for cell in set(cells)}
        return cls(source, cells, texts(map(keys.__getitem__, cells)), level)

    @property
    def values(self) -> int:
        return len(set(self.keys) - {""})

    @property
    def joins_rows(self) -> bool:
        return self.values < (self.keys != "").sum()

    @property
    def names_all_patients(self) -> bool:
        return self.level == "patient" and self.values > 1 and (self.keys != "").mean() > 0.9

    @property
    def telling_keys(self) -> set[str]:
        """Those that mean the same patient in another set."""
        keys = set(self.keys) - {""}
        return {key for key in keys if not COMMON_NUMBER.fullmatch(key)} if self.level == "guess" else keys

    def cuts_across(self, other: "Sign") -> bool:
        """Whether many of the other's groups have several of these keys, as a date has, and a patient's id cannot."""
        pairs = {pair for pair in zip(other.keys, self.keys, strict=True) if all(pair)}
        return len(pairs) > 1.1 * len({theirs for theirs, _ in pairs})


@dataclass(frozen=True)
class Patients:
    """What is known of whose the rows are."""

    groups: Texts | None = None  # None if each row stands alone
    sources: Sequence[str] = ()  # of the signs that made the groups
    signs: Sequence[Sign] = ()  # to compare with another set's
    stated: Texts | None = None  # each row's key, if the spec or a column names the patient of every row

    @property
    def are_named(self) -> bool:
        return any(sign.values > 1 and sign.telling_keys for sign in self.signs)

    def digests(self) -> NDArray[np.uint64]:
        """One value for all rows is an anonymiser's, which another set may have too."""
        return key_digests({key for sign in self.signs if sign.values > 1 for key in sign.telling_keys})


def key_digests(keys: Iterable[str]) -> NDArray[np.uint64]:
    """A run folder keeps these in the place of the ids. They are pseudonyms: a short id can be found by trying all."""
    digests = (hashlib.sha256(key.encode(errors="replace")).digest()[:8] for key in sorted(keys))
    return np.array(list(map(int.from_bytes, digests)), np.uint64)


def given_groups(selection: Selection, group: str | Pattern, paths: Texts) -> Texts:
    """Each row's group as the spec names it."""
    if isinstance(group, str):
        return selection.names(group)
    names = selection.table[group.column] if group.column else paths
    matches = (re.search(group.pattern, name) for name in names)
    parts = texts((match[min(match.re.groups, 1)] or "") if match else "" for match in matches)
    selection.refuse(parts == "", f"no match for the group's pattern {group.pattern}", names, "Change the pattern.")
    return selection.table.with_columns(**{"(group)": parts}).names("(group)", selection.match_case)


def patient_columns(table: Table, fewest: int = 3) -> list[str]:
    """Those whose names say that they hold patients' ids, and that have so many values besides yes and no."""
    found = []
    for name in table.columns:
        if patients.names_patients(name) and cells.column_key(name) not in table.repeated:
            keys = {cells.truth_key(patients.patient_key(cell, match_case=False)) for cell in set(table[name])} - {""}
            if len(keys) >= fewest and keys - {"true", "false"}:
                found.append(name)
    return found


@dataclass(frozen=True)
class Evidence:
    """Of the rows that a study uses."""

    table: Table
    ids: Texts
    paths: Texts | None  # None for arrays
    owners: NDArray[np.str_]  # (rows, 3): each header's `Owner`
    given: Texts | None
    parts: Texts | None
    cases: Texts | None
    targets: Sequence[str]  # the columns
    has_classes: bool


def find_patients(data: Data, group: str | Pattern | None, evidence: Evidence, inspection: Inspection) -> Patients:
    """Keeping rows together is safe even if they are not one patient's, so every sign counts."""
    if group == INDEPENDENT:
        return Patients()
    given = _given_sign(data, group, evidence, inspection)
    columns = list(_columns(data, evidence))
    named = [*columns, *_headers(data, evidence), *_named_in_paths(evidence), *_named_in_cells(evidence)]
    found = [sign for sign in named if sign.joins_rows and sign.values > (2 if sign in columns else 1)]
    exams = list(_exam_columns(data, evidence, named))
    shared = []
    if not any(sign.names_all_patients for sign in named):
        shared = list(_shared_in_paths(evidence, found, bool(given), inspection))
    guessed = [sign for sign in [*exams, *shared] if not any(map(sign.cuts_across, given))]
    found += [sign for sign in guessed if sign.joins_rows]
    if evidence.parts is not None:
        found = _on_one_side(found, evidence.parts, inspection)
    stated = next((sign.keys for sign in [*given, *columns] if sign.values > 2 and all(sign.keys)), None)
    known = Patients(signs=[*given, *named, *guessed], stated=stated)

    signs, by_case = [*given, *found], [] if evidence.cases is None else [evidence.cases]
    sources = _deciding_sources(signs, by_case, len(evidence.ids), bool(given))
    if not sources:
        return known
    sets = patients.linked([*(sign.keys for sign in signs), *by_case])
    # Ids that the spec did not ask for stay out of the run's tables.
    groups = patients.least_label(sets, given[0].written if given else evidence.ids)
    added = sources[len(given) :]
    if added:
        text = f"Rows are kept together by {listing(added)}, in {count(len(set(groups)), 'group')}"
        inspection.say(text, f"{_example(evidence.ids, groups)}{OPT_OUT}")
    return replace(known, groups=groups, sources=sources)


def _example(ids: Texts, groups: Texts) -> str:
    repeated = groups[pd.Series(groups).duplicated()]
    return f"for example, {listing(list(ids[groups == repeated[0]][:2]))}. " if len(repeated) else ""


def _given_sign(data: Data, group: str | Pattern | None, evidence: Evidence, inspection: Inspection) -> list[Sign]:
    if evidence.given is None:
        return []
    source = f"the pattern {group.pattern}" if isinstance(group, Pattern) else f"'{group}'"
    sign = Sign.of(source, evidence.given, lambda cell: patients.id_key(cell, data.match_case))
    if sign.values > 1 or len(sign.keys) == 1:
        return [sign]
    if isinstance(group, Pattern):
        inspection.ask(
            f"data.group: {source} finds '{sign.written[0]}' for every row. It reads the path below data.images, so "
            "name the folder that holds the patients' folders, or change the pattern."
        )
    else:
        inspection.say(f"{source} is the same in every row, as anonymisers leave it, so it names no patient")
    return []


def _columns(data: Data, evidence: Evidence) -> Iterator[Sign]:
    for name in patient_columns(evidence.table, fewest=1):
        if name not in map(evidence.table.find, evidence.targets):
            yield Sign.of(f"'{name}'", evidence.table[name], lambda cell: patients.patient_key(cell, data.match_case))


def _headers(data: Data, evidence: Evidence) -> Iterator[Sign]:
    ids, names, exams = evidence.owners.T.tolist()
    by_id = Sign.of("the files' PatientID", ids, lambda cell: patients.patient_key(cell, data.match_case))
    by_name = Sign.of("the files' PatientName", names, str)  # names are often made up, and few of them
    for sign in [by_id] if by_id.values > 1 else [by_id, by_name]:
        yield sign if sign.joins_rows else replace(sign, level="exam")  # an anonymiser may give each file its own
    by_exam = Sign.of("the files' StudyInstanceUID", exams, str, "exam")
    if by_exam.values >= FEW_GROUPS:
        yield by_exam


def _named_in_paths(evidence: Evidence) -> Iterator[Sign]:
    if evidence.paths is not None:
        sign = Sign.of("the patients in the paths", map(patients.patient_in_path, evidence.paths), patients.id_key)
        folders = {patients.patient_in_path(posixpath.dirname(path)) for path in evidence.paths} - {""}
        if sign.joins_rows or folders:  # else they are mere file names, which any other set may have too
            yield sign


def _named_in_cells(evidence: Evidence) -> Iterator[Sign]:
    """Such as a column of the files' earlier paths, or of TCGA's slides."""
    table = evidence.table
    for name in table.columns:
        is_other = cells.column_key(name) not in table.repeated and name not in map(table.find, evidence.targets)
        if is_other and len(table) and patients.patient_in_path(table[name][0]):
            sign = Sign.of(f"the patients in '{name}'", map(patients.patient_in_path, table[name]), patients.id_key)
            if sign.joins_rows and sign.values > 2:
                yield sign


def _exam_columns(data: Data, evidence: Evidence, named: Sequence[Sign]) -> Iterator[Sign]:
    """But for those whose numbers begin anew with each patient."""
    table, known = evidence.table, [sign for sign in named if sign.level == "patient"]
    roles = [*evidence.targets, *data.subgroups, *data.inputs, *listed(data.case), *listed(data.image)]
    for name in table.columns:
        is_free = name not in map(table.find, roles) and cells.column_key(name) not in table.repeated
        if not is_free or not patients.names_exams(name) or patients.names_patients(name):
            continue
        sign = Sign.of(f"'{name}'", table[name], patients.patient_key, "guess")
        names_a_label = any(is_label(sign.keys, table[own], evidence.has_classes) for own in evidence.targets[:4])
        if sign.values >= FEW_GROUPS and not names_a_label and not any(own.cuts_across(sign) for own in known):
            yield sign


def _shared_in_paths(
    evidence: Evidence, found: Sequence[Sign], has_group: bool, inspection: Inspection
) -> Iterator[Sign]:
    """Of the rows whose patient nothing names."""
    is_named = np.zeros(len(evidence.ids), bool)
    for sign in found:
        is_named |= (sign.keys != "") & (sign.level == "patient")
    if evidence.paths is None or is_named.all():
        return
    paths = evidence.paths[~is_named]
    labels = [evidence.table[name][~is_named] for name in evidence.targets[:4]]
    shared = shared_part(paths, labels, evidence.has_classes)
    if shared is None:
        return
    if shared.doubt:
        if not has_group:
            inspection.ask(
                f"paths such as {paths[0]} may name a patient, but {shared.doubt}. Set data.group to a column, or to "
                f"{{pattern: ...}} with brackets around the patient's part. {OPT_OUT}"
            )
        return
    written = texts([""] * len(is_named))
    written[~is_named] = shared.values
    sign = Sign.of("a part that the paths share", written, patients.id_key, "guess")
    if evidence.parts is not None and numbering_restarts(evidence.paths, evidence.parts):
        sign = replace(sign, keys=np.where(written == "", "", evidence.parts + "/" + sign.keys))
    yield sign


def _on_one_side(signs: list[Sign], parts: Texts, inspection: Inspection) -> list[Sign]:
    """The signs, or none and a question if a fixed split parts the rows of one patient."""
    for sign in signs:
        first: dict[str, str] = {}
        rows = zip(sign.keys, sign.written, parts, strict=True)
        both = sorted({written for key, written, part in rows if key and first.setdefault(key, part) != part})
        if both:
            inspection.ask(
                f"the data's own split puts {count(len(both), 'patient')} on two sides, by {sign.source}: "
                f"{some(both)}. Keep each on one. {OPT_OUT}"
            )
            return []
    return signs


def _deciding_sources(signs: Sequence[Sign], by_case: Sequence[Texts], rows: int, first_is_given: bool) -> list[str]:
    """Those that join rows which the signs before them had left apart."""
    sources, keys = [], list(by_case)
    before = len(set(by_case[0])) if by_case else rows
    for place, sign in enumerate(signs):
        keys.append(sign.keys)
        groups = int(patients.linked(keys).max()) + 1
        if groups < before or (first_is_given and place == 0):
            sources.append(sign.source)
        before = groups
    return sources
