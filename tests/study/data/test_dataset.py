import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import study
from search_spaces.loading import load_spec
from study.data.prepared import prepare
from tests.support.samples import small_spec, squares, write_data


@pytest.fixture
def data(tmp_path):
    return write_data(tmp_path, rows=40)


def edit(data, change):
    table = pd.read_csv(data["labels"], dtype=str)
    changed = change(table)
    (table if changed is None else changed).to_csv(data["labels"], index=False)


def prepared(data, **protocol):
    return prepare(load_spec(small_spec(data, protocol=protocol)))


def test_rows_come_in_the_tables_order_from_a_folder_or_a_nested_zip(data, tmp_path):
    images, table = squares(40)
    edit(data, lambda table: table[::-1])
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for path in Path(data["images"]).iterdir():
            archive.write(path, f"scans/{path.stem[-1]}/{path.name.upper()}")
            archive.writestr(f"__MACOSX/{path.name}", "junk")
    for place in (data["images"], tmp_path / "all.zip", tmp_path / "all.zip/scans"):
        found = study.load_dataset({"data": data | {"images": place}})
        assert list(found.ids) == list(table["id"][::-1])
        np.testing.assert_array_equal(found.images, images[::-1, None])
        np.testing.assert_array_equal(found.targets, table[["age"]][::-1])


def test_the_split_ignores_row_order_and_how_ids_are_written(data):
    def held_out(found):
        return [[name[:4] for name in found.data.ids[rows]] for rows in (found.split.test, *found.split.folds[0])]

    before = held_out(prepared(data))
    edit(data, lambda table: table.assign(id=table["id"] + ".png").sample(frac=1, random_state=0))
    assert held_out(prepared(data)) == before


def test_all_problems_come_in_one_pass_with_their_rows(data):
    def spoil(table):
        table.loc[1, "age"], table.loc[2, "age"], table.loc[4, "id"], table.loc[5, "id"] = "", "12 y", "0003.png", "5"

    edit(data, spoil)
    Path(data["images"], "0007.png").write_bytes(b"broken")
    with pytest.raises(study.InputError) as error:
        prepared(data, folds=50)
    for expected in (
        "1 row with a blank 'age': labels.csv row 3",
        "no number in 'age': labels.csv row 4 (12 y)",
        "2 rows with a repeated id: labels.csv row 5 (0003), labels.csv row 6",
        "no image: labels.csv row 7 (5). A file has that number with other leading zeros",
        "an unreadable image: labels.csv row 9 (0007: it is not a PNG",
        "cannot be divided into 50 parts",
    ):
        assert expected in str(error.value)


def test_rows_are_dropped_only_when_the_spec_says_so_and_are_counted(data):
    edit(data, lambda table: table.assign(age=table["age"].mask(table.index == 0, "NA")))
    Path(data["images"], "0001.png").unlink()
    Path(data["images"], "0002.png").write_bytes(b"")
    found = prepared(data | {"drop": ["blank_values", "missing_images", "unreadable_images"]})
    assert found.inspection.dropped == {"missing images": 1, "blank values": 1, "unreadable images": 1}
    np.testing.assert_array_equal(found.data.images[:, 0], squares(40)[0][3:])
    np.testing.assert_array_equal(found.data.targets[:, 0], squares(40)[1]["age"][3:])


def test_an_id_that_fits_an_image_and_its_mask_is_refused(data, tmp_path):
    shutil.copytree(data["images"], tmp_path / "masks")
    with pytest.raises(study.InputError, match=r"images/0000\.png or masks/0000\.png"):
        prepared(data | {"images": tmp_path})


def test_a_box_that_just_leaves_its_image_is_cut(data):
    edit(data, lambda table: table.assign(x2=table["x2"].mask(table.index == 0, "17")))
    boxes = prepared(data | {"task": "box", "target": ["x1", "y1", "x2", "y2"]})
    assert "1 row with a box that leaves" in str(boxes.inspection.warnings)
    assert boxes.data.targets[0, 2] == 1


