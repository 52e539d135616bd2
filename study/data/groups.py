"""Which rows are one patient's, by every sign of it: the spec's group, other columns, the headers and the paths."""

import hashlib
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from analysis.formats import listing
from analysis.predictions import Integers
from search_spaces.common import cells, patients
from search_spaces.common.errors import count, some
from search_spaces.common.patients import FEW_GROUPS, INDEPENDENT
from search_spaces.schema import Data, Pattern
from search_spaces.values import listed
from study.data.inspection import Inspection
from study.data.paths import numbering_restarts, shared_part
from study.data.tables.selection import Selection
from study.data.tables.table import Table, Texts, texts

OPT_OUT = f"If the rows are independent, set data.group to {INDEPENDENT}."


@dataclass(frozen=True)
class Sign:
    """Rows with one key are one patient's. An empty key says nothing."""

    source: str  # as in "by <source>"
    written: Texts  # each row's id, as the source has it
    keys: Texts
    is_shown: bool = True  # its ids may name the groups in the run's tables

    @classmethod
    def of(cls, source: str, written: Iterable[str], key: Callable[[str], str], **more: bool) -> "Sign":
        cells = texts(written)
        keys = {cell: key(cell) if cell else "" for cell in set(cells)}
        return cls(source, cells, texts(map(keys.__getitem__, cells)), **more)

    @property
    def values(self) -> int:
        return len(set(self.keys) - {""})

    @property
    def joins_rows(self) -> bool:
        return self.values < (self.keys != "").sum()


@dataclass(frozen=True)
class Patients:
    """What is known of whose the rows are."""

    groups: Texts | None = None  # None if each row stands alone
    sources: Sequence[str] = ()  # of the signs that made the groups
    certain: Sequence[Sign] = ()  # that name patients, so that the same id in another set is the same patient

    def digests(self) -> NDArray[np.uint64]:
        return key_digests({key for sign in self.certain for key in sign.keys} - {""})


def key_digests(keys: Iterable[str]) -> NDArray[np.uint64]:
    """A run folder keeps these in the place of the ids that the files' headers have."""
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


def patient_columns(table: Table) -> list[str]:
    """Those whose names say that they hold patients' ids. One with two values only says yes or no."""
    named = [name for name in table.columns if patients.names_patients(name)]
    return [name for name in named if cells.column_key(name) not in table.repeated and len(set(table[name])) > 2]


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
    own = _given_sign(data, group, evidence, inspection)
    certain = [*_columns(data, evidence), *_headers(data, evidence), *_named_in_paths(evidence)]
    certain = [sign for sign in certain if sign.values > 1]  # one value for all is an anonymiser's
    found = [sign for sign in certain if sign.joins_rows]
    names_all = [sign for sign in certain if (sign.keys != "").mean() > 0.9 and (sign.is_shown or sign.joins_rows)]
    if not names_all:
        found += [sign for sign in _likely_signs(data, evidence, found) if sign.joins_rows]
    if evidence.parts is not None:
        found = _on_one_side(found, evidence.parts, inspection)
    signs = [*own, *found]
    if not signs:
        return Patients(certain=certain)
    by_case = [] if evidence.cases is None else [evidence.cases]
    sets = patients.linked([*(sign.keys for sign in signs), *by_case])
    sources = _deciding_sources(signs, by_case, len(evidence.ids), bool(own))
    if not sources:
        return Patients(certain=certain)
    groups = _named(sets, signs, evidence.ids)
    added = sources[len(own) :]
    if added:
        inspection.say(f"Rows are kept together by {listing(added)}, in {count(len(set(groups)), 'group')}", OPT_OUT)
    return Patients(groups, sources, [*own, *certain])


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
    for name in patient_columns(evidence.table):
        if name not in map(evidence.table.find, evidence.targets):
            yield Sign.of(f"'{name}'", evidence.table[name], lambda cell: patients.patient_key(cell, data.match_case))


def _headers(data: Data, evidence: Evidence) -> Iterator[Sign]:
    ids, names, exams = evidence.owners.T.tolist()
    by_id = Sign.of(
        "the files' PatientID", ids, lambda cell: patients.patient_key(cell, data.match_case), is_shown=False
    )
    # Names are often made up, and few of them.
    yield by_id if by_id.values > 1 else Sign.of("the files' PatientName", names, str, is_shown=False)
    by_exam = Sign.of("the files' StudyInstanceUID", exams, str, is_shown=False)
    if by_exam.values >= FEW_GROUPS:
        yield by_exam


def _named_in_paths(evidence: Evidence) -> Iterator[Sign]:
    if evidence.paths is not None:
        sign = Sign.of("the patients in the paths", map(patients.patient_in_path, evidence.paths), patients.id_key)
        folders = {patients.patient_in_path(posixpath.dirname(path)) for path in evidence.paths} - {""}
        if sign.joins_rows or folders:  # else they are mere file names, which any other set may have too
            yield sign


def _likely_signs(data: Data, evidence: Evidence, found: Sequence[Sign]) -> Iterator[Sign]:
    """Where nothing names the patients: the columns of exams, and what the paths share."""
    table = evidence.table
    for name in table.columns:
        if not patients.names_exams(name) or cells.column_key(name) in table.repeated:
            continue
        if name not in map(table.find, [*evidence.targets, *data.subgroups, *listed(data.case)]):
            sign = Sign.of(f"'{name}'", table[name], patients.patient_key)
            if sign.values >= FEW_GROUPS:
                yield sign
    if evidence.paths is None:
        return
    unnamed = np.flatnonzero(np.all([sign.keys == "" for sign in found] or [np.ones(len(table), bool)], axis=0))
    labels = [table[name][unnamed] for name in evidence.targets[:4]]
    shared = shared_part(evidence.paths[unnamed], labels, evidence.has_classes) if len(unnamed) else None
    if shared is not None:
        written = texts([""] * len(table))
        written[unnamed] = shared
        sign = Sign.of("a part that the paths share", written, patients.id_key)
        if evidence.parts is not None and numbering_restarts(evidence.paths, evidence.parts):
            sign = replace(sign, keys=np.where(written == "", "", evidence.parts + "/" + sign.keys), is_shown=False)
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


def _named(sets: Integers, signs: Sequence[Sign], ids: Texts) -> Texts:
    """Each group takes an id of its patient's, or else that of one of its rows."""
    labels = np.where(signs[0].keys != "", signs[0].written, ids) if signs[0].is_shown else ids
    groups = patients.least_label(sets, labels)
    return groups if len(set(groups)) == len(set(sets.tolist())) else patients.least_label(sets, ids)
