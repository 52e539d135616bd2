"""The networks of a segmentation, their loss and their augmentation."""

import numpy as np
import pytest
import torch

import study
from search_spaces.augmentation import FOR_MASKS
from search_spaces.common.errors import InputError
from search_spaces.geometry import Geometry
from search_spaces.grid import enumerate_variants
from search_spaces.loading import load_spec
from study.planning.plan import make_plan
from tests.support.inline import run_inline
from tests.support.masks import disc, mask_spec, write_masks
from trainables.catalogue import catalogue
from trainables.configs import ModelConfig
from trainables.data.augment import augment
from trainables.models.mask_network import MaskNetwork
from trainables.tasks.segmentation import Segmentation, mask_loss


@pytest.mark.parametrize("name", ["small_cnn", "residual_cnn", "vgg16", "resnet18", "convnext_atto", "test_vit"])
@pytest.mark.parametrize("frame", [(32, 64), (96, 96)])
def test_every_backbone_with_maps_gives_a_mask_of_the_frames_size(name, frame):
    config = ModelConfig("segmentation", 3, Geometry("image", 1, *frame), 0, 10, name, "none", "linear", {"hidden": []})
    network = MaskNetwork(config)
    log_odds = network.log_odds(255 * torch.rand(2, 1, *frame))
    assert log_odds.shape == (2, 3, *frame)
    assert network.task.grid == (frame if frame == (32, 64) else (48, 48))
    log_odds.square().mean().backward()
    assert all(parameter.grad.any() for parameter in network.pooling.parameters() if parameter.ndim > 1)


def test_a_mask_moves_as_its_image_does():
    masks = torch.tensor(disc((40, 56), (12, 36), 8)).float().expand(16, 1, 40, 56)
    images, changes = augment(
        255 * masks, FOR_MASKS.model_copy(update={"flip": True, "gamma": 0, "contrast": 0, "brightness": 0})
    )
    moved = Segmentation(1).move(masks, changes.maps)
    known = ~moved.isnan()
    assert 0.5 < known.float().mean() < 1
    assert torch.allclose(images[known] / 255, moved[known], atol=1e-4)
    assert not torch.allclose(moved[known], masks[known], atol=0.5)


def test_the_loss_is_least_at_the_readers_share_and_ignores_unknown_pixels():
    masks = torch.tensor([0.25, 0.5, 0.75, 0.25, torch.nan, 0.5]).view(1, 1, 2, 3)
    best = masks.nan_to_num(0.5).logit()
    for pixel in range(6):
        for step in (-0.3, 0.3):
            moved = mask_loss(best + step * (torch.arange(6) == pixel).view_as(best), masks)
            assert moved == mask_loss(best, masks) if pixel == 4 else moved > mask_loss(best, masks)


def test_a_structure_of_half_a_percent_is_learned_beside_images_without_it(tmp_path):
    data = write_masks(tmp_path, rows=100, shape=(48, 48), radii=(1.7, 2.1), empty=0.3, noise=8)
    assert 0.003 < np.median(study.load_dataset(mask_spec(data)).targets) < 0.006
    run_inline(mask_spec(data | {"size": 48}, search={"epochs": 10}), tmp_path / "run")
    scores = study.load(tmp_path / "run").summary().iloc[0]
    assert scores["dice_where_present"] > 0.7
    assert scores["left_empty"] > 0.8


def test_cells_with_no_meaning_are_left_out_with_the_reason(tmp_path):
    grids = [
        {"backbone": ["mlp", "small_cnn"], "pretraining": ["none", "dml"], "output": ["linear", "svgp", "gaussian"]},
        {"ensemble": ["sgld", "deep"], "layers": [1, "all"]},
    ]
    data = {"task": "segmentation", "images": tmp_path, "masks": tmp_path}
    variants = enumerate_variants(load_spec({"data": data, "variants": grids}), catalogue())
    assert [variant.ensemble for variant in variants.kept] == ["none", "sgld", "deep"]
    assert set(variants.left_out) == {
        "mlp has no feature maps to draw a mask from",
        "the svgp output does not do segmentation",
        "the gaussian output does not do segmentation",
        "dml does not do segmentation",
        "sgld varies the layers on a mask's pixels only. For whole networks, use deep",
    }


def test_a_plug_in_without_maps_is_refused_before_training(tmp_path):
    (tmp_path / "own.py").write_text(
        "import study, torch\n@study.register('backbone', 'flat')\ndef flat(): return torch.nn.Flatten()\n"
    )
    spec = mask_spec(write_masks(tmp_path, rows=20), variants={"backbone": "flat"}, plugins=str(tmp_path / "own.py"))
    with pytest.raises(InputError, match="flat gives no feature maps"):
        make_plan(load_spec(spec))