def test_boxes_are_shares_of_each_images_own_size(tmp_path):
    found = study.load_dataset({"data": write_data(tmp_path, "box", rows=5, width=40, height=20)})
    assert found.targets == pytest.approx(squares(5, 40, 20)[1][["x1", "y1", "x2", "y2"]].to_numpy() / [40, 20, 40, 20])


def test_the_cache_is_reused_and_renewed_and_widens_for_colour(data):
    first, again = (study.load_dataset({"data": data}).images for _ in range(2))
    assert first.filename == again.filename
    Image.new("RGB", (30, 9), (200, 10, 0)).save(Path(data["images"], "0020.png"))
    renewed = study.load_dataset({"data": data}).images
    assert renewed[20, :, 0, 0].tolist() == [200, 10, 0]
    np.testing.assert_array_equal(np.delete(renewed, 20, 0), np.delete(first, 20, 0).repeat(3, 1))


def test_tables_are_pooled_and_filtered_and_a_split_column_is_obeyed(data, tmp_path):
    table = squares(40)[1].assign(part=["Train", "val", "train", "TEST"] * 10)
    table[:10].to_csv(tmp_path / "a.csv", index=False)
    table[10:].rename(columns={"age": "Alter"}).to_csv(tmp_path / "b.csv", sep=";", decimal=",", index=False)
    block = data | {"labels": [tmp_path / "a.csv", tmp_path / "b.csv"], "rename": {"alter": "age"}, "split": "part"}
    with pytest.raises(study.InputError, match="patients on two sides, by 'patient'"):
        prepared(block)
    block["group"] = "none"
    found, kept = prepared(block | {"where": {"sex": "f"}}, folds=2), table[table["sex"] == "F"]
    assert list(found.data.targets[:, 0]) == list(kept["age"])
    assert list(found.data.ids[found.split.test]) == list(kept.query("part == 'TEST'")["id"])
    assert list(found.data.ids[found.split.folds[1][1]]) == list(kept.query("part == 'val'")["id"])
    with pytest.raises(study.InputError, match="2 groups on two sides"):
        prepared(block | {"group": "sex"})


def test_names_match_in_any_letter_case_and_inputs_become_numbers(data):
    edit(data, lambda table: table.assign(kind=table["kind"].mask(table.index == 0, " " + table["kind"][0].upper())))
    found, table = (
        prepared(data | {"task": "classification", "target": "kind", "inputs": ["sex", "age"]}),
        squares(40)[1],
    )
    assert [found.data.names[each] for each in found.data.targets] == list(table["kind"])
    assert found.data.inputs.columns == pytest.approx(np.c_[table["sex"] == "M", table["age"]])
    assert "letter case" in found.inspection.warnings[0].text


def test_a_class_too_small_for_the_folds_is_named(data):
    edit(data, lambda table: table.assign(kind=table["kind"].mask(table.index < 2, "rare")))
    with pytest.raises(study.InputError, match=r"'rare' \(1 group\).*grouped by 'patient'"):
        prepared(data | {"task": "classification", "target": "kind"}, folds=3)


def test_held_out_classes_reach_no_training_or_validation_row(data):
    found, kinds = (
        prepared(data | {"task": "classification", "target": "kind", "ood": {"classes": "dim"}}),
        squares(40)[1]["kind"],
    )
    assert found.data.names == ["bright", "medium"]
    assert set(kinds[found.sets["ood"].rows]) == {"dim"}
    for rows in (found.split.test, *found.split.folds[0]):
        assert [found.data.names[each] for each in found.data.targets[rows]] == list(kinds[rows])


def test_a_zip_that_expands_past_the_limit_is_refused(data, tmp_path, monkeypatch):
    monkeypatch.setattr("study.data.archives.FREE_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("0000.png", bytes(10**7))
    with pytest.raises(study.InputError, match="200 times"):
        prepared(data | {"images": tmp_path / "bomb.zip"})


def test_the_target_cannot_be_an_input_under_any_spelling(data):
    with pytest.raises(study.InputError, match="'age' is also a target"):
        prepared(data | {"inputs": "A_ge"})


def test_a_grey_image_has_one_digest_in_one_channel_and_in_three(data):
    assert list(prepared(data).data.digests) == list(prepared(data | {"channels": 3}).data.digests)
