"""The model as an nn.Module and as an ONNX graph, held to `study predict`."""

import json
import subprocess
import sys

import numpy as np
import onnx.parser
import onnxruntime
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional

import study
from study.data.images.decoding import Decoding, decode
from study.exporting import onnx_file
from study.serving import image_statistics
from study.serving.rules import REASONS
from tests.support.inline import run_inline
from tests.support.samples import (
    CHECKOUT,
    EVERY_METHOD,
    QUICK_SEARCH,
    code_blocks,
    small_spec,
    write_data,
    write_discs,
    write_exams,
    write_findings,
)
from trainables.extension import registry
from trainables.models.backbones import Mlp

# The example may import what a fresh environment has, and nothing of ours.
WITHOUT_US = "import sys\nsys.modules.update(dict.fromkeys(['study', 'torch', 'pandas', 'scipy', 'onnx']))\n"
TWO_FOLDS = {"folds": 2, "calibrate": True}


def data_of(task, folder, seed=0):
    if task == "multilabel":
        return write_findings(folder, rows=240, seed=seed) | {"inputs": "sex"}
    return write_data(folder, task, width=30, height=20, seed=seed) | {
        "inputs": "sex",
        "resize": "pad",
        "group": "none",
    }


def arguments_of(data, rows=24):
    """Some rows, with one blank image and one of noise: the table, and the graph's arguments."""
    table = pd.read_csv(data["labels"], dtype={"id": str})[:rows].assign(id=lambda each: each["id"] + ".png")
    first = Image.open(f"{data['images']}/{table['id'][0]}")
    Image.new("L", first.size, 90).save(f"{data['images']}/blank.png")
    noise = np.random.default_rng(0).integers(0, 256, first.size[::-1], dtype=np.uint8)
    Image.fromarray(noise).save(f"{data['images']}/noise.png")
    table.loc[:1, "id"] = ["blank.png", "noise.png"]
    pixels = np.zeros((rows, 1, 16, 16), np.float32)
    height = round(16 * first.height / first.width)
    for row, name in enumerate(table["id"]):
        small = Image.open(f"{data['images']}/{name}").resize((16, height), Image.BILINEAR, reducing_gap=3)
        pixels[row, 0, (16 - height) // 2 :][:height] = np.asarray(small) / 255
    inputs = (table[["sex"]] == "M").to_numpy(np.float32)
    return table, {"images": pixels, "inputs": inputs, "sizes": np.tile(first.size, (rows, 1))}


def assert_agree(outputs, answers, names):
    """Every column of `study predict`, read from the graph's outputs as docs/onnx.md says."""
    outputs, names = {name: np.asarray(each) for name, each in outputs.items()}, np.array(names)
    for name, values in outputs.items():
        if name == "reason":
            assert [REASONS[each] for each in values] == [each.partition(":")[0] for each in answers[name]]
        elif name == "predicted" and values.ndim == 1:
            assert list(names[values]) == list(answers[name])
        elif values.dtype == bool and values.ndim == 2:
            assert [set(names[row]) for row in values] == [
                set(each.split(" | ")) & set(names) for each in answers[name]
            ]
        else:
            columns = [f"p_{each}" if name == "probabilities" else f"{each}_{name}" for each in names]
            expected = answers[[name] if name in answers else columns].to_numpy(float)
            np.testing.assert_allclose(values.reshape(expected.shape), expected, rtol=1e-4, atol=1e-4, err_msg=name)


def run_graph(path, arguments):
    session = onnxruntime.InferenceSession(path)
    values = session.run(None, {each.name: arguments[each.name] for each in session.get_inputs()})
    about = json.loads(session.get_modelmeta().custom_metadata_map["uq-study"])
    return dict(zip([each.name for each in session.get_outputs()], values, strict=True)), about


def run_module(predictor, arguments):
    return predictor.module()(**{name: torch.tensor(each) for name, each in arguments.items()})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("task", ["box", "classification", "multilabel"])
@pytest.mark.parametrize("form", ["module", pytest.param("onnx", marks=pytest.mark.long)])
def test_every_method_gives_the_answers_of_predict(tmp_path, task, form):
    data = data_of(task, tmp_path)
    variants = [EVERY_METHOD[0], EVERY_METHOD[1], {"backbone": "mlp", "ensemble": ["sgld", "dropout"]}]
    variants[2]["layers"] = [1, 2, "all"]
    run_inline(small_spec(data, variants=variants, search=QUICK_SEARCH, protocol=TWO_FOLDS), run := tmp_path / "run")
    # A calibration row may lie exactly on the threshold, where rounding decides. So these are new rows.
    table, arguments = arguments_of(data := data_of(task, tmp_path / "new", seed=1))
    graph, reasons = tmp_path / "m.onnx" if form == "onnx" else None, set()
    ids = study.load(run).summary()["variant"]
    assert len(ids) >= 10
    for variant in ids:
        predictor = study.load_predictor(
            study.export(run, tmp_path / "m", onnx=graph, variant=variant, refer=0.3, level=0.7)
        )
        answers = predictor.predict(table, images=data["images"])
        outputs = run_graph(graph, arguments)[0] if graph else run_module(predictor, arguments)
        assert_agree(outputs, answers, predictor._description.names)
        reasons |= set(answers["reason"])
    assert reasons >= {"", "blank image", "unlike the training images", "too uncertain"}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("task", "variant", "options"),
    [
        ("regression", {"output": "ppgp"}, []),
        ("box", {"output": "mc_dropout", "backbone": "small_cnn"}, []),
        ("classification", {"output": "svgp"}, ["--sensitivity", 0.6, "--confidence", 0.6]),
        ("multilabel", {"ensemble": "sgld", "layers": 2}, ["--level", 0.7]),
    ],
)
def test_the_documented_example_needs_nothing_of_ours(tmp_path, command, task, variant, options):
    data = data_of(task, tmp_path) | ({"positive": "medium"} if task == "classification" else {})
    search = QUICK_SEARCH | {"ppgp": {"inducing_points": 16, "kernel": "matern52"}}
    protocol = TWO_FOLDS | {"folds": 1} if task == "box" else TWO_FOLDS  # boxes mix as regression does
    run_inline(small_spec(data, variants=variant, search=search, protocol=protocol), run := tmp_path / "run")
    graph, name = tmp_path / "m.onnx", study.load(run).summary()["variant"].iloc[-1]
    code, out, err = command("export", run, "-o", tmp_path / "m", "--onnx", graph, "--variant", name, *options)
    assert code == 0, err
    assert err == ""
    assert f"ONNX: {graph}" in out
    assert str(CHECKOUT).encode() not in graph.read_bytes()
    table, arguments = arguments_of(data := data_of(task, tmp_path / "new", seed=1))
    predictor = study.load_predictor(tmp_path / "m")
    outputs, about = run_graph(graph, arguments)
    assert_agree(outputs, predictor.predict(table, images=data["images"]), about["names"])
    assert about["inputs"] == ["sex: 0 for F, 1 for M"]

    (example,) = code_blocks("docs/onnx.md", "python")
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.open(f"{data['images']}/0005.png").resize((333, 211)).save(photo := tmp_path / "photo.jpg", exif=turned)
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_US + example, graph, photo, "1"], cwd=tmp_path)
    answer = predictor.predict(pd.DataFrame({"id": [photo.name], "sex": ["M"]}), images=tmp_path)
    assert_agree({name: [each] for name, each in json.loads(printed).items()}, answer, about["names"])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_views_may_be_absent_and_a_length_comes_in_the_users_unit(tmp_path):
    run_inline(small_spec(exams := write_exams(tmp_path / "exams", 80, most=3)), tmp_path / "a")
    predictor = study.load_predictor(study.export(tmp_path / "a", tmp_path / "m", onnx=tmp_path / "m.onnx"))
    table = pd.read_csv(exams["labels"]).drop_duplicates("exam")[:5]
    pixels = np.zeros((5, 1, 48, 16), np.float32)
    pixels[:, 0, :16] = [np.asarray(Image.open(f"{exams['images']}/{name}")) / 255 for name in table["file"]]
    outputs, about = run_graph(tmp_path / "m.onnx", {"images": pixels})
    assert_agree(outputs, predictor.predict(table, images=exams["images"]), about["names"])

    run_inline(small_spec(discs := write_discs(tmp_path, 80) | {"scale": "pixel"}), tmp_path / "b")
    predictor = study.load_predictor(study.export(tmp_path / "b", tmp_path / "m", onnx=tmp_path / "m.onnx"))
    table = pd.read_csv(discs["labels"])[:3]
    files = [decode((tmp_path / name).read_bytes(), Decoding(24, 24, deep=True)) for name in table["file"]]
    pixels, sizes = map(np.array, zip(*files, strict=True))
    arguments = {"images": pixels / np.float32(255), "inputs": table[["pixel"]].to_numpy(np.float32), "sizes": sizes}
    outputs, about = run_graph(tmp_path / "m.onnx", arguments)
    assert_agree(outputs, predictor.predict(table, images=tmp_path), about["names"])
    assert about["inputs"] == ["the length of one of the file's pixels, in cm"]


