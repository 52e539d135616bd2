"""The masks of some cases: what they mean, which are missing, and their pixels."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from analysis.masks.planes import UNKNOWN
from search_spaces.common.errors import InputError, cause_of, count, some
from search_spaces.mask_coding import BACKGROUND, UNJUDGED, MaskCoding
from study.data.cache import in_parallel
from study.data.images.files import ImageFile
from study.data.masks.coding import Naming, coding_of_labels, coding_of_values
from study.data.masks.decoding import decode_case
from study.data.masks.finding import Drawing
from study.data.masks.names import label_key, without_number
from study.data.masks.pictures import Survey, read_picture, survey
from study.data.masks.polygons import Size
from study.data.masks.store import Masks, cached_masks
from study.data.masks.volumes import read_mask_volume, survey_volume
from study.data.volumes.grid import Grid

ALIKE = 0.7  # the share of the drawn pixels that are in several structures


@dataclass(frozen=True)
class MaskReader:
    """`cases` has each case's drawings. `like` is the coding of a study whose structures these must have."""

    cases: Sequence[Sequence[Drawing]]
    naming: Naming
    gaps_are_empty: bool = False  # else what has no file was not judged
    like: MaskCoding | None = None
    settled: bool = False  # they are that study's own
    are_volumes: bool = False
    orientation: str | None = None  # of volumes whose headers have two

    @cached_property
    def readers(self) -> list[str]:
        return sorted({drawing.reader for own in self.cases for drawing in own})

    @cached_property
    def _of_labels(self) -> MaskCoding | None:
        """The coding of the files' names or of the outlines' labels. None if the pictures' values name all."""
        if self.like and self.settled:
            return self.like if self.like.labels else None
        kinds = {drawing.own_labels is None for own in self.cases for drawing in own}
        if len(kinds) > 1:
            raise InputError("some are pictures and some are outlines. Give all readers' in one form.")
        labels: dict[str, set[str]] = defaultdict(set)
        for case, own in enumerate(self.cases):
            for drawing in own:
                for label in [drawing.label] if drawing.own_labels is None else drawing.own_labels:
                    labels[label].add(str(case))
        are_pictures = kinds != {False}
        are_further_lesions = any(set(map(without_number, labels)) == {label} for label in labels)
        if are_pictures and (len(labels) < 2 or are_further_lesions):
            return None
        return coding_of_labels(labels, self.naming, are_pictures)

    def gaps(self, case: int) -> list[tuple[str, int | None]]:
        """Each reader who has no file for it, or for one of its structures."""
        coding, gaps = self._of_labels, list[tuple[str, int | None]]()
        for reader in self.readers:
            own = [drawing for drawing in self.cases[case] if drawing.reader == reader]
            if not own:
                gaps.append((reader, None))
            elif coding and own[0].own_labels is None:
                drawn = {coding.labels.get(drawing.label) for drawing in own}
                gaps += [(reader, number) for number in range(len(coding.structures)) if number not in drawn]
        return gaps

    def gap_in_words(self, reader: str, structure: int | None) -> str:
        name = "" if structure is None or not self._of_labels else self._of_labels.structures[structure]
        return " by ".join(filter(None, [name, f"reader {reader}" if len(self.readers) > 1 else ""]))

    def twice_drawn(self, case: int) -> list[str]:
        """Two files for one thing, such as 7.png and 7.jpg, or 7_gt.png and 7_pred.png."""
        by_name = defaultdict(list)
        for drawing in self.cases[case]:
            for label in set(drawing.segments or [drawing.label]):
                by_name[drawing.reader, label].append(drawing)
        return next(([drawing.file.name for drawing in own] for own in by_name.values() if len(own) > 1), [])

    def read(
        self, cases: Sequence[int], places: Sequence[Size | Grid | None], images: Sequence[ImageFile | None]
    ) -> Masks:
        """Of those cases, whose upright images have those sizes, or whose scans have those grids."""
        grids = [place for place in places if isinstance(place, Grid)]
        voxels = max((math.prod(grid.shape) for grid in grids), default=0)
        stamps = [repr((self.naming, self.gaps_are_empty, self.like, self.settled, self._of_labels, self.readers))]
        for case, place, image in zip(cases, places, images, strict=True):
            drawn = [(own.file.stamp(), own.reader, own.label) for own in self.cases[case]]
            size = (place.to_numbers().tolist(), self.orientation) if isinstance(place, Grid) else place
            stamps.append(repr((size, image and image.stamp(), drawn)))

        def decode(row: int, coding: MaskCoding) -> NDArray[np.int8]:
            case = cases[row]
            truth = decode_case(self.cases[case], places[row], images[row], coding, self.readers, self.orientation)
            for reader, structure in () if self.gaps_are_empty else self.gaps(case):
                truth[self.readers.index(reader), slice(None) if structure is None else structure] = UNKNOWN
            return truth

        masks = cached_masks(stamps, len(cases), lambda: self._coding(cases, voxels), decode, voxels)
        if masks.overlap > ALIKE and not (self.naming.classes or self.like):
            raise InputError(
                f"{some(masks.coding.structures)} cover nearly the same pixels, as two readers' masks do. List a "
                "folder for each reader in data.masks, or name the structures in data.classes."
            )
        return replace(masks, spacing=np.array([grid.spacing for grid in grids])) if grids else masks

    def _coding(self, cases: Sequence[int], voxels: int) -> tuple[MaskCoding, list[str]]:
        if self.like and self.settled:
            return self.like, []
        naming, coding = replace(self.naming, remarks=[]), self._of_labels
        files = [drawing.file for case in cases for drawing in self.cases[case] if drawing.own_labels is None]
        if coding is None:
            surveys = _surveys(files, self._survey, voxels)
            coding = coding_of_values(surveys, self._naming_of_values(naming, surveys))
        elif files:
            values = coding_of_values(_surveys(files, self._survey, voxels), naming, one_structure=True)
            coding = replace(values, structures=coding.structures, labels=coding.labels)
            if len(coding.structures) > 1:
                naming.remarks.append(f"The files' names give the structures: {some(coding.structures, 8)}")
        coding = replace(coding, readers=len(self.readers))
        return (_in_the_order_of(coding, self.like) if self.like else coding), naming.remarks

    def _survey(self, file: ImageFile) -> Survey:
        if self.are_volumes:
            return survey_volume(read_mask_volume(file, self.orientation))
        return survey(read_picture(file.read()))

    def _naming_of_values(self, naming: Naming, surveys: Sequence[Survey]) -> Naming:
        """Another set's values mean what the study's do, unless it names its own, or the study's masks had none."""
        like = self.like
        if like is None or naming.classes or (like.labels and not all(own.is_ours for own in surveys)):
            return naming
        values = {code for own in surveys for code in own.tallies} - {0}
        if len(like.structures) == 1 and not like.labels:
            if not values or not values <= set(like.meanings):  # such as 255 for its 1
                return naming
            if all(like.meanings[code] == BACKGROUND for code in values):
                raise InputError(
                    f"their only value, {some(sorted(values))}, is background in the true masks that they are compared "
                    f"with, where the structure is {like.written[1]}. Save them with that, or name it in data.classes."
                )
        return replace(naming, classes=like.as_classes())


