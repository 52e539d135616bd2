"""Every file and every odd cell is read rightly, or named."""

import os
import re
import stat
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import study
from search_spaces.common import cells
from search_spaces.loading import load_spec
from study.data.prepared import prepare
from tests.support.image_files import saved
from tests.support.samples import small_spec, squares, write_data


def write_folders(root, folders, suffix=".png"):
    for number, image in enumerate(squares(20 * len(folders))[0]):
        (folder := root / folders[number % len(folders)]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}{suffix}").write_bytes(saved(image, "PNG" if suffix == ".png" else "JPEG"))
    return {"task": "classification", "images": str(root), "size": 16}


def prepared(data):
    found = prepare(load_spec(small_spec(data)))
    return found.data, " ".join(map(str, found.inspection.warnings))


@pytest.mark.parametrize("suffix", [".jfif", ".JPE", "", ".download"])
def test_an_image_is_read_whatever_its_extension_and_other_files_are_named(tmp_path, suffix):
    data = write_folders(tmp_path, ["a", "b"], suffix)
    (tmp_path / "a/scan.heic").write_bytes(b"no known image")
    found, warnings = prepared(data)
    assert len(found) == 40
    assert "1 file left out" in warnings
    assert "a/scan.heic" in warnings


def test_a_folder_that_cannot_be_read_is_refused(tmp_path, monkeypatch):
    data, scan = write_folders(tmp_path, ["a", "b", "locked"]), os.scandir

    def guarded(path):  # modes do not stop root, who may run the tests
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scan(path)

    monkeypatch.setattr(os, "scandir", guarded)
    with pytest.raises(study.InputError, match=r"cannot be read: .*locked"):
        prepared(data)


@pytest.mark.parametrize(
    "folders",
    [
        ["train/good", "train/bad", "test"],
        ["seg_train/good", "seg_train/bad", "seg_test/good", "seg_test/bad"],
        [
            "seg_train/seg_train/good",
            "seg_train/seg_train/bad",
            "seg_test/seg_test/good",
            "seg_test/seg_test/bad",
            "seg_pred/seg_pred",
        ],
        ["Training Set/good", "Training Set/bad", "TestSet/good", "TestSet/bad"],
    ],
)
def test_the_parts_of_a_split_never_become_classes(tmp_path, folders):
    assert list(prepared(write_folders(tmp_path, folders))[0].names) == ["bad", "good"]


def test_names_that_are_not_utf_8_or_look_like_blanks_stay_names(tmp_path):
    data = write_folders(tmp_path / "all", ["+", "-", "NA", os.fsdecode(b"Gr\xf6\xdfe")])
    assert set(prepared(data)[0].names) == {"+", "-", "NA", "Größe"}
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for number, image in enumerate(squares(40)[0]):
            archive.writestr(f"{'猫犬'[number % 2]}/{number}.png", saved(image))
    assert set(prepared(data | {"images": str(tmp_path / "all.zip")})[0].names) == {"猫", "犬"}


@given(st.text("=+-@'a1 .", max_size=6).map(str.strip))
def test_a_name_written_for_a_spreadsheet_reads_back_and_is_no_formula(name):
    assert cells.clean(cells.as_text(name)) == name
    assert not cells.as_text(name).startswith(("=", "@", "+a", "-a"))


def test_an_id_that_a_spreadsheet_has_cut_is_named(tmp_path):
    data = write_data(tmp_path, rows=40)
    table = pd.read_csv(data["labels"], dtype=str)
    table.loc[0, "patient"] = "9.91214E+15"
    table.to_csv(data["labels"], index=False)
    assert re.search(r"lost digits.*row 2", prepared(data | {"group": "patient"})[1])


def test_a_stray_comma_is_refused(tmp_path):
    data = write_data(tmp_path, rows=40)
    rows = [f"{row:04d},{'1,250.5' if row == 4 else 100 + row}," for row in range(40)]
    (tmp_path / "labels.csv").write_text("\n".join(["id,age,note", *rows]))
    with pytest.raises(study.InputError, match="more cells than the header's 3: row 6"):
        prepared(data)


def test_the_cache_is_private_mends_itself_and_can_be_cleared(tmp_path, monkeypatch, command):
    (tmp_path / "cache").mkdir(0o755)
    monkeypatch.setenv("STUDY_CACHE", str(tmp_path / "cache"))
    data = write_data(tmp_path, rows=40)
    whole = np.array(prepared(data)[0].images)
    (stored,) = tmp_path.glob("cache/images/*/images.npy")
    assert stat.S_IMODE(stored.parent.parent.stat().st_mode) == 0o700
    stored.write_bytes(stored.read_bytes()[:2000])
    np.testing.assert_array_equal(prepared(data)[0].images, whole)
    assert "40 images of 1 x 16 x 16" in command("cache")[1]
    assert command("cache", "--clear")[0] == 0
    assert not stored.exists()
