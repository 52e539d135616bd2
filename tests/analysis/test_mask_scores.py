"""The scores of masks, against MONAI, geometry and hand-worked values."""

import math
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.ndimage import gaussian_filter
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.metrics import log_loss

from analysis.masks import corrections, overlap, planes
from analysis.masks.case_scores import MARGINS, Scoring, score_case
from analysis.masks.judge import Judge, TrueMasks
from analysis.masks.maps import GivenMaps, MixedMaps
from analysis.masks.measures import measured
from analysis.predictions import Scored
from analysis.tasks.segmentation.scoring import Segmentation
from search_spaces.common.array_archive import ArrayArchive, writing_arrays
from tests.support.masks import disc
from trainables.estimates.masks import ExclusiveMaskEstimate, MaskEstimate


def blobs(seed, shape=(40, 56)):
    field = gaussian_filter(np.random.default_rng(seed).normal(size=shape), 3)
    return field > np.quantile(field, 0.8)


def odds_of(masks):
    return np.where(masks, 8, -8).astype(np.float32)


def judge_of(folder, truths, spacing=1.0, kept=None, **scoring):
    """`truths` has each case's (readers, structures, height, width)."""
    with writing_arrays(folder / "truths.npz") as write:
        for row, truth in enumerate(truths):
            write(str(row), np.asarray(truth).astype(np.int8))
    archive = ArrayArchive(folder / "truths.npz")
    return Judge(Scoring(**scoring), TrueMasks(archive, np.full((len(truths), 2), spacing)), kept)


def scored(folder, log_odds, truths, **scoring):
    maps = [GivenMaps(np.asarray(own, np.float32)) for own in log_odds]
    prediction = judge_of(folder, truths, **scoring).prediction(maps, range(len(truths)))
    return Scored(np.zeros(prediction.dice.shape), prediction, "soft_dice")


@given(st.integers(0, 10**6), st.sampled_from([(1.0, 1.0), (0.5, 0.5), (0.4, 1.3)]))
def test_overlap_and_surface_scores_are_monais(seed, spacing):
    with warnings.catch_warnings(action="ignore"):
        from monai import metrics

        said, true = blobs(seed), blobs(seed) ^ (blobs(seed + 1) & blobs(seed + 2))
        pair = [torch.tensor(mask)[None, None].float() for mask in (said, true)]
        expected = (
            metrics.compute_dice(*pair),
            metrics.compute_iou(*pair),
            metrics.compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=spacing),
            metrics.compute_surface_dice(*pair, [2.1], include_background=True, spacing=spacing),
        )
    assert overlap.agreement(said, true, spacing, 2.1) == pytest.approx([own.item() for own in expected], rel=1e-4)


def test_a_missed_structure_has_the_worst_scores_and_an_absent_one_none(tmp_path):
    there, nothing = disc((30, 40), (15, 15), 5)[None], np.zeros((1, 30, 40), bool)
    said, true = [there, nothing, there, nothing], [there, there, nothing, nothing]
    rows = scored(tmp_path, list(map(odds_of, said)), [[own] for own in true], spacing=0.5)
    np.testing.assert_array_equal(rows.prediction.dice[:, 0], [1, 0, 0, np.nan])
    np.testing.assert_array_equal(rows.prediction.hd95[:, 0], [0, 25, 25, np.nan])
    assert rows.errors.tolist() == [0, 1, 1, 0]
    scores = {name: metric(rows) for name, metric in Segmentation(["a"]).every_metric.items()}
    assert scores["dice"] == scores["dice[a]"] == pytest.approx(1 / 3)
    assert (scores["dice_where_present"], scores["left_empty"], scores["lesions_found"]) == (0.5, 0.5, 0.5)
    assert scores["lesions_invented"] == 0.25


def test_a_small_case_counts_as_much_as_a_large_one(tmp_path):
    large, small = disc((64, 64), (32, 32), 25)[None], disc((64, 64), (32, 32), 2)[None]
    rows = scored(tmp_path, [odds_of(large), odds_of(0 * small)], [[large], [small]])
    assert Segmentation(["a"]).metrics["dice"](rows) == 0.5