def _surveys(files: Sequence[ImageFile], of_file: Callable[[ImageFile], Survey], voxels: int) -> list[Survey]:
    def attempt(file: ImageFile) -> Survey | str:
        try:
            return of_file(file)
        except (MemoryError, InputError):
            raise
        except Exception as error:  # each format's decoder has errors of its own
            return f"{file.name}: {cause_of(error)}"

    surveys = list(in_parallel(attempt, files, voxels))
    faults = [own for own in surveys if isinstance(own, str)]
    if faults or not surveys:
        raise InputError(
            f"{count(len(faults), 'mask')} cannot be read. {some(faults, 3)}." if faults else "none is left."
        )
    return [own for own in surveys if not isinstance(own, str)]


def _in_the_order_of(coding: MaskCoding, study: MaskCoding) -> MaskCoding:
    """One structure is the study's one, whatever its name."""
    keys = list(map(label_key, study.structures))
    if len(coding.structures) == len(keys) == 1:
        places = {0: 0}
    else:
        foreign = [name for name in coding.structures if label_key(name) not in keys]
        if foreign:
            raise InputError(
                f"they show {some(foreign)}, and the study's structures are {some(study.structures, 8)}. Give each of "
                "their values one of those names, or background, in data.classes."
            )
        places = {place: keys.index(label_key(name)) for place, name in enumerate(coding.structures)}
    places |= {BACKGROUND: BACKGROUND, UNJUDGED: UNJUDGED}
    renumbered = replace(coding, labels={label: places[meaning] for label, meaning in coding.labels.items()})
    if not coding.labels:
        meanings = {code: places[meaning] for code, meaning in coding.meanings.items()}
        renumbered = replace(coding, meanings=meanings, others=None if coding.others is None else places[coding.others])
    return replace(renumbered, structures=study.structures, overlapping=study.overlapping)
