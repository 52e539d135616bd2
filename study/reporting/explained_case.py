"""One test case of a run, explained: by its outlines and doubt if it has a mask, and else by saliency maps."""

import io
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image

from analysis.experiment import Experiment
from search_spaces.common.errors import InputError
from study.data.images.contact import picture_of
from study.exporting.stored_models import read_mixture
from study.serving.saliency import check_can_explain, saliency
from study.serving.saliency_picture import to_png
from study.storage.reader import RunReader
from study.storage.relocation import data_of_run

GAP = 4  # pixels


def explained_case(reader: RunReader, experiment: Experiment, variant: str, position: int, moved: Path | None) -> bytes:
    """By the fold whose prediction the page shows. It runs on the CPU, and leaves any GPU to the study."""
    result = next((result for result in experiment.tested if result.id == variant), None)
    if result is None:
        raise InputError("that variant has no test predictions.")
    overlays = experiment.task.display.case_overlays(next(iter(result.scored("test").values())), position)
    if overlays:
        data = data_of_run(reader.folder, moved, result.axes.get("setup", ""))
        return _side_by_side(picture_of(data.images[reader.test_rows[position]]), overlays)
    tested_in = experiment.tested_in
    fold = min(result.parts("test")) if tested_in is None else int(tested_in[position])
    mixture = read_mixture(reader, result, experiment.variants, [fold], torch.device("cpu"))
    check_can_explain(mixture.config)
    data, row = data_of_run(reader.folder, moved, result.axes.get("setup", "")), reader.test_rows[position]
    maps = saliency(mixture, data.images[row], data.inputs[[row]], result.confidence_function)
    return to_png(data.images[row], maps)


def _side_by_side(image: Image.Image, overlays: Sequence[Image.Image]) -> bytes:
    width, height = overlays[0].size
    sheet, content = Image.new("RGB", (len(overlays) * (width + GAP) - GAP, height), "white"), io.BytesIO()
    for place, overlay in enumerate(overlays):
        sheet.paste(
            Image.alpha_composite(image.resize(overlay.size).convert("RGBA"), overlay), (place * (width + GAP), 0)
        )
    sheet.save(content, "png")
    return content.getvalue()
