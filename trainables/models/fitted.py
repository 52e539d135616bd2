"""A trained network, its ensemble's members and its constant noise, as one model that predicts, saves and loads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from analysis.distributions.student import StudentPrediction
from analysis.predictions import Prediction
from trainables.configs import EnsembleConfig, FittedConfig
from trainables.data.batches import Batches, TensorInputs, are_features, fits_on_card
from trainables.errors import NotFinite, TrainingError
from trainables.estimates.base import Estimate, Members
from trainables.extension import registry
from trainables.models import weights
from trainables.models.mask_network import network_of
from trainables.models.network import Network
from trainables.models.precision import predicting
from trainables.models.stochastic_layers import StochasticLayers
from trainables.models.windows import over_windows
from trainables.tasks import Task

KEPT_VALUES = 2**25  # members' outputs are kept for the second pass up to this size, and else computed again


def build_ensemble(config: EnsembleConfig) -> Any:
    return registry.methods("ensemble")[config.method](config.values)


class FittedModel(nn.Module):
    """One fold's model. Every prediction comes from one: of validation and test rows, and of an exported model."""

    members: Tensor  # (members, weights). Too many for a card stay on the CPU or on disk.

    def __init__(
        self, network: Network, ensemble: EnsembleConfig | None = None, constants: Sequence[float] = ()
    ) -> None:
        super().__init__()
        self.network, self.ensemble, self.constants = network.eval(), ensemble, list(constants)
        self.passes = network.output.passes
        self.calibration: list[float] = []
        self.measures_distance = True  # if its network can
        self.tail = 0  # how many dense layers the members have, unless they are whole networks
        self.register_buffer("members", torch.empty(1, 0))
        if ensemble:
            self.method = build_ensemble(ensemble)
            self.varied = StochasticLayers(network, ensemble.layers, self.method.dropout_rate)
            self.passes = self.method.passes
            self.tail = 0 if ensemble.layers == "all" else int(ensemble.layers)

    @classmethod
    def load(cls, config: FittedConfig, tensors: Mapping[str, Tensor], device: torch.device) -> Self:
        """From what `config` and `tensors` gave."""
        network = network_of(config.network)
        network.load_state_dict(weights.under("network/", tensors))
        model = cls(network.place(device), config.ensemble, config.constants)
        model.calibration = config.calibration
        if "members" in tensors:
            model.members = tensors["members"]
        return model

    @classmethod
    def read(cls, config: FittedConfig, network: Path, members: Path | None, device: torch.device) -> Self:
        """From the files of its stages."""
        model = cls.load(config, weights.prefixed("network/", weights.load(network)), device)
        if members:
            model.map_members(members)
        return model

    def map_members(self, path: Path) -> None:
        mapped = np.memmap(path, np.float32, "c")  # copy on write, as torch has no read-only tensors
        self.members = torch.from_numpy(mapped).view(-1, len(self.varied.flat()))

    @property
    def task(self) -> Task:
        return self.network.task

    @property
    def config(self) -> FittedConfig:
        return FittedConfig(
            network=self.network.config, constants=self.constants, ensemble=self.ensemble, calibration=self.calibration
        )

    def tensors(self) -> dict[str, Tensor]:
        tensors = weights.prefixed("network/", self.network.state_dict())
        if self.ensemble:
            tensors["members"] = self.members
        return tensors

    @property
    def ranks_cases(self) -> bool:
        """Whether its uncertainty can differ between images."""
        output = self.network.output
        return output.learns_noise or len(self.members) > 1 or self.passes > 1 or output.draws > 1

    @property
    def varies_encoder(self) -> bool:
        """Whether each member or pass has an encoder of its own."""
        if self.ensemble:
            return not (self.tail or self.network.encodes_by_frozen_weights)
        return bool(self.network.output.dropout_rate) and not self.network.encoder.frozen

    def forward(self, images: Tensor, inputs: TensorInputs, pooled: Tensor | None = None) -> tuple[Estimate, Tensor]:
        """One batch's estimate, and its pooled features.

        `pooled` gives those features, if another model with the same encoder has made them.
        """
        if pooled is None:
            pooled = self.network.encoded(images)
        values = images if self.varies_encoder else self._after_the_encoder(pooled, inputs)
        return self._finished(self._estimate(values, inputs, pooled), inputs), pooled

    def _after_the_encoder(self, pooled: Tensor, inputs: TensorInputs) -> Tensor:
        """What the members, passes or draws take."""
        return self.network.latent(pooled, inputs, self.tail) if self.tail else pooled

    def estimates(self, batches: Batches) -> Iterator[Estimate]:
        """Of each batch. They hold what an extract stage made, where the model has one, and else images."""
        for values, inputs in batches.in_order():
            with predicting():
                (estimate,) = over_windows(self.network.config.geometry, values, partial(self._of_batch, inputs))
            yield estimate

    def _of_batch(self, inputs: TensorInputs, values: Tensor) -> list[Estimate]:
        return [self._finished(self._estimate_batch(values, inputs), inputs)]

    def predict(self, batches: Batches) -> Prediction:
        return finite_prediction(_joined(list(self.estimates(batches))))

    @predicting()
    def fit_constants(self, validation: Batches) -> Prediction:
        """Fits the noise of a model that learns none, and any stretch of its spread. Returns the prediction then."""
        estimate, targets, output = self._estimate_all(validation), validation.rows.targets, self.network.output
        self.constants = [] if output.learns_noise else self.task.fit_constants(finite_prediction(estimate), targets)
        if output.bounds_spread:
            self.constants += self.task.fit_stretch(finite_prediction(self._with_constants(estimate)), targets)
        return finite_prediction(self._finished(estimate, validation.inputs))

    def _estimate_all(self, batches: Batches) -> Estimate:
        return _joined([self._estimate_batch(*batch) for batch in batches.in_order()])

    def _estimate_batch(self, values: Tensor, inputs: TensorInputs) -> Estimate:
        if not (are_features(values) or self.varies_encoder):
            values = self._after_the_encoder(self.network.encoded(values), inputs)
        return self._estimate(values, inputs)

    def _estimate(self, values: Tensor, inputs: TensorInputs, pooled: Tensor | None = None) -> Estimate:
        """Mixes the members, passes or draws. `values` is what those take: images, or features."""
        network, output = self.network, self.network.output
        in_passes = bool(output.dropout_rate) or self.passes > 1
        distance = network.distance if self.measures_distance else None
        latent: Any = None
        if distance is not None or output.learns_noise or output.has_confidence or not (self.ensemble or in_passes):
            latent = self._latent(values if self.tail or pooled is None else pooled, inputs)

        if self.ensemble:
            members = partial(self.varied.outputs, self._members_for(values.device), self.passes, values, inputs)
            estimate = self.task.summarise(_kept(members))
        elif output.learns_noise:
            estimate = self.task.decode(output(latent))
        elif in_passes:
            estimate = self.task.summarise(
                _kept(partial(network.dropout.thinned, network, self.passes, values, inputs))
            )
        else:
            estimate = self.task.summarise(_kept(partial(output.sample, latent)))
        if output.has_confidence:
            estimate = replace(estimate, own=output.confidence(latent).double())  # type: ignore[type-var, union-attr]
        if distance is None:
            return estimate
        return replace(estimate, distance=distance(latent))  # type: ignore[type-var]

    def _members_for(self, device: torch.device) -> Tensor:
        """They go to a card once, if it has the room."""
        if self.members.device != device and fits_on_card(self.members.nbytes, device):
            self.members = self.members.to(device)
        return self.members

    def _latent(self, values: Tensor, inputs: TensorInputs) -> Tensor:
        """What the trained network's own output layer takes in."""
        if not self.tail:
            return self.network.latent(values, inputs)
        hidden = list(self.network.hidden)
        for layer in hidden[len(hidden) + 1 - self.tail :]:
            values = layer(values)
        return values

    @property
    def stretch(self) -> list[float]:
        """The constants after the task's own, of which an output that learns its noise has none."""
        return self.constants[0 if self.network.output.learns_noise else self.task.own_constants :]

    def _with_constants(self, estimate: Estimate) -> Estimate:
        own = self.constants[: len(self.constants) - len(self.stretch)]
        estimate = estimate.with_constants(own) if own else estimate
        return estimate.softened(self.stretch) if self.stretch else estimate

    def _finished(self, estimate: Estimate, inputs: TensorInputs) -> Estimate:
        """In the user's units, with the noise and the calibration that validation rows gave."""
        estimate = self._with_constants(estimate)
        if self.network.config.geometry.scaled:
            estimate = estimate.moved(self.network.pixel_length(inputs).double())
        if self.calibration:
            estimate = estimate.softened(self.calibration)
        return estimate


