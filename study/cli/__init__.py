"""The `study` command. Each command imports what it needs when it is called, so that --help is instant."""

import atexit
import errno
import gc
import sys

import typer

from search_spaces.common.errors import InputError, StudyStopped
from search_spaces.common.text import printable
from study.cli import (
    cache,
    compare,
    dashboard,
    doctor,
    evaluate,
    export,
    init,
    plan,
    predict,
    presets,
    report,
    run,
    status,
    submit,
    test,
)

BAD_INPUT, INTERRUPTED = 2, 130

app = typer.Typer(
    help="Compare image models by how well they predict, and by whether they know when they are wrong.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    init.init,
    presets.presets,
    plan.plan,
    run.run,
    submit.submit,
    status.status,
    test.test,
    report.report,
    compare.compare,
    dashboard.dashboard,
    evaluate.evaluate,
    export.export,
    predict.predict,
    cache.cache,
    doctor.doctor,
):
    app.command()(command)


def main() -> None:
    # Python would search the libraries' millions of objects for garbage as they load and at exit, for seconds.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="study")
    except SystemExit as exit:
        if exit.code == INTERRUPTED and sys.argv[1:2] == ["run"]:
            print("Interrupted. No finished trial is lost, and the same command resumes.", file=sys.stderr)
        raise
    except StudyStopped as error:
        resumes = " No finished trial is lost, and the same command resumes." if sys.argv[1:2] == ["run"] else ""
        _exit(f"Stopped: {error}.{resumes}", run.INCOMPLETE)
    except InputError as error:
        _exit(f"Error: {error}", BAD_INPUT)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}." if error.filename else error
        _exit(f"Error: {cause}", run.INCOMPLETE if error.errno in (errno.ENOSPC, errno.EDQUOT) else BAD_INPUT)


def _exit(message: str, code: int) -> None:
    print(printable(message), file=sys.stderr)
    sys.exit(code)
