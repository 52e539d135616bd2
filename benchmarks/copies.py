"""How many planted copies are found among real images, how many others pass for copies, and in what time.

STUDY_TEST_DATA names a folder with medmnist/pneumoniamnist.npz, cifar10-subset/cifar10.npz and mnist/.
"""

import io
import os
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import study
from study.data.copies import Pictures, copy_sets

SETS = ("medmnist/pneumoniamnist.npz", "cifar10-subset/cifar10.npz", "mnist")
PLANTED = 100  # of each kind


def compressed(image: Image.Image) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=75)
    return Image.open(buffer)


def cropped(image: Image.Image, share: float) -> Image.Image:
    side = image.width
    box = (share * side, share * side / 2, side, side - share * side / 2)
    return image.resize(image.size, Image.Resampling.BILINEAR, box=box)


def marked(image: Image.Image) -> Image.Image:
    ImageDraw.Draw(image).rectangle((2, 2, image.width // 3, 3), fill="white")
    return image


CHANGES = {
    "JPEG 75": compressed,
    "exposure": lambda image: image.point(lambda value: 0.8 * value + 20),
    "mark": marked,
    "crop 3%": lambda image: cropped(image, 0.03),
    "crop 6%": lambda image: cropped(image, 0.06),
}


def pictures(images: np.ndarray) -> Pictures:
    _, digests = np.unique([image.tobytes().hex() for image in images], return_inverse=True)
    return Pictures(images, digests.astype(np.uint64))


def changed(image: np.ndarray, change) -> np.ndarray:
    picture = Image.fromarray(image.transpose(1, 2, 0).squeeze()).copy()
    return np.atleast_3d(np.asarray(change(picture))).transpose(2, 0, 1)


if __name__ == "__main__":
    for name in SETS:
        source = {"task": "classification", "arrays": Path(os.environ["STUDY_TEST_DATA"], name)}
        own = pictures(np.array(study.load_dataset({"data": source}).images))
        began = time.perf_counter()
        near = len(set(own.digests)) - len(set(copy_sets([own])))
        seconds = time.perf_counter() - began
        kinds = np.repeat(list(CHANGES), PLANTED)
        copies = [changed(image, CHANGES[kind]) for image, kind in zip(own.images, kinds, strict=False)]
        sets = copy_sets([pictures(np.concatenate([own.images, copies]))])
        found = (sets[: len(copies)] == sets[len(own.images) :]).reshape(-1, PLANTED).mean(axis=1)
        shares = ", ".join(f"{kind} {share:.0%}" for kind, share in zip(CHANGES, found, strict=True))
        print(f"{name}: {len(own.images):,} images in {seconds:.1f} s; {near} near copies; planted: {shares}")
