"""Reads true masks and other tools' predicted ones, for the same analysis that a study gets."""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from analysis.comparison.comparison import Comparison
from analysis.experiment import Cases, Experiment, SplitPrediction, VariantResult
from analysis.masks.judge import Judge, TrueMasks
from analysis.masks.maps import Maps
from analysis.masks.planes import MANY_VALUES, MOST_LOG_ODDS, PRESENT, Planes, Size, size_of
from analysis.records import Note
from analysis.tasks.segmentation.scoring import Segmentation
from search_spaces.common.errors import InputError, count, some
from search_spaces.common.patients import INDEPENDENT, patient_in_path, patient_key
from search_spaces.common.text import distinct_names, name_as_text
from study.data.images.files import without_extension
from study.data.masks import names, polygons
from study.data.masks.coding import Naming, code_of
from study.data.masks.finding import Drawing, Drawings, files_under, find_drawings
from study.data.masks.reading import MaskReader
from study.data.masks.store import Masks
from study.data.masks.volumes import read_mask_volume
from study.data.tables.table import texts
from study.data.volumes.grid import Grid
from study.reporting.case_table import CaseTable, read_case_table

# Of what `study predict` writes. Where structures overlap, only the files of each show them whole.
_OUR_OTHER_MAPS, _ALL_BUT_STRUCTURES = re.compile("(doubt|outer|dicom-seg)/"), re.compile("(?!structures/)")
MOST_NAMED = 1000


@dataclass(frozen=True)
class MaskRequest:
    truths: Sequence[Path]  # one for each reader
    predicted: Sequence[Path]
    table: Path | None = None
    group: str | None = None
    subgroups: Sequence[str] | None = None
    classes: Mapping[str, str] | None = None
    unknown: Sequence[str] = ()
    objective: str | None = None

    @cached_property
    def are_volumes(self) -> bool:
        root = self.truths[0]
        pictures = [file for file in files_under(root) if not (file.name.endswith(".json") or file.is_segmentation())]
        return root.suffix.lower() != ".json" and len(files_under(root, volumes=True)) > len(pictures)

    def drawings(self, roots: Sequence[Path], cases: list[str], left_out: re.Pattern[str] | None = None) -> Drawings:
        return find_drawings(roots, dict(zip(cases, cases, strict=True)), left_out, () if self.are_volumes else None)


@dataclass(frozen=True)
class _DrawnMaps(Maps):
    masks: TrueMasks
    row: int

    has_probabilities = False

    def as_mixed(self) -> tuple[Planes, float]:
        masks = self.masks[self.row][0]
        sure: Any = (np.float16 if masks.size > MANY_VALUES else np.float32)(MOST_LOG_ODDS)
        return np.where(masks == PRESENT, sure, -sure), 1.0

    @property
    def stamp(self) -> str:
        return self.masks.stamp(self.row)


def _case_names(root: Path, request: MaskRequest) -> list[str]:
    """There are no images, so the true masks' own names stand for them."""
    files = files_under(root, request.are_volumes)
    if len(files) == 1 and files[0].name.lower().endswith(".json"):
        content = polygons.read_json(files[0])
        if polygons.is_coco(content):
            return [without_extension(name) for name in polygons.of_coco(content, files[0].name)]
    stems = [names.without_mask_words(names.stem_of(file.name)) for file in files]
    stems = _without_structures(stems, request)
    repeats = max(Counter(stems).values(), default=0) > 1
    folders = [names.folders_of_a_case(posixpath.dirname(file.name), repeats) for file in files]
    return sorted({posixpath.join(folder, stem) for folder, stem in zip(folders, stems, strict=True)})


