"""Which changed copies of an image join its prediction."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from trainables.data.batches import Batches
from trainables.models.precision import predicting
from trainables.models.tta import COPIES, copy_of
from trainables.training.fit import Fit


@predicting()
def choose_tta(fit: Fit) -> Batches:
    """Keeps each copy that lowers the validation NLL, of those that training has shown the network.

    Returns the validation rows, as the features that it then has for them if it has made those.
    """
    network, validation, augment = fit.module, fit.fold.validation, fit.fold.augment
    shown = {"shifted": bool(augment.shift) or augment.crop < 1, "mirrored": augment.flip}
    if network.tta is None or not any(shown.values()):
        return validation

    def features(change: Callable[[Tensor], Tensor]) -> Tensor:
        return torch.cat([network.encoder(change(images)) for images, _ in validation.in_order()])

    def averaged(copies: list[Tensor]) -> Batches:
        mean = torch.stack(copies).mean(0).cpu().numpy()
        return Batches(replace(validation.rows, images=mean, index=np.arange(len(mean))), validation.device)

    kept = [features(lambda images: images)]
    for name in filter(shown.get, COPIES):
        more = [*kept, features(partial(copy_of, name=name))]
        if fit.scores(averaged(more))[1] < fit.scores(averaged(kept))[1]:
            kept = more
            network.tta.kept.append(name)
    return averaged(kept)
