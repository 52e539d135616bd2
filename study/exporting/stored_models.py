"""A variant's fitted models, from the files of its run."""

from collections.abc import Sequence

import torch

from analysis.experiment import VariantResult
from study.serving.fold_mixture import FoldMixture, rebuilding
from study.storage.reader import RunReader
from trainables.configs import Blend
from trainables.messages import MEMBERS, NETWORK
from trainables.models.fitted import FittedModel


def members_of(
    result: VariantResult, variants: Sequence[VariantResult], folds: Sequence[int]
) -> list[tuple[VariantResult, int]]:
    """The variant and the fold of each of the models of `read_mixture`."""
    by_id = {variant.id: variant for variant in variants}
    return [(by_id[member], fold) for fold in folds for member in result.blend.get(fold, [result.id])]


def read_mixture(
    reader: RunReader,
    result: VariantResult,
    variants: Sequence[VariantResult],
    folds: Sequence[int],
    device: torch.device,
) -> FoldMixture:
    """Those folds of one of the `variants`, which may be their blend."""
    members = members_of(result, variants, folds)
    places = {(member.id, fold): place for place, (member, fold) in enumerate(members)}
    blends = [
        Blend(
            models=[places[member, fold] for member, times in result.blend[fold].items() for _ in range(times)],
            calibration=list(result.calibration.get(fold, ())),
        )
        for fold in folds
        if result.blend
    ]
    return FoldMixture([_read_model(reader, member, fold, device) for member, fold in members], blends)


def _read_model(reader: RunReader, result: VariantResult, fold: int, device: torch.device) -> FittedModel:
    keys = next(variant for variant in reader.progress.variants if variant.id == result.id).folds[fold]
    stages = reader.folder.stages
    config = stages[keys.model].params.fitted(stages[keys.model].constants)
    config.calibration = list(result.calibration.get(fold, ()))
    network = stages.whole_file(keys.network, NETWORK)
    members = stages.whole_file(keys.model, MEMBERS) if config.ensemble else None
    with rebuilding():
        return FittedModel.read(config, network, members, device)
