"""Which files are masks, which image each belongs to, and what the rest of its name says."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from search_spaces.common.cells import PART_NAMES
from study.data.images.files import EXTENSIONS, VOLUMES, ImageFile, without_extension

Words = tuple[str, ...]

_MASK_WORDS = re.compile(
    "masks?|segs?|segmentations?|segmented|labels?|labelled|gt|annotations?|anns?|ground|truths?|groundtruth|binary|"
    "outlines?|contours?|pred|preds|predictions?|predicted"
)
_PERSON = "rater|reader|annotator|observer|expert|radiologist|doctor|grader|manual"
# In words that spaces part: rater 1, experta, 2 nd manual, and 1 stho for a first human observer.
_READER = re.compile(rf"\b(\d+) (?:st|nd|rd|th)(?:ho| ?(?:{_PERSON}))\b|\b(?:{_PERSON})(?: (\d+)| ?([a-rt-z])|s?)\b")


def _words(text: str) -> Words:
    """Runs of letters and of digits, so that 1 is no part of 10."""
    return tuple(re.findall(r"[^\W\d_]+|\d+", unicodedata.normalize("NFC", text).casefold()))


def stem_of(name: str) -> str:
    return without_extension(posixpath.basename(name), (*EXTENSIONS, *VOLUMES, ".json"))


def folders_of(name: str) -> list[Words]:
    return [_words(folder) for folder in name.split("/")[:-1]]


def _mask_words(name: str) -> set[str]:
    """Only whole words count, with or without a number, as a hashed name may hold any letters."""
    tokens = re.split(r"[\W_]+", re.sub("(?<=[a-z]{3})(?=[A-Z][a-z]{2})", " ", name).casefold())
    letters = {token.strip("0123456789") for token in tokens}
    has_reader = any(_READER.fullmatch(" ".join(_words(token))) for token in tokens)
    return set(filter(_MASK_WORDS.fullmatch, letters)) | ({"reader"} if has_reader else set())


def named_as_masks(files: Sequence[ImageFile]) -> list[ImageFile]:
    """By a word that not all of the files have, as a data set's own name may hold one."""
    words = [_mask_words(file.name) for file in files]
    common = set.intersection(*words) if words else set()
    return [file for file, own in zip(files, words, strict=True) if own - common]


def _without_common_ends(stems: Sequence[Words]) -> list[Words]:
    """Such as image_ before each name, or _0000 after it. A word is left."""
    for step in (1, -1):
        while len(stems) > 1 and all(len(stem) > 1 and stem[::step][0] == stems[0][::step][0] for stem in stems):
            stems = [stem[1:] if step > 0 else stem[:-1] for stem in stems]
    return list(stems)


@dataclass(frozen=True)
class Match:
    images: list[int]  # the places of those that fit. More than one leaves it open.
    folders: list[Words]  # of the mask, that no image is in
    prefix: Words
    suffix: Words


class ImageNames:
    """Finds the image in a mask's name: the longest run of its words that is an image's name."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, stems = names, [_words(stem_of(name)) for name in names]
        self._by_stem: list[dict[Words, list[int]]] = [defaultdict(list), defaultdict(list)]
        for index, keys in zip(self._by_stem, (stems, _without_common_ends(stems)), strict=True):
            for place, key in enumerate(keys):
                index[key].append(place)
        self._by_folder: dict[Words, set[int]] = defaultdict(set)
        for place, name in enumerate(names):
            for folder in folders_of(name):
                self._by_folder[folder].add(place)

    def _runs(self, words: Words) -> Iterator[tuple[list[int], int, int]]:
        for index in self._by_stem:
            for length in range(len(words), 0, -1):
                for start in range(len(words) - length + 1):
                    places = index.get(words[start : start + length])
                    if places and not (start and words[0].isdigit()):
                        yield places, start, start + length

    def match(self, name: str) -> Match | None:
        words, folders = _words(stem_of(name)), folders_of(name)
        for places, start, stop in self._runs(words):
            fitting = set(places)
            for folder in reversed(folders):
                if folder in self._by_folder:
                    fitting = fitting & self._by_folder[folder] or fitting
            same_spelling = {place for place in fitting if stem_of(self.names[place]) == stem_of(name)}
            own = [folder for folder in folders if folder not in self._by_folder]
            # Another patient's folder may hold a slice of the same name.
            is_elsewhere = any(
                folder in self._by_folder and any(map(str.isdigit, folder)) and not fitting & self._by_folder[folder]
                for folder in folders
            )
            return None if is_elsewhere else Match(sorted(same_spelling or fitting), own, words[:start], words[stop:])
        return None


def without_orphans(matches: Sequence[Match | None]) -> list[Match | None]:
    """7_2 is the mask of an image 7_2 that is not there, and not one of image 7, unless most masks are named so."""

    def is_numbered(match: Match | None) -> bool:
        return bool(match and match.suffix and match.suffix[0].isdigit())

    if 2 * sum(map(is_numbered, matches)) >= sum(map(bool, matches)):
        return list(matches)
    return [None if is_numbered(match) else match for match in matches]


def readers_and_labels(matches: Sequence[Match]) -> list[tuple[str, str]]:
    """For each mask, its reader and the name of what it shows. Either is empty where the names do not differ in it."""
    parts = [[*match.folders, match.prefix, match.suffix] for match in matches]
    common = set.intersection(*map(set, parts)) if parts else set()
    described = []
    for own in parts:
        text = " ".join(word for part in own if part not in common for word in part)
        reader = next((name for found in _READER.finditer(text) for name in found.groups() if name), "")
        words = [word for word in _READER.sub(" ", text).split() if not _MASK_WORDS.fullmatch(word)]
        described.append((reader, " ".join(dict.fromkeys(words))))
    return described


def label_key(text: str) -> str:
    """Equal for the ways in which a spec, a file's name and an annotation write one label."""
    return " ".join(_words(text))


def without_number(label: str) -> str:
    return re.sub(r" ?\b\d+$", "", label)


def without_mask_words(stem: str) -> str:
    """The name of a mask's case: 7 from 7_mask, from 7_reader2 and from mask_7."""
    words = rf"(?:{_MASK_WORDS.pattern}|(?:{_PERSON})[\W_]?[a-z]?|\d+(?:st|nd|rd|th)(?:ho|[\W_]?(?:{_PERSON})))"
    return re.sub(rf"^{words}[\W_]+|(?:[\W_]+{words}(?:[\W_]*\d+)?)+$", "", stem, flags=re.IGNORECASE) or stem


def folders_of_a_case(path: str, names_repeat: bool) -> str:
    """Those of a true mask's folders that belong to its case, and name no reader or structure.

    Where files' names repeat, only a folder with a number is taken for a patient's.
    """

    def belongs(folder: str) -> bool:
        words = _words(folder)
        if _READER.search(" ".join(words)) or all(map(_MASK_WORDS.fullmatch, words)):
            return False
        return any(map(str.isdigit, words)) or folder.casefold() in PART_NAMES or not names_repeat

    return "/".join(filter(belongs, path.split("/")))
