"""Backbones from the hub, weights at other sizes, small images, and a frozen backbone under augmentation."""

import json
from collections import Counter

import numpy as np
import pytest
import timm
import torch
import transformers

import study
from search_spaces.geometry import Geometry
from search_spaces.loading import load_spec
from study.planning.plan import make_plan
from tests.support.inline import run_inline
from tests.support.samples import small_spec, write_data
from trainables.models import backbones, hub, weights
from trainables.models.encoder import Encoder
from trainables.models.enlargement import enlarged_size, patch_sizes

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
MODELS = {
    "dinov2": lambda: transformers.Dinov2Model(transformers.Dinov2Config(**TINY, patch_size=7, image_size=28)),
    "vit": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**TINY, patch_size=8, image_size=32)),
    "clip": lambda: transformers.CLIPModel(
        transformers.CLIPConfig(text_config=TINY, vision_config=TINY | {"patch_size": 8, "image_size": 32})
    ),
    "resnet": lambda: transformers.ResNetForImageClassification(
        transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    ),
}


def saved(folder, kind):
    torch.manual_seed(0)
    (model := MODELS[kind]().eval()).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3}))
    return model


def encoder_of(name, folder, shape):
    architecture = hub.read_architecture(name, folder)
    encoder = Encoder(name, Geometry("image", *shape), frozen=True, architecture=architecture)
    encoder.load_imagenet(weights.for_transfer(name, shape, folder, architecture))
    return encoder


@pytest.mark.parametrize("kind", MODELS)
def test_a_models_folder_gives_the_features_that_transformers_gives(tmp_path, kind):
    model, side = saved(tmp_path, kind), 28 if kind == "dinov2" else 32
    images = torch.randint(255, (2, 3, side, side))
    body = model.vision_model if kind == "clip" else model.base_model
    outputs = body(pixel_values=(images / 255 - 0.5) / 0.25)
    expected = outputs.last_hidden_state[:, 0] if kind == "vit" else outputs.pooler_output.flatten(1)
    torch.testing.assert_close(encoder_of("hf:mine", tmp_path, (3, side, side))(images), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "cannot be loaded"),
        (lambda folder: weights.save({"x": torch.ones(1)}, folder / "model.safetensors"), "not weights of"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "bert"}'), "no image encoder"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "x", "auto_map": {}}'), "no other code"),
        (lambda folder: (folder / "config.json").write_text('{"architecture": "resnet18"}'), "Write hf-hub:mine"),
    ],
)
def test_what_is_not_a_plain_vision_model_is_refused(tmp_path, spoil, message):
    saved(tmp_path, "dinov2")
    spoil(tmp_path)
    with pytest.raises(study.InputError, match=message):
        encoder_of("hf:mine", tmp_path, (3, 28, 28))


@pytest.mark.parametrize("task", ["classification", "box"])
def test_a_frozen_model_from_a_folder_learns_from_stored_views_and_its_export_needs_no_folder(tmp_path, task):
    saved(tmp_path / "models/My Net", "resnet")
    data = write_data(tmp_path, task, rows=200) | {"augment": {"shift": 0.1, "flip": True}}
    variants = {"backbone": f"hf:{tmp_path}/models/My Net", "transfer": "frozen"}
    started = run_inline(
        small_spec(data, variants=variants, search={"epochs": 25}, protocol={"folds": 2}), tmp_path / "run"
    )
    assert Counter(stage.kind for stage in started) == {"extract": 2, "fit": 2, "predict": 2}
    results = study.load(tmp_path / "run")
    assert results.verdict().winner == "hf:my-net/frozen/none/linear/none/none"
    assert results.summary()["accuracy"][0] > 0.65 if task == "classification" else results.summary()["folds"][0] == 2
    (tmp_path / "models").rename(tmp_path / "gone")
    model = study.load_predictor(study.export(results, tmp_path / "m", level=0.8))
    assert len(model.predict(tmp_path / "images")) == 200


def test_stored_views_bring_their_boxes_along(tmp_path):
    """The pixels themselves stand in for features, so each view can be compared with its box."""
    from search_spaces.augmentation import Augment
    from tests.support.bench import Bench
    from trainables.tasks import TASKS

    bench = Bench(tmp_path, "box")
    params = bench.params(backbone="features", transfer="frozen") | {"augment": Augment(flip=True)}
    files = {
        name: bench.run("extract", params | {"copies": copies})[1] / "images.npy"
        for name, copies in (("images", 0), ("copies", 3))
    }
    features, _, boxes = bench.context(params, **files).fold().augmented(np.arange(200), TASKS["box"](4))
    brightest = features.view(200, 16, 16).mean(1).topk(8).indices.min(1).values
    np.testing.assert_allclose(16 * boxes[:, 0], brightest, atol=1e-4)
    assert 0.2 < np.mean(boxes[:, 0].numpy() != bench.targets[:200, 0].astype(np.float32)) < 0.5


def test_a_vits_file_loads_at_another_size_as_timm_would_load_it(tmp_path):
    name = "test_vit"
    weights.save(timm.create_model(name).state_dict(), tmp_path / "w.safetensors")
    overlay = {"file": str(tmp_path / "w.safetensors"), "custom_load": False}
    expected = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, img_size=64, num_classes=0)
    torch.testing.assert_close(
        weights.for_transfer(name, (3, 64, 64), tmp_path / "w.safetensors"), dict(expected.state_dict())
    )


@pytest.mark.parametrize(
    ("name", "transfer", "side", "seen"),
    [
        ("test_vit", "none", 40, 48),
        ("test_vit", "frozen", 28, 128),
        ("test_convnext", "none", 100, 128),
        ("resnet18", "finetune", 28, 64),
        ("resnet18", "none", 28, 28),
    ],
)
def test_small_images_are_enlarged_and_no_edge_is_dropped(name, transfer, side, seen):
    enlarged = enlarged_size((1, side, side), transfer, patch_sizes(backbones.build(name, (3, 224, 224))))
    assert (enlarged or (side, side)) == (seen, seen)
    images = torch.rand(1, 1, side, side, requires_grad=True)
    encoder = Encoder(name, Geometry("image", 1, side, side), enlarged=enlarged).eval()
    for parameter in encoder.parameters():  # timm starts some branches at zero
        torch.nn.init.normal_(parameter, std=0.1)
    encoder(images).square().sum().backward()
    assert images.grad[0, 0, -1].any()
    assert images.grad[0, 0, :, -1].any()


def test_every_recipe_enlarges_alike(tmp_path):
    spec = small_spec(write_data(tmp_path) | {"size": 40}, variants={"backbone": "test_convnext"})
    sizes = [
        make_plan(load_spec(spec | {"recipe": each})).backbones["test_convnext", "none"].enlarged
        for each in ("classic", "fast")
    ]
    assert sizes == [(64, 64), (64, 64)]


@pytest.mark.long
@pytest.mark.parametrize("name", ["hf:facebook/dinov2-small", "hf-hub:timm/resnet18.a1_in1k"])
def test_real_weights_from_the_hub_tell_cifars_classes_apart(tmp_path, real_data, name):
    data = {"task": "classification", "arrays": str(real_data / "cifar10-subset/cifar10.npz"), "limit": 1500}
    run_inline(
        {"data": data, "variants": {"backbone": name, "transfer": "frozen"}, "protocol": {"trials": 1, "folds": 1}},
        tmp_path,
    )
    summary = study.load(tmp_path).summary()
    assert (summary["backbone"][0], summary["variant"][0].count("/")) == (name, 5)
    assert summary["accuracy"][0] > 0.7
