"""What the paragraphs know of a run."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

from analysis.comparison.comparison import Comparison
from analysis.experiment import VariantResult
from study.reporting.methods.references import Citations
from study.storage.reader import RunReader
from trainables.configs import StageParams

EVERY = 1000  # a list in a paper leaves nothing out


class Paragraph(ABC):
    def __init__(self, reader: RunReader, comparison: Comparison, citations: Citations) -> None:
        self.reader, self.spec, self.record = reader, reader.spec, reader.manifest.data
        self.comparison, self.experiment = comparison, comparison.experiment
        self.compared = list(comparison.resampled.variants.values())
        self.finished = [variant for variant in self.compared if not variant.blend]
        self.cite = citations.cite

    @abstractmethod
    def sentences(self) -> Iterator[str]: ...

    @property
    def chosen(self) -> list[VariantResult]:
        """The winner, or the variants that it blends."""
        winner = self.comparison.winner
        if not (winner and winner.blend):
            return [winner] if winner else []
        return winner.members_among(self.finished)

    @cached_property
    def networks(self) -> dict[str, StageParams]:
        """What trained each finished variant's network in its first fold."""
        finished, stages = {variant.id for variant in self.finished}, self.reader.folder.stages
        variants = (variant for variant in self.reader.progress.variants if variant.id in finished)
        return {variant.id: stages[variant.folds[min(variant.folds)].network].params for variant in variants}

    @property
    def ensembles(self) -> set[str]:
        return {variant.axes["ensemble"] for variant in self.finished} - {"none"}
