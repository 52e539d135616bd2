"""What the values and the names of a data set's masks mean. It stops where two readings would give other figures."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from search_spaces.common.errors import InputError, some
from search_spaces.geometry import WHITE
from search_spaces.mask_coding import BACKGROUND, COLOUR, UNJUDGED, MaskCoding, channels_of, code_name, colour_code
from study.data.masks.names import label_key, without_number
from study.data.masks.pictures import Survey, Tally, distances

MOST_STRUCTURES = 32
ONE_STRUCTURE = "structure"
ALL_OTHERS = "others"  # as a key of data.classes
_NO_STRUCTURE = ("background", "none", "bg")
NOISE_REACH = 24  # grey levels, within which compression moves a value
SPECKLED, SOLID = 0.1, 0.2  # shares of a code's pixels: those that are inner ones, and those that are flat
MOST_CODES, MOST_GREYS = 5000, 5  # of noisy masks: those that are looked at, and those that they may be drawn with
FEWEST_SPECKLED, FEW_CODES = 3, 16
LEAST_ANCHOR = 0.003  # of the pixels that are not background
MOST_UNEXPLAINED = 0.1  # of all pixels
SMALL_LABELS = 64
MANY_LESIONS = 8


@dataclass(frozen=True)
class Naming:
    """The spec's `classes` and `unknown`. `remarks` gets each safe reading that is taken."""

    classes: Mapping[str, str] = field(default_factory=dict)
    unknown: Sequence[str] = ()
    remarks: list[str] = field(default_factory=list, compare=False, repr=False)

    @property
    def structures(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name in self.classes.values() if name.casefold() not in _NO_STRUCTURE))

    def meanings(self) -> dict[str, int]:
        """By the keys as they are written."""
        structures = self.structures
        named = {
            key: structures.index(name) if name in structures else BACKGROUND for key, name in self.classes.items()
        }
        return named | dict.fromkeys(self.unknown, UNJUDGED)


def code_of(key: str) -> int | None:
    if re.fullmatch("#[0-9a-f]{6}", key, re.IGNORECASE):
        return colour_code(*bytes.fromhex(key[1:]))
    return int(key) if re.fullmatch("-?[0-9]{1,7}", key) else None


def _listed(codes: Iterable[int]) -> str:
    return some(list(map(code_name, sorted(codes))), 8)


def _palette(surveys: Sequence[Survey]) -> dict[int, int]:
    """The one that all files share, if its places are the codes. An optimiser gives each file its own."""
    pairs = {pair for own in surveys for pair in own.palette.items()}
    palette = dict(sorted(pairs))
    if not all(own.palette for own in surveys) or len(palette) < len(pairs):
        return {}
    repeats_a_colour = any(len(set(own.palette.values())) < len(own.palette) for own in surveys)
    is_plain = len(set(palette.values())) == len(palette) and palette.get(0, 0) == 0
    return palette if repeats_a_colour or is_plain else {}


def _totals(surveys: Sequence[Survey], by_place: bool) -> dict[int, Tally]:
    totals: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(len(Tally._fields), np.int64))
    for own in surveys:
        for code, tally in own.tallies.items():
            totals[code if by_place else own.palette.get(code, code)] += tally
    return {code: Tally(*sums.tolist()) for code, sums in totals.items()}


def _is_noisy(surveys: Sequence[Survey], totals: Mapping[int, Tally]) -> bool:
    """Without compression, that takes many stray values, or a few greys on the way to a solid one."""
    if any(own.is_lossy for own in surveys):
        return True
    speckled = [code for code, tally in totals.items() if tally.inner < SPECKLED * tally.pixels]
    if len(speckled) < FEWEST_SPECKLED or all(own.numbers_parts for own in surveys):
        return False
    return len(totals) > FEW_CODES or max(speckled) < max(totals) < COLOUR


def _require_nothing_clean_is_lost(surveys: Sequence[Survey], anchors: list[int]) -> None:
    for own in surveys:
        codes = np.array([own.palette.get(code, code) for code in own.tallies])
        is_clean = not own.is_lossy and all(tally.inner >= SOLID * tally.pixels for tally in own.tallies.values())
        if is_clean and len(codes) and len(set(distances(codes, anchors).argmin(axis=1).tolist())) < len(codes):
            raise InputError(
                f"some are noisy, as JPEG makes them, and a clean one has the values {_listed(codes.tolist())}, which "
                "would pass for noise. Save all in one way, in PNG."
            )


def _require_one_value_a_file(surveys: Sequence[Survey], drawn: set[int], by_place: bool) -> None:
    for own in surveys:
        codes = drawn & {code if by_place else own.palette.get(code, code) for code in own.tallies}
        if len(codes) > 1 and not own.numbers_parts:
            raise InputError(
                f"the files' names give the structures, and one file has several values ({_listed(codes)}). If one "
                "means pixels that were not judged, list it in data.unknown. Otherwise give each file one value."
            )


