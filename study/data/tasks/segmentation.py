"""A mask for each image, from files of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from PIL import Image

from analysis.masks import pictures
from analysis.predictions import Floats, Integers
from search_spaces.common.errors import InputError, count, some
from search_spaces.data_schema import MISSING_MASKS, VOXELS
from study.data.images.decoding import Decoding
from study.data.inspection import Inspection
from study.data.masks.coding import Naming
from study.data.masks.finding import find_drawings
from study.data.masks.reading import MaskReader
from study.data.tables.selection import Selection
from study.data.tables.table import Texts, texts
from study.data.tasks.base import RowFiles, Targets, Task
from study.data.volumes.grid import Grid

SIZE_STRATA = 8


@dataclass(frozen=True)
class Segmentation(Task):
    """Its `Targets.values` are each structure's share of the image."""

    files: RowFiles | None = None
    reader: MaskReader | None = None
    grids: Sequence[Grid] = ()

    starter_ensembles: ClassVar = ("sgld", "bootstrap", "sgd", "dropout")

    def with_files(self, files: RowFiles, inspection: Inspection) -> Task:
        data, images = files.data, files.every_image()
        names = {image.location: image.name for image in images}
        found = find_drawings(data.masks, names, volumes=images if data.spacing else None)
        for image in images:
            for drawing in found.by_image.get(image.location, ()):
                if drawing.label in dict(image.sequences):
                    raise InputError(
                        f"data.masks: {drawing.file.name} is named after one sequence of {image.name}. If each file is "
                        "a scan of its own, list them in a table. Otherwise take the sequence out of the masks' names."
                    )
        if found.unmatched:
            text = f"{count(len(found.unmatched), 'mask')} left out (named after no image)"
            inspection.warn(text, f"{some(found.unmatched)}.")
        cases = [found.by_image.get(own[0].location, []) if own else [] for own in files.of_rows]
        naming, is_settled = Naming(data.classes, data.unknown), inspection.settled
        reader = MaskReader(
            cases, naming, bool(data.absent), files.like, is_settled, bool(data.spacing), data.orientation
        )
        if len(reader.readers) > len(data.masks):
            inspection.say(f"The masks' names or folders show {count(len(reader.readers), 'reader')}")
        return replace(self, files=files, reader=reader)

    def with_grids(self, grids: Sequence[Grid]) -> Task:
        return replace(self, grids=grids)

    def read(self, selection: Selection, columns: Sequence[str], classes: Sequence[str]) -> Targets:
        """It only takes out the rows whose masks are missing. `finish` reads those of the rest."""
        reader, rows = self.reader, range(len(selection.table))
        assert reader
        try:
            gaps = [reader.gaps(row) for row in rows]
        except InputError as error:
            raise InputError(f"data.masks: {error}") from None
        twice = texts(" and ".join(reader.twice_drawn(row)) for row in rows)
        selection.refuse(selection.good & (twice != ""), "two files for one mask", twice, "Remove one of each pair.")
        if not reader.gaps_are_empty:
            has_none = np.array([not own for own in reader.cases])
            has_gaps = np.array(list(map(bool, gaps))) & selection.good
            if MISSING_MASKS in selection.inspection.may_drop:
                has_gaps &= has_none
            shown = texts(self._lacking(row, own) if has_gaps[row] else "" for row, own in enumerate(gaps))
            remedy = f"If that means that nothing is there, write data.absent: {MISSING_MASKS}."
            selection.refuse(has_gaps, "no file for a mask", shown, remedy, MISSING_MASKS)
        return Targets(np.empty(0), ())

    def _lacking(self, row: int, gaps: Sequence[tuple[str, int | None]]) -> str:
        assert self.files and self.reader
        which = ", ".join(filter(None, (self.reader.gap_in_words(*gap) for gap in gaps[:3])))
        return ": ".join(filter(None, [self.files.of_rows[row][0].name, which]))

    def finish(
        self, read: Targets, selection: Selection, rows: Integers, sizes: Integers, decoding: Decoding
    ) -> Targets:
        assert self.files and self.reader
        images = [self.files.of_rows[row][0] for row in rows]
        try:
            masks = self.reader.read(
                rows.tolist(), self.grids or [(width, height) for width, height in sizes.tolist()], images
            )
        except InputError as error:
            raise InputError(f"data.masks: {error}") from None
        if self.grids and self.files.data.unit == VOXELS:
            masks = replace(masks, spacing=np.ones_like(masks.spacing))
        elif self.grids:
            unstated = np.isin(np.arange(len(selection.table)), rows[[not grid.states_spacing for grid in self.grids]])
            remedy = f"Save them with it. Or write data.unit: {VOXELS}, for distances and volumes in voxels."
            selection.ask(
                unstated,
                "whose volume states no spacing",
                texts(own[0].name if own else "" for own in self.files.of_rows),
                remedy,
            )
        for remark in masks.remarks:
            selection.inspection.say(remark)
        names = masks.coding.structures
        absent = [name for name, shares in zip(names, masks.shares.T, strict=True) if not shares.any()]
        unknown = self.files.data.unknown
        if absent and self.files.like is None:
            selection.inspection.problems.append(f"data.masks: no mask shows {some(absent)}.")
        elif len(absent) == len(names) and unknown:
            selection.inspection.ask(
                f"data.masks: no mask shows any structure, and {some(unknown)} counts as unknown, as in the study. If "
                "it is a structure here, describe the set in a spec, with unknown: []."
            )
        elif absent:
            selection.inspection.warn(f"No mask shows {some(absent)}, so wherever that is drawn it counts as invented")
        return Targets(masks.shares, names, masks)

    def matched(self, new: Targets, names: Sequence[str], match_case: bool) -> Floats:
        """They were read in the study's order."""
        return new.values

    def strata(self, values: Floats) -> Integers:
        """The rarest structure that a case has, and its size. Empty cases are a stratum of their own."""
        by_rarity = values[:, np.argsort((values > 0).sum(axis=0), kind="stable")]
        rarest = (by_rarity > 0).argmax(axis=1)
        size = by_rarity[np.arange(len(values)), rarest]
        edges = np.quantile(size, np.arange(1, SIZE_STRATA) / SIZE_STRATA, method="lower")
        return np.where(size > 0, 1 + rarest * SIZE_STRATA + np.digitize(size, edges), 0)

    def check_counts(self, targets: Targets, groups: Texts | None, folds: int | None, inspection: Inspection) -> None:
        for name, shares in zip(targets.names, targets.values.T, strict=True):
            cases = len(set(groups[shares > 0])) if groups is not None else int((shares > 0).sum())
            if 0 < cases < 20:
                unit = "image" if groups is None else "group"
                inspection.warn(f"'{name}' is in only {count(cases, unit)}, so its scores will say little")

    def missing_from(self, targets: Targets, rows: Integers) -> list[str]:
        return [name for name, shares in zip(targets.names, targets.values[rows].T, strict=True) if not shares.any()]

    def describe(self, targets: Targets) -> str:
        described = [
            f"{name} in {np.mean(shares > 0):.0%} of the images, with a median of {np.median(shares[shares > 0]):.1%} "
            "of the pixels"
            for name, shares in zip(targets.names, targets.values.T, strict=True)
        ]
        readers = targets.masks.coding.readers if targets.masks else 1
        return "; ".join(described[:8]) + (f"; {readers} readers" if readers > 1 else "")

    def annotate(self, picture: Image.Image, target: Floats, names: Sequence[str]) -> str:
        """`target` is the masks in the frame."""
        shares = target.astype(np.float32)
        for plane, colour in zip(shares, pictures.structure_colours(), strict=False):
            lines = pictures.outlines(picture.size, (pictures.true_outlines(plane[None], picture.size), colour))
            picture.paste(lines, mask=lines)
        return ", ".join(name for name, plane in zip(names, shares, strict=True) if (plane > 0).any()) or "empty"
