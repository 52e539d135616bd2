"""What the parts of a task share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Columns = dict[str, Any]  # of a table or a figure, each an array
Answers = Mapping[str, NDArray[Any]]  # the outputs of an exported model, as docs/onnx.md lists them


class TaskInfo(Protocol):
    """What a part knows of its task."""

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def labels(self) -> list[str]: ...

    @property
    def prediction_type(self) -> type: ...

    @property
    def error_unit(self) -> str: ...

    def with_unit(self, amount: str) -> str: ...


class ClassTaskInfo(TaskInfo, Protocol):
    @property
    def probabilities(self) -> bool: ...

    @property
    def positive(self) -> int | None: ...


@dataclass(frozen=True)
class Part:
    task: TaskInfo

    @property
    def names(self) -> NDArray[np.object_]:
        """Of the targets or classes, as an array that indices and masks can pick from."""
        return np.array(self.task.names, dtype=object)

    def listed(self, chosen: NDArray[np.bool_]) -> list[str]:
        """For each row of (rows, names), the chosen names in one cell."""
        names = self.names
        return [" | ".join(names[row]) for row in chosen]
