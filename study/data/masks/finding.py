"""Each image's drawings: the files and annotations that hold its masks."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from search_spaces.common.errors import InputError, count, raise_all, some
from study.data.images.files import ImageFile, volumes_among
from study.data.images.index import Contents
from study.data.masks import names, polygons
from study.data.masks.dicom_seg import segment_labels
from study.data.masks.names import ImageNames, Match
from study.data.masks.polygons import Outlines
from study.data.masks.volume_names import match_volumes

_PICTURES = (".png", ".jpg", ".jpeg")  # beside volumes, they are previews


@dataclass(frozen=True)
class Drawing:
    """One picture or volume of a mask, or one reader's outlines or DICOM segments of one image."""

    file: ImageFile
    reader: str
    label: str = ""  # what the file's name says that it shows
    outlines: Outlines | None = None
    segments: tuple[str, ...] | None = None  # their labels

    @property
    def own_labels(self) -> list[str] | None:
        """Those that the file itself holds. None if it has only values."""
        if self.outlines:
            return [label for label, _ in self.outlines.shapes]
        return None if self.segments is None else list(self.segments)


@dataclass
class Drawings:
    by_image: dict[str, list[Drawing]] = field(default_factory=lambda: defaultdict(list))  # by its name or location
    unmatched: list[str] = field(default_factory=list)

    @property
    def readers(self) -> list[str]:
        return sorted({drawing.reader for own in self.by_image.values() for drawing in own})


def _is_json(file: ImageFile) -> bool:
    return file.name.lower().endswith(".json")


def _volumes(files: Sequence[ImageFile]) -> list[ImageFile]:
    """Each DICOM SEG is one, wherever it lies."""
    are_segmentations = [file.is_segmentation() for file in files]
    others = [file for file, is_one in zip(files, are_segmentations, strict=True) if not is_one]
    volumes = [file for file in volumes_among(others) if not file.name.lower().endswith(_PICTURES)]
    return [*volumes, *itertools.compress(files, are_segmentations)]


def files_under(root: Path, volumes: bool = False) -> list[ImageFile]:
    """The pictures and annotations of a folder or a zip, or one COCO file. Or else its `volumes`."""
    if root.suffix.lower() == ".json" and root.is_file():
        return [ImageFile(root.name, str(root))]
    contents = Contents([root])
    if contents.unreadable:
        raise InputError(f"{root}: these folders cannot be read: {some(contents.unreadable)}.")
    if volumes:
        return [file for file in _volumes(contents.files) if not file.slices]
    return [file for file in contents.files if _is_json(file) or file.is_image()]


def masks_among_images(
    image_roots: Sequence[Path], mask_roots: Sequence[Path], volumes: bool = False
) -> frozenset[str]:
    """The locations of the files under the images' folders that are masks."""
    files = Contents(image_roots).files
    if not volumes:
        return _masks_among([file for file in files if file.is_image()], mask_roots, volumes)
    files = _volumes(files)
    segmentations = frozenset(file.location for file in files if file.is_segmentation())
    return segmentations or _masks_among(files, mask_roots, volumes)


def _masks_among(files: Sequence[ImageFile], mask_roots: Sequence[Path], volumes: bool) -> frozenset[str]:
    locations = {file.location for file in files}
    inside = {file.location for root in mask_roots for file in files_under(root, volumes)} & locations
    if inside and inside != locations:  # the masks have a folder of their own in there
        return frozenset(inside)
    named = {file.location for file in names.named_as_masks(files)}
    if not named and inside:  # such as 7_lesion.png beside 7.png
        stems = {names.stem_of(file.name) for file in files}
        named = {file.location for file in files if _adds_a_word(names.stem_of(file.name), stems)}
    plain = ImageNames([file.name for file in files if file.location not in named])
    return frozenset(file.location for file in files if file.location in named and (inside or plain.match(file.name)))


def _adds_a_word(stem: str, stems: set[str]) -> bool:
    ends = (place for place, character in enumerate(stem) if character in "_-. " and stem[place + 1 :][:1].isalpha())
    return any(stem[:end] in stems for end in ends)


def find_drawings(
    roots: Sequence[Path],
    images: dict[str, str],
    left_out: re.Pattern[str] | None = None,
    volumes: Sequence[ImageFile] | None = None,
) -> Drawings:
    """`images` has each image's name, by a key of the caller's. Each root is another reader's.

    `left_out` matches the start of the names of files that are no masks. If the images are `volumes`, that lists
    them in the same order, or is empty.
    """
    found, keys, index = Drawings(), list(images), ImageNames(list(images.values()))
    for number, root in enumerate(roots, start=1):
        files = [file for file in files_under(root, volumes is not None) if file.location not in images]
        files = [file for file in files if not (left_out and left_out.match(file.name))]
        if volumes is None:
            candidates = _candidates(files, index)
            matches = names.without_orphans([index.match(name) for name, _, _ in candidates])
        else:
            candidates, matches = [(file.name, file, None) for file in files], match_volumes(files, index, volumes)
        matched: list[tuple[Match, ImageFile, Outlines | None]] = []
        problems = []
        for (name, file, outlines), match in zip(candidates, matches, strict=True):
            if match is None:
                found.unmatched.append(name)
            elif len(match.images) > 1:
                problems.append(f"{name} fits {' and '.join(index.names[place] for place in match.images[:2])}")
            else:
                matched.append((match, file, outlines))
        if problems:
            raise_all(root, [f"{count(len(problems), 'mask')} fit several images: {some(problems, 3)}. Rename those."])
        if not matched:
            raise InputError(_no_match(root, candidates, index))
        described = names.readers_and_labels([match for match, _, _ in matched])
        for (match, file, outlines), (reader, label) in zip(matched, described, strict=True):
            if outlines is None and _is_json(file):
                outlines = polygons.of_labelme(polygons.read_json(file), file.name)
            reader = f"{number}.{reader}".rstrip(".") if len(roots) > 1 else reader
            segments = segment_labels(file) if volumes is not None and file.is_segmentation() else None
            drawing = Drawing(file, reader, "" if outlines or segments else label, outlines, segments)
            found.by_image[keys[match.images[0]]].append(drawing)
    return found


def _candidates(files: Sequence[ImageFile], index: ImageNames) -> list[tuple[str, ImageFile, Outlines | None]]:
    """The name that each is matched by, its file and any outlines. Pictures come first, then LabelMe, then COCO."""
    pictures, annotations = ([file for file in files if _is_json(file) == wanted] for wanted in (False, True))
    for own in (pictures, annotations):
        if any(index.match(file.name) for file in own):
            return [(file.name, file, None) for file in own]
    listed: list[tuple[str, ImageFile, Outlines | None]] = []
    for file in annotations:
        content = polygons.read_json(file)
        if polygons.is_coco(content) or len(files) == 1:
            folder = file.name[: file.name.rfind("/") + 1]
            listed += [(folder + name, file, own) for name, own in polygons.of_coco(content, file.name).items()]
    return listed or [(file.name, file, None) for file in files]


def _no_match(root: Path, candidates: Sequence[tuple[str, ImageFile, Outlines | None]], index: ImageNames) -> str:
    if not candidates:
        return (
            f"{root}: there are no masks in it. If they lie among the images, their names must say so, as 7_mask.png "
            "does; or name their own folder."
        )
    example = f", and the images like {index.names[0]}" if index.names else ""
    return f"{root}: no mask is named after an image. The masks have names like {candidates[0][0]}{example}."
