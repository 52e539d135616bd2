"""The `study` command. Each command imports what it needs, so that --help is instant."""

import errno
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from study.export.options import Options

BAD_INPUT, INCOMPLETE, INTERRUPTED = 2, 1, 130

app = typer.Typer(
    help="Compare image models by how well they predict, and by whether they know when they are wrong.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, **more)


SpecArgument = Annotated[str, typer.Argument(metavar="SPEC", help="A spec file, or a preset's name.")]
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
DataOption = Annotated[Path | None, _option("The folder that the data's paths are relative to.", metavar="DIR")]
MovedOption = Annotated[Path | None, _option("Where the study's data is, if it has moved.", metavar="DIR")]
SetOption = Annotated[
    list[str] | None, _option("Change a key of the spec, as in protocol.trials=5.", "--set", metavar="KEY=VALUE")
]
PluginOption = Annotated[list[Path] | None, _option("A plug-in file that the study used.", metavar="FILE")]


def _console() -> Any:
    from study.terminal.text import make_console

    return make_console()


def _load_plugins(paths: list[Path] | None) -> None:
    """Only files that the user names here are run, never any that a run folder or a model names."""
    if paths:
        from trainables import plugins

        plugins.load(paths)


@app.command()
def init(
    labels: Annotated[Path | None, typer.Argument(metavar="[LABELS]", help="A table, or a folder per class.")] = None,
    images: Annotated[Path | None, _option("The folder or zip of images.", metavar="DIR")] = None,
    out: Annotated[Path, _option("The spec to write.", "--out", "-o", metavar="FILE")] = Path("spec.yaml"),
    image: Annotated[str | None, _option("The column of image ids.", metavar="COLUMN")] = None,
    target: Annotated[
        list[str] | None, _option("A column to predict; repeat it for several.", metavar="COLUMN")
    ] = None,
    task: Annotated[str | None, _option("regression, box or classification.", "--task", metavar="TASK")] = None,
    group: Annotated[str | None, _option("The patient column, or none.", metavar="COLUMN")] = None,
) -> None:
    """Write a commented spec for your own data."""
    from study.starter.guessing import Given, guess
    from study.starter.writing import write_spec

    write_spec(guess(labels, images, Given(image, target or [], task, group)), out, _console())


@app.command()
def presets() -> None:
    """List the built-in specs, and where to get their data."""
    from study.terminal.summaries import show_presets

    show_presets(_console())


@app.command()
def plan(
    spec: SpecArgument,
    data: DataOption = None,
    changes: SetOption = None,
    preview: Annotated[Path | None, _option("Write the images as the model sees them.", metavar="FILE.png")] = None,
    estimate: Annotated[bool, _option("Time a few steps to estimate the cost.")] = True,
) -> None:
    """Check the spec and the data, and list the variants, the shared stages and the expected cost."""
    from search_spaces.loading import load_spec

    loaded, console = load_spec(spec, data, changes or ()), _console()
    from study.plan import make_plan
    from study.terminal.live import Display
    from study.terminal.planning import show_plan

    show_plan(make_plan(loaded, spec, Display(console).decoding), preview, estimate, console)


@app.command()
def run(
    spec: SpecArgument,
    out: Annotated[Path | None, _option("The run folder; runs/NAME by default.", "--out", "-o", metavar="RUN")] = None,
    data: DataOption = None,
    changes: SetOption = None,
    address: Annotated[str | None, _option("Join a Ray cluster: auto, or HOST:PORT.", metavar="ADDR")] = None,
) -> None:
    """Run a study, or resume or extend it."""
    from search_spaces.loading import load_spec

    loaded, console = load_spec(spec, data, changes or ()), _console()
    from study.runner import default_folder, run_study
    from study.terminal.live import Display
    from study.terminal.summaries import report_run

    for stop in (signal.SIGINT, signal.SIGTERM):  # a scheduler's stop is as orderly as Ctrl-C
        signal.signal(stop, signal.default_int_handler)
    folder = out or default_folder(loaded)
    run_study(loaded, spec, folder, address, Display(console))
    if not report_run(folder, console):
        raise typer.Exit(INCOMPLETE)


@app.command()
def status(run: RunArgument) -> None:
    """Show a study's progress and failures, also while it runs."""
    from study.terminal.summaries import show_status

    show_status(run, _console())


@app.command()
def report(
    run: RunArgument,
    include_images: Annotated[bool, _option("Put test images and their ids in the page.", "--include-images")] = False,
    data: MovedOption = None,
    plugin: PluginOption = None,
) -> None:
    """Print the tables, and write RUN/report.html and RUN/tables/."""
    from study.terminal.summaries import report_run

    _load_plugins(plugin)
    report_run(run, _console(), include_images, data)


@app.command()
def dashboard(
    run: RunArgument,
    port: Annotated[int, _option("On 127.0.0.1; 0 takes any free one.", metavar="N")] = 8050,
    data: MovedOption = None,
    plugin: PluginOption = None,
) -> None:
    """Serve the report's page, live and with images."""
    from study.dashboard import Dashboard

    _load_plugins(plugin)
    with Dashboard(run, port, data) as server:
        print(f"The dashboard is at {server.url} (Ctrl-C stops it).", flush=True)
        server.serve_forever()


@app.command()
def evaluate(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="y, mean and std; or y and p_<class>.")],
    out: Annotated[
        Path | None, _option("The report's folder; TABLE-report by default.", "--out", "-o", metavar="DIR")
    ] = None,
    task: Annotated[str | None, _option("box, if the four targets are one.", "--task", metavar="TASK")] = None,
    objective: Annotated[str | None, _option("The metric that picks the winner.", metavar="METRIC")] = None,
    unit: Annotated[str, _option("The target's unit, for the axes.", metavar="TEXT")] = "",
    decimal: Annotated[str | None, _option("The decimal mark, if the table leaves it open.", metavar=".|,")] = None,
) -> None:
    """Analyse the predictions of any other tool."""
    from study.foreign import analyse_table
    from study.terminal.summaries import show_results

    analysis, console = analyse_table(table, task, objective, unit, decimal), _console()
    show_results(analysis, console)
    console.print(f"Report: {analysis.write(out or Path(f'{table.stem}-report'))}", soft_wrap=True)