def test_unknown_pixels_count_in_no_score(tmp_path):
    true = disc((30, 30), (10, 10), 6).astype(np.int8)[None]
    said = true == 1
    true[:, 20:], said[:, 22:] = planes.UNKNOWN, True
    rows = scored(tmp_path, [odds_of(said)], [[true]]).prediction
    assert (rows.dice.item(), rows.hd95.item(), rows.invented.item()) == (1, 0, 0)
    assert rows.nll.item() == pytest.approx(math.log1p(math.exp(-8)), rel=1e-2)


def test_the_nll_is_scikit_learns_and_a_calibrated_map_has_next_to_no_ece(tmp_path):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-1, 2, (20, 1, 64, 64))
    truths = rng.random(log_odds.shape) < expit(log_odds)
    metrics = Segmentation(["a"]).metrics
    rows = scored(tmp_path, log_odds, truths[:, None])
    assert metrics["nll"](rows) == pytest.approx(log_loss(truths.ravel(), expit(log_odds).ravel()), rel=1e-5)
    assert metrics["ece"](rows) < 0.006
    assert metrics["ece"](scored(tmp_path, 3 * log_odds, truths[:, None])) > 0.1


def test_readers_are_scored_one_by_one_and_against_each_other(tmp_path):
    rng, truths, log_odds = np.random.default_rng(0), [], []
    for gap in rng.uniform(0.5, 5, 30):
        distance = np.hypot(*np.mgrid[:40, :40] - 20)
        truths.append([(distance < 10 + step)[None] for step in (-gap, 0, gap)])
        log_odds.append(((10 - distance) * 2 / gap)[None])
    rows = scored(tmp_path, log_odds, truths)
    scores = {name: metric(rows) for name, metric in Segmentation(["a"], readers=3).every_metric.items()}
    among = [np.mean([overlap.dice(own[i], own[j]) for i, j in ((0, 1), (0, 2), (1, 2))]) for own in truths]
    assert scores["readers_dice"] == pytest.approx(np.mean(among))
    assert scores["dice"] == pytest.approx(np.mean([[overlap.dice(own[1], true) for true in own] for own in truths]))
    assert scores["doubt_correlation"] == pytest.approx(spearmanr(rows.confidence, among).statistic)
    assert scores["doubt_correlation"] > 0.9
    assert scores["doubt_map_correlation"] > 0.7


@pytest.mark.parametrize(("radius", "spacing"), [(12, (1, 1)), (40, (0.2, 0.2)), (20, (0.5, 1.0))])
def test_a_discs_measures_are_those_of_geometry(radius, spacing):
    """The radius is in the unit of the spacing's larger side."""
    true = radius * max(spacing)
    y, x = (np.mgrid[:200, :200] - 100.3) * np.array(spacing)[:, None, None]
    mask = np.hypot(y, x) <= true
    mask[100, 100] = False  # a hole
    mask[2, 2] = True  # and a speck
    area, diameter, circumference = measured(mask, spacing, ["area", "diameter", "circumference"])
    assert area == pytest.approx(math.pi * true**2, rel=0.015)
    assert diameter == pytest.approx(2 * true, abs=max(spacing))
    assert circumference == pytest.approx(2 * math.pi * true, rel=0.015)


def test_corrections_take_out_a_measures_bias_and_give_it_an_honest_spread():
    rng = np.random.default_rng(0)
    true, spread = rng.uniform(50, 150, 2000), rng.uniform(0.5, 3, 2000)
    said = (true + 2 * spread * rng.normal(size=2000) - 6) / 1.1
    fitted = [0.0, *corrections.fit_measure(said[:1000], spread[:1000], true[:1000])]
    mean, std = (
        own.ravel() for own in corrections.corrected(said[1000:, None, None], spread[1000:, None, None], fitted)
    )
    assert abs(np.mean(mean - true[1000:])) < 0.4 < 10 < abs(np.mean(said - true))
    assert np.mean(np.abs(mean - true[1000:]) < 1.645 * std) == pytest.approx(0.9, abs=0.03)
    assert np.corrcoef(std, spread[1000:])[0, 1] > 0.95


