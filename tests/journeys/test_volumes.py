"""Whole volumes from their run to their answers."""

import json
import shutil

import highdicom
import nibabel
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import SimpleITK
import torch
from PIL import Image

import study
from analysis.masks.overlap import dice
from search_spaces.common.errors import InputError
from search_spaces.loading import load_spec
from study.data.scans import planning
from study.engine.listener import Listener
from study.other_data.request import Request, score_sets
from study.planning.plan import make_plan
from study.reporting.imported_masks import MaskRequest, analyse_masks
from study.terminal.contact_sheet import write_sheet
from tests.support.inline import execute, inline_backend, run_inline
from tests.support.scans import (
    SPACING,
    affine_at,
    in_patient_space,
    scan_spec,
    scene,
    write_full_series,
    write_nifti,
    write_scans,
    write_with_itk,
)
from trainables.messages import SNAPSHOT, Chunk

FEW = {"samples": 3, "epochs": 1}
SEARCH = {"sgld": {"samples": 3}, "bootstrap": FEW, "dropout": FEW, "deep": {"samples": 2}, "mc_dropout": {"passes": 2}}


def predictions(results, label="sgld"):
    rows = results.predictions()
    return rows[rows["variant"].str.contains(f"{label}/(?:1|none/none)")]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Its patch is smaller than the scans."""
    folder = tmp_path_factory.mktemp("scans")
    data = write_scans(folder, 36) | {"size": 16, "measure": ["volume", "diameter"], "augment": "auto"}
    protocol = {"folds": 2, "blend": True, "test_share": 0.3}
    spec = scan_spec(data, variants={"ensemble": ["none", "sgld"]}, search=SEARCH | {"epochs": 12}, protocol=protocol)
    run_inline(spec, folder / "run")
    results = study.load(folder / "run")
    study.export(
        results, folder / "model", onnx=folder / "model.onnx", variant="sgld", level=0.8, refer=0.2, tolerance=0.3
    )
    return folder, spec, results, study.load_predictor(folder / "model")


def test_it_learns_and_measures_in_millilitres(trained):
    folder, _, results, _ = trained
    summary, rows = results.summary(), predictions(results)
    assert summary["dice"].min() > 0.75
    assert summary["mae[volume:hook]"].max() < 0.2
    truths = pd.read_csv(folder / "labels.csv").assign(id=lambda table: table["file"].str[7:]).set_index("id")
    np.testing.assert_allclose(
        rows["volume_true"], [truths.at[pair] for pair in zip(rows["id"], rows["structure"], strict=True)]
    )


def test_written_masks_have_their_scans_header_and_the_scores_of_the_report(trained, tmp_path):
    folder, _, results, _ = trained
    study.export(results, tmp_path / "model", variant="sgld", fold=0, level=0.8)
    rows = predictions(results).query("fold == 0 and split == 'test'")
    answers = study.load_predictor(tmp_path / "model").predict(
        [folder / "images" / name for name in rows["id"].unique()], masks=tmp_path / "out"
    )
    for row in rows.itertuples():
        scan, said = (nibabel.load(own / row.id) for own in (folder / "images", tmp_path / "out"))
        assert said.shape == scan.shape
        np.testing.assert_array_equal(said.get_sform(), scan.get_sform())
        value = 1 + ["hook", "ball"].index(row.structure)
        masks = [in_patient_space(own / row.id)[0] == value for own in (tmp_path / "out", folder / "masks")]
        assert dice(*masks) == pytest.approx(row.dice, abs=0.02)
        assert (in_patient_space(tmp_path / f"out/outer/{row.structure}/{row.id}")[0][masks[0]] == 1).all()
    np.testing.assert_allclose(answers["hook_volume"], rows.query("structure == 'hook'")["volume"], rtol=0.03)
    assert answers["hook_volume"].between(answers["hook_volume_low"], answers["hook_volume_high"]).all()

    (tmp_path / "truth").mkdir()
    for name in rows["id"].unique():
        shutil.copy(folder / "masks" / name, tmp_path / "truth")
    for name in ("dataset.json", "plans.json", "s1.npz", "s1.pkl"):  # as in nnU-Net's folder
        (tmp_path / "out" / name).write_text("{}")
    evaluated = analyse_masks(MaskRequest([tmp_path / "truth"], [tmp_path / "out"], group="none"))
    prediction = evaluated.experiment.variants[0].scored("test")[0].prediction
    assert prediction.dice.mean() == pytest.approx(rows["dice"].mean(), abs=0.01)
    assert prediction.hd95.mean() == pytest.approx(rows["hd95"].mean(), rel=0.25)


def test_one_scan_gives_one_mask_in_the_patients_space_however_it_is_stored(trained, tmp_path):
    (values, labels), affine = scene(np.random.default_rng(99), (23, 27, 17)), affine_at()
    write_nifti(tmp_path / "in/plain.nii.gz", values, affine)
    write_nifti(tmp_path / "in/turned.nii", values, affine, "PIL")
    write_with_itk(tmp_path / "in/itk.nrrd", values, affine)
    write_full_series(tmp_path / "in/series", values, affine)
    (tmp_path / "in/broken.nii.gz").write_bytes(b"nothing")
    for _ in range(2):  # it may replace its own files
        answers = trained[3].predict(tmp_path / "in", masks=tmp_path / "out")
    assert answers["reason"].str.startswith("unreadable").tolist() == [True, False, False, False, False]
    plain, _ = in_patient_space(tmp_path / "out/plain.nii.gz")
    assert dice(plain == 1, labels == 1) > 0.75
    for name in ("turned", "itk", "series"):
        mask, own_affine = in_patient_space(tmp_path / f"out/{name}.nii.gz")
        np.testing.assert_array_equal(mask, plain)
        np.testing.assert_allclose(own_affine, affine, atol=1e-3)
    scan, said = (SimpleITK.ReadImage(str(tmp_path / name)) for name in ("in/itk.nrrd", "out/itk.nii.gz"))
    assert (said.GetSize(), said.GetOrigin(), said.GetDirection()) == (
        scan.GetSize(),
        scan.GetOrigin(),
        scan.GetDirection(),
    )

    seg = highdicom.seg.segread(tmp_path / "out/dicom-seg/series.dcm")
    assert [own.SegmentLabel for own in seg.SegmentSequence] == ["hook", "ball"]
    volume = seg.get_volume(combine_segments=True)
    places = volume.map_indices_to_reference(np.argwhere(volume.array == 1)) * [-1, -1, 1]
    voxels = nibabel.affines.apply_affine(np.linalg.inv(affine), places).round().astype(int)
    assert sorted(voxels.tolist()) == np.argwhere(plain == 1).tolist()


def test_a_scan_of_another_spacing_gets_its_mask_on_its_own_grid(trained, tmp_path):
    values, labels = scene(np.random.default_rng(98))
    write_nifti(tmp_path / "fine.nii.gz", values.repeat(2, axis=2), affine_at((*SPACING[:2], SPACING[2] / 2)))
    answers = trained[3].predict(tmp_path / "fine.nii.gz", masks=tmp_path / "out")
    assert dice(in_patient_space(tmp_path / "out/fine.nii.gz")[0] == 1, labels.repeat(2, axis=2) == 1) > 0.75
    assert answers["hook_volume"][0] == pytest.approx((labels == 1).sum() * np.prod(SPACING) / 1000, rel=0.3)


def test_onnx_holds_the_network_for_one_patch(trained):
    session = onnxruntime.InferenceSession(trained[0] / "model.onnx")
    about = json.loads(session.get_modelmeta().custom_metadata_map["uq-study"])
    assert (about["spacing"], about["stride"], list(about["outputs"])) == ([2, 1.25, 1.5], [1, 1, 1], ["log_odds"])
    patches = torch.rand(2, 1, *about["frame"], generator=torch.Generator().manual_seed(0))
    (log_odds,) = session.run(None, {"images": patches.numpy()})
    np.testing.assert_allclose(log_odds, trained[3].module()(patches)["log_odds"], atol=2e-2)


def test_another_site_and_outliers(trained, tmp_path):
    run = shutil.copytree(trained[0] / "run", tmp_path / "run")
    site, noise = write_scans(tmp_path / "site", 6, seed=5), np.random.default_rng(0).normal(size=(4, 20, 20, 20))
    for number, values in enumerate(noise):
        write_nifti(tmp_path / f"noise/{number}.nii.gz", values, affine_at())
    other = {
        "data": {
            "external": {"b": {key: site[key] for key in ("images", "masks")}},
            "ood": {"images": str(tmp_path / "noise")},
        }
    }
    score_sets(run, Request(other), Listener(), inline_backend([]))
    results = study.load(run)
    assert results.summary("b")["dice"].min() > 0.7
    assert results.summary()["ood_auroc"].min() > 0.7


def test_the_preview_shows_patches(trained, tmp_path):
    write_sheet(make_plan(load_spec(trained[1])), tmp_path / "preview.png")
    assert (np.asarray(Image.open(tmp_path / "preview.png")) == (0, 230, 118)).all(axis=2).sum() > 2000


def test_a_killed_study_resumes_to_the_same_masks(tmp_path):
    spec = scan_spec(
        write_scans(tmp_path, 10) | {"size": 12, "augment": "auto"}, search={"epochs": 3}, protocol={"folds": 1}
    )
    run_inline(spec, tmp_path / "whole")

    def killed(message):
        if isinstance(message, Chunk) and message.name == SNAPSHOT and message.last:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_inline(spec, tmp_path / "killed", lambda *stage: execute(*stage, 0, killed))
    run_inline(spec, tmp_path / "killed")
    whole, resumed = (np.load(next(tmp_path.glob(f"{own}/stages/predict*/*.npz"))) for own in ("whole", "killed"))
    assert "test/maps/0" in whole
    for name in whole:
        np.testing.assert_array_equal(whole[name], resumed[name])


def test_corruptions(tmp_path):
    run_inline(scan_spec(write_scans(tmp_path, 10) | {"size": 28}, protocol={"test_share": 0.2}), tmp_path / "run")
    score_sets(tmp_path / "run", Request(corrupt=True), Listener(), inline_backend([]))
    dices = [
        study.load(tmp_path / "run").summary(*split)["dice"].iloc[0] for split in ((), ("unchanged",), ("contrast 5",))
    ]
    assert dices[0] == dices[1] > dices[2]


def test_every_method_runs_on_maps_of_half_the_resolution(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "FULL_MAP_VOXELS", 100)
    grids = [{"output": "mc_dropout"}, {"ensemble": ["bootstrap", "dropout", "deep"]}, {"pretraining": "cae"}]
    search = SEARCH | {"cae": {"epochs": 1}, "epochs": 10}
    spec = scan_spec(write_scans(tmp_path, 24) | {"size": 24}, variants=grids, search=search, protocol={"folds": 1})
    run_inline(spec, tmp_path / "run")
    assert json.loads((tmp_path / "run/run.json").read_text())["data"]["intake"]["geometry"]["patching"]["stride"] == [
        2,
        2,
        2,
    ]
    dices = study.load(tmp_path / "run").summary()["dice"]
    assert len(dices) == 6
    assert dices.min() > 0.5


def test_a_number_from_whole_scans(tmp_path):
    """A rod's length, which no single axial slice shows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"file": [f"images/{row}.nii" for row in range(70)], "length": rng.integers(2, 14, 70)})
    for name, length in table.to_numpy():
        values, start = rng.normal(100, 10, (14, 14, 16)).astype(np.float32), rng.integers(16 - length)
        values[4:9, 5:10, start : start + length] += 100
        write_nifti(tmp_path / name, values, affine_at())
    table.to_csv(tmp_path / "labels.csv", index=False)
    data = {"task": "regression", "labels": str(tmp_path / "labels.csv"), "images": str(tmp_path / "images")}
    data |= {"image": "file", "target": "length", "window": [0, 255], "augment": "auto"}
    search = {"epochs": 20, "batch_size": 8, "ppgp": {"inducing_points": 16}}
    run_inline(
        scan_spec(data, variants={"output": ["linear", "ppgp"]}, search=search, protocol={"folds": 1}), tmp_path / "run"
    )
    results = study.load(tmp_path / "run")
    assert results.summary()["rmse"].max() < 0.6 * table["length"].std()
    study.export(results, tmp_path / "model", onnx=tmp_path / "model.onnx", variant="linear", level=0.8)
    row = predictions(results, "linear").query("split == 'test'").iloc[0]
    answers = study.load_predictor(tmp_path / "model").predict(tmp_path / row["id"], explain=tmp_path / "why")
    assert answers["mean"][0] == pytest.approx(row["mean"], rel=1e-3)
    assert len(list((tmp_path / "why").glob("*.png"))) == 1


def test_a_2d_backbone_is_refused_with_the_remedy(tmp_path):
    spec = scan_spec(write_scans(tmp_path, 10), variants={"backbone": "resnet18"})
    with pytest.raises(InputError, match="resnet18 takes 2D images"):
        make_plan(load_spec(spec))