def _anchors(totals: Mapping[int, Tally], given: Collection[int]) -> list[int]:
    """The values that noisy masks were drawn with."""
    codes = np.array(sorted(totals, key=lambda code: -totals[code].pixels)[:MOST_CODES])
    pixels, flat = (np.array([getattr(totals[code], part) for code in codes]) for part in ("pixels", "flat"))
    anchors = list(given) or [int(codes[0])]
    reach = NOISE_REACH * max(max(max(channels_of(code)) for code in codes.tolist()) / WHITE, 1)
    drawn = pixels[distances(codes, [int(codes[0])])[:, 0] > reach].sum()
    is_open = is_unexplained = distances(codes, anchors).min(axis=1) > reach
    while is_open.any() and len(anchors) <= MOST_STRUCTURES:
        code = int(codes[is_open.argmax()])
        is_near = distances(codes, [code])[:, 0] <= reach
        # An edge is nowhere flat. Nor is a thin structure, so the second value need not be.
        own_flat, own = flat[is_open & is_near].sum(), pixels[is_open & is_near].sum()
        if len(anchors) < 2 or own_flat >= max(LEAST_ANCHOR * drawn, SOLID * own):
            anchors.append(code)
            is_unexplained = is_unexplained & ~is_near
        is_open = is_open & ~is_near
    is_a_ramp = sum(code < COLOUR for code in set(anchors) - set(given)) > MOST_GREYS
    if pixels[is_unexplained].sum() > MOST_UNEXPLAINED * pixels.sum() or is_a_ramp or len(anchors) > MOST_STRUCTURES:
        raise InputError(
            f"their values vary smoothly, over {len(totals):,} or more levels, as those of images or of probabilities "
            "do. Give masks with one value for each structure."
        )
    if len(anchors) < 2:
        raise InputError(
            f"their values ({_listed(totals)}) are too close to tell from the noise of JPEG or of resizing. Give the "
            "masks as they were drawn, in PNG."
        )
    return anchors


def _background(totals: Mapping[int, Tally], codes: Sequence[int], named: Mapping[int, int]) -> int | None:
    """0, unless the spec says otherwise. Another value that fills the borders and most of the images may be it."""
    unnamed = [code for code in codes if code not in named]
    if BACKGROUND in named.values():
        is_the_structure = unnamed == [0] and max(named.values()) < 0
        return 0 if 0 in unnamed and not is_the_structure else None
    if 0 in named:
        return max(unnamed, key=lambda code: totals[code].on_border, default=None)
    border, pixels = (sum(getattr(own, part) for own in totals.values()) for part in ("on_border", "pixels"))
    for code in unnamed:
        fills = totals[code].on_border > 0.7 * border and totals[code].pixels > 0.5 * pixels
        if fills and max(channels_of(code)) > NOISE_REACH * (0 not in codes):
            raise InputError(
                f"the value {code_name(code)} fills most of them, so it may be the background. Name the structures' "
                f"values in data.classes, as in {{{code_name(min(set(codes) - {code}, default=code))}: lesion}}. They "
                f"have {_listed(codes)}."
            )
    return min(unnamed, key=lambda code: max(channels_of(code)), default=None)


def _are_numbered_lesions(surveys: Sequence[Survey], codes: Sequence[int], naming: Naming) -> bool:
    """Whether the codes plainly count lesions. Raises if they may."""
    drawn = [own for own in surveys if set(own.tallies) - {0}]
    counts = [len(set(own.tallies) - {0}) for own in drawn]
    if len(set(counts)) < 2 or np.mean([own.numbers_parts for own in drawn]) < 0.95:
        return False
    if len(codes) > MOST_STRUCTURES:
        naming.remarks.append("The masks number each lesion, and all are taken as one structure")
        return True
    touch = np.mean([own.parts_touch for own, number in zip(drawn, counts, strict=True) if number > 1])
    if len(codes) >= MANY_LESIONS or touch < 0.5:
        raise InputError(
            f"the values {_listed(codes)} may number each image's lesions, or be kinds of structure. Write "
            f"data.classes: {{{ALL_OTHERS}: lesion}} for the first, or name each, as in {{1: liver, 2: spleen}}."
        )
    return False


def _require_plain_structures(codes: Sequence[int], totals: Mapping[int, Tally]) -> None:
    """Of several values that the spec does not name. Noisy ones need no `totals`, as each was found to be solid."""
    if WHITE in codes and all(code < SMALL_LABELS for code in codes if code != WHITE):
        raise InputError(
            f"beside {_listed(set(codes) - {WHITE})}, the value 255 may mean pixels that were not judged, or a "
            "structure. Write data.unknown: [255] for the first, or name each value in data.classes. Two values may "
            "have one name."
        )
    thin = [code for code in codes if code in totals and totals[code].inner < SPECKLED * totals[code].pixels]
    if thin:
        raise InputError(
            f"the value {_listed(thin)} only ever forms thin lines, so it may be an edge or a structure. Name each "
            f"value in data.classes, or list it in data.unknown. They have {_listed(codes)}."
        )
    if len(codes) > MOST_STRUCTURES:
        raise InputError(
            f"they have {len(codes):,} values, and the limit is {MOST_STRUCTURES} structures. If those number the "
            f"lesions, write data.classes: {{{ALL_OTHERS}: lesion}}."
        )