def test_the_expected_dice_is_right_on_average_and_keeps_the_order():
    soft = np.random.default_rng(0).uniform(0.85, 0.999, 200)
    expected = corrections.expected_dice(soft, corrections.fit_dice_shift(soft, soft - 0.1))
    assert expected.mean() == pytest.approx(soft.mean() - 0.1, abs=0.002)
    assert (expected.argsort() == soft.argsort()).all()


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_the_outer_mask_and_the_intervals_hold_their_rates_over_halvings(tmp_path, level):
    rng, truths, log_odds = np.random.default_rng(0), [], []
    for _ in range(240):
        radius = rng.uniform(4, 10)
        truths.append([disc((32, 32), (16, 16), radius)[None]])
        distance = np.hypot(*np.mgrid[:32, :32] - rng.normal(16, 1.5, (2, 1, 1)))
        log_odds.append((radius * rng.uniform(0.6, 1.1) - distance)[None])
    rows, task = scored(tmp_path, log_odds, truths, measures=("area",)), Segmentation(["a"], measures=("area",))
    rows = Scored(rows.y, rows.prediction.softened(task.fit_calibration(rows)), "soft_dice")
    held, covered = [], []
    for _ in range(200):
        first, second = np.split(rng.permutation(240), 2)
        margin, reach = task.guarantees.conformal_threshold(rows[first], level)
        by_pixels = [np.mean(log_odds[row][truths[row][0]] > -margin) for row in second]
        assert task.guarantees.covers(rows[second], [margin]) == pytest.approx(by_pixels)
        held.append(np.mean(by_pixels))
        covered.append(np.mean(task.guarantees.nonconformity(rows[second]) <= reach))
    assert level <= np.mean(held) < level + 0.03
    assert np.mean(covered) == pytest.approx(level + 0.004, abs=0.01)
    assert task.guarantees.conformal_threshold(rows[:3], level)[0] == MARGINS[-1] == math.inf


@given(st.integers(0, 10**6), st.integers(1, 3), st.booleans())
def test_torch_and_numpy_mix_and_judge_alike(seed, structures, overlapping):
    rng = np.random.default_rng(seed)
    log_odds = (
        rng.normal(rng.choice([-9, -1], (1, structures, 1, 1)), 2, (3, structures, 8, 9)).clip(-15).astype(np.float32)
    )
    kind, within = MaskEstimate if overlapping else ExclusiveMaskEstimate, rng.uniform(0.8, 1, 3)
    each = [
        kind.of_maps(torch.tensor(own)[None], torch.tensor([agreed]), torch.zeros(1), torch.zeros(1, len(own)))
        for own, agreed in zip(log_odds, within, strict=True)
    ]
    maps = [GivenMaps(*own) for own in zip(log_odds, within, strict=True)]
    picks = [0, 1, 1, 2]
    mixture, mixed = kind.mixed([each[pick] for pick in picks]), MixedMaps(tuple(maps[pick] for pick in picks))
    judged, answer = Judge(Scoring(), None).prediction([mixed], [0]), mixture.answer([1.0] * structures, "soft_dice")
    assert expit(mixed.read()[0]) == pytest.approx(expit(log_odds[picks]).mean(axis=0), abs=1e-6)
    assert mixture.log_odds[0].numpy() == pytest.approx(mixed.read()[0], abs=1e-4)
    assert mixture.soft_dice.numpy() == pytest.approx(judged.confidence_soft_dice, abs=1e-5)
    assert mixture.structure_dice.numpy() == pytest.approx(judged.confidence_by_structure, abs=1e-5)
    assert mixture.agreement.numpy() == pytest.approx(judged.confidence_agreement)
    assert (answer["mask"][0].numpy() == planes.drawn(mixed.read()[0], overlapping)).all()
    assert answer["doubt"][0].numpy() == pytest.approx(planes.doubt(mixed.read()[0]), abs=1e-4)


