import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st

from search_spaces.augmentation import Augment
from search_spaces.common.errors import InputError
from search_spaces.geometry import Geometry
from tests.support.bench import Bench
from trainables.data.augment import augment
from trainables.data.batches import shuffled
from trainables.errors import TrainingError
from trainables.messages import NETWORK
from trainables.models import backbones, weights
from trainables.models.encoder import Encoder
from trainables.models.fitted import FittedModel
from trainables.pretraining.cae import Decoder
from trainables.pretraining.dml import map_at_r
from trainables.stages.learning import assess, start_fit
from trainables.tasks.box import move_boxes
from trainables.training.monitor import Monitor


class Interrupting(Monitor):
    def __init__(self, at=None, snapshot=None):
        self.at, self.snapshot, self.shares = at, snapshot, []

    def snapshot_due(self):
        return True

    def save_snapshot(self, tensors):
        self.snapshot = {name: tensor.clone().contiguous() for name, tensor in tensors.items()}

    def last_snapshot(self):
        return self.snapshot

    def progress(self, share, score=None):
        self.shares.append(share)
        if share == self.at:
            raise KeyboardInterrupt


@pytest.mark.parametrize(("output", "optimizer"), [("ppgp", "adam"), ("linear", "sgd")])
def test_a_fit_that_resumes_from_a_snapshot_ends_as_one_that_never_stopped(tmp_path, output, optimizer):
    bench = Bench(tmp_path, "regression", rows=64)
    params = bench.params(output, "small_cnn", epochs=4, optimizer=optimizer) | {"augment": {"flip": True, "rotate": 9}}
    first = Interrupting(at=0.5)
    with pytest.raises(KeyboardInterrupt):
        bench.run("fit", params, first)
    second = Interrupting(snapshot=first.snapshot)
    assert bench.run("fit", params, second)[0] == bench.run("fit", params)[0]
    assert second.shares == [0.75, 1]


def test_the_best_epochs_weights_are_kept_and_patience_stops_the_fit(tmp_path):
    bench = Bench(tmp_path, "regression", rows=64)
    record = bench.run("fit", bench.params(epochs=200, patience=2, schedule="constant"))[0]
    history = record["history"]
    assert len(history["score"]) == history["best_epoch"] + 2 < 200
    assert record["value"] == pytest.approx(min(history["score"]))


def test_a_loss_that_is_not_finite_fails_the_fit(tmp_path):
    bench = Bench(tmp_path, "regression", rows=64)
    with pytest.raises(TrainingError, match="lower rate"):
        bench.run("fit", bench.params(lr=1e30, optimizer="sgd"))


def test_a_model_that_learned_nothing_is_reported_and_a_healthy_one_is_not(tmp_path):
    bench = Bench(tmp_path, "regression")
    assert bench.run("fit", bench.params("gaussian"))[0]["warnings"] == []
    found = " ".join(
        bench.run("fit", bench.params("gaussian", lr=0.02, weight_decay=1e4, epochs=30, schedule="one_cycle"))[0][
            "warnings"
        ]
    )
    assert "no gain" in found
    learner = start_fit(bench.context(bench.params("ppgp")))
    learner.module.hidden[0][0].weight.data.zero_()
    found = " ".join(assess(FittedModel(learner.module), learner.fold, "crps").warnings + learner.health_warnings())
    for symptom in ("constant predictions", "no gain", "variance hardly varies", "collapsed features"):
        assert symptom in found


@given(st.integers(2, 500), st.integers(1, 200))
def test_an_epoch_has_every_row_once_and_no_batch_of_one(rows, size):
    batches = shuffled(rows, size, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(rows))
    assert min(map(len, batches)) >= 2


@given(
    st.integers(0, 100), st.booleans(), st.sampled_from([0, 30]), st.sampled_from([1, 0.8]), st.sampled_from([0, 0.1])
)
def test_boxes_move_with_the_pixels(seed, flip, rotate, crop, shift):
    torch.manual_seed(seed)
    images = torch.zeros(6, 1, 80, 120, dtype=torch.uint8)
    images[:, :, 28:44, 42:66] = 255
    changed, (maps, _) = augment(images, Augment(flip=flip, rotate=rotate, crop=crop, shift=shift))
    boxes = move_boxes(torch.tensor([[42 / 120, 28 / 80, 66 / 120, 44 / 80]] * 6), maps) * torch.tensor([120, 80] * 2)
    for image, box in zip(changed, boxes, strict=True):
        rows, columns = (image[0] > 100).numpy().nonzero()
        assert box.tolist() == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.3)
        assert image.sum().item() / 255 == pytest.approx(16 * 24 / crop**2, rel=0.03)  # a rotation does not stretch


@pytest.mark.parametrize("task", ["regression", "box", "classification"])
@pytest.mark.parametrize("method", ["dml", "cae"])
def test_pretraining_improves_its_own_score(tmp_path, method, task):
    bench = Bench(tmp_path, task)
    record = bench.run("pretrain", bench.pretraining_params(method, epochs=6) | {"augment": {"flip": True}})[0]
    scores = record["history"]["score"]
    assert max(scores) > scores[0] if method == "dml" else min(scores) < 0.9 * scores[0]
    assert record["warnings"] == []


