"""Muon, the average of the weights, the automatic length, and the changes of brightness and size."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from search_spaces.augmentation import MODERATE, Augment
from tests.support.bench import Bench
from trainables.data.augment import augment, blurred
from trainables.messages import NETWORK
from trainables.models import weights
from trainables.tasks.box import move_boxes
from trainables.training import optimizers
from trainables.training.averaging import Average
from trainables.training.monitor import Monitor
from trainables.training.stopping import Epoch, Stopping


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(8, 6, 3, 3), (32, 4, 1, 1)])
def test_muon_steps_as_torchs_does_on_the_flattened_kernel(shape, layout):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = start.clone(memory_format=layout).requires_grad_(), start.flatten(1).clone().requires_grad_()
    rate = 0.01 * optimizers.UPDATE_SIZE / 0.2
    steppers = [
        optimizers.Muon([{"params": [ours], "lr": 0.01, "weight_decay": 0}], torch.float32),
        torch.optim.Muon(
            [theirs],
            rate,
            0.01 * optimizers.DECAY / rate,
            optimizers.MOMENTUM,
            ns_steps=3,
            adjust_lr_fn="match_rms_adamw",
        ),
    ]
    for _ in range(4):
        gradient = torch.randn(shape)
        ours.grad, theirs.grad = gradient.clone(memory_format=layout), gradient.flatten(1).clone()
        for each in steppers:
            each.step()
    moved = (theirs - start.flatten(1)).norm()
    assert (ours.flatten(1) - theirs).norm() < 0.03 * moved  # torch's computes in bfloat16


def test_the_average_weighs_step_t_by_a_rising_factorial():
    values, weight = np.random.default_rng(0).normal(size=40), torch.zeros(1, dtype=torch.float64)
    average = Average([weight])
    for step, value in enumerate(values, start=1):
        weight.fill_(value)
        average.update(step)
    shares = [np.prod(np.arange(step, step + 7.0)) for step in range(1, 41)]
    with average.in_place_of_weights():
        assert weight.item() == pytest.approx(np.average(values, weights=shares))
    assert weight.item() == values[-1]


@pytest.mark.parametrize(
    ("scores", "steps", "sign", "length"),
    [
        ([9, 8, 7, 7, 7, 7, 7, 7], 100, 1, 6),
        ([9, 8, 7, 6.999, 6.998, 6.997, 6.996], 100, 1, 6),  # gains too small to matter
        ([9, 8, 7, 8, 8, 6, 6, 6, 6, 6], 100, 1, 9),
        ([9] * 40, 10, 1, 30),  # a slow start gets its 300 steps
        ([0.99, 0.992, 0.994, 0.995, 0.995, 0.995, 0.995, 0.995], 100, -1, 7),  # large gains in what is left
    ],
)
def test_the_automatic_length(scores, steps, sign, length):
    stopping, log = Stopping({"epochs": "auto"}, steps, sign), [Epoch(1, score, 1) for score in scores]
    ends = [epochs for epochs in range(len(log) + 1) if stopping.is_over(log[:epochs])]
    assert ends[0] == length
    assert [stopping.share_done(log[:epochs]) == 1 for epochs in (length - 1, length)] == [False, True]


class Recorder(Monitor):
    def __init__(self, resume_from=None):
        self.steps, self.snapshots, self.resume_from = [], [], resume_from

    def trained(self, step):
        self.steps.append(step)

    glanced = trained

    def recall(self, steps):
        self.steps += steps

    def snapshot_due(self):
        return True

    def save_snapshot(self, tensors, output=None):
        self.snapshots.append({name: each.clone().contiguous() for name, each in tensors.items()})

    def last_snapshot(self):
        return self.resume_from


def same_weights(first, second):
    one, other = (weights.load(folder / NETWORK) for folder in (first, second))
    return all(torch.equal(one[name], other[name]) for name in one if "num_batches" not in name)


@pytest.mark.parametrize("output", ["linear", "ppgp"])
def test_a_fit_resumes_exactly_and_a_given_length_gives_that_epochs_model(tmp_path, monkeypatch, output):
    monkeypatch.setattr("trainables.training.loop.first_rung", lambda rows: 1)  # as on large data
    bench = Bench(tmp_path, "regression")
    params = bench.params(output, "small_cnn", epochs=5) | {"augment": Augment(shift=0.1, noise=0.02)}
    whole, first = bench.run("fit", params, watching := Recorder())
    assert [step.epochs for step in watching.steps] == [1 / 9, 1 / 3, 1, 2, 3, 4, 5]
    _, second = bench.run("fit", params, resumed := Recorder(watching.snapshots[2]))
    assert resumed.steps == watching.steps  # so that the pruner decides as it would have
    assert same_weights(first, second)

    best = whole["history"]["best_epoch"]
    given, third = bench.run("fit", params | {"last_epoch": best})
    assert given["history"]["score"] == [None] * (best - 1) + [whole["history"]["score"][best - 1]]
    assert given["value"] == whole["value"]
    assert same_weights(first, third)


def test_blur_is_scipys_with_a_width_for_each_image():
    images, widths = torch.rand(3, 2, 12, 9), [0.0, 0.7, 1.5]
    found = blurred(images, torch.tensor(widths), 1.5)
    for image, result, width in zip(images, found, widths, strict=True):
        expected = ndimage.gaussian_filter(image.numpy(), width, mode="nearest", radius=5, axes=(1, 2))
        np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("key", "measure", "low", "high"),
    [
        ("brightness", lambda x: (x.mean((1, 2, 3)) - 100) / 255, -0.2, 0.2),
        ("contrast", lambda x: x.std((1, 2, 3), correction=0) / 20, 1 / 1.2, 1.2),
        ("gamma", lambda x: (x[:, 0, 0, 0] / 255).log() / np.log(80 / 255), 1 / 1.2, 1.2),
        ("noise", lambda x: x[:, :, :16].std((1, 2, 3)) / 255, 0, 0.2),
    ],
)
def test_each_image_draws_its_own_change_over_the_stated_range(key, measure, low, high):
    images = torch.full((400, 1, 32, 32), 80, dtype=torch.uint8)
    images[:, :, 16:] = 120
    torch.manual_seed(0)
    found = measure(augment(images, Augment(**{key: 0.2}))[0])
    assert (found.min(), found.max()) == pytest.approx((low, high), abs=0.015)


@given(st.integers(0, 1000))
def test_auto_moves_a_box_with_its_object_never_mirrors_and_adds_no_black(seed):
    images = torch.full((4, 1, 64, 64), 60, dtype=torch.uint8)
    images[:, :, 20:36, 16:28] = 200
    torch.manual_seed(seed)
    changed, (maps, _) = augment(images, MODERATE)
    assert (maps[:, :, :2].det() > 0).all()
    assert changed.min() > 20
    for image, box in zip(changed[:, 0], 64 * move_boxes(torch.tensor([[16, 20, 28, 36]] * 4) / 64, maps), strict=True):
        y, x = torch.where(image > (image.max() + image.min()) / 2)
        assert box.tolist() == pytest.approx(np.array([x.min(), y.min(), x.max() + 1, y.max() + 1]), abs=1.3)
