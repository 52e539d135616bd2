import textwrap

from study.terminal.text import make_console


def presets() -> None:
    """List the built-in specs, and where to get their data."""
    from search_spaces.loading import load_spec, preset_names

    console = make_console()
    for name in preset_names():
        spec = load_spec(name)
        console.print(f"{name} ({spec.data.task})", style="bold")
        console.print(textwrap.indent(textwrap.fill(spec.description, min(console.width, 100) - 4), "    "))
    console.print("\nRun one with `study run NAME --data DIR`, or build on it with `extends: NAME`.")