def test_batches_without_triplets_cost_nothing_and_are_reported(tmp_path):
    bench = Bench(tmp_path, "regression")
    record = bench.run("pretrain", bench.pretraining_params("dml", epochs=1, margin=1e-12))[0]
    assert record["history"]["loss"] == [pytest.approx(0)]
    assert "too few triplets" in record["warnings"][0]


def test_map_at_r_agrees_with_pytorch_metric_learning(monkeypatch):
    from pytorch_metric_learning.distances import CosineSimilarity
    from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
    from pytorch_metric_learning.utils.inference import CustomKNN

    monkeypatch.setattr("trainables.pretraining.dml.SEARCH_VALUES", 500)
    torch.manual_seed(0)
    labels = torch.cat([torch.randint(4, (59,)), torch.tensor([9])])
    embeddings = torch.randn(60, 5) + labels[:, None] % 2
    theirs = AccuracyCalculator(
        ("mean_average_precision_at_r",), knn_func=CustomKNN(CosineSimilarity()), device=labels.device
    )
    assert map_at_r(embeddings, labels) == pytest.approx(
        theirs.get_accuracy(embeddings, labels)["mean_average_precision_at_r"]
    )


@pytest.mark.parametrize(
    ("name", "shape", "sites"),
    [
        ("mlp", (3, 9, 13), 1),
        ("small_cnn", (1, 4, 4), 3),
        ("vgg16", (1, 28, 28), 5),
        ("resnet18", (3, 50, 50), 4),
        ("densenet121", (1, 32, 32), 58),
        ("test_vit", (1, 32, 32), 6),
    ],
)
def test_any_backbone_has_a_decoder_of_its_size_and_sites_for_dropout(name, shape, sites):
    encoder = Encoder(name, Geometry("image", *shape))
    assert Decoder(encoder.width, encoder.backbone.widths, shape)(encoder(torch.rand(2, *shape))).shape == (2, *shape)
    assert len(encoder.backbone.dropout_sites) == sites


@pytest.mark.parametrize(("name", "theirs"), [("resnet18", "resnet18"), ("densenet121", "densenet121")])
def test_a_weights_file_gives_the_features_of_the_model_that_it_came_from(tmp_path, name, theirs):
    import torchvision

    model = torchvision.models.get_model(theirs).eval()
    weights.save(model.state_dict(), tmp_path / "w.safetensors")
    model.fc = model.classifier = torch.nn.Identity()
    backbone, images = backbones.build(name, (3, 32, 32)).eval(), torch.randn(2, 3, 32, 32)
    backbone.body.load_state_dict(weights.for_transfer(name, (3, 32, 32), tmp_path / "w.safetensors"))
    torch.testing.assert_close(backbone(images), model(images), rtol=1e-3, atol=1e-4)


def test_vgg_has_the_names_and_shapes_of_timms_weights():
    with torch.device("meta"):
        theirs, ours = timm.create_model("vgg16_bn").state_dict(), backbones.build("vgg16", (3, 32, 32)).body
    assert {k: v.shape for k, v in ours.state_dict().items()} == {
        k: v.shape for k, v in theirs.items() if k.startswith("features")
    }


def test_weights_that_cannot_be_had_are_never_replaced_by_random_ones(tmp_path, monkeypatch):
    torch.save({"a": torch.zeros(1)}, tmp_path / "w.pth")
    weights.save({"conv1.weight": torch.zeros(64, 3, 7, 7)}, tmp_path / "part")

    def offline(self):
        raise ConnectionError

    monkeypatch.setattr(backbones.Timm, "download", offline)
    for file, message in (
        (tmp_path / "w.pth", "pickle"),
        (tmp_path / "part", "not weights of"),
        (None, "weights: {resnet18:"),
    ):
        with pytest.raises(InputError, match=message):
            weights.for_transfer("resnet18", (1, 32, 32), file)


def test_a_frozen_backbone_does_not_change(tmp_path):
    bench = Bench(tmp_path, "regression", rows=32)
    start = backbones.build("small_cnn", (1, 16, 16)).body.state_dict()
    weights.save(start, tmp_path / "w")
    out = bench.run("fit", bench.params("linear", "small_cnn", "frozen", epochs=1), imagenet=tmp_path / "w")[1]
    after = weights.load(out / NETWORK)
    assert all(torch.equal(after[f"encoder.backbone.body.{name}"], tensor) for name, tensor in start.items())


def test_a_fit_of_a_few_steps_is_judged_with_the_statistics_of_its_own_weights(tmp_path):
    bench = Bench(tmp_path, "classification", rows=128)
    params = bench.params(backbone="small_cnn", epochs=4, batch_size=64, lr=1e-2)
    context = bench.context(params, network=bench.run("fit", params)[1] / NETWORK)
    network, batch = context.model().network, context.fold().training.take(np.arange(128))[:2]
    with torch.no_grad():
        stored, exact = network.eval().latent(*batch), network.train().latent(*batch)
    assert (stored - exact).norm() < 0.05 * exact.norm()
