"""NIfTI files, DICOM series and stacks as slices."""

import itertools
import shutil

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import tifffile
import yaml
from hypothesis import given
from hypothesis import strategies as st

import study
from study.data.file_decoding import decode_file
from study.data.images.decoding import Decoding
from study.data.images.index import Contents
from tests.support.inline import run_inline
from tests.support.samples import small_spec, write_data
from tests.support.volume_files import dicom_slice, write_enhanced, write_series

VALUES = np.random.default_rng(0).integers(1000, size=(10, 12, 7)).astype(np.int16)
VOLUME = nibabel.Nifti1Image(VALUES, np.diag([0.8, 0.5, 2.0, 1]))


def read(folder, decoding=Decoding(8, 8, slices=4)):  # noqa: B008
    return [decode_file(file, decoding) for file in Contents([folder]).images(volumes=True)]


@given(st.sampled_from(list(itertools.permutations(range(3)))), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_any_orientation_in_any_format_gives_the_same_pixels_and_size(tmp_path_factory, axes, signs):
    folder, turned = tmp_path_factory.mktemp("volumes"), VOLUME.as_reoriented(np.c_[axes, signs])
    nibabel.save(VOLUME, folder / "a.nii")
    nibabel.save(turned, folder / "b.nii.gz")
    write_series(folder / "c", turned.get_fdata(), turned.affine)
    write_enhanced(folder / "d.dcm", turned.get_fdata(), turned.affine)
    first, *others = read(folder)
    assert len(others) == 3
    for other in others:
        np.testing.assert_array_equal(other.pixels, first.pixels)
        assert other.extent == pytest.approx((8, 6, 14))


def test_slices_run_from_the_feet_up_with_the_front_at_the_top_and_the_patients_right_on_the_left(tmp_path):
    values = np.zeros((4, 4, 3), np.int16)
    values[3, 3, 2], values[0, 0, 0] = 100, 40  # right, front, head; and left, back, feet
    nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), tmp_path / "a.nii")
    as_shown = np.zeros((3, 4, 4), np.uint16)
    as_shown[2, 0, 0], as_shown[0, 3, 3] = 100, 40
    tifffile.imwrite(tmp_path / "b.tif", as_shown, photometric="minisblack")
    dicom_slice(as_shown).save_as(tmp_path / "c.dcm", enforce_file_format=True)
    found = read(tmp_path, Decoding(4, 4, window=(0, 255), slices=3))
    assert [each.pixels.reshape(3, 4, 4).tolist() for each in found] == [as_shown.tolist()] * 3


def test_a_volume_is_windowed_as_a_whole(tmp_path):
    nibabel.save(
        nibabel.Nifti1Image(np.tile(np.array([0, 100, 400], np.int16), (4, 4, 1)), np.eye(4)), tmp_path / "a.nii"
    )
    assert read(tmp_path, Decoding(4, 4, slices=3))[0].pixels[0, ::4, 0].tolist() == [0, 64, 255]


def test_padding_sets_no_window_and_masks_beside_ordinary_images_are_left_alone(tmp_path):
    frames = np.tile(np.array([60_000, 100, 200, 300]), (3, 4, 1))
    (header := dicom_slice(frames)).add_new("PixelPaddingValue", "US", 60_000)
    header.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert read(tmp_path, Decoding(4, 4, slices=3))[0].pixels[0, 0].tolist() == [0, 0, 128, 255]
    data = write_data(tmp_path / "plain", rows=10)
    nibabel.save(VOLUME, tmp_path / "plain/images/0001.nii.gz")
    assert len(study.load_dataset({"data": data})) == 10


def edit(path, **attributes):
    (header := pydicom.dcmread(path)).update(attributes)
    header.save_as(path)


