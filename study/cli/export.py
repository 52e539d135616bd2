from pathlib import Path
from typing import Annotated

from search_spaces.common.text import printable
from study.cli.options import DeviceOption, MovedOption, PluginOption, RunArgument, load_plugins, option
from study.exporting.options import ExportOptions


def export(
    run: RunArgument,
    out: Annotated[Path | None, option("The model file to write.", "--out", "-o", metavar="MODEL")] = None,
    onnx: Annotated[Path | None, option("Write it as one ONNX graph, for other tools.", metavar="FILE")] = None,
    variant: Annotated[str | None, option("A variant's name or id; the winner by default.", metavar="NAME")] = None,
    fold: Annotated[int | None, option("One fold's model, and not all combined.", metavar="N")] = None,
    level: Annotated[float, option("Coverage of the intervals or sets.", metavar="P")] = ExportOptions.level,
    risk: Annotated[float | None, option("Largest share of mistakes among accepted cases.", metavar="P")] = None,
    refer: Annotated[
        float | None, option("Share of the cases to refer; the card states the risk.", metavar="SHARE")
    ] = None,
    sensitivity: Annotated[float | None, option("Least share of positives called so or referred.", metavar="S")] = None,
    coverage: Annotated[
        str | None, option("For each class (the default), or overall.", metavar="class|overall")
    ] = None,
    confidence: Annotated[
        float, option("Probability that risk and sensitivity hold.", metavar="P")
    ] = ExportOptions.confidence,
    tolerance: Annotated[float | None, option("An error past this is a mistake.", metavar="X")] = None,
    false_alarms: Annotated[
        float, option("Share of ordinary images called unfamiliar.", metavar="P")
    ] = ExportOptions.false_alarms,
    calibrate: Annotated[Path | None, option("New labelled data: a table or a spec.", metavar="FILE")] = None,
    data: MovedOption = None,
    plugin: PluginOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Write the winner as one file: a calibrated predictor that refers its doubtful cases."""
    from analysis.report.text_table import without_escapes
    from study.exporting import exporter

    load_plugins(plugin)
    options = ExportOptions(
        variant=variant,
        fold=fold,
        level=level,
        risk=risk,
        refer=refer,
        sensitivity=sensitivity,
        coverage=coverage,
        confidence=confidence,
        tolerance=tolerance,
        false_alarms=false_alarms,
        calibrate=calibrate,
        data=data,
        device=device,
        onnx=onnx,
    )
    card = without_escapes(exporter.export(run, out, options))
    files = [f"{kind}: {path}" for kind, path in (("Model", out), ("ONNX", onnx)) if path]
    print(printable("\n".join([card, *files])))
