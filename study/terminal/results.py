"""A comparison's table, verdict and notes in the terminal."""

import shlex
from collections import defaultdict
from pathlib import Path

from rich.console import Console

from analysis.comparison.comparison import Comparison
from analysis.comparison.summary import shown_columns
from analysis.formats import duration
from analysis.report import method_tables, paper_tables, shift, tables
from analysis.report.searches import edge_warnings
from analysis.report.writing import kept_file_text
from search_spaces.common.errors import some
from study.reporting.report import write_run_report
from study.storage.reader import RunReader
from study.terminal.text import make_console, table

_BRIEF = (
    "dice",
    "dice_after_referral",
    "hd95",
    "rmse",
    "mae",
    "accuracy",
    "roc_auc",
    "sensitivity",
    "specificity",
    "kappa",
    "qp20",
    "crps",
    "aurc",
    "iou",
    "ood_auroc",
    "nll",
    "ece",
    "r2",
    "coverage90",
)
FULL_USE = 0.8  # of a time limit
_NOTHING_LEARNED = (
    "Even the winner may have learned nothing. Look at the images (`study plan SPEC --preview preview.png`), and try a "
    "new run with more epochs, a smaller batch_size, a larger data.size, or convnext_atto with transfer: finetune."
)


def _show_scores(comparison: Comparison, console: Console) -> None:
    columns = shown_columns(comparison.experiment, comparison.summary)
    always = (comparison.experiment.objective, comparison.experiment.headline, "mae")
    by_class = [name for name in comparison.experiment.task.prominent if "[" in name]
    names = [
        name
        for name in dict.fromkeys((*_BRIEF[: _BRIEF.index("sensitivity")], *by_class, *_BRIEF, *always))
        if name in columns
    ]
    while True:  # a narrow terminal gets fewer columns; the files have all
        text = tables.results(comparison, names)
        width = sum(max(map(len, column)) + 2 for column in zip(text.header, *text.rows, strict=True))
        if width <= console.width or set(names) <= set(always):
            break
        names.remove(next(name for name in reversed(names) if name not in always))
    console.print()
    console.print(table(text.header, text.rows, text.left))
    meanings = [
        f"{column.label} ({'lower' if column.sign > 0 else 'higher'} is better) is {column.meaning}."
        for column in map(columns.__getitem__, names)
        if column.meaning
    ]
    console.print(" ".join([text.caption, *meanings]), style="dim")
    against = method_tables.against_reference(comparison)
    if against:
        console.print()
        console.print(table(against.header[:3], [row[:3] for row in against.rows], 1))
        console.print(against.caption, style="dim")
    final = comparison.final()
    points = final and paper_tables.operating(final.comparison, final.result, ("sensitivity", "specificity"))
    if points:
        kept = [0, 1, 4, 5]
        console.print()
        console.print(
            table(
                [points.header[column] for column in kept], [[row[column] for column in kept] for row in points.rows], 1
            )
        )
        console.print(points.caption, style="dim")


def _show_other_data(comparison: Comparison, console: Console) -> None:
    made = (shift.winner_without_copies, shift.winner_by_set, shift.winner_degraded)
    for text in filter(None, (make(comparison) for make in made)):
        console.print(table(text.header, text.rows, text.left))
        console.print(text.caption, "", sep="\n", style="dim")
    for sentences in comparison.shift.sentences:
        console.print(sentences, "", sep="\n")


def show_results(comparison: Comparison, console: Console) -> None:
    experiment = comparison.experiment
    if experiment.tested:
        _show_scores(comparison, console)
    console.print("", *comparison.verdict.sentences, "", sep="\n")
    _show_other_data(comparison, console)
    troubled = defaultdict(list)
    for result in experiment.variants:
        for note in (*comparison.notes_of(result), *edge_warnings(result.trials, experiment.sign)):
            troubled[note].append(result.label)
    for line in (
        *comparison.cautions,
        *(f"{some(labels)}: {note}." for note, labels in troubled.items()),
        *experiment.notes,
    ):
        console.print(f"Note: {line}", style="yellow")
    if comparison.winner_learned_nothing:
        console.print(_NOTHING_LEARNED, style="yellow")


def _show_unused_time(reader: RunReader, console: Console) -> None:
    limit, progress = reader.spec.protocol.time_limit, reader.progress
    stages = [reader.folder.stages[keys.network] for variant in progress.variants for keys in variant.folds.values()]
    was_short_of_time = progress.budget < reader.spec.protocol.trials or any(
        stage.history and stage.history.out_of_time for stage in stages
    )
    if limit and progress.seconds < FULL_USE * limit and not was_short_of_time:
        console.print(
            f"The study needed less than its {duration(limit)}: every fit had all its epochs and every search all its "
            "trials, so more time would gain it nothing."
        )


def report_run(
    run: Path,
    include_images: bool = False,
    data: Path | None = None,
    only_other_data: bool = False,
    out: Path | None = None,
    reference: str | None = None,
    figures: bool = False,
) -> bool:
    """Print the results and write the report, in the run folder or in `out`. Returns whether the study is complete."""
    reader, console = RunReader(run), make_console()
    experiment = reader.experiment()
    comparison = Comparison(experiment.against(reference, "--reference") if reference else experiment)
    kept: list[Path] = []
    page = write_run_report(reader, comparison, out or run, include_images, data, kept.append, figures)
    if only_other_data:
        console.print()
        _show_other_data(comparison, console)
        for note in (note for record in reader.set_records for note in record.notes):
            console.print(f"Note: {note}", style="yellow")
    else:
        show_results(comparison, console)
    if comparison.winner and reader.progress.complete and not (only_other_data or out):
        _show_unused_time(reader, console)
        console.print(
            f"Next: `study export {shlex.quote(str(run))} -o MODEL` makes a model of {comparison.winner.label}.",
            soft_wrap=True,
        )
    for path in kept:
        console.print(f"Note: {kept_file_text(path)}.", style="yellow", soft_wrap=True)
    if data and not include_images:
        console.print("Note: --data has no effect without --include-images: only images need the data.", style="yellow")
    if comparison.winner and not only_other_data:
        drawn = " and figures/" if figures else "; `study report` adds figures/"
        console.print(f"For a paper: {page.with_name('methods.md')}, checklist.md, tables/{drawn}", soft_wrap=True)
    console.print(
        f"Report: {page} (it holds test images and their ids)" if include_images else f"Report: {page}", soft_wrap=True
    )
    return reader.progress.complete
