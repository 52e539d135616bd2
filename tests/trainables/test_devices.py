"""The meta device has no values, so reading one back or mixing in a CPU tensor raises, as it would cost on a GPU."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from search_spaces.augmentation import FOR_SCANS, Augment
from search_spaces.geometry import Geometry, Patching
from tests.support.bench import Bench
from trainables.configs import ModelConfig
from trainables.data.augment import augment
from trainables.data.fold import Fold
from trainables.ensembles.base import Problem
from trainables.ensembles.descent import AutogradDescent, LastLayerDescent
from trainables.estimates.masks import MaskEstimate
from trainables.extension import registry
from trainables.models.mask_network import network_of
from trainables.models.stochastic_layers import StochasticLayers
from trainables.models.windows import over_windows
from trainables.training.fit import Fit
from trainables.training.mask_fit import MaskFit
from trainables.training.monitor import Monitor

META = torch.device("meta")
AUGMENT = Augment(flip=True, rotate=10, crop=0.9)
TASKS = ["regression", "box", "classification"]


class OneDevice(TorchDispatchMode):
    """Some meta kernels accept a CPU operand that CUDA's would refuse."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        devices = {
            each.device.type for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor) and each.ndim
        }
        assert len(devices) <= 1 or "copy" in str(function), function
        return function(*args, **kwargs or {})


def on_meta(tmp_path, task, output="linear"):
    bench = Bench(tmp_path, task, rows=32, device="meta")
    params, training = bench.params(output, "small_cnn", hidden=[8]), bench.context({}).split("train")
    return bench, network_of(ModelConfig(**params["network"])).place(META), Fold(training, training, AUGMENT), params


@pytest.mark.parametrize(
    ("output", "task"), [(n, t) for n, each in registry.methods("output").items() for t in each.tasks]
)
def test_a_training_step_stays_on_its_device_and_reads_nothing_back(tmp_path, monkeypatch, output, task):
    import linear_operator

    _, network, fold, _ = on_meta(tmp_path, task, output)
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)  # as on a worker
    if output in ("svgp", "ppgp"):
        # GPyTorch reads flags back in each step, its Cholesky's among them. All else is checked.
        monkeypatch.setattr(torch.Tensor, "item", lambda self: True)
        monkeypatch.setattr(torch, "equal", lambda a, b: False)
        monkeypatch.setattr(torch.Tensor, "__bool__", lambda self: False)
        assert linear_operator.settings.trace_mode.off()
    with OneDevice():
        (MaskFit if task == "segmentation" else Fit)(network.train(), fold, "nll").loss(np.arange(8)).backward()
    assert all(parameter.grad.device == META for parameter in network.parameters())


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("kind", [LastLayerDescent, AutogradDescent])
def test_ensemble_steps_stay_on_their_device(tmp_path, monkeypatch, kind, task):
    bench, network, fold, _ = on_meta(tmp_path, task)
    varied = StochasticLayers(network, "1" if kind is LastLayerDescent else "all", dropout_rate=0.1)
    if kind is LastLayerDescent:
        np.save(tmp_path / "features.npy", np.zeros((32, 8), np.float32))
        features = bench.context({}, images=tmp_path / "features.npy").split("train")
        fold = Fold(features, features, AUGMENT)
    monkeypatch.setattr(kind, "_probe_loss", lambda self: 0.0)  # the check for divergence, once for each sample
    counts = torch.ones(3 if kind is LastLayerDescent else 1, 32, dtype=torch.uint8, device=META)
    with OneDevice():
        steps = kind(
            Problem(varied, fold, 0, Monitor(), iter(())),
            {"lr": 0.1, "batch_size": 8, "prior_variance": 1},
            True,
            counts,
        )
        steps.run(2)
        batch = fold.training.take(np.arange(4))[:2]
        assert steps.members().device == next(varied.dropout.thinned(varied.module, 2, *batch)).device == META


def test_the_autoencoder_stays_on_its_device(tmp_path):
    bench, network, fold, _ = on_meta(tmp_path, "box")
    learner = registry.methods("pretraining")["cae"](
        network.encoder, network.task, fold, bench.pretraining_params("cae")["values"], 0
    )
    learner.module.to(META)
    with OneDevice():
        assert learner.loss(np.arange(8)).device == META


def test_scans_are_augmented_and_stitched_on_their_device():
    geometry = Geometry("scan", 2, 8, 8, depth=4, spacing=(2, 1, 1), patching=Patching((1, 2, 2), 4))

    def predict(patch):
        rows = torch.zeros(1, device=META)
        return [MaskEstimate.of_maps(patch[:, :1, :, ::2, ::2].to(META), rows, rows, rows[:, None])]

    with OneDevice():
        changed, _ = augment(torch.zeros(3, *geometry.shape, device=META), FOR_SCANS, geometry.spacing)
        (stitched,) = over_windows(geometry, torch.zeros(1, 2, 6, 12, 20), predict)
    assert (changed.device, stitched.log_odds.device, stitched.log_odds.shape) == (META, META, (1, 1, 6, 6, 10))
