"""The saliency maps of one test case of a run."""

from pathlib import Path

import torch

from analysis.experiment import Experiment
from search_spaces.common.errors import InputError
from study.exporting.stored_models import read_mixture
from study.serving.saliency import check_can_explain, saliency
from study.serving.saliency_picture import to_png
from study.storage.reader import RunReader
from study.storage.relocation import data_of_run


def explained_case(reader: RunReader, experiment: Experiment, variant: str, position: int, moved: Path | None) -> bytes:
    """By the fold whose prediction the page shows. It runs on the CPU, and leaves any GPU to the study."""
    result = next((result for result in experiment.tested if result.id == variant), None)
    if result is None:
        raise InputError("that variant has no test predictions.")
    tested_in = experiment.tested_in
    fold = min(result.parts("test")) if tested_in is None else int(tested_in[position])
    mixture = read_mixture(reader, result, experiment.variants, [fold], torch.device("cpu"))
    check_can_explain(mixture.config)
    data, row = data_of_run(reader.folder, moved, result.axes.get("setup", "")), reader.test_rows[position]
    maps = saliency(mixture, data.images[row], data.inputs[[row]], result.confidence_function)
    return to_png(data.images[row], maps)
