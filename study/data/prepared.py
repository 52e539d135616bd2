"""A study's data: loaded, split, checked, and identified by a fingerprint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

import analysis.tasks
from analysis.formats import listing
from search_spaces.common import cells
from search_spaces.common.errors import InputError, count, raise_all, some, suggest
from search_spaces.common.patients import FEW_GROUPS
from search_spaces.data_schema import Data
from search_spaces.mask_coding import MaskCoding
from search_spaces.schema import Spec
from study.data import cache, loading
from study.data.dataset import Dataset
from study.data.fingerprints import digest_of, fingerprint_of
from study.data.groups import OPT_OUT
from study.data.held_out import OUTLIERS, HeldOutRows, load_external, load_outliers, require_same_rows
from study.data.inspection import Inspection
from study.data.row_loader import id_order
from study.data.scan_store import planned, with_scans
from study.data.seen import Seen
from study.data.splits import Split, make_split, with_less_training
from study.data.tables.table import texts
from study.data.tasks import TASKS, Task
from study.data.twins import COPIES, with_copies_together

MIN_ROWS = 2  # in each part of a split
FEW_VALIDATION_ROWS, TINY_VALIDATION_SHARE = 50, 0.02  # the second, of the training rows


@dataclass(frozen=True)
class Prepared:
    """A study's data and its split.

    With held-out classes, `data` names the others only, and the held-out rows have the target -1.
    """

    data: Dataset
    split: Split
    sets: Mapping[str, HeldOutRows]  # the spec's outliers and external sets, by name
    inspection: Inspection

    def fingerprint(self) -> dict[str, str]:
        """A digest of each thing that training depends on."""
        split, groups = self.split, self.data.groups
        parts = [split.test, *(rows for fold in split.folds for rows in fold)]
        return fingerprint_of(self.data) | {
            "groups": digest_of(() if groups is None else groups),
            "splits": digest_of(rows.tobytes() for rows in parts),
        }


def prepare(
    spec: Spec, source: str = "spec", progress: cache.OnProgress | None = None, plain: Dataset | None = None
) -> Prepared:
    """Loads, splits and checks the data. Raises one error that lists all that is wrong with it.

    A setup takes the groups of the `plain` data, as other pixels might show other copies.
    """
    inspection, protocol, ood = Inspection(spec.data.drop), spec.protocol, spec.data.ood
    data = loading.load(spec.data, protocol.seed, inspection, progress)
    if plain is not None and np.array_equal(data.ids, plain.ids):
        data = replace(data, patients=plain.patients, has_twin=plain.has_twin)
    elif not inspection.problems:
        data = with_copies_together(data, inspection)
    data = _without_tiny_validation_part(data, inspection)
    task, sets = TASKS[spec.data.task], {}
    if protocol.test == "cross" and not protocol.crossed:
        inspection.say("One fold cannot test every row, so protocol.test_share of them are held out")
    with inspection.gathering():
        split = _split(data, task, spec, inspection)
        if data.scans and not inspection.problems:
            data = with_scans(data, planned(data, [training for training, _ in split.folds], spec.data), progress)
        known = set(map(cells.name_key, data.names))
        for code in () if data.masks else spec.data.classes:
            if cells.name_key(code) not in known:
                raise InputError(f"data.classes: the data has no class '{code}'. It has {some(data.names, 10)}.")
        if ood and ood.classes:
            data = without_held_out_classes(data, spec.data)
            is_held_out = data.targets < 0
            outliers = split.test[is_held_out[split.test]]
            split = split.only(~is_held_out)
            if len(outliers):
                sets[OUTLIERS] = HeldOutRows(data, outliers)
            inspection.drop("of held-out classes, outside the test set", int(is_held_out.sum()) - len(outliers))
        _check_split(data, split, task, inspection)
        if spec.objective not in scoring_task(spec.data, data.names).metrics:
            raise InputError(f"protocol.objective: {spec.objective} is not computed for {len(data.names):,} classes.")
    if ood and not ood.classes and not (data.scans and inspection.problems):
        with inspection.gathering():
            sets[OUTLIERS] = load_outliers(spec, ood, data.intake, "data.ood", progress)
    raise_all(source, inspection.problems)
    seen = Seen.of(data) if plain is None else replace(Seen.of(data), data=None)  # near copies are looked for once
    for name, block in spec.data.external.items():
        sets[name] = load_external(spec, block, data.intake, seen, f"{source}: data.external.{name}", progress)
    return Prepared(data, split, sets, inspection)


def _without_tiny_validation_part(data: Dataset, inspection: Inspection) -> Dataset:
    """A handful of rows would choose every epoch, threshold and winner. Training rows can do that as safely."""
    if data.parts is None or "test" not in data.parts:
        return data
    is_validation = data.parts == "validation"
    rows = int(is_validation.sum())
    if not 0 < rows < min(FEW_VALIDATION_ROWS, TINY_VALIDATION_SHARE * (data.parts == "train").sum()):
        return data
    inspection.say(
        f"The split's {count(rows, 'validation row')} are too few, so they join those that folds are drawn from"
    )
    return replace(data, parts=texts(np.where(is_validation, "train", data.parts).tolist()))


def _split(data: Dataset, task: Task, spec: Spec, inspection: Inspection) -> Split:
    protocol, problems = spec.protocol, len(inspection.problems)
    try:
        task.check_counts(data.named_targets, data.groups, protocol.folds if data.parts is None else None, inspection)
        split = make_split(id_order(data.ids), data.groups, task.strata(data.targets), data.parts, protocol)
    except InputError as error:
        raise InputError(f"{error}{_whence_the_groups(data, spec)}") from None
    if len(inspection.problems) > problems:
        inspection.problems[-1] += _whence_the_groups(data, spec)
    groups = len(set(data.units))
    if data.groups is not None and groups < FEW_GROUPS:
        inspection.warn(
            f"The rows are only {count(groups, 'group')}, by {listing(data.patients.sources)}, so intervals will be "
            "very wide. A group should be a patient; for a site or a sex, use data.subgroups"
        )
    return split


def _whence_the_groups(data: Dataset, spec: Spec) -> str:
    if data.groups is None or (spec.data.group and len(data.patients.sources) == 1):
        return ""
    remedy = "Remove the copies." if list(data.patients.sources) == [COPIES] else OPT_OUT
    return f" The rows are grouped by {listing(data.patients.sources)}. {remedy}"


def prepare_setup(
    spec: Spec, name: str, plain: Prepared, source: str, progress: cache.OnProgress | None = None
) -> Prepared:
    """The data under one of the spec's setups. Its variants are compared with all others, on the same rows."""
    place = f"{source}: variants.setup.{name}"
    own = prepare(spec.under(spec.setups[name]), place, progress, plain.data)
    if not np.array_equal(own.data.ids, plain.data.ids):
        raise InputError(
            f"{place}: it leaves out other rows than the plain data does "
            f"({some(sorted(set(plain.data.ids) ^ set(own.data.ids)))}). Fill in their cells, or remove them from the "
            "table."
        )
    decodings = (own.data.intake.decoding, plain.data.intake.decoding)
    # Padding is centred on whole pixels, so a box's shares differ a little with the size.
    rounding = 0.0
    if all(decoding.resize == "pad" for decoding in decodings):
        rounding = sum(1 / min(decoding.height, decoding.width) for decoding in decodings)
    if not np.allclose(own.data.targets, plain.data.targets, rtol=0, atol=rounding, equal_nan=True):
        raise InputError(
            f"{place}: it puts the targets in another frame, where their errors cannot be compared with the others'. "
            "Give it a study of its own."
        )
    for set_name, held_out in own.sets.items():
        require_same_rows(set_name, name, held_out, plain.sets[set_name])
    share = spec.setups[name].train_share
    if share:
        own = replace(own, split=_thinned(own, share, spec, place))
    plain.inspection.warnings += [note for note in own.inspection.warnings if note not in plain.inspection.warnings]
    return own


