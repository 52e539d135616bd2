"""`python fit_autogluon.py FOLDER PROBLEM METRIC SECONDS`, in AutoGluon's own environment.

FOLDER holds train.csv, validation.csv and test.csv, and gets predicted.npy.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.multimodal import MultiModalPredictor

if __name__ == "__main__":
    folder, problem, metric, seconds = Path(sys.argv[1]), *sys.argv[2:]
    train, validation, test = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "validation", "test"))
    predictor = MultiModalPredictor("target", problem, eval_metric=metric, path=str(folder / "model"))
    predictor.fit(train, tuning_data=validation, presets="medium_quality", time_limit=int(seconds))
    predict = predictor.predict if problem == "regression" else predictor.predict_proba
    np.save(folder / "predicted.npy", predict(test, as_pandas=False))
