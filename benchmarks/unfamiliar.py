"""The check for unfamiliar images, on a bone-age run that has had `study test --corrupt`.

python -m benchmarks.unfamiliar RUN [VARIANT]
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import study
from analysis.records import CORRUPTIONS
from benchmarks.timing import real_data
from study.storage.reader import RunReader
from trainables.data.corruptions import degrade


def outliers() -> dict[str, np.ndarray]:
    def images(folder: str, **data: object) -> np.ndarray:
        return study.load_dataset({"data": {"task": "regression", "channels": 1} | data}, data=real_data(folder)).images

    polyps = {"labels": "single_polyp_boxes.csv", "images": "kvasir-seg.zip/Kvasir-SEG/images", "image": "filename"}
    frames = {"labels": "boxes.csv", "images": "images.zip", "image": "image"}
    return {
        "Kvasir-SEG in grey": images("kvasir-seg", **polyps, target="xmin"),
        "CVC-ClinicDB in grey": images("cvc-clinicdb", **frames, target="xmin"),
        "chest X-rays at 28 px": images("medmnist", task="classification", arrays="pneumoniamnist.npz")[-624:],
        "chest X-rays at 128 px": images(
            "nih-chest-xray", labels="labels.csv", images="images.zip", image="image", target="age"
        ),
    }


def main(run: Path, variant: str | None, model: Path) -> None:
    results, reader = study.load(run), RunReader(run)
    variant = variant or results.verdict().winner
    predictor = study.load_predictor(study.export(run, model, variant=variant))  # refers nothing for its uncertainty
    hands = study.load_dataset(reader.spec).images[reader.test_rows]
    for name, images in ({"test X-rays": hands, "inverted": 255 - hands} | outliers()).items():
        print(f"{name}: {predictor.predict(images)['refer'].sum():,} of {len(images):,} referred", flush=True)

    def error(split: str) -> float:
        return results.summary(split).set_index("variant")["rmse"][variant]

    doubled = []
    for corruption in CORRUPTIONS:
        cells = []
        for split in (f"{corruption} {severity}" for severity in range(1, 6)):
            share = predictor.predict(degrade(hands[:300], split, np.random.default_rng(0)))["refer"].mean()
            doubled += [share] * bool((factor := error(split) / error("unchanged")) >= 2)
            cells.append(f"{factor:.1f}x, {share:.0%}")
        print(f"{corruption}: RMSE and share referred: {'; '.join(cells)}", flush=True)
    print(f"where the RMSE has doubled ({len(doubled)} severities): {np.mean(doubled):.1%} referred")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        main(Path(sys.argv[1]), next(iter(sys.argv[2:]), None), Path(scratch, "model"))
