"""How a stage tells of its progress, and keeps snapshots."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from trainables.messages import Step


class Monitor:
    """A stage's link to whoever runs it. This one runs alone: it ignores progress and keeps no snapshots."""

    scores_members = False  # whether it wants an ensemble's score so far, which costs a prediction each time

    def progress(self, share: float, score: float | None = None) -> None:
        """`share` of the work is done. A pruned trial does not return from here."""

    def trained(self, step: Step) -> None:
        """An epoch has ended."""
        self.progress(step.share, step.score)

    def glanced(self, step: Step) -> None:
        """A rough score from within the first epoch."""

    def recall(self, steps: Sequence[Step]) -> None:
        """The scores that were reported before the snapshot from which the stage goes on."""

    def snapshot_due(self) -> bool:
        return False

    def save_snapshot(self, tensors: Mapping[str, Tensor], output: Path | None = None) -> None:
        """Keep the state for `last_snapshot`. A file that only grows, `output`, comes back as the input "kept"."""

    def last_snapshot(self) -> dict[str, Tensor] | None:
        return None
