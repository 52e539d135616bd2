"""A table and its noise images, under any names and with any further columns."""

import numpy as np
import pandas as pd
from PIL import Image

from search_spaces.loading import load_spec
from study.data.prepared import prepare
from tests.support.samples import small_spec
from tests.support.volume_files import dicom_slice


def write_site(folder, names=None, seed=0, headers=None, **columns):
    rng = np.random.default_rng(seed)
    names = names or [f"{number:08x}.{'dcm' if headers else 'png'}" for number in rng.integers(2**28, 2**32, 90)]
    for row, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(255, size=(8, 8), dtype=np.uint8)
        if headers:
            dicom_slice(pixels, **headers(row)).save_as(folder / name, enforce_file_format=True)
        else:
            Image.fromarray(pixels).save(folder / name)
    table = pd.DataFrame({"file": names, "y": rng.normal(size=len(names))} | columns)
    table.to_csv(folder / "labels.csv", index=False)
    return {"labels": folder / "labels.csv", "images": folder}


def prepared(site, **keys):
    return prepare(
        load_spec(small_spec({"task": "regression", "image": "file", "target": "y", "size": 8} | site | keys))
    )
