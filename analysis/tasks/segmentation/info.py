"""What the parts of a segmentation know of it, and how they name its measures."""

from typing import NamedTuple, Protocol

from analysis.tasks.part import TaskInfo


class Measure(NamedTuple):
    structure: int
    place: int  # among the spec's measures
    key: str  # as in summary(): MEASURE, or MEASURE:NAME with several structures
    label: str
    unit: str


class MaskTaskInfo(TaskInfo, Protocol):
    @property
    def measures(self) -> tuple[str, ...]: ...

    @property
    def each_measure(self) -> list[Measure]: ...

    @property
    def of_volumes(self) -> bool: ...

    @property
    def overlapping(self) -> bool: ...
