"""Draws the made-up data of docs/tutorial.md: `python make_lesions.py FOLDER`.

A malignant lesion has a more ragged border and more mottling than a benign one, and the two overlap. The second
hospital's camera is darker and less sharp. Each hospital's later patients are in a folder of their own. The masks are
in folders of outlines, and stray from the lesions as if drawn by hand. No real patient is behind any of it.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates

SIDE = 48
SKIN, LESION = np.array([224, 180, 155]), np.array([105, 65, 45])


def draw(rng: np.random.Generator, severity: float, light: float, blur: float) -> tuple[Image.Image, np.ndarray]:
    """An image, and how much of each pixel is lesion."""
    y, x = np.mgrid[:SIDE, :SIDE] - SIDE / 2 + rng.uniform(-5, 5, (2, 1, 1))
    angle = np.arctan2(y, x)
    ragged = sum(np.sin(lobes * angle + rng.uniform(0, 7)) for lobes in (3, 5, 8)) * 0.11 * severity
    inside = gaussian_filter(1.0 * (np.hypot(x, y) < rng.uniform(9, 14) * (1 + ragged)), 0.7)[:, :, None]
    mottling = gaussian_filter(rng.normal(0, 1, (SIDE, SIDE)), 1.5)[:, :, None] * 110 * severity
    pixels = rng.uniform(0.85, 1.05) * light * (SKIN * (1 - inside) + (LESION + mottling) * inside)
    pixels = gaussian_filter(pixels, (blur, blur, 0)) + rng.normal(0, 3, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), inside[:, :, 0]


def outline(hand: np.random.Generator, lesion: np.ndarray, severity: float) -> Image.Image:
    """The more ragged the border, the further the outline strays."""
    strays = gaussian_filter(hand.normal(0, 1, (2, SIDE, SIDE)), (0, 4, 4)) * (10 + 20 * severity)
    return Image.fromarray(map_coordinates(lesion, np.mgrid[:SIDE, :SIDE] + strays, order=1) > 0.5)


def write_hospital(folder: Path, patients: int, seed: int, light: float = 1, blur: float = 0) -> None:
    rng, hand, rows = np.random.default_rng(seed), np.random.default_rng([seed, 1]), []
    places = folder / "images", folder.with_name(folder.name.replace("hospital", "outlines"))
    for place in places:
        place.mkdir(parents=True, exist_ok=True)
    for number in range(patients):
        patient, malignant = f"{'ABCD'[seed]}{number:04d}", rng.random() < 0.35
        about = {"patient": patient, "sex": rng.choice(["F", "M"]), "diagnosis": "malignant" if malignant else "benign"}
        severity = max(rng.normal(0.95 if malignant else 0.4, 0.2), 0)
        for visit in (1, 2):
            image, lesion = draw(rng, severity, light, blur)
            for picture, place in zip((image, outline(hand, lesion, severity)), places, strict=True):
                picture.save(place / f"{patient}_{visit}.png")
            rows.append({"file": f"{patient}_{visit}.png"} | about)
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)


if __name__ == "__main__":
    out = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    write_hospital(out / "hospital-a", patients=1000, seed=0)
    write_hospital(out / "hospital-b", patients=300, seed=1, light=0.8, blur=1.3)
    write_hospital(out / "hospital-b-later", patients=1000, seed=2, light=0.8, blur=1.3)
    write_hospital(out / "hospital-a-later", patients=100, seed=3)
    print(f"Wrote two hospitals' images, labels and outlines in {out}")
