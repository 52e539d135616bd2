"""Stages on small arrays, with no study around them."""

import numpy as np
import torch

from analysis.masks.overlap import dice
from search_spaces.geometry import Geometry, Inputs
from search_spaces.loading import load_spec
from search_spaces.space import ensemble_space, fit_space, pretraining_settings
from tests.support import samples
from tests.support.samples import squares
from trainables.catalogue import catalogue
from trainables.configs import StageParams
from trainables.data.masks import to_stored
from trainables.messages import Job
from trainables.stages.context import Context
from trainables.stages.worker import run_stage
from trainables.training.monitor import Monitor


class Bench:
    def __init__(self, folder, task, rows=200, device="cpu"):
        images, table = squares(rows + 100)
        self.folder, self.task, self.device, self.rows = folder, task, torch.device(device), rows
        self.has_masks = task == "segmentation"
        self.spec = load_spec({"data": {"task": task, "images": "."} | ({"masks": "."} if self.has_masks else {})})
        left, top, right, bottom = table[["x1", "y1", "x2", "y2"]].to_numpy().T[:, :, None, None]
        y, x = np.indices((16, 16))
        self.masks = ((left <= x) & (x < right) & (top <= y) & (y < bottom))[:, None]
        self.targets = {
            "segmentation": self.masks.mean(axis=(2, 3)),
            "regression": table[["age"]].to_numpy(),
            "box": table[["x1", "y1", "x2", "y2"]].to_numpy() / 16,
            "classification": np.unique(table["kind"], return_inverse=True)[1],
            "multilabel": np.where(
                np.arange(rows + 100)[:, None] % 7 == [0, 1], np.nan, table[["age", "x1"]] > [160, 3]
            ),
        }[task]
        self.parts = {"train": np.arange(rows), "validation": rows + np.arange(50), "test": rows + 50 + np.arange(50)}
        inputs, arrays = (table[[] if self.has_masks else ["sex"]] == "F").to_numpy(np.float32), {}
        for part, index in self.parts.items():
            arrays |= {f"{part}_index": index, f"{part}_targets": self.targets[index]}
            arrays |= Inputs.of(inputs[index]).to_arrays(f"{part}_")
        np.save(folder / "images.npy", images[:, None])
        np.savez(folder / "rows.npz", **arrays)
        self.files = {"images": folder / "images.npy", "rows": folder / "rows.npz", "held_out": folder / "rows.npz"}
        if self.has_masks:
            self.files["masks"] = folder / "masks.npy"
            np.save(self.files["masks"], to_stored(self.masks.astype(np.float32)).ravel())

    def params(self, output="linear", backbone="mlp", transfer="none", seed=0, **settings):
        values = fit_space(self.spec, catalogue(), transfer, output).defaults | {"epochs": 12, "batch_size": 16}
        values |= {"lr": 1e-3} | ({"inducing_points": 24} if "inducing_points" in values else {}) | settings
        backbone = "small_cnn" if self.has_masks and backbone == "mlp" else backbone
        network = {
            "task": self.task,
            "width": {"regression": 1, "box": 4, "multilabel": 2, "segmentation": 1}.get(self.task, 3),
            "geometry": Geometry("image", 1, 16, 16),
        }
        network |= {
            "inputs": int(not self.has_masks),
            "rows": self.rows,
            "backbone": backbone,
            "transfer": transfer,
            "output": output,
        }
        return {
            "network": network | {"settings": values},
            "objective": self.spec.objective,
            "seed": seed + samples.SEED,
        }

    def ensemble_params(self, parent, method, layers, **values):
        defaults = ensemble_space(self.spec, catalogue(), method).defaults
        values = defaults | {key: value for key, value in values.items() if key in defaults}
        return parent | {"method": method, "values": values, "layers": layers}

    def pretraining_params(self, method, backbone="small_cnn", **values):
        values = pretraining_settings(self.spec, catalogue(), method) | {"batch_size": 32, "lr": 2e-3} | values
        return self.params(backbone=backbone) | {"method": method, "values": values}

    def context(self, params, monitor=None, kind="fit", **files):
        out = self.folder / f"out{len(list(self.folder.iterdir()))}"
        out.mkdir()
        job = Job(kind, StageParams.model_validate(params or self.params()), constants=params.get("constants", []))
        return Context(job, self.files | files, out, self.device, monitor or Monitor())

    def run(self, kind, params, monitor=None, **files):
        """The stage's result, as a dict, and its folder."""
        context = self.context(params, monitor, kind, **files)
        return run_stage(context).model_dump(), context.out

    def has_learned(self, prediction, part):
        y = self.targets[self.parts[part]]
        if self.has_masks:
            return dice(prediction.log_odds > 0, self.masks[self.parts[part]]) > 0.8
        if self.task == "classification":
            return np.mean(prediction.predicted == y) > 0.65
        if self.task == "multilabel":
            return prediction.errors(y).mean() < 0.25
        return np.sqrt(np.mean((prediction.mean - y) ** 2)) < 0.6 * np.sqrt(y.var(axis=0).mean())