def _thinned(prepared: Prepared, share: float, spec: Spec, place: str) -> Split:
    data, task = prepared.data, TASKS[spec.data.task]
    split = with_less_training(prepared.split, share, data.units, task.strata(data.targets), spec.protocol.seed)
    for (training, _), (whole, _) in zip(split.folds, prepared.split.folds, strict=True):
        if len(training) < MIN_ROWS:
            raise InputError(f"{place}: train_share leaves {count(len(training), 'training row')}. Raise it.")
        lost = set(task.missing_from(data.named_targets, training)) - set(task.missing_from(data.named_targets, whole))
        if lost:
            prepared.inspection.warn(f"A train_share of {share:g} leaves no training row with {some(sorted(lost))}")
    return split


def scoring_task(
    data: Data, names: Sequence[str], default_positive: str | None = None, masks: MaskCoding | None = None
) -> analysis.tasks.Task:
    """The task of the analysis, with what the spec says of the classes. None of that enters training."""
    try:
        task = analysis.tasks.TASKS[data.task](names, data.unit).specified(data, masks)
        positive = default_positive if data.positive is None else data.positive
        return task.described(data.classes, positive, data.ordered)
    except InputError as error:
        raise InputError(f"data.{error}") from None


def without_held_out_classes(data: Dataset, block: Data) -> Dataset:
    """Gives the rows of the classes under `ood` the target -1, and numbers the other classes anew."""
    if not (block.ood and block.ood.classes):
        return data
    codes = {name: code for code, name in block.classes.items()}
    classes = [codes.get(name, name) for name in block.ood.classes]
    known = {cells.name_key(name): name for name in data.names}
    for name in classes:
        if name not in data.names and cells.name_key(name) not in known:
            raise InputError(f"data.ood.classes: there is no class '{name}'. {suggest(name, data.names)}")
    held = {name if name in data.names else known[cells.name_key(name)] for name in classes}
    kept = [name for name in data.names if name not in held]
    if len(kept) < 2:
        raise InputError("data.ood.classes: at least two classes must be left to train on.")
    index = np.array([kept.index(name) if name in kept else -1 for name in data.names], dtype=np.int64)
    return replace(data, targets=index[data.targets], names=kept)


def _check_split(data: Dataset, split: Split, task: Task, inspection: Inspection) -> None:
    if min(len(rows) for fold in ([split.test], split.own_tests, *split.folds) for rows in fold) < MIN_ROWS:
        raise InputError(
            f"{count(len(data), 'row')} leave fewer than {MIN_ROWS} in the test set or in a fold. "
            "Add data, lower protocol.folds, or raise protocol.test_share and validation_share."
        )
    parts = [("the test set", split.test), *(("a fold's training rows", rows) for rows, _ in split.folds)]
    for part, rows in [*parts, ("the first fold's validation rows", split.folds[0][1])]:
        absent = task.missing_from(data.named_targets, rows)
        if absent:
            inspection.warn(f"No row {'with' if data.masks else 'of class'} {some(absent)} is in {part}")
