from typing import Annotated

from study.cli.options import MovedOption, PluginOption, RunArgument, load_plugins, option


def report(
    run: RunArgument,
    include_images: Annotated[bool, option("Put test images and their ids in the page.", "--include-images")] = False,
    data: MovedOption = None,
    plugin: PluginOption = None,
) -> None:
    """Print the tables, and write RUN/report.html and RUN/tables/."""
    from study.cli.terminal.results import report_run

    load_plugins(plugin)
    report_run(run, include_images, data)
