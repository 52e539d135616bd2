"""The fitted models of one or more folds as one: an equal mixture of their predictions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from analysis.predictions import Floats, Prediction
from search_spaces.common.errors import InputError
from search_spaces.geometry import ArrayInputs
from trainables.configs import FittedConfig
from trainables.data.batches import TensorInputs, as_tensors
from trainables.estimates.base import Estimate
from trainables.models.encoder import Encoder
from trainables.models.fitted import FittedModel
from trainables.models.precision import predicting
from trainables.models.weights import under
from trainables.tasks.base import Task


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


class Mixed(NamedTuple):
    estimate: Estimate
    of_first_fold: Estimate
    features: Tensor  # the first fold's pooled ones in float64, by which unfamiliar images are known


class FoldMixture(nn.Module):
    """An equal mixture of the folds' models.

    It is for one thread at a time, as members and dropout's passes take turns in one network.
    """

    def __init__(self, folds: Sequence[FittedModel]) -> None:
        super().__init__()
        self.folds: Any = nn.ModuleList(folds)
        self.config = folds[0].network.config
        self.eval()

    @classmethod
    def load(cls, configs: Sequence[FittedConfig], tensors: Mapping[str, Tensor], device: torch.device) -> Self:
        with rebuilding():
            folds = [FittedModel.load(config, under(f"{n}/", tensors), device) for n, config in enumerate(configs)]
        return cls(folds)

    def tensors(self) -> dict[str, Tensor]:
        return {f"{n}/{name}": tensor for n, fold in enumerate(self.folds) for name, tensor in fold.tensors().items()}

    @property
    def task(self) -> Task:
        return self.folds[0].task

    @property
    def encoder(self) -> Encoder:
        """The first fold's."""
        return self.folds[0].network.encoder

    def features(self, examples: Tensor) -> Tensor:
        """`Mixed.features` alone."""
        pooled = self.encoder(examples.to(self.encoder.mean.device))
        return self.encoder.averaged(pooled).double().to(examples.device)

    def forward(self, examples: Tensor, inputs: TensorInputs) -> Mixed:
        """The results are on the device of the arguments, wherever the networks are."""
        home, device = examples.device, self.encoder.mean.device
        examples, inputs = examples.to(device), inputs.map(lambda part: part.to(device))
        first, *others = self.folds
        of_first_fold, pooled = first(examples, inputs)
        shared = pooled if self.encoder.frozen else None
        by_fold = [of_first_fold, *(fold(examples, inputs, shared)[0] for fold in others)]
        estimate = self.task.estimate_type.mixed(by_fold) if others else of_first_fold
        return Mixed(estimate.to(home), of_first_fold.to(home), self.encoder.averaged(pooled).double().to(home))

    @predicting()
    def predict(self, examples: NDArray[Any], inputs: ArrayInputs) -> tuple[Prediction, Floats]:
        """The prediction of one batch of arrays, and its features."""
        mixed = self(torch.tensor(examples), as_tensors(inputs))
        return mixed.estimate.to_prediction(), mixed.features.numpy()

    def portable(self) -> "FoldMixture":
        """A copy on the CPU, without the operations that ONNX lacks."""
        copy = self.load([fold.config for fold in self.folds], self.tensors(), torch.device("cpu"))
        for fold in copy.folds:
            fold.network.output.freeze()
            fold.members = fold.members.clone()
            if copy.encoder.frozen:
                fold.network.encoder = copy.encoder
        return copy
