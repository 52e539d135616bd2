"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, **more)


SpecArgument = Annotated[str, typer.Argument(metavar="SPEC", help="A spec file, or a preset's name.")]
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
RunOrMirror = Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or the URL of its mirror.")]
DeviceOption = Annotated[str, option("auto, cpu, cuda or cuda:N.", "--device", metavar="DEVICE")]
DataOption = Annotated[Path | None, option("The folder that the data's paths are relative to.", metavar="DIR")]
MovedOption = Annotated[Path | None, option("Where the study's data is, if it has moved.", metavar="DIR")]
SetOption = Annotated[
    list[str] | None, option("Change a key of the spec, as in protocol.trials=5.", "--set", metavar="KEY=VALUE")
]
OutOption = Annotated[Path | None, option("The run folder; runs/NAME by default.", "--out", "-o", metavar="RUN")]
MirrorOption = Annotated[
    str | None, option("Keep a copy at s3://..., or in a folder, and resume from it.", metavar="URL")
]
RedoOption = Annotated[
    list[str] | None, option("Train this method again, with what builds on it, and keep the rest.", metavar="NAME")
]
TrackOption = Annotated[
    list[str] | None, option("Log each trial, inside the run folder.", metavar="tensorboard|mlflow")
]
AddressOption = Annotated[str | None, option("Join a Ray cluster: auto, or HOST:PORT.", metavar="ADDR")]
PluginOption = Annotated[list[Path] | None, option("A plug-in file that the study used.", metavar="FILE")]
MasksOption = Annotated[
    list[Path] | None,
    option("The true masks: a folder, a zip or a COCO file. Repeat it for each reader.", metavar="DIR"),
]


def load_plugins(paths: list[Path] | None) -> None:
    """Only files that the user names here are run, never any that a run folder or a model names."""
    if paths:
        from trainables.extension import plugins

        plugins.load(paths)