def test_a_blends_loss_is_that_of_the_mixed_maps(tmp_path):
    rng, truth = np.random.default_rng(0), blobs(0)[None, None]
    log_odds = rng.normal(2 * truth - 1, 1, (2, 1, 40, 56)).astype(np.float32)
    judge = judge_of(tmp_path, [truth])
    members = [judge.prediction([GivenMaps(own)], [0]) for own in log_odds]
    size = truth.sum() + expit(log_odds).mean(axis=0).sum() + 1e-3 * truth.size
    by_hand = np.square(0.3 * expit(log_odds[0]) + 0.7 * expit(log_odds[1]) - truth).sum() / size
    assert members[0].mixture_losses(members, None)(np.array([[0.3, 0.7]])).item() == pytest.approx(by_hand, rel=1e-4)


@given(st.tuples(st.integers(20, 90), st.integers(20, 90)), st.booleans())
def test_a_mask_comes_back_from_the_frame_where_it_was(shape, pads):
    mask = disc(shape, (shape[0] * 0.3, shape[1] * 0.6), min(shape) / 4)[None]
    framed = planes.in_frame(mask.astype(np.float32), (96, 64), pads)
    back = planes.on_own_grid(planes.from_bytes(planes.to_bytes(8 * framed - 4)), shape[::-1], pads) > 0
    assert overlap.dice(back, mask) > 0.95


def test_kept_scores_follow_the_truth_and_survive_damage(tmp_path):
    maps, kept = [GivenMaps(odds_of(blobs(0)[None]), name="a")], tmp_path / "scores"
    assert judge_of(tmp_path, [blobs(0)[None, None]], kept=kept).prediction(maps, [0]).dice == 1
    [file] = kept.iterdir()
    file.write_bytes(b"damaged")
    assert judge_of(tmp_path, [blobs(0)[None, None]], kept=kept).prediction(maps, [0]).dice == 1
    assert judge_of(tmp_path, [blobs(1)[None, None]], kept=kept).prediction(maps, [0]).dice < 0.5


@pytest.mark.parametrize("seed", range(4))
def test_scores_of_volumes_are_monais(seed):
    from monai import metrics

    rng, spacing = np.random.default_rng(seed), (2.5, 0.7, 0.9)
    said, true = (ndimage.gaussian_filter(rng.normal(size=(9, 20, 17)), 2) > 0.03 for _ in range(2))
    own, pair = overlap.agreement(said, true, spacing, 2.0), [torch.tensor(mask)[None, None] for mask in (said, true)]
    hd95 = metrics.compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=spacing)
    nsd = metrics.compute_surface_dice(*pair, [2.0], include_background=True, spacing=spacing)
    assert (own.dice, own.hd95, own.nsd) == pytest.approx(
        (float(metrics.compute_dice(*pair)), float(hd95), float(nsd)), rel=1e-4
    )


def test_an_ellipsoids_volume_and_diameter():
    spacing = np.array([2.0, 0.5, 0.8])
    offsets = (np.indices((30, 100, 80)).T - (14.3, 50, 40.4)) * spacing
    along = offsets @ np.array([2, 1, 2]) / 3
    mask = (along**2 / 25**2 + ((offsets**2).sum(axis=-1) - along**2) / 10**2 <= 1).T
    volume, diameter = measured(mask, tuple(spacing), ["volume", "diameter"])
    assert volume == pytest.approx(4 / 3 * np.pi * 25 * 10 * 10 / 1000, rel=0.01)
    assert diameter == pytest.approx(50, abs=1.5)


def test_slabs_and_half_precision_change_no_score(monkeypatch):
    rng = np.random.default_rng(0)
    framed, *readers = (
        40 * ndimage.gaussian_filter(rng.normal(size=(2, *own)), (0, 2, 2, 2))
        for own in [(6, 8, 8)] + [(12, 16, 15)] * 2
    )
    truth, scoring = (np.array(readers) > 0).astype(np.int8), Scoring(measures=("volume", "diameter"))

    def scores():
        return score_case(planes.on_own_grid(framed.astype(np.float32), (15, 16, 12), False), truth, (2, 1, 1), scoring)

    whole = scores()
    monkeypatch.setattr(planes, "SLAB_VALUES", 500)
    monkeypatch.setattr(planes, "MANY_VALUES", 500)
    for name, values in scores().items():
        np.testing.assert_allclose(values, whole[name], rtol=0.01, atol=2e-3, err_msg=name)
