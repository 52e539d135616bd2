"""A trained network, its ensemble's members and its constant noise, as one model that predicts, saves and loads."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from analysis.predictions import Prediction
from search_spaces.catalogue import with_neutral
from trainables.configs import EnsembleConfig, FittedConfig
from trainables.data.batches import Batches
from trainables.errors import TrainingError
from trainables.extension import registry
from trainables.models import weights
from trainables.models.dropout_passes import thinned
from trainables.models.network import Network
from trainables.models.precision import predicting
from trainables.models.stochastic_layers import StochasticLayers
from trainables.tasks.base import Members, to_numpy

KEPT_VALUES = 2**25  # members' outputs are kept for the second pass up to this size, and else computed again


def build_ensemble(config: EnsembleConfig) -> Any:
    method = registry.methods("ensemble")[config.method]
    return method(with_neutral(config.values, method.settings))


class FittedModel:
    """Every prediction comes from one of these: of validation rows, of test rows, and of an exported model."""

    def __init__(self, network: Network, ensemble: EnsembleConfig | None = None, noise: Sequence[float] = ()) -> None:
        self.network, self.task, self.ensemble, self.noise = network.eval(), network.task, ensemble, list(noise)
        self.passes = network.output.passes
        self.calibration: list[float] = []
        self.measures_distance = True  # if its network can
        self.members = np.empty((1, 0), np.float32)  # (members, weights)
        if ensemble:
            self.method = build_ensemble(ensemble)
            self.varied = StochasticLayers(network, ensemble.layers, self.method.dropout_rate)
            self.passes = self.method.passes

    @classmethod
    def load(cls, config: FittedConfig, tensors: Mapping[str, Tensor], device: torch.device) -> Self:
        """From what `config` and `tensors` gave."""
        network = Network(config.network)
        network.load_state_dict(weights.under("network/", tensors))
        model = cls(network.place(device), config.ensemble, config.noise)
        model.calibration = config.calibration
        if "members" in tensors:
            model.members = tensors["members"].numpy()
        return model

    @classmethod
    def read(cls, config: FittedConfig, network: Path, members: Path | None, device: torch.device) -> Self:
        """From the files of its stages."""
        model = cls.load(config, weights.prefixed("network/", weights.load(network)), device)
        if members:
            model.map_members(members)
        return model

    def map_members(self, path: Path) -> None:
        self.members = np.memmap(path, np.float32, "r").reshape(-1, len(self.varied.flat()))

    @property
    def config(self) -> FittedConfig:
        return FittedConfig(
            network=self.network.config, noise=self.noise, ensemble=self.ensemble, calibration=self.calibration
        )

    def tensors(self) -> dict[str, Tensor]:
        members = {"members": torch.tensor(self.members)} if self.ensemble else {}
        return weights.prefixed("network/", self.network.state_dict()) | members

    @property
    def ranks_cases(self) -> bool:
        """Whether its uncertainty can differ between images."""
        return (
            self.network.output.learns_noise or len(self.members) * self.passes * max(self.network.output.draws, 1) > 1
        )

    @predicting()
    def predict_images(self, images: Tensor, inputs: Tensor, pooled: Tensor | None = None) -> tuple[Prediction, Tensor]:
        """One batch's prediction, and its pooled features, which spare a second pass where the encoder is fixed.

        `pooled` gives those features, if another model with the same encoder has made them.
        """
        features = pooled = self.network.encoder(images) if pooled is None else pooled
        if self.ensemble and self.ensemble.layers != "all":
            features = self.network.latent(pooled, inputs, int(self.ensemble.layers))
        elif (self.ensemble or self.network.output.dropout_rate) and not self.network.encoder.frozen:
            features = images
        return self._finished(self._predict_batch(features, inputs, pooled), inputs), pooled

    def _finished(self, prediction: Prediction, inputs: Tensor) -> Prediction:
        """From the units that the network learned in, and with all that validation rows added."""
        noisy = self.task.with_constants(prediction, self.noise)
        if self.network.config.scaled:
            lengths = to_numpy(self.network.pixel_lengths(inputs))
            noisy = type(noisy)(*(values * lengths for values in vars(noisy).values()))
        return noisy.softened(self.calibration) if self.calibration else noisy

    @torch.no_grad()
    def predict(self, batches: Batches) -> Prediction:
        """The batches hold what an extract stage made, where the model has one, and else images."""
        return self._finished(self._predict_all(batches), batches.inputs)

    @predicting()
    def _predict_all(self, batches: Batches) -> Prediction:
        parts = [self._predict_batch(features, inputs) for features, inputs in batches.in_order()]
        prediction = parts[0].concatenate(parts)
        if not all(np.isfinite(values).all() for values in vars(prediction).values()):
            raise TrainingError("the predictions are not finite; try a lower rate")
        return prediction

    def calibrate(self, validation: Batches) -> Prediction:
        """Fit the constant noise of a model that learns none. Returns the validation prediction with it."""
        self.noise = []
        prediction = self._predict_all(validation)
        if not self.network.output.learns_noise:
            self.noise = self.task.fit_constants(prediction, validation.rows.targets)
        return self._finished(prediction, validation.inputs)

    def _predict_batch(self, features: Tensor, inputs: Tensor, pooled: Tensor | None = None) -> Prediction:
        network = self.network

        @functools.cache
        def latent() -> Tensor:
            if self.ensemble and self.ensemble.layers != "all":
                return network.hidden[len(network.hidden) + 1 - int(self.ensemble.layers) :](features)
            return network.latent(features if pooled is None else pooled, inputs)

        if self.ensemble:
            prediction = self.task.summarise(
                _kept(lambda: self.varied.outputs(self.members, self.passes, features, inputs))
            )
        elif network.output.learns_noise:
            prediction = self.task.decode(network.output(latent()))
        elif network.output.dropout_rate or self.passes > 1:
            prediction = self.task.summarise(
                _kept(lambda: thinned(network, network.dropout, self.passes, features, inputs))
            )
        else:
            prediction = self.task.summarise(_kept(lambda: network.output.sample(latent())))
        if network.distance is None or not self.measures_distance:
            return prediction
        return replace(prediction, confidence_distance=-to_numpy(network.distance(latent())))  # type: ignore[type-var]


def _kept(members: Members) -> Members:
    """The same members, computed only once if their outputs are small enough to keep."""
    whole: list[Tensor] = []

    def again() -> Iterator[Tensor]:
        if whole:
            yield from whole
            return
        chunks, size = [], 0
        for chunk in members():
            size += chunk.numel()
            if size <= KEPT_VALUES:
                chunks.append(chunk)
            yield chunk
        if size <= KEPT_VALUES:
            whole.extend(chunks)

    return again