def _without_structures(stems: list[str], request: MaskRequest) -> list[str]:
    """7_cup and 7_disc are one case, and 7_left and 7_right are two. Only the user knows which."""
    parts = [re.fullmatch(r"(.*[^\W_])[\W_]+([^\W\d_]+)", stem) for stem in stems]
    split = [(own[1], names.label_key(own[2])) for own in parts if own]
    endings = sorted({ending for _, ending in split})
    if len(split) < len(stems) or len({case for case, _ in split}) > 0.75 * len(set(split)):
        return stems
    named = {names.label_key(word) for pair in (request.classes or {}).items() for word in pair}
    if set(endings) <= named:
        return [case for case, _ in split]
    if request.table or request.group:
        return stems
    raise InputError(
        f"--masks: the names end in {some(endings)}. If those are structures, write --classes "
        f"{','.join(f'{ending}={ending}' for ending in endings[:3])}. If each file is a case, give a table of the "
        "patients, or --group none."
    )


def _require_one_file_each(reader: MaskReader) -> None:
    twice = next(filter(None, map(reader.twice_drawn, range(len(reader.cases)))), None)
    if twice:
        raise InputError(f"{' and '.join(twice)} are two files for one mask. Remove one.")


def _grid(drawing: Drawing) -> Grid:
    if drawing.segments is not None:
        raise InputError(f"{drawing.file.name}: a DICOM SEG does not say how large its scan is. Convert it to NIfTI.")
    try:
        return read_mask_volume(drawing.file, None).grid
    except ValueError as error:
        raise InputError(f"{drawing.file.name}: {error}.") from None


def _read_truths(request: MaskRequest, cases: list[str], notes: list[Note]) -> tuple[Masks, list[Size | Grid]]:
    """The masks, and each case's size or grid."""
    found, naming = request.drawings(request.truths, cases), Naming(request.classes or {}, request.unknown)
    reader = MaskReader([found.by_image[case] for case in cases], naming, are_volumes=request.are_volumes)
    if not all(reader.cases):
        raise InputError(f"no file could be matched to {some([case for case in cases if not found.by_image[case]])}.")
    _require_one_file_each(reader)
    if found.unmatched:
        raise InputError(f"these files fit no case: {some(found.unmatched)}.")
    partial = [case for place, case in enumerate(cases) if reader.gaps(place)]
    if partial:
        text = f"{count(len(partial), 'case')} lack a reader's or a structure's file, which counts as not judged"
        notes.append(Note(text=text, details=f"{some(partial)}."))
    grids = [_grid(own[0]) for own in reader.cases] if request.are_volumes else []
    masks = reader.read(range(len(cases)), grids or [None] * len(cases), [None] * len(cases))
    notes += [Note(text=remark, is_warning=False) for remark in masks.remarks]
    return masks, [*grids] or [size_of(masks.truths[row][0]) for row in range(len(cases))]


def _read_predicted(
    root: Path,
    label: str,
    cases: list[str],
    truths: Masks,
    places: Sequence[Size | Grid],
    request: MaskRequest,
    notes: list[Note],
) -> Masks:
    """A case that has no prediction counts as left empty, as leaving it out would flatter the tool."""
    has_each = any(file.name.startswith("structures/") for file in files_under(root, request.are_volumes))
    found = request.drawings([root], cases, _ALL_BUT_STRUCTURES if has_each else _OUR_OTHER_MAPS)
    drawings: list[list[Drawing]] = [found.by_image[case] for case in cases]
    missing = [case for case, own in zip(cases, drawings, strict=True) if not own]
    if missing:
        text = f"{label} has no prediction for {count(len(missing), 'case')}, each of which counts as an empty mask"
        notes.append(Note(text=text, details=f"{some(missing, MOST_NAMED)}."))
    if found.unmatched:
        text = f"{label}: {count(len(found.unmatched), 'mask')} left out (named after no true mask)"
        notes.append(Note(text=text, details=f"{some(found.unmatched)}."))
    of_values = {key: name for key, name in (request.classes or {}).items() if code_of(key) is not None}
    reader = MaskReader(
        drawings,
        Naming(of_values if truths.coding.labels else {}),
        True,
        truths.coding,
        are_volumes=request.are_volumes,
    )
    _require_one_file_each(reader)
    if len(reader.readers) > 1:
        raise InputError("it holds several readers' masks. Give each one's folder by itself.")
    return reader.read(range(len(cases)), places, [None] * len(cases))