def middle(folder):
    return sorted(folder.iterdir(), key=lambda path: pydicom.dcmread(path).ImagePositionPatient[2])[3]


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        (
            "series",
            lambda path: middle(path).unlink(),
            "series: the series has a gap: its slices are 2 mm apart, but 4",
        ),
        ("series", lambda path: edit(middle(path), SeriesInstanceUID="1.2.4"), "series: the folder mixes 2 series"),
        ("series", lambda path: shutil.copy(middle(path), path / "copy"), "lie in one place"),
        ("series", lambda path: edit(middle(path), ImagePositionPatient=None), "does not say where it lies"),
        ("a.nii.gz", lambda path: path.write_bytes(path.read_bytes()[:-200]), "a.nii.gz: it is cut short"),
        ("a.nii.gz", lambda path: path.write_bytes(b"text"), "no NIfTI file"),
        (
            "a.nii.gz",
            lambda path: nibabel.save(nibabel.Nifti1Image(np.zeros((4, 4, 4, 2)), np.eye(4)), path),
            "the one volume",
        ),
    ],
)
def test_a_bad_volume_is_refused_by_name(tmp_path, name, spoil, message):
    write_series(tmp_path / "series", VALUES, VOLUME.affine)
    nibabel.save(VOLUME, tmp_path / "a.nii.gz")
    spoil(tmp_path / name)
    table = pd.DataFrame({"scan": ["series", "a.nii.gz"], "y": [1, 2]})
    with pytest.raises(study.InputError, match=message):
        study.load_dataset(
            {
                "data": {
                    "task": "regression",
                    "labels": table,
                    "images": tmp_path,
                    "image": "scan",
                    "target": "y",
                    "slices": 4,
                }
            }
        )


def test_too_many_voxels_are_refused_from_the_header(tmp_path):
    (header := nibabel.Nifti1Header()).set_data_shape((2000, 2000, 2000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(ValueError, match="past the limit"):
        read(tmp_path)


@pytest.mark.parametrize("kind", ["nifti", "series"])
def test_a_spots_height_in_millimetres_is_learned_from_init_to_predict(tmp_path, command, kind):
    """It takes both the slice's place and the volume's physical size."""
    rng, rows = np.random.default_rng(0), []
    (tmp_path / "scans").mkdir()
    for number in range(160):
        values, level, step = (
            rng.integers(50, size=(8, 8, 6)).astype(np.int16),
            rng.integers(6),
            round(rng.uniform(1, 3), 2),
        )
        values[2:6, 2:6, level] = 400
        if kind == "nifti":
            nibabel.save(nibabel.Nifti1Image(values, np.diag([1, 1, step, 1])), tmp_path / f"scans/v{number}.nii.gz")
        else:
            write_series(tmp_path / f"scans/v{number}", values, np.diag([1, 1, step, 1]))
        rows.append({"scan": f"v{number}", "height_mm": (level + 3) * step})
    pd.DataFrame(rows).to_csv(tmp_path / "labels.csv", index=False)
    assert command("init", tmp_path / "labels.csv", "--images", tmp_path / "scans", "-o", tmp_path / "s.yaml")[0] == 0
    data = yaml.safe_load((tmp_path / "s.yaml").read_text())["data"]
    assert (data.pop("spacing"), data["unit"]) == ("auto", "mm")
    data |= {
        "labels": tmp_path / "labels.csv",
        "images": tmp_path / "scans",
        "slices": 6,
        "size": 8,
        "augment": {"flip": True},
    }
    run_inline(small_spec(data, search={"epochs": 50}), tmp_path / "run")
    results = study.load(tmp_path / "run")
    assert results.summary()["r2"][0] > 0.75
    stored = results.predictions().query("split == 'test'").set_index("id")["mean"]
    answers = study.load_predictor(study.export(results, tmp_path / "m")).predict(tmp_path / "scans")
    found = answers.set_index(answers["image"].str.extract(r"/(v\d+)[^/]*$")[0])["mean"]
    np.testing.assert_allclose(found[stored.index], stored, rtol=1e-3)
    nibabel.save(nibabel.Nifti1Image(values, np.diag([2, 1, 2, 1])), tmp_path / "wide.nii")
    assert "log width in mm" in study.load_predictor(tmp_path / "m").predict(tmp_path / "wide.nii")["reason"][0]
