"""What a running study tells whoever watches it."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from study.planning.plan import Plan
from study.storage.records import Progress


class Listener:
    """This one ignores everything."""

    def decoding(self, done: int, total: int) -> None: ...

    def watching(self, plan: Plan, out: Path) -> AbstractContextManager[None]:
        """Holds from when the plan is made until the last stage has ended."""
        return nullcontext()

    def alert(self, line: str) -> None:
        """What is worth a line of its own: trouble, a wait, or a test set that is done."""

    def show(self, progress: Progress) -> None: ...