class Unportable(Mlp):
    def forward(self, images):
        return super().forward(images) + (0 if images.sum().item() == 1 else 1)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_cannot_be_exported_is_refused_by_name_and_nothing_is_written(tmp_path, command, monkeypatch):
    monkeypatch.setitem(registry.methods("backbone"), "unportable", Unportable)
    variants = [{"backbone": "unportable", "output": "linear"}, {"backbone": "mlp", "ensemble": "deep"}]
    run_inline(small_spec(write_data(tmp_path), variants=variants, search=QUICK_SEARCH), run := tmp_path / "run")
    ids = study.load(run).summary()["variant"]
    unportable, deep = (next(each for each in ids if word in each) for word in ("unportable", "deep"))
    files = ["-o", tmp_path / "m", "--onnx", tmp_path / "m.onnx", "--level", 0.8]
    code, _, err = command("export", run, *files, "--variant", unportable)
    assert code == 2
    assert "the backbone unportable with the output linear cannot" in " ".join(err.split())
    monkeypatch.setattr(onnx_file, "MOST_NETWORKS", 1)
    assert "2 separate networks" in command("export", run, *files, "--variant", deep)[2]
    assert "name the file to write" in command("export", run)[2]
    assert "is left as it is" in " ".join(command("export", run, "--onnx", tmp_path / "labels.csv")[2].split())
    assert not list(tmp_path.glob("m*"))

    module = study.load_predictor(study.export(run, tmp_path / "m", variant=deep, level=0.8)).module().train()
    images = torch.rand(2, 1, 16, 16, requires_grad=True)
    module(images)["mean"].sum().backward()
    assert not module.training
    assert bool(images.grad.abs().sum() > 0)
    with pytest.raises(ValueError, match=r"shape \(rows, 1, 16, 16\)"):
        module(torch.rand(2, 3, 16, 16))


