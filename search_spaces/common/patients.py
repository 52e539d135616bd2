"""What in a table or a path stands for a patient, and when two ids are the same."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search_spaces.common.cells import is_blank, name_key

INDEPENDENT = "none"  # as a group: no two rows are one patient's
FEW_GROUPS = 10
_PERSON = "patient|paciente|subject|participant|person|individual|donor|animal|mouse"
_ID = (
    "id|ids|no|nr|num|nummer|number|code|index|idx|key|uid|uuid|guid|mrn|name|identifier|hash|ref|pseudonym|barcode|"
    "submitterid"
)
_FORM = "anon[a-z]*|hash(ed)?|pseudo[a-z]*|unique|study|record|source|orig[a-z]*|new|old"  # of an id
_PATIENT_COLUMN = re.compile(
    rf".*({_PERSON})(s|en)?({_FORM})?({_ID})({_FORM})?\d?|({_FORM}|id)?({_PERSON})s?({_FORM})?\d?|"
    rf"(pat|pt|u?subj|sub|case)({_ID})({_FORM})?\d?|pat|subj|pid|mrn({_ID}|{_FORM})?|medicalrecord({_ID})"
)
_EXAM_COLUMN = re.compile(
    rf"(case|group|exam|lesion|slide|video|accession)({_ID})?|"
    rf"(study|series|scan|visit|session|encounter|specimen|volume|wsi)(instance)?({_ID})"
)
_OTHER_ID = re.compile(r"(.*[\W_0-9])?(?i:id)|.*[a-z]I[Dd]|(?i:[re]id|empi.*|(nhs|hospital)[\W_]*(no|number))")
_OF_NO_PATIENT = re.compile(
    "class|label|categ|species|type|diagnos|site|hospitalid|cent(re|er)|scanner|device|camera|reader|^rad|rater|"
    "annotat|expert|operator|fold|split|batch|slice|frame|view|tile|patch"
)
_PERSONAL = re.compile(
    rf"{_PERSON}|^pid$|^mrn|^(pat|pt|subj|case|lesion|group)({_ID})$|^case$|^(file|image)$|uid$|^accession|"
    r"^(study|exam|series|visit|scan|record|sample|slide|image|file)?(id|no|nr|number|name|path)$|"
    r"^(first|last|sur|full|family|given)name$|birth|^dob$|^ssn$|^nhs"
)
_RECORD_ID = re.compile(rf"(.*({_PERSON})|pat|pt|subj|case|study|exam|series|record|image|file)?u?id|pid|mrn|patient")
_TRAIT = re.compile(
    "age$|^age|age(years|months|at)|sex|gender|weight|height|race|ethnic|position|orientation|type$|class|status|size"
)
_NUMBERED = re.compile(rf"(?:{_PERSON}|case|subj|sub|pat|pt|p|id)(?:id)?(?=[0-9])", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    rf"(anon(ym(e|ous|i[sz]ed|isiert)?)?|unknown|none|noid|removed|deidentified|x|{_PERSON}|name|id|test)+"
)
_IN_PATH = re.compile(
    r"(?<![a-z0-9])(?:"
    rf"(?:{_PERSON}|case|subj|sub|pat|pt)[-_ ]?(?:id[-_ ]?)?[0-9]+(?:[-_.][0-9]+(?=/))*|"
    rf"(?:{_PERSON}) ?\([0-9]+\)(?=/)|sub-[a-z0-9]+|"
    r"tcga-[a-z0-9]{2}-[a-z0-9]{4}|[0-9]{3}_s_[0-9]{4})",
    re.IGNORECASE,
)


def _letters(column: str) -> str:
    return re.sub(r"[\W_]+", "", column.casefold())


def names_patients(column: str) -> bool:
    """Whether a column's name says that it holds patients' ids, and not some fact about them."""
    return bool(_PATIENT_COLUMN.fullmatch(_letters(column)))


def names_exams(column: str) -> bool:
    """Whether its name suggests a patient's exam, or an id of an unknown kind. A "group" may be a trial's arm."""
    is_an_id = _OTHER_ID.fullmatch(column.strip()) and not _OF_NO_PATIENT.search(_letters(column))
    return bool(_EXAM_COLUMN.fullmatch(_letters(column)) or is_an_id)


def holds_record_ids(column: str) -> bool:
    """Whether its name says that it numbers patients, exams or files."""
    return bool(_RECORD_ID.fullmatch(_letters(column)))


def identifies(column: str) -> bool:
    """Whether a column's name says that its cells may identify someone."""
    return bool(_PERSONAL.search(_letters(column))) and not _TRAIT.search(_letters(column))


def id_key(cell: str, match_case: bool = False) -> str:
    """Equal for the ways in which one id is written: 7, 0007, 7.0, P-007 and patient_7."""
    text = unicodedata.normalize("NFKC", name_key(cell, match_case))
    key = ""
    for part in re.findall(r"[0-9]+|[^\W0-9_]+", text):
        if part.isascii() and part.isdigit():
            key += ("-" if key[-1:].isdigit() else "") + (part.lstrip("0") or "0")
        else:
            key += part
    prefix = _NUMBERED.match(key)
    return key[prefix.end() :] if prefix else key or text


def patient_key(cell: str, match_case: bool = False) -> str:
    """As `id_key`, but empty for a blank and for what anonymisers write."""
    key = id_key(cell, match_case)
    is_placeholder = _PLACEHOLDER.fullmatch(key.casefold()) or re.fullmatch(r"-(1|9+)(\.0)?", cell)
    return "" if is_blank(cell) or is_placeholder or not re.search(r"\w", key) else key


def patient_in_path(path: str) -> str:
    """The first part of a path that calls itself a patient, as patient00012 and sub-07 do. Empty if none does."""
    match = _IN_PATH.search(path)
    return match[0] if match else ""


def linked(signs: Sequence[NDArray[Any]]) -> NDArray[np.int64]:
    """A number for each row. Rows share it if a chain of equal keys joins them. An empty key joins nothing."""
    import pandas as pd
    from scipy.sparse import coo_array, csgraph

    rows, starts, ends = len(signs[0]), [], []
    for keys in signs:
        named = np.flatnonzero(keys != "") if keys.dtype == object else np.arange(rows)
        codes = pd.factorize(keys[named])[0]
        starts.append(named)
        ends.append(named[np.unique(codes, return_index=True)[1]][codes])
    links = np.concatenate(starts), np.concatenate(ends)
    graph = coo_array((np.ones(len(links[0]), bool), links), shape=(rows, rows))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.int64)


def least_label(sets: NDArray[np.int64], labels: NDArray[Any]) -> NDArray[Any]:
    """For each row, the first in the alphabet of its set's labels, so that the order of the rows does not matter."""
    least: dict[int, str] = {}
    for number, label in zip(sets.tolist(), labels, strict=True):
        least[number] = min(least.get(number, label), label)
    return np.array([least[number] for number in sets.tolist()], dtype=object)
