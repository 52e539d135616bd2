"""The fitted models of one or more folds as one: an equal mixture of their predictions."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from analysis.predictions import Floats, Prediction
from search_spaces.common.errors import InputError
from trainables.configs import FittedConfig
from trainables.models.fitted import FittedModel
from trainables.models.precision import predicting
from trainables.models.weights import under
from trainables.tasks.base import to_numpy


@contextmanager
def rebuilding() -> Iterator[None]:
    """Around the loading of models: it leaves torch's random state alone, and explains an unknown method."""
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except torch.OutOfMemoryError:
        raise InputError("the GPU has too little free memory for the model. Give --device cpu.") from None
    except (KeyError, RuntimeError) as error:
        raise InputError(
            f"the model uses a method that is not built in, or that has changed ({str(error)[:200]}). Give its file "
            "with --plugin, or run the code that registers it first."
        ) from None


class FoldMixture:
    def __init__(self, folds: Sequence[FittedModel]) -> None:
        self.folds, self.device = folds, folds[0].network.input_mean.device
        self.lock = threading.Lock()  # members and dropout's passes take turns in one network

    @classmethod
    def load(cls, configs: Sequence[FittedConfig], tensors: Mapping[str, Tensor], device: torch.device) -> Self:
        with rebuilding():
            return cls([FittedModel.load(each, under(f"{n}/", tensors), device) for n, each in enumerate(configs)])

    def tensors(self) -> dict[str, Tensor]:
        return {f"{n}/{name}": each for n, fold in enumerate(self.folds) for name, each in fold.tensors().items()}

    @predicting()
    def features(self, images: Tensor) -> Tensor:
        """The first fold's pooled features, by which unfamiliar images are known."""
        encoder = self.folds[0].network.encoder
        return encoder.averaged(encoder(images.to(self.device))).double().cpu()

    def predict(self, images: NDArray[Any], inputs: NDArray[np.float32]) -> tuple[Prediction, Floats]:
        """The prediction of one batch, and its `features`."""
        by_fold, features = self.predict_by_fold(images, inputs)
        return self.mix(by_fold), features

    def predict_by_fold(self, images: NDArray[Any], inputs: NDArray[np.float32]) -> tuple[Sequence[Prediction], Floats]:
        pixels, extra = (torch.tensor(each, device=self.device) for each in (images, inputs))
        with self.lock:
            first, pooled = self.folds[0].predict_images(pixels, extra)
            shared = pooled if self.folds[0].network.encoder.frozen else None
            others = [fold.predict_images(pixels, extra, shared)[0] for fold in self.folds[1:]]
        return [first, *others], to_numpy(self.folds[0].network.encoder.averaged(pooled))

    def mix(self, by_fold: Sequence[Prediction]) -> Prediction:
        return self.folds[0].task.mix(by_fold) if len(by_fold) > 1 else by_fold[0]
