"""The models of one or more folds as one: an equal mixture of their predictions."""

import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logsumexp
from torch import Tensor

from analysis.classification import ClassPrediction, softmax_response
from analysis.regression import GaussianPrediction
from search_spaces.errors import InputError
from study.store import Json
from trainables import registry
from trainables.ensembles.varied import Varied
from trainables.network import Blueprint, Network
from trainables.prediction import network_model


def mixture(predictions: Sequence[Any]) -> Any:
    """Gaussians are matched in mean and variance, so the folds' disagreement counts as model variance."""
    if len(predictions) == 1:
        return predictions[0]
    if isinstance(predictions[0], GaussianPrediction):
        means, stds, models = (
            np.stack([getattr(p, name) for p in predictions]) for name in ("mean", "std", "std_model")
        )
        between = means.var(axis=0)
        return GaussianPrediction(means.mean(axis=0), *(np.sqrt((s**2).mean(axis=0) + between) for s in (stds, models)))
    logs = np.stack([prediction.log_probabilities for prediction in predictions])
    log_mean = logsumexp(logs, axis=0) - math.log(len(predictions))
    others = np.arange(logs.shape[2]) != log_mean.argmax(axis=1)[:, None]
    doubts = (np.exp(logs) * others).sum(axis=2)
    spread = np.sqrt(np.mean([p.confidence_std**2 for p in predictions], axis=0) + doubts.var(axis=0))
    # The entropy of the folds' votes, added to the mean entropy of the votes within each fold.
    votes = logs.argmax(axis=2)
    between = np.log((votes[:, None] == votes[None]).mean(axis=0)).mean(axis=0)
    entropy = np.mean([p.confidence_entropy for p in predictions], axis=0) + between
    return ClassPrediction(log_mean, softmax_response(log_mean), -spread, entropy)


class _FoldModel:
    def __init__(self, description: Json, tensors: Mapping[str, Tensor], device: torch.device) -> None:
        self.noise, ensemble = description["noise"], description["ensemble"]
        blueprint = Blueprint(**description["blueprint"])
        try:
            self.network = Network(blueprint)
            method = registry.methods("ensemble")[ensemble["method"]](ensemble["values"]) if ensemble else None
        except (KeyError, RuntimeError) as error:
            raise InputError(
                f"the model uses a method that is not built in ({error}). Give its file with --plugin, or import it."
            ) from None
        self.network.load_state_dict({k.removeprefix("network/"): v for k, v in tensors.items() if k != "members"})
        self.network.place(device).eval()
        self.layers, self._restore = "all", None
        if method is None:
            self.model = network_model(self.network)
        else:
            varied, self.layers = Varied(self.network, ensemble["layers"], method.dropout_rate), ensemble["layers"]
            self.model, self._restore = varied.model(tensors["members"].numpy(), method.passes), (varied, varied.flat())

    def predict(self, images: Tensor, inputs: Tensor, pooled: Tensor) -> Any:
        """`pooled` spares a second pass through the encoder where nothing in it varies."""
        if self.layers != "all":
            values = self.network.latent(pooled, inputs, int(self.layers))
        else:
            varies = self._restore is not None or self.network.output.dropout_rate
            values = images if varies and not self.network.encoder.frozen else pooled
        prediction = self.model.task.with_noise(self.model.batch(values, inputs), self.noise)
        if self._restore:  # the members took the place of the network's own weights
            self._restore[0].load(self._restore[1])
        return prediction


class Combined:
    def __init__(self, folds: Sequence[Json], tensors: Mapping[str, Tensor]) -> None:
        self._lock = threading.Lock()  # members and dropout's passes take turns in one network
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        with torch.random.fork_rng(devices=[]):
            self.folds = [
                _FoldModel(
                    fold, {k.partition("/")[2]: v for k, v in tensors.items() if k.startswith(f"{n}/")}, self.device
                )
                for n, fold in enumerate(folds)
            ]

    @torch.no_grad()
    def features(self, images: NDArray[Any]) -> NDArray[np.float64]:
        """The first fold's pooled features, by which unfamiliar images are known."""
        return self.folds[0].network.encoder(torch.tensor(images, device=self.device)).double().cpu().numpy()

    @torch.no_grad()
    def predict(self, images: NDArray[Any], inputs: NDArray[np.float32]) -> tuple[Any, NDArray[np.float64]]:
        """The prediction of one batch, and its `features`."""
        pixels, extra = (torch.tensor(each, device=self.device) for each in (images, inputs))
        with self._lock:
            pooled = [fold.network.encoder(pixels) for fold in self.folds]
            predictions = [fold.predict(pixels, extra, each) for fold, each in zip(self.folds, pooled, strict=True)]
        return mixture(predictions), pooled[0].double().cpu().numpy()
