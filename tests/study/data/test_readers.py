import gzip
import json
import pickle
import struct

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import study
from search_spaces.loading import load_spec
from study.data.loading import of_spec
from tests.support.samples import squares

IMAGES = squares(12)[0]
LABELS = np.arange(12) % 3


def arrays(path, **more):
    return of_spec(load_spec({"data": {"task": "classification", "arrays": path} | more}))


def put(path, row=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(IMAGES[row]).save(path)


@pytest.mark.parametrize(
    "stored",
    [
        {"x_train": IMAGES[:8], "y_train": LABELS[:8], "x_test": IMAGES[8:], "y_test": LABELS[8:]},
        {
            "X_train": IMAGES[:8, :, :, None] / 255,
            "y_train": np.eye(3)[LABELS[:8]],
            "X_test": IMAGES[8:, :, :, None] / 255,
            "y_test": np.eye(3)[LABELS[8:]],
        },
        {
            "train_images": IMAGES[:8],
            "train_labels": LABELS[:8, None],
            "test_images": IMAGES[8:],
            "test_labels": LABELS[8:, None],
        },
    ],
)
def test_npz_files_keep_their_official_split(tmp_path, stored):
    np.savez(tmp_path / "d.npz", **stored)
    found = arrays(tmp_path / "d.npz")
    np.testing.assert_array_equal(found.images[:, 0], IMAGES)
    assert list(found.targets) == list(LABELS)
    assert list(found.parts) == ["train"] * 8 + ["test"] * 4


def test_idx_files_packed_or_not(tmp_path):
    for name, values in {
        "train-images": IMAGES[:8],
        "train-labels": LABELS[:8],
        "t10k-images": IMAGES[8:],
        "t10k-labels": LABELS[8:],
    }.items():
        raw = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.astype(np.uint8).tobytes()
        packed = "images" in name
        (tmp_path / f"{name}-idx{values.ndim}-ubyte{'.gz' * packed}").write_bytes(gzip.compress(raw) if packed else raw)
    found = of_spec(load_spec("mnist", tmp_path))
    np.testing.assert_array_equal(found.images[:, 0], IMAGES)
    assert list(found.targets) == list(LABELS)
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(raw[:-1])
    with pytest.raises(study.InputError, match="not a whole IDX"):
        arrays(tmp_path)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_is_unpickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    np.savez(tmp_path / "d.npz", x=np.array([trap]), y=[0])
    with pytest.raises(study.InputError, match="never unpickled"):
        arrays(tmp_path / "d.npz")
    (tmp_path / "cifar-10-batches-py").mkdir()
    for name in (*(f"data_batch_{n}" for n in range(1, 6)), "test_batch", "batches.meta"):
        (tmp_path / "cifar-10-batches-py" / name).write_bytes(pickle.dumps(trap))
    with pytest.raises(study.InputError, match="official checksums"):
        study.load_dataset("cifar10", data=tmp_path)
    assert not trap.path.exists()


def test_a_folder_per_class_and_imagenets_two_layouts(tmp_path):
    for row, name in enumerate(["train/n1/a.JPEG", "train/n2/a.JPEG", "val/n2/b.JPEG"]):
        put(tmp_path / "folders" / name, row)
        put(tmp_path / "kaggle/ILSVRC/Data/CLS-LOC" / name.replace("val/n2", "val"), row)
    (tmp_path / "kaggle/LOC_val_solution.csv").write_text("ImageId,PredictionString\nb,n2 1 2 3 4\n")
    for layout in ("folders", "kaggle"):
        found = of_spec(load_spec("imagenet", tmp_path / layout))
        assert (list(found.targets), list(found.parts)) == ([0, 1, 1], ["train", "train", "test"])


def test_bone_age_pools_its_three_tables(tmp_path):
    tables = {
        "train.csv": "id,boneage,male\n1,180,False\n",
        "validation/Validation Dataset.csv": "Image ID,male,Bone Age (months)\n2,TRUE,30\n",
        "test/truth.csv": "Case ID,Sex,Ground truth bone age (months)\n3,M,168.9\n",
        "boneage-test-dataset.csv": "Case ID,Sex\n3,M\n",
    }
    for name in ("training/training/1.png", "validation/part-1/2.png", "test/3.png"):
        put(tmp_path / name)
    for name, text in tables.items():
        (tmp_path / name).write_text(text)
    found = of_spec(load_spec("bone-age", tmp_path))
    rows = sorted(zip(found.ids, found.targets[:, 0], found.subgroups["male"], strict=True))
    assert rows == [("1", 180, "False"), ("2", 30, "True"), ("3", 168.9, "True")]


def test_deep_lesion(real_data, tmp_path):
    found = of_spec(load_spec("deep-lesion", real_data / "deeplesion"))
    assert (len(found), len(set(found.groups))) == (43, 17)
    assert found.targets[0] * 512 == pytest.approx([225.169, 89.0204, 240.252, 110.977])
    hounsfield = np.asarray(Image.open(real_data / "deeplesion/Images_png/000001_01_01/109.png")) - 32768.0
    assert found.images[0].mean() == pytest.approx(np.clip((hounsfield + 1000) * 255 / 1400, 0, 255).mean(), abs=0.5)

    table = pd.read_csv(real_data / "deeplesion/DL_info.csv")[:6]
    table.loc[0, "Possibly_noisy"], table.loc[2, "File_name"] = 1, table["File_name"][1]
    table.to_csv(tmp_path / "DL_info.csv", index=False)
    (tmp_path / "Images_png").symlink_to(real_data / "deeplesion/Images_png")
    tags = {
        "term_list": ["liver", "lung"],
        "train_lesion_idxs": [0, 1, 3, 4],
        "train_relevant_labels": [[1], [1], [0, 1], [0]],
    }
    tags |= {f"{part}_{key}": [] for part in ("val", "test") for key in ("lesion_idxs", "relevant_labels")}
    (tmp_path / "text_mined_labels_171_and_split.json").write_text(json.dumps(tags))
    assert list(study.load_dataset("deep-lesion", data=tmp_path).ids) == [
        "/".join(table["File_name"][3].rsplit("_", 1))
    ]


@pytest.mark.long
@pytest.mark.parametrize(
    ("spec", "folder", "shape"),
    [
        ("mnist", "mnist", (70000, 1, 28, 28)),
        ("cifar10", "cifar10-subset", (15500, 3, 32, 32)),
        ({"extends": "bone-age", "data": {"size": 32}}, "rsna-bone-age", (12611, 1, 32, 32)),
        ({"data": {"task": "classification", "arrays": "pneumoniamnist.npz"}}, "medmnist", (5856, 1, 28, 28)),
    ],
)
def test_real_downloads(real_data, spec, folder, shape):
    assert study.load_dataset(spec, data=real_data / folder).images.shape == shape


@pytest.mark.parametrize(
    "scaled", [lambda x: x / 255, lambda x: x / 127.5 - 1, lambda x: x * 1.0], ids=["unit", "signed", "float"]
)
def test_a_little_overshoot_does_not_rescale_an_array(tmp_path, scaled):
    values = IMAGES.astype(float)
    values[-1, 0, :2] = 256, -1
    np.savez(tmp_path / "d.npz", x=scaled(values), y=LABELS)
    assert np.abs(arrays(tmp_path / "d.npz").images[:, 0] - values).max() <= 1
