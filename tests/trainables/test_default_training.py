"""What the `fast` recipe adds to a plain fit: each part does what it is there for."""

import numpy as np
import pytest
import torch

import study
from search_spaces.geometry import Geometry
from search_spaces.loading import load_spec
from search_spaces.space import ensemble_space
from tests.support.bench import Bench
from tests.support.inline import run_inline
from tests.support.samples import small_spec, write_data
from trainables.catalogue import catalogue
from trainables.data.augment import Changes
from trainables.ensembles.base import Problem
from trainables.ensembles.curvature import largest_curvature
from trainables.models import backbones, locator, tta
from trainables.models.correction import ChangeCorrection
from trainables.models.encoder import Encoder
from trainables.models.stochastic_layers import StochasticLayers
from trainables.stages.learning import start_fit
from trainables.training.monitor import Monitor
from trainables.training.stopping import Epoch, setbacks
from trainables.training.tta_choice import choose_tta


@pytest.mark.parametrize(("side", "stages", "cells"), [(8, 4, 4), (28, 4, 7), (96, 4, 6), (224, 5, 7), (512, 6, 8)])
def test_the_residual_network_grows_with_the_image(side, stages, cells):
    backbone = backbones.build("residual_cnn", (1, side, side)).eval()
    images = torch.randn(1, 1, side, side)
    pooled, maps = backbone.with_maps(images)
    assert len(backbone.dropout_sites) == stages
    assert maps[-1].shape[2:] == (cells, cells)
    assert torch.allclose(pooled, backbone(images), atol=1e-6)


@pytest.mark.parametrize("name", ["resnet18", "convnext_atto", "test_efficientnet", "test_vit"])
def test_a_timm_backbones_maps_come_with_its_usual_features(name):
    encoder, images = Encoder(name, Geometry("image", 3, 64, 64)).eval(), 255 * torch.rand(2, 3, 64, 64)
    pooled, maps = encoder.with_maps(images, range(-3, 0))
    assert torch.allclose(pooled, encoder(images), atol=1e-5)
    assert [values.ndim for values in maps] == [4, 4, 4]


def test_frozen_stages_are_the_stem_and_the_first_ones():
    backbone = backbones.build("convnext_atto", (3, 64, 64))
    frozen = set(map(id, backbone.first_stages(1)))
    names = [name for name, parameter in backbone.body.named_parameters() if id(parameter) in frozen]
    assert names == [name for name, _ in backbone.body.named_parameters() if name.startswith(("stem", "stages.0"))]
    assert backbone.first_stages(0) == []


def test_the_moments_of_a_perfect_map_are_the_box():
    model = locator.BoxLocator([4])
    log_odds = torch.full((1, 1, 10, 20), -30.0)
    log_odds[..., 2:7, 4:18] = 30
    model.inside.forward = lambda maps: log_odds
    box = model.locate([])[0][0, :4] / locator.GAIN + 0.5
    assert box.tolist() == pytest.approx([0.2, 0.2, 0.9, 0.7], abs=1e-4)
    assert locator.map_loss(log_odds[0], box[None]) < 0.01
    assert locator.map_loss(log_odds[0], box[None] - 0.1) > 1


@pytest.mark.parametrize("output", ["linear", "ppgp"])
def test_a_map_finds_boxes_better_than_pooled_features_do(tmp_path, output):
    data, ious = write_data(tmp_path, "box", rows=200, width=32, height=32) | {"size": 32}, {}
    for has_map in (True, False):
        search = {"epochs": 10, "box_map": has_map, "schedule": "decay", "ppgp": {"inducing_points": 24}}
        run_inline(
            small_spec(data, variants={"backbone": "small_cnn", "output": output}, search=search),
            tmp_path / str(has_map),
        )
        ious[has_map] = study.load(tmp_path / str(has_map)).summary()["iou"][0]
    assert ious[True] > max(0.8, ious[False])


def test_the_correction_leaves_an_unchanged_image_alone():
    correction, features = ChangeCorrection(5, 2), torch.randn(3, 5)
    torch.nn.init.normal_(correction.weight)
    unchanged = Changes.none(3, features.device)
    assert torch.equal(correction(features, unchanged), features)
    assert not torch.allclose(correction(features, unchanged._replace(light=torch.ones(3, 2))), features)


def test_automatic_augmentation_does_not_spoil_a_target_that_it_changes(tmp_path):
    """The target is a size, which a zoom changes. The same changes, named by the user, are taken to be harmless."""
    rng = np.random.default_rng(0)
    radii = rng.uniform(5, 8, 500)
    distances = np.hypot(*np.mgrid[:24, :24] - 11.5)
    images = (40 + 150 * (radii[:, None, None] - distances + 0.5).clip(0, 1)).astype(np.uint8)
    errors = {}
    for name, augment in {"auto": "auto", "named": {"zoom": 0.15, "shift": 0.08, "fill": "edge"}}.items():
        data = {"task": "regression", "arrays": (images, radii), "augment": augment, "group": "none"}
        search = {"epochs": 12, "schedule": "decay"}
        run_inline(small_spec(data, variants={"output": "linear"}, search=search), tmp_path / name)
        errors[name] = study.load(tmp_path / name).summary()["rmse"][0]
    assert errors["auto"] < 0.7 * errors["named"]