@app.command()
def export(
    run: RunArgument,
    out: Annotated[Path, _option("The model file to write.", "--out", "-o", metavar="MODEL")],
    variant: Annotated[str | None, _option("A variant's name or id; the winner by default.", metavar="NAME")] = None,
    fold: Annotated[int | None, _option("One fold's model, and not all combined.", metavar="N")] = None,
    level: Annotated[float, _option("Coverage of the intervals or sets.", metavar="P")] = Options.level,
    risk: Annotated[float | None, _option("Largest share of mistakes among accepted cases.", metavar="P")] = None,
    confidence: Annotated[float, _option("Probability that the risk holds.", metavar="P")] = Options.confidence,
    tolerance: Annotated[float | None, _option("An error past this is a mistake.", metavar="X")] = None,
    false_alarms: Annotated[
        float, _option("Share of ordinary images called unfamiliar.", metavar="P")
    ] = Options.false_alarms,
    calibrate: Annotated[Path | None, _option("New labelled data: a table or a spec.", metavar="FILE")] = None,
    data: MovedOption = None,
    plugin: PluginOption = None,
) -> None:
    """Write the winner as one file: a calibrated predictor that refers its doubtful cases."""
    from study.export import exporter

    _load_plugins(plugin)
    options = Options(variant, fold, level, risk, confidence, tolerance, false_alarms, calibrate, data)
    print(exporter.export(run, out, options))
    print(f"Model: {out}")


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `study export`.")],
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Images, folders, zips or tables.")],
    out: Annotated[Path | None, _option("Standard output by default.", "--out", "-o", metavar="OUT.csv")] = None,
    images: Annotated[Path | None, _option("Where a table's images are, if not beside it.", metavar="DIR")] = None,
    plugin: PluginOption = None,
) -> None:
    """Predict new images, with their uncertainty and referrals."""
    from study.export.answers import write_answers

    _load_plugins(plugin)
    print(write_answers(model, inputs, images, out), file=sys.stderr)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="study")
    except SystemExit as exit:
        if exit.code == INTERRUPTED and sys.argv[1:2] == ["run"]:
            print("Interrupted. No finished trial is lost, and the same command resumes.", file=sys.stderr)
        raise
    except Exception as error:
        from search_spaces.errors import InputError
        from study.store import StudyStopped

        if isinstance(error, StudyStopped):
            print(
                f"Stopped: {error}. The run folder is intact; mend that, and the same command resumes.", file=sys.stderr
            )
            sys.exit(INCOMPLETE)
        if not isinstance(error, InputError | OSError):
            raise
        named = isinstance(error, OSError) and error.filename
        print(f"Error: {f'{error.filename}: {error.strerror}.' if named else error}", file=sys.stderr)  # type: ignore[union-attr]
        sys.exit(INCOMPLETE if getattr(error, "errno", None) == errno.ENOSPC else BAD_INPUT)
