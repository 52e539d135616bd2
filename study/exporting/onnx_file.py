"""Writes a model as one ONNX graph, once onnxruntime has given the model's own answers with it."""

import importlib.util
import json
import logging
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from search_spaces.common.errors import InputError, cause_of
from search_spaces.common.outputs import OutputKind, check_output, head_of
from search_spaces.geometry import WHITE, ArrayInputs
from study.exporting.onnx_metadata import describe
from study.serving.fold_mixture import FoldMixture
from study.serving.served_model import ServedModel
from trainables.data.batches import as_tensors
from trainables.models.precision import predicting

OPSET = 20
MOST_BYTES = 2**31 - 2**26  # a protobuf holds 2 GiB, and the graph needs some of that
MOST_NETWORKS = 100  # each is traced apart
TOLERANCE = 1e-3  # of an output's norm: a wrong graph is far off, and rounding stays far below this
# The other outputs are decisions or small differences, which rounding alone may change.
CHECKED = ("mean", "std", "low", "high", "probabilities", "probability", "threshold", "log_odds", "distance")
PRODUCER = "uq-study"

ONNX = OutputKind("an ONNX file from `study export`", lambda path: PRODUCER.encode() in head_of(path)[:16])


def check_can_write(path: Path) -> None:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError("--onnx needs an extra. In the checkout, run: pip install '.[onnx]'")
    check_output(path, ONNX)


def check_size(mixture: FoldMixture, name: str) -> None:
    networks = sum(1 if own.ensemble is None or own.varied.stacks else len(own.members) for own in mixture.models)
    size = sum(tensor.nbytes for tensor in mixture.tensors().values())
    remedy = "Export one fold with --fold, or a smaller variant with --variant."
    if networks > MOST_NETWORKS:
        raise InputError(f"--onnx: {name} is {networks} separate networks, and the limit is {MOST_NETWORKS}. {remedy}")
    if size > MOST_BYTES:
        raise InputError(f"--onnx: {name} has {size / 2**30:.1f} GiB of weights, and ONNX holds 2. {remedy}")


def build(served: ServedModel, examples: NDArray[Any], inputs: ArrayInputs) -> bytes:
    """`examples` and `inputs` are some rows of the study, for the check. The graph keeps nothing of them."""
    import onnxruntime

    module = served.portable()
    arguments = _arguments(module, examples, inputs)
    with predicting():
        outputs, outcome = served.answer(torch.tensor(examples), as_tensors(inputs), served.frame_size[None])
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    onnxruntime.disable_telemetry_events()
    try:
        content = _trace(module, arguments, describe(module, outcome.estimate.explained()))
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        batches = [
            session.run(None, {name: argument[rows].numpy() for name, argument in arguments.items()})
            for rows in (slice(1), slice(1, None))
        ]
    except Exception as error:  # the exporter and the runtime have many kinds
        while error.__cause__ and isinstance(error.__cause__, Exception):
            error = error.__cause__
        raise InputError(f"--onnx: {_parts(module)} cannot be written as ONNX: {cause_of(error)[:300]}") from None
    computed = {
        output.name: np.concatenate(parts) for output, *parts in zip(session.get_outputs(), *batches, strict=True)
    }
    for name in set(CHECKED) & set(computed):
        expected = outputs[name].numpy()
        if not np.linalg.norm(computed[name] - expected) <= TOLERANCE * np.linalg.norm(expected):
            raise InputError(f"--onnx: the graph of {_parts(module)} gives another {name} than the model does.")
    return content


def _parts(module: ServedModel) -> str:
    networks = (model.network.config for model in module.mixture.models)
    return " or ".join(dict.fromkeys(f"the backbone {own.backbone} with the output {own.output}" for own in networks))


def _arguments(module: ServedModel, examples: NDArray[Any], inputs: ArrayInputs) -> dict[str, Tensor]:
    """What a caller would give for these rows, if each file had the size of the model's frame."""
    geometry = module.geometry
    pixels = torch.tensor(geometry.stacked(examples)).float()
    arguments = {"images": pixels.flatten(1) if geometry.is_vector else pixels / WHITE}
    if module.input_width:
        arguments["inputs"] = torch.tensor(np.c_[inputs.columns, np.exp(inputs.log_extent), inputs.pixel_length])
    if module.needs_sizes:
        arguments["sizes"] = module.frame_size.long().repeat(len(examples), 1)
    return arguments


def _trace(module: ServedModel, arguments: dict[str, Tensor], description: dict[str, Any]) -> bytes:
    import onnx_ir.passes.common

    example = {name: argument[:3] for name, argument in arguments.items()}
    logging.disable(logging.CRITICAL)  # the exporter's remarks are for its own developers
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program: Any = torch.onnx.export(
                module,
                kwargs=example,
                input_names=list(example),
                output_names=list(description["outputs"]),
                dynamic_shapes={name: {0: "rows"} for name in example},
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
    model = program.model
    onnx_ir.passes.common.NameFixPass()(model)  # an inner value may be named like an output, such as `mean`
    onnx_ir.passes.common.ClearMetadataAndDocStringPass()(model)  # they hold this machine's paths
    model.producer_name, model.producer_version, model.doc_string = PRODUCER, version(PRODUCER), module.description.card
    model.metadata_props[PRODUCER] = json.dumps(description)
    return onnx_ir.to_proto(model).SerializeToString()
