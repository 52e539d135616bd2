"""A running study: a live table on a terminal, and plain lines when piped."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn
from rich.progress import Progress as ProgressBar

from analysis.formats import listing
from analysis.records import Note, state_in_words
from search_spaces.common.errors import count
from search_spaces.schema import Spec
from study.engine.listener import Listener
from study.planning.plan import Plan
from study.storage.records import Progress, VariantProgress
from study.terminal.progress import MOST_STAGES, progress_table
from study.terminal.text import make_console

PLAIN_SECONDS = 60  # between summaries when piped
DECODING_SECONDS = 15
# Drawn only when asked, gone afterwards, and with no hold on the standard streams.
_PLAIN: dict[str, Any] = {"auto_refresh": False, "transient": True, "redirect_stdout": False, "redirect_stderr": False}


class LiveView(Listener):
    _spec: Spec

    def __init__(self) -> None:
        self.console = make_console()
        self._live: Live | None = None
        self._bar: ProgressBar | None = None
        self._spoke = time.monotonic()
        self._ended: set[str] = set()  # the variants that have had their line

    def _quiet_for(self, seconds: float) -> bool:
        due = time.monotonic() - self._spoke > seconds
        if due:
            self._spoke = time.monotonic()
        return due

    def decoding(self, done: int, total: int) -> None:
        if not self.console.is_terminal:
            if self._quiet_for(DECODING_SECONDS):
                self.console.print(f"Decoding images: {done:,} of {total:,}")
            return
        if self._bar is None:
            self._bar = ProgressBar(
                "Decoding images", BarColumn(), MofNCompleteColumn(), console=self.console, **_PLAIN
            )
            self._bar.add_task("")
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, total=total)
        if done == total or self._quiet_for(0.1):
            self._bar.refresh()
        if done == total:
            self._bar.stop()
            self._bar = None

    @contextmanager
    def watching(self, plan: Plan, out: Path) -> Iterator[None]:
        self._spec = spec = plan.spec
        rows = count(len(plan.prepared.data), plan.prepared.data.geometry.noun)
        self.console.print(
            f"{spec.name}: {rows}, {count(len(plan.variants.kept), 'variant')}, "
            f"up to {count(spec.protocol.trials, 'trial')} each, {count(spec.protocol.folds, 'fold')}. "
            f"Run folder: {out}"
        )
        show_data_notes(plan, self.console)
        if not self.console.is_terminal:
            yield
            return
        with Live(console=self.console, **_PLAIN) as self._live:
            yield
        self._live = None

    def alert(self, line: str) -> None:
        self.console.print(line)

    def show(self, progress: Progress) -> None:
        if self._live:
            self._live.update(progress_table(progress, self._spec, max(self.console.height - 12, 3)), refresh=True)
            return
        for variant in progress.variants:
            if variant.state in ("done", "failed") and variant.id not in self._ended:
                self._ended.add(variant.id)
                self.console.print(self._ending(variant), soft_wrap=True)
        if self._quiet_for(PLAIN_SECONDS):
            shares = [f"{stage.label} at {stage.share:.0%}" for stage in progress.running]
            under_way = f". Under way: {listing(shares, MOST_STAGES)}" if shares else ""
            self.console.print(progress.totals(self._spec) + under_way, soft_wrap=True)

    def _ending(self, variant: VariantProgress) -> str:
        work = f"{count(variant.ended_trials, 'trial')} and {count(len(variant.folds), 'fold')}"
        best = (
            f"; on one fold, its best trial had {self._spec.objective} {variant.best.value:.4g}" if variant.best else ""
        )
        return f"{variant.label}: {state_in_words(variant.state)} after {work}{best}"


def _show_note(note: Note, console: Console, about: str = "") -> None:
    if note.is_warning:
        console.print(f"Warning: {about}{note}", style="yellow")
    else:
        console.print(f"Note: {about}{note}")


def show_data_notes(plan: Plan, console: Console) -> None:
    for reason, cells in plan.variants.left_out.items():
        console.print(f"Left out {count(len(cells), 'variant')}: {reason}.")
    for setup in (plan, *plan.setups.values()):
        for (name, transfer), backbone in setup.backbones.items():
            if backbone.enlarged:
                height, width = backbone.enlarged
                how = "" if transfer == "none" else f" ({transfer})"
                console.print(f"Images are enlarged to {width} x {height} for {name}{how}.")
    for reason, rows in plan.prepared.inspection.dropped.items():
        console.print(f"Left out: {count(rows, 'row')} ({reason})")
    for warning in plan.prepared.inspection.warnings:
        _show_note(warning, console)
    for name, held_out in plan.prepared.sets.items():
        for note in held_out.notes:
            _show_note(note, console, f"{name}: ")
