"""The study that `init` writes, on a made-up machine."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from search_spaces.loading import load_spec
from study.starter import sizing, studies
from study.starter.guess import Guess
from study.starter.studies import LARGE_PRETRAINED, PRETRAINED, SCRATCH, WIDE_SCRATCH
from tests.support.samples import write_data, write_volumes

LAPTOP = sizing.Machine(2, 1.5e-6, on_gpu=False)


def guess_of(rows, side, **more):
    return Guess("x", rows, {"task": "classification", "images": "."}, side=side, **more)


@pytest.mark.parametrize(
    ("rows", "side", "minutes", "machine", "expected"),
    [
        (8000, 224, 10, LAPTOP, (128, (SCRATCH, PRETRAINED), 1, 1)),
        (780, 28, 10, LAPTOP, (96, (SCRATCH, PRETRAINED), 5, 1)),
        (12_000, 100, 60, LAPTOP, (96, (WIDE_SCRATCH, LARGE_PRETRAINED), 1, 1)),
        (8000, 224, 10, sizing.Machine(16, 1.5e-6, on_gpu=False), (224, (SCRATCH, PRETRAINED), 1, 8)),
        (8000, 1024, 60, sizing.Machine(8, 1.5e-6 / 40, on_gpu=True), (512, (WIDE_SCRATCH, LARGE_PRETRAINED), 5, 1)),
    ],
)
def test_time_buys_pixels_and_networks_before_folds_and_trials(rows, side, minutes, machine, expected):
    study = sizing.choose(guess_of(rows, side), minutes, machine)
    assert (study.side, study.networks, study.folds, study.cpu) == expected
    assert study.trials == 1


@given(st.integers(50, 10**6), st.integers(8, 3000), st.floats(0.2, 5), st.sampled_from([1, 2, 6, 64]))
def test_more_time_never_gives_less_and_every_choice_is_a_valid_spec(rows, side, aspect, cores):
    guessed, machine = guess_of(rows, side, aspect=aspect), sizing.Machine(cores, 1.5e-6, on_gpu=False)
    chosen = [sizing.choose(guessed, minutes, machine) for minutes in (1, 30, 10_000)]
    for shorter, longer in itertools.pairwise(chosen):
        assert shorter.side <= longer.side
        assert shorter.folds <= longer.folds
        assert shorter.trials <= longer.trials
    assert chosen[-1].side <= max(1.15 * side, studies.ENLARGED_SIDE)
    assert sizing.spec_of(guessed, chosen[1], 30).resources.cpu <= cores


def test_without_weights_one_network_gets_all_cores():
    study = sizing.choose(guess_of(8000, 224), 10, LAPTOP, has_weights=False)
    assert (study.networks, study.cpu) == ((SCRATCH,), 2)


@pytest.mark.parametrize(
    ("shapes", "size", "resize"),
    [([(180, 90)], (96, 192), "stretch"), ([(180, 90), (90, 180), (128, 128)], 128, "pad")],
)
def test_init_keeps_the_images_shape(tmp_path, command, shapes, size, resize):
    for row, shape in zip(range(31), itertools.cycle(shapes)):
        Image.new("L", shape, row).save(tmp_path / f"{row}.png")
    table = pd.DataFrame({"file": [f"{row}.png" for row in range(31)], "label": np.arange(31) * 1.5})
    table.to_csv(tmp_path / "labels.csv", index=False)
    assert command("init", tmp_path / "labels.csv", "-o", tmp_path / "s.yaml")[0] == 0
    data = load_spec(tmp_path / "s.yaml").data
    assert (data.size, data.resize) == (size, resize)


@pytest.mark.parametrize(
    ("minutes", "words"),
    [
        (0.01, "even the smallest study takes longer"),
        (2, "It takes about 2 min"),
        (10_000, "more time would gain nothing"),
    ],
)
def test_init_and_plan_agree_on_the_time(tmp_path, command, minutes, words):
    labels, path = write_data(tmp_path, "classification", rows=300)["labels"], tmp_path / "s.yaml"
    said = " ".join(command("init", labels, "--target", "kind", "--minutes", minutes, "-o", path)[1].split())
    assert words in said
    planned = " ".join(command("plan", path, "--set", "resources.gpu=0")[1].split())
    assert planned.split("Time: about ")[1].split(" here")[0] == said.split("It takes about ")[1].split(" here")[0]
    assert load_spec(path).protocol.blend


@pytest.mark.parametrize("option", [("--minutes", 0), ("--gpus", 0)])
def test_init_refuses_no_time_and_no_gpus(tmp_path, command, option):
    code, _, errors = command("init", tmp_path / "labels.csv", *option)
    assert code == 2
    assert option[0] in errors


def test_small_images_are_enlarged_only_for_pretrained_weights():
    sides = [sizing.choose(guess_of(5000, 28), 600, LAPTOP, has_weights).side for has_weights in (True, False)]
    assert sides == [96, 64]


@pytest.mark.parametrize(
    ("aspect", "side", "size"),
    [(4 / 3, 128, (96, 128)), (3 / 2, 64, (64, 96)), (3 / 2, 96, (64, 96)), (1, 96, (96, 96))],
)
def test_both_sides_are_chosen_together(aspect, side, size):
    assert studies.size_of(guess_of(5000, 500, aspect=aspect), studies.Study(side, (SCRATCH,))) == size


def test_a_rare_class_and_few_patients_shape_the_folds(tmp_path, command):
    data = write_data(tmp_path, rows=120)
    table = pd.read_csv(data["labels"], dtype={"id": str})
    table.assign(kind=np.where(table.index < 4, "rare", table["kind"]))[["id", "kind"]].to_csv(
        data["labels"], index=False
    )
    assert command("init", data["labels"], "-o", tmp_path / "s.yaml")[0] == 0
    assert load_spec(tmp_path / "s.yaml").protocol.folds == 3
    assert command("plan", tmp_path / "s.yaml", "--no-estimate")[0] == 0

    guessed = guess_of(3000, 64, groups=20)
    assert studies.is_crossed(guessed, sizing.choose(guessed, 600, LAPTOP))


def test_large_images_get_a_smaller_batch_and_costlier_networks_fewer_folds():
    guessed = guess_of(8000, 1024)
    assert [studies.batch_size(guessed, studies.Study(side, (SCRATCH,))) for side in (224, 512)] == [None, 16]
    swapped = studies.Study(96, (PRETRAINED, LARGE_PRETRAINED), folds=5)
    assert [sizing.with_fewer_fits(guessed, swapped, minutes, LAPTOP).folds for minutes in (10, 1000)] == [1, 5]


def test_a_scale_beside_volumes_is_refused_by_name(tmp_path, command):
    data = write_volumes(tmp_path, rows=30)
    code, _, errors = command(
        "init", data["labels"], "--target", "depth", "--scale", "dicom", "-o", tmp_path / "s.yaml"
    )
    assert code == 2
    assert "--scale is for single images" in errors
