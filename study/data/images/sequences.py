"""Several files that are the sequences of one scan, such as its T1 and its FLAIR."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from study.data.images.files import ImageFile, without_extension

# nnU-Net's numbers, and the usual names.
_SEQUENCE = re.compile(
    r"(?:^|[-_.])(000[0-7]|t1(?:w|n|c|ce|gd)?|t2[wf]?|flair|pdw?|adc|dwi|hbv|swi|ct|pet|suv)$", re.IGNORECASE
)
_NUMBER = re.compile(r"[-_./](\d{4})$")


def of_sequences(name: str, location: str, named: Sequence[tuple[str, ImageFile]]) -> ImageFile:
    return ImageFile(name, location, sequences=tuple((own.casefold(), file) for own, file in named))


def _without_sequence(path: str, sequence: str) -> str:
    """With its extension, unless only its folder is left."""
    stem = without_extension(path)
    case = stem[: -len(sequence)].rstrip("-_.")
    return case.rstrip("/") if case.endswith("/") or not case else case + path[len(stem) :]


def with_sequences_joined(volumes: Sequence[ImageFile]) -> list[ImageFile]:
    """Files of one folder whose names differ only in their sequence become one. Numbers must start at 0000."""
    by_case: dict[str, list[tuple[str, ImageFile]]] = defaultdict(list)
    joined = []
    for file in volumes:
        found = _SEQUENCE.search(without_extension(posixpath.basename(file.name)))
        if found:
            by_case[_without_sequence(file.location, found[1])].append((found[1].casefold(), file))
        else:
            joined.append(file)
    numbered = ((file, _NUMBER.search(without_extension(file.location))) for file in joined)
    counted = {_without_sequence(file.location, found[1]) for file, found in numbered if found}  # they number cases
    for location, named in by_case.items():
        named.sort(key=lambda pair: pair[0])
        first, file = named[0]
        if len(named) < 2 or (first.isdigit() and (first != "0000" or location in counted)):
            joined += [own for _, own in named]
        else:
            name = _without_sequence(file.name, first) or posixpath.basename(location)
            joined.append(of_sequences(name, location, named))
    return sorted(joined, key=lambda file: file.name)
