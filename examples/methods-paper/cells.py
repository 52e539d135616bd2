"""A made-up second data set: how many cells are on a slide? Crowded ones overlap, so they are harder to count."""

import numpy as np
import pandas as pd

import study

SLIDES, SIDE = 2000, 20


@study.register("reader", "cells")
def read(source):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:SIDE, :SIDE]
    counts, images = rng.integers(1, 26, SLIDES), rng.uniform(0, 20, (SLIDES, SIDE, SIDE))
    for image, cells in zip(images, counts, strict=True):
        for row, column in rng.uniform(1, SIDE - 2, (cells, 2)):
            np.maximum(image, 230 * np.exp(-((y - row) ** 2 + (x - column) ** 2) / 3), out=image)
    return pd.DataFrame({"id": range(SLIDES), "cells": counts}), images.astype(np.uint8)
