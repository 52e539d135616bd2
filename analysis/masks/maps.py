"""Where one case's map of probabilities comes from. It is read only when it is needed."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from analysis.masks.confidence import agreement_of_votes
from analysis.masks.planes import MOST_LOG_ODDS, Planes, from_bytes, without_weak_peaks
from search_spaces.common.array_archive import ArrayArchive


class Maps(ABC):
    has_probabilities = True  # else only the sign of its log odds has a meaning

    @abstractmethod
    def as_mixed(self) -> tuple[Planes, float]:
        """The log odds in the model's frame, and the agreement of its members."""

    @property
    def least_peak(self) -> Any:
        """Of each structure: the log odds that it must pass somewhere, to be drawn at all."""
        return 0.0

    def read(self) -> tuple[Planes, float]:
        """The same, as they are answered and scored."""
        log_odds, agreement = self.as_mixed()
        return without_weak_peaks(log_odds, self.least_peak), agreement

    @property
    @abstractmethod
    def stamp(self) -> str:
        """Changes when they do."""


@dataclass(frozen=True)
class StoredMaps(Maps):
    archive: ArrayArchive
    name: str
    agreement: float
    peaks: tuple[float, ...]

    @property
    def least_peak(self) -> Any:
        return np.array(self.peaks)

    def as_mixed(self) -> tuple[Planes, float]:
        return from_bytes(self.archive[self.name]), self.agreement

    @property
    def stamp(self) -> str:
        return f"{self.archive.stamp(self.name)}:{self.agreement}:{self.peaks}"


@dataclass(frozen=True, eq=False)
class GivenMaps(Maps):
    log_odds: Planes
    agreement: float = 1.0
    has_probabilities: bool = True
    name: str = ""  # its stamp, if its scores are to be kept

    def as_mixed(self) -> tuple[Planes, float]:
        return self.log_odds, self.agreement

    @property
    def stamp(self) -> str:
        return self.name


@dataclass(frozen=True)
class MixedMaps(Maps):
    """The mean probability of its parts. Their disagreement adds to that within each."""

    parts: tuple[Maps, ...]

    @property
    def least_peak(self) -> Any:
        return sum(part.least_peak for part in self.parts) / len(self.parts)

    def as_mixed(self) -> tuple[Planes, float]:
        counts = Counter(self.parts)
        present: Any = 0
        absent, votes, within = present, present, 0.0
        for part, times in counts.items():
            log_odds, own = part.as_mixed()
            present, absent = present + times * expit(log_odds), absent + times * expit(-log_odds)
            votes, within = votes + np.int16(times) * (log_odds > 0), within + times * own / len(self.parts)
        between = agreement_of_votes(votes, len(self.parts))
        agreement = max(between + within - 1, 0.0)
        return np.log(present / absent).clip(-MOST_LOG_ODDS, MOST_LOG_ODDS), agreement

    @property
    def stamp(self) -> str:
        return f"({' '.join(part.stamp for part in self.parts)})"
