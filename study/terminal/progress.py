"""A study's progress as a table."""

from rich.console import Group
from rich.text import Text

from analysis.records import state_in_words
from search_spaces.schema import Spec
from study.storage.records import Progress
from study.terminal.text import table

MOST_STAGES = 4
_URGENCY = {"failed": 0, "searching": 1, "fitting": 1, "waiting": 2, "done": 3, "stopped": 3}


def progress_table(progress: Progress, spec: Spec, most: int | None = None, stopped: bool = False) -> Group:
    shown = {variant.id for variant in sorted(progress.variants, key=lambda variant: _URGENCY[variant.state])[:most]}
    rows = [
        [
            variant.label,
            state_in_words(variant.state, at_rest=stopped),
            f"{variant.ended_trials}/{variant.budget}",
            str(variant.trials.get("pruned", "")),
            str(variant.trials.get("failed", "")),
            f"{len(variant.folds)}/{variant.folds_due(spec)}",
            f"{variant.best.value:.4g}" if variant.best else "",
        ]
        for variant in progress.variants
        if variant.id in shown
    ]
    header = ["Variant", "State", "Trials", "Pruned", "Failed", "Folds", f"Best {spec.objective} of its search"]
    hidden = len(progress.variants) - len(shown)
    lines = [f"and {hidden} more variants"] if hidden else []
    lines += [f"  {stage.share:4.0%}  {stage.label}" for stage in progress.running[:MOST_STAGES]]
    if len(progress.running) > MOST_STAGES:
        lines.append(f"        and {len(progress.running) - MOST_STAGES} more")
    if progress.waiting_for:
        lines.append(f"  waiting for {progress.waiting_for}")
    elif progress.starting:
        lines.append("  starting Ray and its workers")
    return Group(table(header, rows, left=2), *map(Text, [*lines, progress.totals(spec)]))
