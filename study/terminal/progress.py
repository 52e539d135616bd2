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
    shown = {each.id for each in sorted(progress.variants, key=lambda each: _URGENCY[each.state])[:most]}
    rows = [
        [
            each.label,
            state_in_words(each.state, at_rest=stopped),
            f"{each.ended_trials}/{each.budget}",
            str(each.trials.get("pruned", "")),
            str(each.trials.get("failed", "")),
            f"{len(each.folds)}/{each.folds_due(spec)}",
            f"{each.best.value:.4g}" if each.best else "",
        ]
        for each in progress.variants
        if each.id in shown
    ]
    header = ["Variant", "State", "Trials", "Pruned", "Failed", "Folds", f"Best {spec.objective} of its search"]
    lines = [f"and {hidden} more variants"] if (hidden := len(progress.variants) - len(shown)) else []
    lines += [f"  {stage.share:4.0%}  {stage.label}" for stage in progress.running[:MOST_STAGES]]
    if len(progress.running) > MOST_STAGES:
        lines.append(f"        and {len(progress.running) - MOST_STAGES} more")
    if progress.waiting_for:
        lines.append(f"  waiting for {progress.waiting_for}")
    elif progress.starting:
        lines.append("  starting Ray and its workers")
    return Group(table(header, rows, left=2), *map(Text, [*lines, progress.totals(spec)]))