def _labels(roots: Sequence[Path]) -> list[str]:
    paths = [root.absolute().parent / root.absolute().name.removesuffix(".zip") for root in roots]
    if len(set(paths)) < len(paths):
        raise InputError("--predicted: a folder is given twice.")
    return distinct_names(paths, separator=" ")


def _described(request: MaskRequest, cases: list[str], notes: list[Note]) -> CaseTable:
    if request.table:
        return read_case_table(request.table, cases, request.group, request.subgroups)
    if request.group not in (None, INDEPENDENT) or request.subgroups:
        raise InputError("--group and --subgroups name columns, so give a table of the cases too.")
    patients = [patient_key(patient_in_path(case)) for case in cases]
    if request.group is None and all(patients) and len(set(patients)) < len(cases):
        notes.append(Note(text="The cases are grouped by the patients in their names", is_warning=False))
        return CaseTable(texts(patients))
    return CaseTable(texts(cases))


def analyse_masks(request: MaskRequest) -> Comparison:
    notes: list[Note] = []
    names_of_cases = sorted({name for root in request.truths for name in _case_names(root, request)})
    if len(names_of_cases) < 2:
        raise InputError(f"{request.truths[0]}: it has {count(len(names_of_cases), 'mask')}, and a score needs two.")
    try:
        truths, places = _read_truths(request, names_of_cases, notes)
    except InputError as error:
        raise InputError(f"--masks: {_in_options(error)}") from None
    task = Segmentation(truths.coding.structures, readers=truths.coding.readers, overlapping=True, probabilities=False)
    if all(isinstance(place, Grid) and place.states_spacing for place in places):
        task = replace(task, unit="mm")
    else:
        truths = replace(truths, spacing=np.ones_like(truths.spacing))
    objective = (request.objective or task.default_objective).lower()
    if objective not in task.metrics:
        raise InputError(f"--objective {objective}: for masks with no probabilities, write dice, iou, hd95 or nsd.")
    about, judge = _described(request, names_of_cases, notes), Judge(task.mask_scoring(pads=False), truths.truths)
    cases = Cases(texts(names_of_cases), about.groups, truths.shares, about.subgroups)

    results = []
    for root, label in zip(request.predicted, _labels(request.predicted), strict=True):
        try:
            said = _read_predicted(root, label, names_of_cases, truths, places, request, notes)
        except InputError as error:
            raise InputError(f"--predicted {root}: {_in_options(error)}") from None
        rows = range(len(cases))
        prediction = judge.prediction([_DrawnMaps(said.truths, row) for row in rows], rows)
        splits = {name: SplitPrediction(cases[own], prediction[own]) for name, own in about.splits.items()}
        results.append(VariantResult(label, label, {0: splits}))
    structures = some([f"'{name}'" for name in task.names], 8)
    provenance = {"Masks": f"{count(len(cases), 'case')} of {structures}; {count(task.readers, 'reader')}."}
    return Comparison(
        Experiment(
            name=name_as_text(request.truths[0].absolute().stem),
            task=task,
            objective=objective,
            variants=results,
            grouped=len(set(about.groups)) < len(cases),
            notes=notes,
            provenance=provenance,
        )
    )


def _in_options(error: InputError) -> str:
    """The readers of masks speak of a spec's keys."""
    text = re.sub(
        r"(?:data\.classes: )?\{([^{}]*)\}",
        lambda keys: "--classes " + keys[1].replace(": ", "=").replace(" ", ""),
        str(error),
    )
    return (
        text.replace("data.classes", "--classes").replace("data.unknown: [255]", "--unknown 255").replace("data.", "--")
    )
