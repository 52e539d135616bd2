"""The fitted models of one or more folds as one: an equal mixture of their predictions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from analysis.predictions import Floats, Prediction
from search_spaces.common.errors import InputError
from search_spaces.geometry import ArrayInputs, Inputs
from trainables.configs import Blend, FittedConfig
from trainables.data.batches import TensorInputs, as_tensors
from trainables.estimates.base import Estimate
from trainables.models.encoder import Encoder
from trainables.models.fitted import FittedModel, encoding_sources, of_each_model
from trainables.models.precision import predicting
from trainables.models.weights import prefixed, under
from trainables.models.windows import over_windows
from trainables.tasks.base import Task

ENCODER, ENCODER_OF = "network/encoder.", "encoder_of"  # in the names of a model's tensors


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
    features: Tensor  # the first model's pooled ones in float64, by which unfamiliar images are known


class FoldMixture(nn.Module):
    """An equal mixture of the folds. A fold is one model, or with `blends`, a mixture of some of them.

    Models that encode images alike share one encoder, which sees each image once. It is for one thread at a time, as
    members and dropout's passes take turns in one network.
    """

    def __init__(self, models: Sequence[FittedModel], blends: Sequence[Blend] = ()) -> None:
        super().__init__()
        self.models: Any = nn.ModuleList(models)
        self.blends, self.config = list(blends), models[0].network.config
        self.encoded_by = encoding_sources(models)
        for place in self._borrowers():
            models[place].network.encoder = models[self.encoded_by[place]].network.encoder
        self.eval()

    def _borrowers(self) -> list[int]:
        """The models that need no encoder of their own."""
        places = enumerate(self.encoded_by)
        return [place for place, source in places if source != place and not self.models[place].varies_encoder]

    @classmethod
    def load(
        cls,
        configs: Sequence[FittedConfig],
        tensors: Mapping[str, Tensor],
        device: torch.device,
        blends: Sequence[Blend] = (),
    ) -> Self:
        models = []
        with rebuilding():
            for place, config in enumerate(configs):
                own = under(f"{place}/", tensors)
                if ENCODER_OF in own:
                    own |= prefixed(ENCODER, under(f"{int(own[ENCODER_OF])}/{ENCODER}", tensors))
                models.append(FittedModel.load(config, own, device))
        return cls(models, blends)

    def tensors(self) -> dict[str, Tensor]:
        """A shared encoder is there once."""
        tensors, borrowers = dict[str, Tensor](), self._borrowers()
        for place, model in enumerate(self.models):
            own = model.tensors()
            if place in borrowers:
                own = {name: tensor for name, tensor in own.items() if not name.startswith(ENCODER)}
                own[ENCODER_OF] = torch.tensor(self.encoded_by[place])
            tensors |= prefixed(f"{place}/", own)
        return tensors

    @property
    def task(self) -> Task:
        return self.models[0].task

    @property
    def encoder(self) -> Encoder:
        """The first model's."""
        return self.models[0].network.encoder

    @property
    def device(self) -> torch.device:
        return self.encoder.mean.device

    def features(self, examples: Tensor) -> Tensor:
        """`Mixed.features` alone."""
        network, home = self.models[0].network, examples.device
        if self.config.geometry.patching:
            unknown = as_tensors(Inputs.unknown(len(examples), 0, self.config.geometry))
            return FoldMixture(self.models[:1])(examples, unknown).features
        return network.described(network.encoded(examples.to(self.device))).double().to(home)

    def forward(self, examples: Tensor, inputs: TensorInputs) -> Mixed:
        """The results are on the device of the arguments, wherever the networks are.

        The folds are mixed in each window of a scan, and its features are the mean of the windows'.
        """
        home, device = examples.device, self.device
        inputs, features = inputs.map(lambda part: part.to(device)), list[Tensor]()

        def predict(batch: Tensor) -> list[Estimate]:
            by_model, encoded = of_each_model(self.models, self.encoded_by, inputs, batch.to(device))
            by_fold = [self._blended(blend, by_model) for blend in self.blends] or by_model
            features.append(self.models[0].network.described(encoded).double())
            return [self._mixed(by_fold), *by_fold[: len(by_fold) > 1]]

        estimates = [own.to(home) for own in over_windows(self.config.geometry, examples, predict)]
        return Mixed(estimates[0], estimates[-1], torch.stack(features).mean(0).to(home))

    def _mixed(self, estimates: Sequence[Estimate]) -> Estimate:
        return estimates[0].mixed(estimates) if len(estimates) > 1 else estimates[0]

    def _blended(self, blend: Blend, by_model: Sequence[Estimate]) -> Estimate:
        estimate = self._mixed([by_model[place].for_blend() for place in blend.models])
        return estimate.softened(blend.calibration) if blend.calibration else estimate

    @predicting()
    def predict(self, examples: NDArray[Any], inputs: ArrayInputs) -> tuple[Prediction, Floats]:
        """The prediction of one batch of arrays, and its features."""
        mixed = self(torch.tensor(examples), as_tensors(inputs))
        return mixed.estimate.to_prediction(), mixed.features.numpy()

    def portable(self) -> "FoldMixture":
        """A copy on the CPU, without the operations that ONNX lacks."""
        copy = self.load([model.config for model in self.models], self.tensors(), torch.device("cpu"), self.blends)
        for model in copy.models:
            model.network.output.freeze()
            model.members = model.members.clone()
        return copy
