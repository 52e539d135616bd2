"""Copies and near copies go to one side of a split, and images that are merely alike do not."""

import hashlib
import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import study
from search_spaces.loading import load_spec
from study.data.copies import Pictures, copy_sets
from study.data.prepared import prepare
from tests.support.image_files import saved
from tests.support.inline import run_inline
from tests.support.samples import small_spec, squares

ROW, COLUMN = np.mgrid[:32, :32]


def textures(rows, seed=0):
    noise = np.random.default_rng(seed).normal(size=(rows, 32, 32))
    return (128 + 200 * gaussian_filter(noise, (0, 1.5, 1.5))).clip(0, 255).astype(np.uint8)


def sets_of(images):
    digests = [int.from_bytes(hashlib.sha256(image.tobytes()).digest()[:8]) for image in images]
    return copy_sets([Pictures(np.asarray(images, np.uint8)[:, None], np.array(digests, np.uint64))])


def marked(image):
    return np.where((ROW < 3) & (COLUMN < 10), 255, image).astype(np.uint8)


CHANGES = {
    "none": lambda image: image,
    "jpeg": lambda image: np.asarray(Image.open(io.BytesIO(saved(image, "JPEG", quality=70)))),
    "exposure": lambda image: (0.8 * image + 20).astype(np.uint8),
    "crop": lambda image: np.asarray(Image.fromarray(image).resize((32, 32), box=(1, 0.5, 32, 31.5))),
    "mark": marked,
}


@pytest.mark.parametrize("change", CHANGES)
def test_copies_are_found_among_more_images_than_one_leaf_holds(change):
    images = textures(1200)
    sets = sets_of([*images, *map(CHANGES[change], images[:40])])
    assert np.mean(sets[:40] == sets[1200:]) >= 0.95
    assert len(set(sets[:1200])) == 1200


def morphs():
    one, other = textures(2) - 128.0
    return [128 + 0.7 * (one * np.cos(angle) + other * np.sin(angle)) for angle in np.linspace(0, 3, 200)]


def enlarged_squares():
    return [np.asarray(Image.fromarray(image).resize((64, 64), Image.BILINEAR)) for image in squares(200)[0]]


def one_template():
    return (0.8 * textures(1, seed=1) + 0.2 * textures(200)).astype(np.uint8)


@pytest.mark.parametrize("alike", [morphs, enlarged_squares, one_template, lambda: np.zeros((200, 32, 32))])
def test_images_that_are_merely_alike_make_no_chain(alike):
    sets = sets_of(alike())
    assert np.bincount(sets).max() <= 2
    assert len(set(sets)) >= 195


def test_few_real_chest_x_rays_pass_for_copies(real_data):
    images = np.load(real_data / "medmnist/pneumoniamnist.npz")["train_images"]
    assert len(set(sets_of(images))) >= len(np.unique(images, axis=0)) - 5


def write_with_copies(folder):
    """The last 20 of 140 rows are compressed copies of the first, and 3 of them have another label."""
    images = textures(120)
    labels = np.where(images.mean(axis=(1, 2)) > 128, "ill", "normal")
    labels = np.r_[labels, np.where(labels[:3] == "ill", "normal", "ill"), labels[3:20]]
    for row, image in enumerate([*images, *map(CHANGES["jpeg"], images[:20])]):
        Image.fromarray(image).save(folder / f"{row}.png")
    parts = ["train"] * 90 + ["test"] * 50
    pd.DataFrame({"file": range(140), "label": labels, "part": parts}).to_csv(folder / "labels.csv", index=False)
    paths = {"labels": folder / "labels.csv", "images": folder}
    return paths | {"task": "classification", "image": "file", "target": "label", "size": 32}


def test_a_drawn_split_keeps_copies_together(tmp_path):
    found = prepare(load_spec(small_spec(write_with_copies(tmp_path))))
    assert list(found.data.groups[:20]) == list(found.data.groups[120:])
    is_tested = np.isin(np.arange(140), found.split.test)
    assert list(is_tested[:20]) == list(is_tested[120:])


def test_a_fixed_split_is_scored_with_and_without_its_copies(tmp_path, command):
    run_inline(small_spec(write_with_copies(tmp_path) | {"split": "part"}), tmp_path / "run")
    results = study.load(tmp_path / "run")
    tested = results.predictions().query("split == 'test'")
    is_right, is_fresh = tested["y"] == tested["predicted"], tested["id"].astype(int) < 120
    scores = results.scores().query("metric == 'accuracy'").set_index("split")["value"]
    assert scores["test"] == pytest.approx(is_right.mean())
    assert scores["test without copies"] == pytest.approx(is_right[is_fresh].mean())
    _, out, _ = command("report", tmp_path / "run")
    assert "The labels conflict in 3 of those pairs" in out
    assert "120 = 0" in out
    assert "| Images | 50 | 30 |" in (tmp_path / "run/tables/winner-copies.md").read_text()


def test_compressed_copies_of_the_studys_images_are_no_external_set(tmp_path):
    data = write_with_copies(tmp_path)
    table = pd.read_csv(data["labels"])
    table[:120].to_csv(data["labels"], index=False)
    table[120:].to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(study.InputError, match="20 images that the study has seen, but for compression"):
        prepare(load_spec(small_spec(data | {"external": {"b": {"labels": tmp_path / "b.csv"}}})))


def test_many_frames_of_one_picture_are_one_set():
    images = textures(300)
    frames = (images[0] + np.random.default_rng(0).normal(0, 1, (30, *images[0].shape))).round().clip(0, 255)
    sets = sets_of(np.concatenate([images, frames.astype(np.uint8)]))
    assert set(sets[300:]) == {sets[0]}
    assert len(set(sets)) == 300
