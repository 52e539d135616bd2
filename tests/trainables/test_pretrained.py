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
from trainables.models.dropout import Dropout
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


def family(model, processor, **options):
    def make():
        config = getattr(transformers, f"{model}Config")(**options)
        return getattr(transformers, f"{model}Model")(config), getattr(transformers, f"{processor}ImageProcessor")()

    return make


FAMILIES = {
    "blue first": family("MobileViT", "MobileViT", hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 7),
    "scaled twice": family(
        "EfficientNet", "EfficientNet", width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128
    ),
    "masked": family("ViTMAE", "ViT", **TINY, image_size=64, patch_size=16),
    "blocks give tuples": family("Swin", "ViT", image_size=64, embed_dim=8, depths=[1, 1], num_heads=[2, 2]),
    "nested tuples": family("PvtV2", "Pvt", depths=[1] * 4, hidden_sizes=[8] * 4, num_attention_heads=[1] * 4),
}


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_family_gets_its_own_processors_pixels_sees_all_of_them_and_dropout_drops(tmp_path, kind):
    model, processor = FAMILIES[kind]()
    for parameter in model.parameters():  # as they are drawn, a deep network's features vanish
        torch.nn.init.normal_(parameter, std=0.3)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    images, seen = torch.randint(255, (1, 3, 64, 64), dtype=torch.uint8), []
    encoder = encoder_of("hf:mine", tmp_path, (3, 64, 64))
    encoder.backbone.body.register_forward_hook(
        lambda _, __, given, result: seen.append((given["pixel_values"], result)), with_kwargs=True
    )
    features = encoder(images)
    expected = processor(list(images), do_resize=False, do_center_crop=False, return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(seen[0][0], expected, atol=1e-3, rtol=1e-3)
    assert not seen[0][1].get("mask", torch.zeros(1)).any()
    assert torch.equal(encoder(images), features)
    Dropout(0.5, after=encoder.backbone.dropout_sites, before=[]).draw = 0
    assert not torch.equal(encoder(images), features)


def test_a_whole_processors_file_serves(tmp_path):
    MODELS["clip"]().save_pretrained(tmp_path)
    pixels = transformers.CLIPImageProcessor()
    transformers.CLIPProcessor(pixels, transformers.CLIPTokenizer()).save_pretrained(tmp_path)
    statistics = json.loads(hub.read_architecture("hf:mine", tmp_path))["statistics"]
    np.testing.assert_allclose(statistics, [pixels.image_mean, pixels.image_std], atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_hidden_layers": 10**6}, "num_hidden_layers: 1000000"),
        ({"hidden_size": 2**18}, "weights, past"),
        ({"hidden_size": "wide"}, "configuration is damaged"),
        ({"patch_size": 0}, "configuration is damaged"),
    ],
)
def test_an_absurd_config_is_refused_before_it_is_built(tmp_path, change, message):
    saved(tmp_path, "vit")
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(study.InputError, match=message):
        hub.read_architecture("hf:mine", tmp_path)


def test_a_revision_is_fetched_and_its_commit_is_recorded(tmp_path, monkeypatch):
    saved(snapshot := tmp_path / "snapshots/0123abc", "resnet")
    asked = set()

    def download(repository, file, revision):
        asked.add((repository, revision))
        return snapshot / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    variants = {"backbone": "hf:lab/net@v1.0", "transfer": "frozen", "setup": {"plain": {}}}
    run_inline(small_spec(write_data(tmp_path), variants=variants), tmp_path / "run")
    results = study.load(tmp_path / "run")
    assert asked == {("lab/net", "v1.0")}
    assert list(results.summary()[["backbone", "setup"]].iloc[0]) == ["hf:lab/net@v1.0", "plain"]
    assert "commit 0123abc" in results.report().with_name("methods.md").read_text()
