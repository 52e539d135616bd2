"""A running study: a live table on a terminal, and plain lines when piped."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from search_spaces.errors import count
from study.store import Json
from study.terminal.text import duration, table

if TYPE_CHECKING:
    from study.plan import Plan

PLAIN_SECONDS = 60  # between summaries when piped
_URGENCY = {"failed": 0, "searching": 1, "fitting": 1, "waiting": 2, "done": 3}


def ended_trials(variant: Json) -> int:
    return sum(number for state, number in variant["trials"].items() if state != "running")


def headline(state: Json, folds: int) -> str:
    variants, left = state["variants"], state.get("seconds_left")
    return (
        f"{sum(map(ended_trials, variants))}/{sum(each['budget'] for each in variants)} trials, "
        f"{sum(len(each['folds']) for each in variants)}/{folds * len(variants)} folds, "
        f"{duration(state['seconds'])}" + (f" so far, about {duration(left)} left" if left else "")
    )


def progress_table(state: Json, objective: str, folds: int, most: int | None = None) -> Group:
    variants = state["variants"]
    shown = {each["id"] for each in sorted(variants, key=lambda each: _URGENCY.get(each["state"], 1))[:most]}
    rows = [
        [
            each["label"],
            each["state"],
            f"{ended_trials(each)}/{each['budget']}",
            *(str(each["trials"].get(kind) or "") for kind in ("pruned", "failed")),
            f"{len(each['folds'])}/{folds}",
            f"{each['best']['value']:.4g}" if each["best"] else "",
        ]
        for each in variants
        if each["id"] in shown
    ]
    header = ["Variant", "State", "Trials", "Pruned", "Failed", "Folds", f"Best {objective} on fold 0"]
    lines = [f"and {len(variants) - len(shown)} more variants"] * (len(shown) < len(variants))
    lines += [f"  {work['share']:4.0%}  {work['label']}" for work in state["running"][:4]]
    lines += ["  starting Ray and its workers"] * bool(state.get("starting"))
    lines += [f"        and {len(state['running']) - 4} more"] * (len(state["running"]) > 4)
    return Group(table(header, rows, left=2), *map(Text, [*lines, headline(state, folds)]))


class Display:
    def __init__(self, console: Console) -> None:
        self.console = console
        self._live: Live | None = None
        self._objective, self._folds = "", 1
        self._spoke = time.monotonic()

    def _quiet_for(self, seconds: float) -> bool:
        if due := time.monotonic() - self._spoke > seconds:
            self._spoke = time.monotonic()
        return due

    def decoding(self, done: int, total: int) -> None:
        line = f"Decoding images: {done:,} of {total:,}"
        if self.console.is_terminal and (done == total or self._quiet_for(0.1)):
            self.console.file.write("\r\x1b[K" + line * (done < total))
            self.console.file.flush()
        elif not self.console.is_terminal and self._quiet_for(15):
            self.console.print(line)

    @contextmanager
    def live(self, plan: "Plan", out: Path) -> Iterator[None]:
        spec, data = plan.spec, plan.prepared.data
        self._objective, self._folds = spec.objective, spec.protocol.folds
        self.console.print(
            f"{spec.name}: {count(len(data), 'image')}, {count(len(plan.variants.kept), 'variant')}, up to "
            f"{count(spec.protocol.trials, 'trial')} each, {count(self._folds, 'fold')}. Run folder: {out}"
        )
        for reason, cells in plan.variants.left_out.items():
            self.console.print(f"Left out {count(len(cells), 'variant')}: {reason}.")
        for warning in plan.prepared.findings.warnings:
            self.console.print(f"Warning: {warning}", style="yellow")
        if not self.console.is_terminal:
            yield
            return
        options = {"auto_refresh": False, "transient": True, "redirect_stdout": False, "redirect_stderr": False}
        with Live(console=self.console, **options) as self._live:  # type: ignore[arg-type]
            yield

    def say(self, line: str) -> None:
        """The table shows ordinary progress, so a terminal gets only the lines about trouble."""
        if not self._live or any(word in line for word in ("failed:", "run again", "time limit", "waiting for")):
            self.console.print(line)

    def show(self, state: Json) -> None:
        if self._live:
            most = max(self.console.height - 12, 3)
            self._live.update(progress_table(state, self._objective, self._folds, most), refresh=True)
        elif self._quiet_for(PLAIN_SECONDS):
            self.console.print(headline(state, self._folds))
