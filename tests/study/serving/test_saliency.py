"""Saliency maps find what a model rests on, and depend on its weights (Adebayo et al., 2018)."""

import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import study
from analysis.distributions.gaussian import GaussianPrediction
from analysis.predictions import FindingsPrediction
from search_spaces.geometry import Geometry, Inputs
from study.serving.saliency import saliency
from tests.support.inline import run_inline
from tests.support.samples import small_spec, write_exams

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NO_INPUTS = Inputs.of(np.zeros((1, 0)))


def planted(seed, brightness):
    """Noise with a patch of 6 x 6 somewhere, and the patch's mask."""
    rng = np.random.default_rng(seed)
    image, mask = rng.integers(0, 60, (24, 24), dtype=np.uint8), np.zeros((24, 24), bool)
    y, x = rng.integers(18, size=2)
    mask[y : y + 6, x : x + 6] = True
    return np.where(mask & (brightness > 0), brightness, image).astype(np.uint8), mask


@pytest.fixture(scope="module", params=["classification", "regression"])
def model(request, tmp_path_factory):
    """Half of the images have a patch. It is the class, or it raises the number and its noise.

    Covering a patch gives an image without one, so the model must have learned from such images too.
    """
    folder, rng = tmp_path_factory.mktemp("saliency"), np.random.default_rng(0)
    numeric = request.param == "regression"
    brightness = np.arange(400) % 2 * 230
    images = np.stack([planted(seed, each)[0] for seed, each in enumerate(brightness)])
    y = brightness + rng.normal(0, 5 + brightness / 4) if numeric else brightness > 0
    variants = {"backbone": "small_cnn", "output": "gaussian" if numeric else "linear"}
    spec = small_spec({"task": request.param, "arrays": (images, y * 1)}, variants=variants, search={"epochs": 10})
    run_inline(spec, folder / "run")
    return study.export(folder / "run", folder / "model")


def maps_of(predictor, seeds):
    cases = [planted(seed, 230) for seed in seeds]
    function = predictor._description.rules.confidence_function
    return [(saliency(predictor._model.mixture, image[None], NO_INPUTS, function), mask) for image, mask in cases]


def test_a_planted_patch_is_found_by_both_maps(model):
    predictor = study.load_predictor(model)
    maps, masks = zip(*maps_of(predictor, range(1000, 1006)), strict=True)
    assert all(mask.flat[each.answers.argmax()] for each, mask in zip(maps, masks, strict=True))
    doubt, inside = np.array([each.uncertainty for each in maps]), np.array(masks)
    assert np.abs(doubt[inside]).mean() > 3 * np.abs(doubt[~inside]).mean()
    if predictor._description.task == "regression":
        std_without, std_with = predictor.predict(np.stack([planted(1000, each)[0] for each in (0, 230)]))["std"]
        assert std_with > 1.5 * std_without  # the model has learned that a patch brings noise
        assert doubt[inside].mean() > 0.1 * (std_with**2 - std_without**2)


def test_the_maps_change_when_the_weights_are_randomised(model):
    predictor = study.load_predictor(model)
    trained = maps_of(predictor, range(1000, 1006))
    torch.manual_seed(0)
    for layer in predictor._model.mixture.models[0].network.modules():
        getattr(layer, "reset_parameters", lambda: None)()
    for (before, _), (after, _) in zip(trained, maps_of(predictor, range(1000, 1006)), strict=True):
        for old, new in zip(before[:2], after[:2], strict=True):
            assert np.linalg.norm(new - old) > 0.7 * np.linalg.norm(old)


def test_predict_writes_a_private_picture_for_each_readable_image_and_replaces_nothing_else(model, tmp_path, command):
    (images := tmp_path / "new").mkdir()
    image, mask = planted(7, 230)
    Image.fromarray(image).save(images / "a scan.png")
    (images / "broken.png").write_bytes(b"\x89PNG")
    for _ in range(2):
        code, out, _ = command("predict", model, images, "--explain", tmp_path / "maps")
    picture = tmp_path / "maps/0001-a_scan.png"
    assert (code, list(pd.read_csv(io.StringIO(out))["explanation"].fillna(""))) == (0, [str(picture), ""])
    assert picture.stat().st_mode & 0o777 == 0o600
    panel = np.asarray(Image.open(picture))[40::12, 294:582:12].astype(int)
    assert mask.flat[(panel[..., 0] - panel[..., 2]).argmax()]
    Image.fromarray(image).save(picture)
    assert "left as it is" in " ".join(command("predict", model, images, "--explain", picture.parent)[2].split())
    assert "among the images" in " ".join(command("predict", model, images, "--explain", images / "maps")[2].split())


def test_the_view_with_the_finding_is_found_among_a_cases_views(tmp_path):
    run_inline(small_spec(write_exams(tmp_path), variants={"backbone": "small_cnn"}), tmp_path / "run")
    predictor = study.load_predictor(study.export(tmp_path / "run", tmp_path / "model"))
    case = np.zeros((4, 1, 16, 16), np.uint8)
    case[:3] = np.random.default_rng(0).integers(1, 90, (3, 1, 16, 16))
    case[1, 0, 4:9, 3:8] = 220
    maps = saliency(predictor._model.mixture, case, NO_INPUTS, "sr")
    assert case.flat[maps.answers.argmax()] == 220
    assert np.abs(maps.answers[0, 3]).max() < 1e-3 * maps.answers.max()


def test_a_pixel_that_adds_doubt_is_positive_by_the_variance_that_it_adds():
    """The model is made by hand: its variance is 1, plus the brightness of one pixel."""

    def predict(images, inputs):
        std = np.sqrt(1.0 + images[:, 0, 11:12, 11])
        return GaussianPrediction(np.zeros_like(std), std, np.zeros_like(std)), None

    model = SimpleNamespace(
        config=SimpleNamespace(geometry=Geometry("image", 1, 24, 24)), predict=predict, device=torch.device("cpu")
    )
    image = np.zeros((1, 24, 24), np.uint8)
    image[0, 11, 11] = 144
    doubt = saliency(model, image, NO_INPUTS, "variance").uncertainty
    assert doubt[11, 11] == pytest.approx(144 - image.mean(), rel=1e-3)  # a cover has the image's mean
    assert not doubt[:4].any()


def test_each_finding_that_is_called_has_a_map_of_its_own():
    """The model is made by hand: each of three findings rests on one pixel, and the last is not called."""
    places = np.array([4, 19, 12])

    def predict(images, inputs):
        odds = images[:, 0, places, places] / 50 - np.array([1.0, 1.0, 9.0])
        return FindingsPrediction(odds, np.zeros_like(odds), np.zeros_like(odds)), None

    model = SimpleNamespace(
        config=SimpleNamespace(geometry=Geometry("image", 1, 24, 24)), predict=predict, device=torch.device("cpu")
    )
    image = np.zeros((1, 24, 24), np.uint8)
    image[0, places, places] = 100, 200, 200
    maps = saliency(model, image, NO_INPUTS, "sr")
    assert maps.findings == [1, 0]
    assert (maps.answers[:, places, places] > 0).tolist() == [[False, True, False], [True, False, False]]
    asked = saliency(model, image, NO_INPUTS, "sr", finding=2)
    assert (asked.answers[:, places, places] > 0).tolist() == [[False, False, True]]