@given(st.integers(3, 40), st.integers(3, 40))
def test_the_products_of_matrices_are_pooling_and_the_fourier_transform(height, width):
    grey = torch.rand(2, height, width, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    pooled = functional.adaptive_avg_pool2d(grey, 6).flatten(1)
    torch.testing.assert_close(image_statistics._patch_means(grey), pooled)
    window = np.outer(np.hanning(height), np.hanning(width))
    power = np.abs(np.fft.rfft2((grey - grey.mean((1, 2), keepdim=True)).numpy() * window, norm="ortho")) ** 2
    lowest = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) < 1 / 16
    np.testing.assert_allclose(image_statistics._band_powers(grey)[:, 0], power[:, lowest].mean(axis=1))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_module_refers_a_block_of_ties_as_predict_does(tmp_path):
    """A linear output has one variance for all cases, so every confidence lies on the threshold."""
    data = data_of("regression", tmp_path)
    run_inline(small_spec(data, protocol={"folds": 1}), tmp_path / "run")
    table, arguments = arguments_of(data)
    del arguments["sizes"]
    for share in (0.1, 0.9):
        predictor = study.load_predictor(study.export(tmp_path / "run", tmp_path / "m", refer=share, level=0.7))
        answers = predictor.predict(table, images=data["images"])
        assert run_module(predictor, arguments)["refer"].tolist() == list(answers["refer"])


@pytest.mark.parametrize(
    ("top", "windows"),
    [
        (255, {"window": (50, 150)}),
        (4000, {}),
        (4000, {"measured_window": (1000, 2000)}),
        (255, {"measured_window": (0, 9)}),
    ],
)
def test_the_documented_example_feeds_the_studys_pixels(tmp_path, monkeypatch, capsys, top, windows):
    """A graph that returns its images stands in for a model."""
    values = np.random.default_rng(0).integers(top, size=(20, 30)).astype(np.uint8 if top == 255 else np.uint16)
    Image.fromarray(values).save(tmp_path / "scan.png")
    Image.new("LA", (9, 9)).save(tmp_path / "transparent.png")
    graph = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[N,1,8,8] images) => (float[N,1,8,8] fed) '
        "{fed = Identity(images)}"
    )
    about = {"width": 8, "height": 8, "mode": "L", "resize": "pad", "window": None, "offset": 0} | windows
    graph.metadata_props.add(key="uq-study", value=json.dumps(about))
    onnx.save(graph, tmp_path / "m.onnx")
    (example,) = code_blocks("docs/onnx.md", "python")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["predict.py", "m.onnx", "scan.png"])
    exec(example, {})
    pixels, _ = decode((tmp_path / "scan.png").read_bytes(), Decoding(8, 8, "pad", **windows))
    np.testing.assert_allclose(255 * np.array(json.loads(capsys.readouterr().out)["fed"]), pixels, atol=1e-3)
    monkeypatch.setattr("sys.argv", ["predict.py", "m.onnx", "transparent.png"])
    with pytest.raises(SystemExit, match="cannot prepare"):
        exec(example, {})
