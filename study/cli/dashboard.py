from typing import Annotated

from search_spaces.common.text import printable
from study.cli.options import MovedOption, PluginOption, RunArgument, load_plugins, option


def dashboard(
    run: RunArgument,
    port: Annotated[int, option("On 127.0.0.1; 0 takes any free one.", metavar="N")] = 8050,
    data: MovedOption = None,
    plugin: PluginOption = None,
) -> None:
    """Serve the report's page, live and with images."""
    from study.reporting.dashboard import Dashboard

    load_plugins(plugin)
    with Dashboard(run, port, data) as server:
        print(f"The dashboard is at {server.url} (Ctrl-C stops it).", flush=True)
        status = server.feed.status()
        if status["state"] == "unreadable":
            print(printable(status["text"]), flush=True)
        server.serve_forever()
