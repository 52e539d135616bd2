"""Proof that a model still computes what it did: another plug-in or library version must not change it unseen."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from analysis.predictions import Prediction
from search_spaces.common.errors import InputError
from search_spaces.geometry import WHITE, ArrayInputs, Inputs
from study.serving.fold_mixture import FoldMixture
from trainables.models.weights import under

TOLERANCE = 0.02  # of a result's norm, which leaves room for another device's rounding
_SIDE_RESULTS = ("std_model", "confidence")  # small differences of large numbers, which rounding moves too much


def _results(prediction: Prediction) -> dict[str, NDArray[Any]]:
    return {name: values for name, values in vars(prediction).items() if not name.startswith(_SIDE_RESULTS)}


def _agree(computed: Mapping[str, NDArray[Any]], expected: Mapping[str, NDArray[Any]]) -> bool:
    # A mean is judged by the doubt in it too, as it may be near 0.
    slack = {"mean": float(np.linalg.norm(expected.get("std", 0))), "log_probabilities": 1.0, "log_odds": 1.0}
    return all(
        np.linalg.norm(computed[name] - values) <= TOLERANCE * (np.linalg.norm(values) + slack.get(name, 0))
        for name, values in expected.items()
    )


def require_stored_predictions(
    fold: FoldMixture, images: NDArray[Any], inputs: ArrayInputs, stored: Prediction
) -> None:
    """`stored` is the study's own prediction of rows that begin with these."""
    computed = _results(fold.predict(images, inputs)[0])
    if not _agree(
        computed, {name: values for name, values in _results(stored[: len(images)]).items() if name in computed}
    ):
        raise InputError(
            "the model no longer gives the predictions that the study stored. Use the plug-in files and the package "
            "versions that it ran with; its run.json lists those. Or its weights are damaged."
        )


def _answer(mixture: FoldMixture, stacked: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """To one example, with the training rows' mean as its inputs."""
    geometry = mixture.config.geometry
    inputs = Inputs.unknown(1, mixture.config.inputs, geometry)
    prediction, features = mixture.predict(geometry.unstacked(stacked), inputs)
    return _results(prediction) | {"features": features}


def probe(mixture: FoldMixture, images: NDArray[Any]) -> dict[str, Tensor]:
    """Noise with the brightness and contrast of `images`, and the model's answer to it."""
    geometry = mixture.config.geometry
    noise = np.random.default_rng(0).normal(
        images.mean(dtype=float), images.std(dtype=float), (1, *geometry.stacked_shape)
    )
    if not geometry.is_vector:
        noise = noise.clip(0, WHITE)
    image: NDArray[Any] = noise.astype(geometry.dtype)
    return {
        f"probe/{name}": torch.tensor(values) for name, values in ({"image": image} | _answer(mixture, image)).items()
    }


def require_same_answer(mixture: FoldMixture, tensors: Mapping[str, Tensor], path: object) -> None:
    stored = {name: values.numpy() for name, values in under("probe/", tensors).items()}
    if stored and not _agree(_answer(mixture, stored.pop("image")), stored):
        raise InputError(
            f"{path}: the model no longer computes what it did when it was calibrated. Use the plug-in files and the "
            "package versions that its card names."
        )
