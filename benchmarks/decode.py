"""600 X-rays of their original size to 64 px, against a Pillow loop on all cores; and then from the cache."""

import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

import study
from benchmarks.timing import alternate, real_data
from search_spaces.common.machine import cores

IMAGES = 600


def open_and_resize(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path).convert("L").resize((64, 64), Image.Resampling.BILINEAR))


def main(folder: Path) -> None:
    originals, paths = (
        sorted(real_data("rsna-bone-age-originals").rglob("*.png")),
        [folder / f"{n}.png" for n in range(IMAGES)],
    )
    for number, path in enumerate(paths):
        shutil.copyfile(originals[number % len(originals)], path)
    (folder / "labels.csv").write_text("id,age\n" + "".join(f"{n},{n % 200}\n" for n in range(IMAGES)))
    spec = {"data": {"task": "regression", "labels": "labels.csv", "images": ".", "image": "id", "target": "age"}}
    found = {}

    def pillow() -> None:
        with ProcessPoolExecutor(cores()) as pool:
            found["pillow"] = np.stack(list(pool.map(open_and_resize, paths, chunksize=8)))

    def cached() -> None:
        found["ours"] = np.array(study.load_dataset(spec, data=folder).images[:, 0])

    def fresh() -> None:
        os.environ["STUDY_CACHE"] = tempfile.mkdtemp(dir=folder, prefix=".")
        cached()

    plain, first, second = alternate(pillow, fresh, cached)
    difference = np.abs(found["pillow"].astype(int) - found["ours"]).mean()
    print(f"Pillow {plain:.2f} s; uq-study {first:.2f} s; pixels differ by {difference:.2f} of 255 on average")
    print(f"from the cache {second:.3f} s: {plain / second:.0f}x")
    print(f"ratio: {plain / first:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
