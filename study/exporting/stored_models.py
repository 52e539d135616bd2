"""A variant's fitted models, from the files of its run."""

import torch

from analysis.experiment import VariantResult
from study.serving.fold_mixture import rebuilding
from study.storage.reader import RunReader
from trainables.messages import MEMBERS, NETWORK
from trainables.models.fitted import FittedModel


def read_fold(reader: RunReader, result: VariantResult, fold: int, device: torch.device) -> FittedModel:
    keys = next(variant for variant in reader.progress.variants if variant.id == result.id).folds[fold]
    stages = reader.folder.stages
    config = stages[keys.model].params.fitted(stages[keys.model].constants)
    config.calibration = list(result.calibration.get(fold, ()))
    network = stages.whole_file(keys.network, NETWORK)
    members = stages.whole_file(keys.model, MEMBERS) if config.ensemble else None
    with rebuilding():
        return FittedModel.read(config, network, members, device)
