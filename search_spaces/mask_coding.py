"""How a data set's mask files name its structures. Predicted masks are written the same way."""

from dataclasses import dataclass, field

# A pixel's code is its grey value or its place in a palette, or else this plus its colour as 0xRRGGBB.
COLOUR = 2**24
BACKGROUND, UNJUDGED = -2, -1  # what a code means, if it is no structure's number
PREDICTED_BY_US = "uq-study predicted"  # in the text of a PNG


def colour_code(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else COLOUR + (red << 16) + (green << 8) + blue


def channels_of(code: int) -> tuple[int, int, int]:
    return (code >> 16 & 255, code >> 8 & 255, code & 255) if code >= COLOUR else (code, code, code)


def code_name(code: int) -> str:
    """As a spec writes it."""
    return f"#{code - COLOUR:06x}" if code >= COLOUR else str(code)


@dataclass(frozen=True)
class MaskCoding:
    structures: tuple[str, ...]
    meanings: dict[int, int] = field(default_factory=dict)  # of each code in a picture
    others: int | None = None  # the meaning of any further code
    is_noisy: bool = False  # by compression or smoothing, so that a pixel counts as the nearest of those codes
    palette: dict[int, int] = field(default_factory=dict)  # each place's colour, if the codes are places
    # Where each structure has a file or a polygon of its own: from the name that those have to its meaning.
    labels: dict[str, int] = field(default_factory=dict)
    overlapping: bool = False  # whether a pixel can be in several structures
    readers: int = 1

    def as_classes(self) -> dict[str, str]:
        """The spec's `classes` that would read these masks, or the predicted ones, with no doubt."""
        codes = (
            self.meanings if self.meanings and not self.labels else dict(zip(self.written, self._meanings, strict=True))
        )
        names = dict(zip(self._meanings, ("background", *self.structures), strict=True))
        return {code_name(code): names[meaning] for code, meaning in codes.items() if meaning in names}

    @property
    def _meanings(self) -> list[int]:
        return [BACKGROUND, *range(len(self.structures))]

    @property
    def _own_codes(self) -> list[int] | None:
        """The lowest code of the background and of each structure, if the pictures have one for each."""
        by_meaning = {meaning: code for code, meaning in sorted(self.meanings.items(), reverse=True)}
        if self.labels or not set(self._meanings) <= set(by_meaning):
            return None
        return [by_meaning[meaning] for meaning in self._meanings]

    @property
    def written(self) -> list[int]:
        """The code of the background in a predicted mask, and then that of each structure."""
        return self._own_codes or ([0, 255] if len(self.structures) == 1 else list(range(len(self._meanings))))

    @property
    def written_palette(self) -> dict[int, int]:
        return self.palette if self._own_codes else {}
