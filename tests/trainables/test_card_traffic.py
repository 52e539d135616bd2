"""How often the processor waits for a card, and what it sends there, counted on a pretend one."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch

from tests.support import samples
from tests.support.bench import Bench
from tests.support.inline import execute, run_inline
from tests.support.masks import write_masks
from tests.support.pretend_gpu import pretend_gpu
from tests.support.scans import write_scans
from trainables.data.batches import prediction_rows
from trainables.messages import MEMBERS, NETWORK
from trainables.stages.learning import start_fit
from trainables.training import loop
from trainables.training.optimizers import Muon

CUDA = torch.device("cuda")
DATA = {
    "images": partial(samples.write_data, rows=40),
    "exams": partial(samples.write_exams, exams=40, most=3),
    "slices": partial(samples.write_volumes, rows=40),
    "masks": partial(write_masks, rows=24),
    "scans": partial(write_scans, rows=10),
}


@pytest.mark.parametrize("name", DATA)
def test_no_step_waits_and_data_that_stays_behind_is_read_ahead(tmp_path, monkeypatch, name):
    """In float16, with Muon and augmentation, on a card that has no room for the images."""
    spec = samples.small_spec(
        DATA[name](tmp_path) | {"augment": "auto"},
        variants={"backbone": "small_cnn", "output": "linear"},
        search={"epochs": 1},
    )
    step, waits, pinned = loop._Training._step, Counter(), Counter()

    def counted(training, *arguments):
        before = card.waits.copy(), card.pinned[True]
        loss = step(training, *arguments)
        assert training.scaler.is_enabled()
        waits.update(card.waits - before[0])
        pinned.update(steps=1, in_step=card.pinned[True] - before[1])
        return loss

    monkeypatch.setattr(loop._Training, "_step", counted)
    with pretend_gpu(bfloat16=False, free_bytes=0) as card:
        run_inline(spec, tmp_path / "run", partial(execute, device=CUDA))
    assert pinned["steps"]
    assert waits == {}
    assert card.pinned[False] > 0 == pinned["in_step"]


def test_reading_ahead_gives_the_same_batches(tmp_path):
    bench, order = Bench(tmp_path, "segmentation"), np.array_split(np.random.default_rng(0).permutation(200), 9)
    plain = bench.context({}).split("train")
    with pretend_gpu(free_bytes=0):
        bench.device = CUDA
        there = bench.context({}).split("train")
        for positions in there.reading_ahead(order):
            other = there.take(positions[::-1])  # as a look at other rows in between
            for got, wanted in ((there.take(positions), positions), (other, positions[::-1])):
                assert torch.equal(got[0].cpu(), plain.take(wanted)[0])
                assert torch.equal(got[2].cpu(), plain.take(wanted)[2])


def test_a_fit_from_scratch_uploads_its_images_once(tmp_path):
    bench = Bench(tmp_path, "classification", device="cuda")
    with pretend_gpu() as card:
        learner = start_fit(bench.context(bench.params()))
        learner.loss(np.arange(8))
        learner.fold.training.sample(100).take([0])
    assert max(size for line, size in card.uploads.items() if "batches.py" in line) == 200 * 16 * 16


@pytest.mark.parametrize("method", ["deep", "dropout"])
def test_members_and_dropouts_masks_go_to_the_card_once(tmp_path, method):
    bench = Bench(tmp_path, "classification")
    parent = bench.params(backbone="small_cnn", epochs=1)
    files = dict.fromkeys(("network", "refit0"), bench.run("fit", parent)[1] / NETWORK)
    params = bench.ensemble_params(parent, method, "all", samples=2, epochs=1, lr=1e-5)
    members, bench.device = bench.run("ensemble", params, **files)[1] / MEMBERS, CUDA
    with pretend_gpu() as card, torch.no_grad():
        context = bench.context(params, members=members, **files)
        model, batch = context.model(), context.split("test").take([0, 1])[:2]
        model(*batch)
        first = card.uploads.copy(), card.waits.copy()
        model(*batch)
    assert (card.uploads, card.waits) == first


def test_a_cards_batches_grow_with_its_memory():
    with pretend_gpu():
        assert prediction_rows((3, 224, 224), CUDA) == 83
    assert prediction_rows((3, 224, 224), torch.device("cpu")) == 16


def test_muon_under_a_scaler_takes_the_plain_step_and_skips_one_that_overflows():
    start, gradient = torch.randn(2, 8, 8, 3, 3)
    plain, scaled = (start.clone().requires_grad_() for _ in range(2))
    optimizers = [Muon([{"params": [own], "lr": 0.1, "weight_decay": 0.01}], torch.float32) for own in (plain, scaled)]
    scaler = torch.amp.GradScaler("cpu")
    for factor in (torch.inf, 1.0):
        assert torch.equal(scaled, start)
        scaled.grad = None
        scaler.scale((scaled * gradient * factor).sum()).backward()
        scaler.step(optimizers[1])
        scaler.update()
    plain.grad = gradient.clone()
    optimizers[0].step()
    torch.testing.assert_close(scaled, plain)