def coding_of_values(surveys: Sequence[Survey], naming: Naming, one_structure: bool = False) -> MaskCoding:
    """With `one_structure` each file shows one, whatever its values, and the spec's classes name the files."""
    palette = _palette(surveys)
    totals, place_of = _totals(surveys, bool(palette)), {colour: place for place, colour in palette.items()}
    written = replace(naming, classes={}).meanings() if one_structure else naming.meanings()
    others, named = written.pop(ALL_OTHERS, None), {}
    for key, meaning in written.items():
        code = code_of(key)
        if code is not None:
            named[code if code in totals else place_of.get(code, code)] = meaning
        elif not (one_structure or meaning == UNJUDGED):
            raise InputError(f"data.classes: '{key}' is no value or colour. The masks have {_listed(totals)}.")

    is_noisy = _is_noisy(surveys, totals) and not set(totals) <= {0, *named}
    if is_noisy and palette:
        return coding_of_values([*surveys, replace(surveys[0], tallies={}, palette={})], naming, one_structure)
    codes = _anchors(totals, named) if is_noisy else sorted(totals)
    if is_noisy:
        _require_nothing_clean_is_lost(surveys, codes)
        naming.remarks.append(
            f"The masks are noisy or have smooth edges, so each pixel is the nearest of {_listed(codes)}"
        )

    background = _background(totals, codes, named)
    meanings = named | ({} if background is None else {background: BACKGROUND})
    unnamed = sorted(code for code in codes if code not in meanings)
    structures = () if one_structure else naming.structures
    if others is None and unnamed and structures:
        raise InputError(
            f"data.classes does not name their value {_listed(unnamed)}. Give it a structure's name, or background, "
            "or list it in data.unknown."
        )
    if one_structure and not is_noisy:
        _require_one_value_a_file(surveys, set(unnamed), bool(palette))
    if not structures:
        if one_structure or len(unnamed) < 2 or _are_numbered_lesions(surveys, unnamed, naming):
            structures, others = (ONE_STRUCTURE,), 0
        else:
            _require_plain_structures(unnamed, {} if is_noisy else totals)
            structures = tuple(map(code_name, unnamed))
            meanings |= {code: place for place, code in enumerate(unnamed)}
    if others is not None and (is_noisy or len(unnamed) == 1):
        meanings |= dict.fromkeys(unnamed, others)
    return MaskCoding(structures, meanings, others, is_noisy, palette)


def coding_of_labels(labels: Mapping[str, set[str]], naming: Naming, are_file_names: bool) -> MaskCoding:
    """For masks that have a file or a polygon for each structure. `labels` has the images that each is drawn on."""
    written = {label_key(name): place for place, name in enumerate(naming.structures)}
    written |= {label_key(key): meaning for key, meaning in naming.meanings().items()}
    meanings: dict[str, int] = {}
    for label in labels:
        known = (written[key] for key in (label_key(label), without_number(label_key(label))) if key in written)
        meaning = next(known, written.get(ALL_OTHERS))
        if meaning is not None:
            meanings[label] = meaning
    unnamed = sorted(set(labels) - set(meanings))
    if naming.structures:
        if unnamed:
            raise InputError(
                f"data.classes does not name {some([repr(label) for label in unnamed], 8)}, by which some of them go. "
                "Give each a structure's name, or background."
            )
        return MaskCoding(naming.structures, labels=meanings)
    if are_file_names:
        _require_plain_labels(labels)
    names = {
        label: without_number(label) if are_file_names and without_number(label) in labels else label_key(label)
        for label in unnamed
    }
    keys = list(dict.fromkeys(names.values()))
    if not 0 < len(keys) <= MOST_STRUCTURES:
        raise InputError(f"they have {len(keys):,} labels, and a study takes 1 to {MOST_STRUCTURES} structures.")
    spelled = {key: label for label, key in reversed(names.items())}
    structures = tuple(spelled[key] or ONE_STRUCTURE for key in keys)
    return MaskCoding(structures, labels=meanings | {label: keys.index(key) for label, key in names.items()})


def _require_plain_labels(labels: Mapping[str, set[str]]) -> None:
    numbered = [label for label in labels if without_number(label) not in labels]
    apart = len(set(map(without_number, labels))) > 1 and sum(map(len, labels.values())) == len(
        set().union(*labels.values())
    )
    if numbered or apart:
        doubt = "count an image's lesions" if numbered else "only sort the images"
        raise InputError(
            f"the files' names or folders differ by {some(sorted(filter(None, labels)), 8)}, which may name structures "
            f"or {doubt}. Name each in data.classes, or write data.classes: {{{ALL_OTHERS}: lesion}} for one "
            "structure. If they are readers, list a folder for each in data.masks."
        )
