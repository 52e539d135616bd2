from pathlib import Path
from typing import Annotated

from study.cli.options import DataOption, SetOption, SpecArgument, option


def plan(
    spec: SpecArgument,
    data: DataOption = None,
    changes: SetOption = None,
    preview: Annotated[Path | None, option("Write the images as the model sees them.", metavar="FILE.png")] = None,
    estimate: Annotated[bool, option("Time a few steps to estimate the cost.")] = True,
) -> None:
    """Check the spec and the data, and list the variants, the shared stages and the expected cost."""
    from search_spaces.loading import load_spec

    loaded = load_spec(spec, data, changes or ())  # a bad spec is refused before torch is imported
    from study.planning.plan import make_plan
    from study.terminal.live import LiveView
    from study.terminal.planning import show_plan

    display = LiveView()
    show_plan(make_plan(loaded, spec, display.decoding), preview, estimate, display.console)
