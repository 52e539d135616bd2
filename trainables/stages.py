"""The five kinds of stage. Each reads files, writes files into a folder, and returns a record for JSON."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from analysis.metrics import validation_score
from search_spaces.schema import Augment
from trainables import health, precision, registry, weights
from trainables.backbones import Encoder
from trainables.batches import Batches, Rows
from trainables.ensembles.base import Ensemble, Problem
from trainables.ensembles.varied import Varied
from trainables.fit import Fit, Fold
from trainables.loop import History, Monitor, train
from trainables.network import Blueprint, Network, start_encoder
from trainables.prediction import Model, calibrated, network_model, predict
from trainables.tasks import TASKS

NETWORK, MEMBERS, ENCODER = "network.safetensors", "members.f32", "encoder.safetensors"
Record = dict[str, Any]


@dataclass(frozen=True)
class Context:
    """One stage's inputs. `files` names these, as far as the stage needs them:

    images, ood_images: .npy arrays of images or features. rows, held_out: .npz with each part's index and inputs;
    only `rows` has targets. imagenet, encoder, network, refit<n>: weights. members, kept: an ensemble's.
    """

    params: Mapping[str, Any]
    files: Mapping[str, Path]
    out: Path
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    monitor: Monitor = field(default_factory=Monitor)
    precision: str = "auto"

    @property
    def blueprint(self) -> Blueprint:
        return Blueprint(**self.params["blueprint"])

    def part(self, name: str) -> Batches | None:
        with np.load(self.files["rows" if name in ("train", "validation") else "held_out"]) as stored:
            index, inputs = stored[f"{name}_index"], stored[f"{name}_inputs"]
            targets = stored.get(f"{name}_targets", np.zeros(len(index)))
        if not len(index):
            return None
        images = np.load(self.files["ood_images" if name == "ood" else "images"], mmap_mode="r")
        return Batches(Rows(images, index, inputs, targets), self.device)

    def parts(self, *names: str) -> dict[str, Batches]:
        return {name: batches for name in names if (batches := self.part(name)) is not None}

    def fold(self) -> Fold:
        parts = self.parts("train", "validation")
        return Fold(parts["train"], parts["validation"], Augment(**self.params.get("augment", {})))

    def network(self, file: str = "network") -> Network:
        network = Network(self.blueprint)
        network.load_state_dict(weights.load(self.files[file]))
        return network.place(self.device).eval()

    def start(self, encoder: Encoder, rows: Rows) -> None:
        """Give an encoder the weights that it has before this stage, and its precision."""
        if self.precision == "auto" and not encoder.frozen:
            encoder.precision = precision.fastest(self.device, encoder.backbone.gains_from_bfloat16)
        if "encoder" in self.files:
            encoder.load_state_dict(weights.load(self.files["encoder"]))
        else:
            start_encoder(encoder, rows, weights.load(self.files["imagenet"]) if "imagenet" in self.files else None)


def pretrain(context: Context) -> Record:
    blueprint, fold, params = context.blueprint, context.fold(), context.params
    encoder, task = blueprint.encoder(), TASKS[blueprint.task](blueprint.width)
    context.start(encoder, fold.training.rows)
    task.adapt(fold.training.rows.targets)
    learner = registry.methods("pretraining")[params["method"]](encoder, task, fold, params["values"], params["seed"])
    learner.module.to(context.device, memory_format=torch.channels_last)
    history = train(learner, params["seed"], context.monitor)
    weights.save(encoder.state_dict(), context.out / ENCODER)
    return _training_record(history, encoder) | {"warnings": learner.symptoms()}


def _training_record(history: History, encoder: Encoder) -> Record:
    return {"history": asdict(history), "precision": str(encoder.precision).removeprefix("torch.")}


def start_fit(context: Context) -> Fit:
    blueprint, fold = context.blueprint, context.fold()
    network = Network(blueprint)
    context.start(network.encoder, fold.training.rows)
    network.adapt(fold.training.rows)
    learner = Fit(network.place(context.device), fold, blueprint.settings, context.params["objective"])
    learner.prepare_output(np.random.default_rng(context.params["seed"]))
    return learner


def fit(context: Context) -> Record:
    learner = start_fit(context)
    network = learner.module
    history = train(learner, context.params["seed"], context.monitor)
    weights.save(network.state_dict(), context.out / NETWORK)
    record = _assess(context, network, network_model(network), learner.fold, network.output.passes > 1)
    record["warnings"] += health.feature_symptoms(network, learner.fold)
    return record | _training_record(history, network.encoder)


@torch.no_grad()
def extract(context: Context) -> Record:
    """Features in the place of images: a frozen backbone's, or those that a fit's last `layers` take in."""
    parts = context.parts("train", "validation", "test", "ood")
    forward: Callable[[Tensor, Tensor], Tensor]
    if "network" in context.files:
        network = context.network()
        forward = lambda images, inputs: network.latent(images, inputs, int(context.params["layers"]))  # noqa: E731
    else:
        encoder = context.blueprint.encoder()
        context.start(encoder, parts["train"].rows)
        encoder.to(context.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        forward = lambda images, inputs: encoder(images)  # noqa: E731
    arrays: dict[str, Any] = {}
    began, done, total = time.perf_counter(), 0, sum(map(len, parts.values()))
    for name, batches in parts.items():
        file, start = "ood_images.npy" if name == "ood" else "images.npy", 0
        for images, inputs in batches.in_order():
            features = forward(images, inputs).cpu().numpy()
            if file not in arrays:
                shape = (len(batches.rows.images), features.shape[1])
                arrays[file] = np.lib.format.open_memmap(context.out / file, "w+", np.float32, shape)
            arrays[file][batches.rows.index[start : start + len(features)]] = features
            start, done = start + len(features), done + len(features)
            context.monitor.progress(done / total)
    return {"seconds_per_image": (time.perf_counter() - began) / total}


def ensemble(context: Context) -> Record:
    network, fold = context.network(), context.fold()
    method, varied = _ensemble_of(context.params, network)
    network.task.assume_noise(context.params["noise"])

    def refits() -> Iterator[Tensor]:
        for number in range(method.refits):
            yield Varied(context.network(f"refit{number}"), context.params["layers"]).flat()

    def reached(done: int, flat: Tensor) -> None:
        if context.monitor.snapshot_due():
            file.flush()
            state = {"done": torch.tensor(done), "weights": flat, "bytes": torch.tensor(file.tell())}
            context.monitor.save_snapshot(state, context.out / MEMBERS)

    problem = Problem(varied, fold, context.params["seed"], context.monitor, refits(), reached)
    if saved := context.monitor.last_snapshot():
        problem = replace(problem, done=int(saved["done"]))
        varied.load(saved["weights"])
        torch.manual_seed(problem.seed + problem.done)  # the same noise must not come twice
        shutil.copyfile(context.files["kept"], context.out / MEMBERS)
        os.truncate(context.out / MEMBERS, int(saved["bytes"]))
    with (context.out / MEMBERS).open("ab") as file:
        for chunk in method.members(problem):
            file.write(chunk.detach().float().cpu().contiguous().numpy().data)
    members = read_members(context.out / MEMBERS, varied)
    record = _assess(context, network, varied.model(members, method.passes), fold, len(members) * method.passes > 1)
    return record | {"members": len(members)}


def predict_held_out(context: Context) -> Record:
    """The only stage that scores held-out images. It never sees their targets."""
    network = context.network()
    if "members" in context.files:
        method, varied = _ensemble_of(context.params, network)
        model = varied.model(read_members(context.files["members"], varied), method.passes)
    else:
        model = network_model(network)
    parts = context.parts("validation", "test", "ood")
    arrays: dict[str, Any] = {}
    began = time.perf_counter()
    for name, batches in parts.items():
        prediction = predict(model, batches, context.params["noise"])
        arrays |= {f"{name}/{key}": values for key, values in vars(prediction).items()}
    seconds = time.perf_counter() - began
    np.savez(context.out / "predictions.npz", **arrays)
    return {"seconds_per_image": seconds / sum(map(len, parts.values()))}


def read_members(path: Path, varied: Varied) -> Any:
    return np.memmap(path, np.float32, "r").reshape(-1, len(varied.flat()))


def _ensemble_of(params: Mapping[str, Any], network: Network) -> tuple[Ensemble, Varied]:
    method: Ensemble = registry.methods("ensemble")[params["method"]](params["values"])
    return method, Varied(network, params["layers"], method.dropout_rate)


def _assess(context: Context, network: Network, model: Model, fold: Fold, several: bool) -> Record:
    prediction, noise = calibrated(model, fold.validation)
    targets = fold.validation.rows.targets
    return {
        "value": validation_score(network.task.name, context.params["objective"], targets, prediction),
        "noise": noise,
        "warnings": health.prediction_symptoms(network, prediction, fold, ranks=several or model.learns_noise),
    }


STAGES = {"pretrain": pretrain, "fit": fit, "extract": extract, "ensemble": ensemble, "predict": predict_held_out}


def run(kind: str, context: Context) -> Record:
    torch.manual_seed(context.params.get("seed", 0))
    return STAGES[kind](context)
