from pathlib import Path
from typing import Annotated

from study.cli.options import MovedOption, PluginOption, RunOrMirror, load_plugins, option


def report(
    run: RunOrMirror,
    include_images: Annotated[bool, option("Put test images and their ids in the page.", "--include-images")] = False,
    reference: Annotated[str | None, option("Compare every other variant with this one.", metavar="NAME")] = None,
    data: MovedOption = None,
    plugin: PluginOption = None,
) -> None:
    """Print the tables, and write the report, tables, figures and methods into RUN, or a mirror's NAME-report/."""
    from analysis.formats import file_stem
    from study.storage.mirror import readable
    from study.storage.remote import is_url
    from study.terminal.results import report_run

    load_plugins(plugin)
    out = Path(f"{file_stem(run.rstrip('/').rpartition('/')[2])}-report") if is_url(run) else None
    with readable(run, predictions=True) as path:
        report_run(path, include_images, data, out=out, reference=reference, figures=True)
