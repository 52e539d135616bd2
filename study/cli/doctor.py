import typer

from study.cli.options import AddressOption
from study.terminal.text import make_console


def doctor(address: AddressOption = None) -> None:
    """Check that this machine, or a cluster, can run a study, and say what to mend."""
    from study.cluster.doctor import examine

    console, problems = make_console(), 0
    for level, text in examine(address):
        console.print(f"{level:<5} {text}", style={"mend": "red", "note": "yellow"}.get(level), soft_wrap=True)
        problems += level == "mend"
    console.print(f"{problems} to mend." if problems else "Nothing to mend.")
    if problems:
        raise typer.Exit(1)