def encoding_sources(models: Sequence[FittedModel]) -> list[int]:
    """For each model, the place of the first whose encoded images it can take."""
    networks = [model.network for model in models]
    return [next(place for place, other in enumerate(networks) if other.encodes_like(own)) for own in networks]


def of_each_model(
    models: Sequence[FittedModel], sources: Sequence[int], inputs: TensorInputs, examples: Tensor
) -> tuple[list[Estimate], Tensor]:
    """Their estimates of one batch, and the first one's encoded examples. `sources` are their `encoding_sources`."""
    estimates, encoded = [], dict[int, Tensor]()
    for model, source in zip(models, sources, strict=True):
        estimate, encoded[source] = model(examples, inputs, encoded.get(source))
        estimates.append(estimate)
    return estimates, encoded[0]


def _joined(estimates: Sequence[Estimate]) -> Estimate:
    return estimates[0].joined(estimates)


def finite_prediction(estimate: Estimate) -> Prediction:
    prediction = estimate.to_prediction()
    if not all(np.isfinite(values).all() for values in vars(prediction).values()):
        raise NotFinite("the predictions are not finite")
    if isinstance(prediction, StudentPrediction) and not ((prediction.freedom > 1) & (prediction.scale > 0)).all():
        raise TrainingError("a StudentT needs a scale above 0, and over 1 degree of freedom to have a mean")
    return prediction


def _kept(members: Members) -> Members:
    """The same members, computed only once if their outputs are small enough to keep."""
    whole: list[Tensor] = []

    def again() -> Iterator[Tensor]:
        if whole:
            yield from whole
            return
        chunks, size = [], 0
        for chunk in members():
            if not torch.compiler.is_exporting():  # a graph has no sizes, and keeps all
                size += chunk.numel()
            if size <= KEPT_VALUES:
                chunks.append(chunk)
            yield chunk
        if size <= KEPT_VALUES:
            whole.extend(chunks)

    return again
