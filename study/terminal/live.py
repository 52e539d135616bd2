"""A running study: a live table on a terminal, and plain lines when piped."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.live import Live

from analysis.records import state_in_words
from search_spaces.common.errors import count
from search_spaces.schema import Spec
from study.engine.listener import Listener
from study.planning.plan import Plan
from study.storage.records import Progress, VariantProgress
from study.terminal.progress import progress_table
from study.terminal.text import make_console

PLAIN_SECONDS = 60  # between summaries when piped


class Display(Listener):
    _spec: Spec

    def __init__(self) -> None:
        self.console = make_console()
        self._live: Live | None = None
        self._spoke = time.monotonic()
        self._ended: set[str] = set()  # the variants that have had their line

    def _quiet_for(self, seconds: float) -> bool:
        if due := time.monotonic() - self._spoke > seconds:
            self._spoke = time.monotonic()
        return due

    def decoding(self, done: int, total: int) -> None:
        line = f"Decoding images: {done:,} of {total:,}"
        if self.console.is_terminal and (done == total or self._quiet_for(0.1)):
            self.console.file.write("\r\x1b[K" + (line if done < total else ""))
            self.console.file.flush()
        elif not self.console.is_terminal and self._quiet_for(15):
            self.console.print(line)

    @contextmanager
    def watching(self, plan: Plan, out: Path) -> Iterator[None]:
        self._spec = spec = plan.spec
        rows = count(len(plan.prepared.data), plan.prepared.data.frame.row_kind)
        self.console.print(
            f"{spec.name}: {rows}, {count(len(plan.variants.kept), 'variant')}, "
            f"up to {count(spec.protocol.trials, 'trial')} each, {count(spec.protocol.folds, 'fold')}. "
            f"Run folder: {out}"
        )
        show_findings(plan, self.console)
        if not self.console.is_terminal:
            yield
            return
        options = {"auto_refresh": False, "transient": True, "redirect_stdout": False, "redirect_stderr": False}
        with Live(console=self.console, **options) as self._live:  # type: ignore[arg-type]
            yield
        self._live = None

    def alert(self, line: str) -> None:
        self.console.print(line)

    def show(self, progress: Progress) -> None:
        if self._live:
            self._live.update(progress_table(progress, self._spec, max(self.console.height - 12, 3)), refresh=True)
            return
        for variant in progress.variants:
            if variant.state in ("done", "stopped", "failed") and variant.id not in self._ended:
                self._ended.add(variant.id)
                self.console.print(self._ending(variant), soft_wrap=True)
        if self._quiet_for(PLAIN_SECONDS):
            self.console.print(progress.totals(self._spec))

    def _ending(self, variant: VariantProgress) -> str:
        work = f"{count(variant.ended_trials, 'trial')} and {count(len(variant.folds), 'fold')}"
        best = (
            f"; on one fold, its best trial had {self._spec.objective} {variant.best.value:.4g}" if variant.best else ""
        )
        return f"{variant.label}: {state_in_words(variant.state)} after {work}{best}"


def show_findings(plan: Plan, console: Console) -> None:
    for reason, cells in plan.variants.left_out.items():
        console.print(f"Left out {count(len(cells), 'variant')}: {reason}.")
    for (name, transfer), backbone in (
        item for each in (plan, *plan.setups.values()) for item in each.backbones.items()
    ):
        if backbone.enlarged:
            height, width = backbone.enlarged
            console.print(
                f"Images are enlarged to {width} x {height} for {name}"
                + ("." if transfer == "none" else f" ({transfer}).")
            )
    for reason, rows in plan.prepared.findings.dropped.items():
        console.print(f"Left out: {count(rows, 'row')} ({reason})")
    for warning in plan.prepared.findings.warnings:
        console.print(f"Warning: {warning}", style="yellow")