def test_setbacks_count_the_checks_that_were_worse_than_the_best():
    assert setbacks([Epoch(0, 0, nll) for nll in (3, np.nan, 2, 2.5, 2.2, 1, np.nan)]) == 2


def test_a_shifted_copy_repeats_the_edge():
    assert tta.shifted(torch.arange(6).view(1, 1, 2, 3)).flatten().tolist() == [0, 0, 1, 0, 0, 1]


@pytest.mark.parametrize(("nlls", "kept"), [((2, 1, 3), ["shifted"]), ((2, 3, 1), ["mirrored"]), ((1, 2, 2), [])])
def test_a_copy_is_kept_only_if_validation_favours_it_and_is_stored_with_the_weights(tmp_path, nlls, kept):
    bench = Bench(tmp_path, "classification")
    params = bench.params() | {"augment": {"flip": True, "shift": 0.1}}
    learner, images = start_fit(bench.context(params)), 255 * torch.rand(2, 1, 16, 16)
    plain, with_shifted, with_mirrored = nlls
    answers = iter([with_shifted, plain, with_mirrored, min(plain, with_shifted)])
    learner.scores = lambda batches: (0, next(answers))
    choose_tta(learner)
    other = start_fit(bench.context(params)).module
    other.load_state_dict(learner.module.state_dict())
    assert other.tta.kept == kept
    copies = [images, *(tta.COPIES[name](images) for name in kept)]
    assert torch.allclose(other.encoded(images), torch.stack(list(map(other.encoder, copies))).mean(0), atol=1e-5)


def test_a_network_that_never_saw_a_mirror_image_is_not_given_one(tmp_path):
    bench = Bench(tmp_path, "classification")
    learner, falling = start_fit(bench.context(bench.params() | {"augment": {"shift": 0.1}})), iter(range(9))
    learner.scores = lambda batches: (0, next(falling))
    choose_tta(learner)
    assert learner.module.tta.kept == ["shifted"]


def test_the_curvature_is_the_largest_eigenvalue_of_a_regressions_hessian(tmp_path):
    bench = Bench(tmp_path, "regression")
    learner = start_fit(bench.context(bench.params()))
    network, fold = learner.module.eval(), learner.fold
    with torch.no_grad():
        latent = network.latent(*fold.training.take(np.arange(bench.rows))[:2])
    np.save(tmp_path / "latent.npy", latent.numpy())
    features = bench.context(bench.params(), images=tmp_path / "latent.npy").fold()
    network.task.precision.fill_(7.0)
    found = largest_curvature(Problem(StochasticLayers(network, "1"), features, 0, Monitor(), iter(())), 32)
    x = np.c_[latent.numpy(), np.ones(bench.rows)]
    assert found == pytest.approx(7 * np.linalg.eigvalsh(x.T @ x / bench.rows)[-1], rel=0.05)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_default_ensembles_differ_and_keep_their_parents_accuracy(tmp_path, task):
    data = write_data(tmp_path, task, rows=400) | {"augment": "auto"}
    grid = {"backbone": "small_cnn", "ensemble": ["sgld", "sgd", "bootstrap", "dropout"]}
    stages = run_inline(small_spec(data, variants=grid, search={"epochs": 8, "schedule": "decay"}), tmp_path / "run")
    results = study.load(tmp_path / "run")
    comparison, nlls = results._comparison, results.summary()["nll"]
    assert [
        note for own in comparison.experiment.variants for note in comparison.notes_of(own) if "differ," in note
    ] == []
    assert nlls[:-1].max() < nlls[0] + 0.15  # dropout's masks are too coarse for so exact a target
    saw_copies = {"copies" in stage.needs for stage in stages if stage.kind == "ensemble"}
    assert saw_copies == {task == "classification"}


@pytest.mark.parametrize(
    ("recipe", "written", "searched"),
    [
        ("fast", {}, {"relative_lr"}),
        ("fast", {"lr": [0.1, 0.2]}, {"lr"}),
        ("classic", {}, {"lr"}),
        ("classic", {"lr": "auto"}, {"relative_lr"}),
    ],
)
def test_an_ensemble_searches_one_kind_of_rate(recipe, written, searched):
    spec = {"recipe": recipe, "data": {"task": "classification", "images": "."}, "search": {"sgld": written}}
    assert set(ensemble_space(load_spec(spec), catalogue(), "sgld").searched) == {*searched, "samples"}
