"""What `study presets`, `status` and `report` print."""

import textwrap
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from search_spaces.errors import count, some
from search_spaces.loading import load_spec, preset_names
from study.store import AT_REST, Store
from study.terminal.live import progress_table
from study.terminal.text import table

if TYPE_CHECKING:
    from analysis.evaluation import Analysis

_BRIEF = ("rmse", "accuracy", "qp20", "crps", "aurc", "iou", "nll", "auroc", "ece", "coverage90")
_NOTHING_LEARNED = (
    "Even the winner may have learned nothing. Look at the images (`study plan SPEC --preview preview.png`), and try a "
    "new run with more epochs, a smaller batch_size, a larger data.size, or resnet18 with transfer: finetune."
)
_MEANINGS = {
    "qp20": "QP 20% is the RMSE of the surest fifth",
    "crps": "CRPS is the mean error of the whole predicted distribution",
    "aurc": "AURC is the mean error rate as doubtful cases are set aside",
    "nll": "NLL is the negative log likelihood",
    "ece": "ECE is the gap between confidence and accuracy",
}


def show_presets(console: Console) -> None:
    for name in preset_names():
        spec = load_spec(name)
        console.print(f"{name} ({spec.data.task})", style="bold")
        console.print(textwrap.indent(textwrap.fill(spec.description, min(console.width, 100) - 4), "    "))
    console.print("\nRun one with `study run NAME --data DIR`, or build on it with `extends: NAME`.")


def show_status(run: Path, console: Console) -> None:
    store = Store(run)
    manifest, state, running = store.manifest(), store.progress(), store.is_running()
    word = (
        "running" if running else "complete" if state["complete"] else "stopped before its end; `study run` resumes it"
    )
    console.print(f"{manifest['spec']['name']}: {word}")
    if not state["variants"]:
        return
    if not running:
        state |= AT_REST
        for variant in state["variants"]:
            variant["state"] = variant["state"] if variant["state"] in ("done", "failed") else "unfinished"
    console.print(progress_table(state, manifest["fixed"]["protocol.objective"], manifest["spec"]["protocol"]["folds"]))
    for variant in state["variants"]:
        trials = store.trials(variant["search"]) if variant["trials"].get("failed") else []
        for reason, number in Counter(each["reason"] for each in trials if each["state"] == "failed").most_common(5):
            console.print(f"{variant['label']}: {count(number, 'trial')} failed: {reason}", style="red")
        for note in filter(None, [variant["failure"], *variant["warnings"]]):
            console.print(f"{variant['label']}: {note}", style="yellow")


def show_results(analysis: "Analysis", console: Console) -> None:
    from analysis import searches, tables

    evidence = analysis.evidence
    if evidence.tested:
        columns = [name for name in _BRIEF if name in analysis.summary]
        while True:  # a narrow terminal gets fewer columns; the files have all
            printed = tables.results(evidence, analysis.summary, analysis.verdict, columns)
            width = sum(max(map(len, column)) + 2 for column in zip(printed.header, *printed.rows, strict=True))
            if width <= console.width or len(columns) <= 2:
                break
            columns.remove(next(name for name in reversed(columns) if name != evidence.objective))
        console.print()
        console.print(table(printed.header, printed.rows, printed.left))
        meanings = "; ".join(_MEANINGS[name] for name in columns if name in _MEANINGS)
        console.print(printed.caption + f" {meanings}. Lower is better for these." * bool(meanings), style="dim")
    console.print(f"\n{analysis.verdict}\n")
    troubled = defaultdict(list)
    for entry in evidence.entries:
        for note in (*entry.notes, *searches.edge_warnings(entry.trials, evidence.metrics[evidence.objective].sign)):
            troubled[note].append(entry.label)
    for line in [
        *analysis.cautions,
        *(f"{some(labels)}: {note}." for note, labels in troubled.items()),
        *evidence.notes,
    ]:
        console.print(f"Note: {line}", style="yellow")
    winner = next((entry for entry in evidence.entries if entry.id == analysis.verdict.winner), None)
    if winner and any(note.startswith(("no gain", "constant")) for note in winner.notes):
        console.print(_NOTHING_LEARNED, style="yellow")


def report_run(run: Path, console: Console, include_images: bool = False, data: Path | None = None) -> bool:
    """Print the results and write the report. Returns whether the study is complete."""
    from analysis.evaluation import Analysis
    from study.reporting import write_report
    from study.run_reader import RunReader

    reader = RunReader(run)
    analysis = Analysis(reader.evidence())
    page = write_report(reader, analysis, run, include_images, data)
    show_results(analysis, console)
    console.print(f"Report: {page}" + " (it holds test images and their ids)" * include_images, soft_wrap=True)
    return reader.progress["complete"]
