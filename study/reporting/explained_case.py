"""One test case of a run, explained: by its outlines and doubt if it has a mask, and else by saliency maps."""

import io
from collections.abc import Callable, Sequence
from functools import partial

import torch
from PIL import Image, ImageOps

from analysis.experiment import Experiment
from analysis.predictions import FindingsPrediction
from search_spaces.common.errors import InputError
from study.data.dataset import Dataset
from study.data.images.contact import slice_picture
from study.exporting.stored_models import read_mixture
from study.reporting.held_out_images import HeldOutImages
from study.serving.saliency import check_can_explain, saliency
from study.serving.saliency_picture import to_png

GAP, SLICE_SIDE = 4, 256  # pixels
MOST_SLICES = 120  # as browsers draw no picture of over 32,767 pixels


def explained_case(
    images: HeldOutImages,
    experiment: Experiment,
    variant: str,
    position: int,
    finding: int | None,
    before_batch: Callable[[], None],
) -> bytes:
    """By the fold whose prediction the page shows. It runs on the CPU, and leaves any GPU to the study."""
    reader, names = images.reader, experiment.task.names
    result = next((result for result in experiment.tested if result.id == variant), None)
    if result is None:
        raise InputError("that variant has no test predictions.")
    if finding is not None and (experiment.task.prediction_type is not FindingsPrediction or finding >= len(names)):
        raise InputError("there is no such finding.")
    data, row = images.data(result.axes.get("setup", "")), reader.test_rows[position]
    if reader.spec.data.masks:
        draw = partial(experiment.task.display.case_overlays, next(iter(result.scored("test").values())), position)
        return _with_overlays(data, row, draw)
    tested_in = experiment.tested_in
    fold = min(result.parts("test")) if tested_in is None else int(tested_in[position])
    mixture = read_mixture(reader, result, experiment.variants, [fold], torch.device("cpu"))
    check_can_explain(mixture.config)
    maps = saliency(mixture, data.images[row], data.inputs[[row]], result.confidence_function, finding, before_batch)
    return to_png(data.images[row], maps, data.geometry, names)


def _with_overlays(data: Dataset, row: int, draw: Callable[..., Sequence[Image.Image]]) -> bytes:
    """The outlines beside the doubt. A scan gets such a pair of squares for each slice, one below the other."""
    if data.geometry.is_scan:
        scan = data.images[row]
        slices = min(scan.shape[1], MOST_SLICES)
        depths = [(level + 0.5) / slices for level in range(slices)]
        images, overlays = [slice_picture(scan, depth, data.geometry) for depth in depths], draw(depths)
        cell, gap = (SLICE_SIDE, SLICE_SIDE), 0
    else:
        images, overlays = [data.picture(row)], draw()
        cell, gap = overlays[0].size, GAP
    sheet, content = Image.new("RGB", (2 * cell[0] + gap, len(images) * cell[1]), "white"), io.BytesIO()
    for place, overlay in enumerate(overlays):
        image = ImageOps.contain(images[place // 2], cell).convert("RGBA")
        panel = ImageOps.pad(Image.alpha_composite(image, overlay.resize(image.size)), cell, color="black")
        sheet.paste(panel, (place % 2 * (cell[0] + gap), place // 2 * cell[1]))
    sheet.save(content, "png")
    return content.getvalue()
