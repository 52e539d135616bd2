"""The networks of a segmentation, their loss and their augmentation."""

import numpy as np
import pytest
import torch

import study
from analysis.masks.confidence import soft_dice
from analysis.masks.planes import without_weak_peaks
from search_spaces.augmentation import FOR_MASKS, Augment
from search_spaces.common.errors import InputError
from search_spaces.geometry import Geometry, Inputs, Patching
from search_spaces.grid import enumerate_variants
from search_spaces.loading import load_spec
from study.planning.plan import make_plan
from tests.support.inline import run_inline
from tests.support.masks import disc, mask_spec, write_masks
from trainables.catalogue import catalogue
from trainables.configs import ModelConfig
from trainables.data.augment import augment
from trainables.data.batches import Rows
from trainables.data.masks import ALL_READERS, FoldMasks
from trainables.data.patches import Patches
from trainables.data.scans import Scans
from trainables.estimates.masks import MaskEstimate
from trainables.models.mask_network import MaskNetwork
from trainables.models.windows import over_windows
from trainables.tasks.segmentation import Segmentation, mask_loss
from trainables.training.mask_validation import best_least_peaks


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


def test_a_scans_mask_moves_with_it_and_a_ball_stays_round_in_millimetres():
    spacing = (2.0, 1.0, 1.0)
    offsets = (np.indices((16, 32, 40)).T - (7.5, 15.5, 19.5)) * spacing
    masks = torch.tensor(np.linalg.norm(offsets - (0, 3, -4), axis=-1).T < 8).float().expand(6, 1, -1, -1, -1)
    torch.manual_seed(0)
    images, changes = augment(255 * masks, Augment(rotate=60, shift=0.05), spacing)
    moved = Segmentation(1).move(masks, changes.maps).nan_to_num()
    assert (moved - images / 255).abs().max() < 1e-3
    assert (moved - masks).abs().sum() > masks.sum() / 2
    assert (torch.linalg.det(changes.maps[:, :, :3]) > 0).all()  # none is mirrored
    for own in moved[:, 0]:
        spreads = np.linalg.eigvalsh(np.cov((np.argwhere(own.numpy() > 0.5) * spacing).T))
        assert spreads.max() < 1.25 * spreads.min()


def test_thick_slices_turn_only_within_their_plane():
    _, changes = augment(torch.zeros(4, 1, 4, 16, 16), Augment(rotate=30), (5.0, 1.0, 1.0))
    assert changes.maps[:, 0, 1].abs().min() > 0
    assert torch.equal(changes.maps[:, 2], torch.tensor([0.0, 0, 1, 0]).expand(4, 4))


@pytest.mark.parametrize("shape", [(6, 8, 8), (4, 21, 13), (19, 9, 30)])
def test_windows_give_what_a_voxel_by_voxel_model_gives_the_whole_scan(shape):
    geometry = Geometry("scan", 1, 8, 8, depth=6, spacing=(1, 1, 1), patching=Patching((1, 1, 1), 2))
    scan = 3 * torch.randn(1, 1, *shape, generator=torch.Generator().manual_seed(0))

    def predict(patch):
        return [MaskEstimate.of_maps(patch, torch.ones(1), torch.zeros(1), torch.zeros(1, 1))]

    (stitched,), (whole,) = over_windows(geometry, scan, predict), predict(scan)
    torch.testing.assert_close(stitched.log_odds.sigmoid(), scan.sigmoid())
    torch.testing.assert_close(stitched.soft_dice, whole.soft_dice, atol=1e-5, rtol=0)


def test_half_of_the_patches_lie_on_a_small_structure_and_their_masks_are_aligned():
    geometry = Geometry("scan", 1, 8, 8, depth=8, spacing=(1, 1, 1), patching=Patching((1, 2, 2), 80))
    mask = np.zeros((1, 40, 30, 30), np.uint8)
    mask[0, 31:33, 4, 20] = ALL_READERS
    scan = mask.repeat(2, axis=2).repeat(2, axis=3).astype(np.float16)
    scans, masks = (Scans(own.ravel(), np.array([own.shape])) for own in (scan, mask))
    rows = Rows(scans, np.arange(1), Inputs.unknown(1, 0, geometry), np.zeros((1, 1)), FoldMasks(masks, np.arange(1)))
    torch.manual_seed(0)
    images, _, shares = Patches.of_scans(rows, torch.device("cpu"), geometry, are_fixed=False).take(np.arange(200) % 10)
    assert torch.equal(images[..., ::2, ::2] > 0, shares > 0)
    assert 0.4 < (shares.flatten(1).amax(1) > 0).float().mean() < 0.6


def test_a_least_peak_is_kept_only_where_leaving_out_is_clearly_better():
    peaks = np.random.default_rng(0).uniform(0, 4, (200, 2))
    is_absent = np.c_[peaks[:, 0] < 1.5, np.arange(200) % 10 == 0]
    least = best_least_peaks(np.where(is_absent, 0, 0.8), np.where(is_absent, np.nan, 0), peaks)
    assert least == pytest.approx([1.5, 0], abs=0.2)


def test_a_weak_structure_is_left_out_alike_in_the_model_and_in_the_scores():
    log_odds = torch.full((1, 2, 4, 4), -5.0)
    log_odds[0, :, 1, 1:3] = torch.tensor([[1.0, 0.4], [2.0, 0.4]])
    estimate = MaskEstimate.of_maps(log_odds, torch.ones(1), torch.zeros(1), torch.zeros(1, 2))
    answer = estimate.with_constants([1, 1, 1.5, 1.5]).answer([0, 0], "soft_dice")
    assert answer["mask"].sum((0, 2, 3)).tolist() == [0, 2]
    scored = without_weak_peaks(log_odds[0].numpy(), 1.5)
    np.testing.assert_allclose(answer["log_odds"][0], scored)
    assert float(answer["confidence"]) == pytest.approx(soft_dice(scored)[1], abs=1e-6)
