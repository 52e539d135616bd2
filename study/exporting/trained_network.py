"""One fit of a run as a torch module, to look inside it."""

import os

import torch
from torch import Tensor, nn

from analysis.experiment import axes_of, variant_named
from search_spaces.common.errors import InputError
from search_spaces.geometry import WHITE, Inputs
from search_spaces.grid import Variant
from study.exporting.stored_models import read_mixture
from study.storage.plugin_copies import require_methods_as_they_ran
from study.storage.reader import RunReader
from trainables.data.batches import TensorInputs, as_tensors
from trainables.models.fitted import FittedModel
from trainables.outputs.base import Output


class TrainedNetwork(nn.Module):
    """Takes floats from 0 to 1, in the shape of `study.load_dataset(spec).images`. Gradients flow through it.

    `inputs` is (rows, columns), as docs/onnx.md encodes the table's extra inputs. It is needed if the study had any.
    """

    def __init__(self, model: FittedModel) -> None:
        super().__init__()
        self.model, self.config = model, model.network.config
        self.eval()

    @property
    def output(self) -> Output:
        """The output layer, which takes `features`. Under an ensemble it is that of the parent."""
        return self.model.network.output

    def forward(self, images: Tensor, inputs: Tensor | None = None) -> Tensor:
        """Means in the target's unit, log probabilities of classes, or log odds of findings or of a mask's pixels."""
        estimate, _ = self.model(*self._arguments(images, inputs))
        return estimate.point().float()

    def features(self, images: Tensor, inputs: Tensor | None = None) -> Tensor:
        """(rows, features): what the output layer takes. For masks, which have those for each pixel, the backbone's."""
        network, (examples, known) = self.model.network, self._arguments(images, inputs)
        latent = network.latent(examples, known)
        return latent if len(latent) == len(images) else network.described(network.encoded(examples))

    def _arguments(self, images: Tensor, inputs: Tensor | None) -> tuple[Tensor, TensorInputs]:
        geometry = self.config.geometry
        if geometry.is_vector:
            images = images.reshape(len(images), -1, 1, 1)
        if tuple(images.shape[1:]) != geometry.stacked_shape or not images.is_floating_point():
            sides = ", ".join(map(str, geometry.stacked_shape))
            raise ValueError(f"it takes floats from 0 to 1 of shape (rows, {sides}), not {images.dtype} {images.shape}")
        width = self.config.inputs + geometry.size_columns
        if width and (inputs is None or tuple(inputs.shape) != (len(images), width)):
            raise ValueError(f"the study had extra inputs or sizes, so it takes `inputs` of shape (rows, {width})")
        known = as_tensors(Inputs.unknown(len(images), 0, geometry), images.device)
        if inputs is not None and width:
            columns, size = inputs.float().split([self.config.inputs, geometry.size_columns], dim=1)
            nothing = inputs[:, :0]
            known = Inputs(columns, size.log(), nothing) if geometry.has_extent else Inputs(columns, nothing, size)
        return images.float() if geometry.is_vector else geometry.unstacked(images.float() * WHITE), known


def load_network(run: str | os.PathLike[str], name: str, fold: int) -> TrainedNetwork:
    reader = RunReader(run)
    results = {result.id: result for result in reader.experiment().variants}
    result = results[variant_named(name, {own.id: own.label for own in results.values()}, os.fspath(run))]
    if result.blend:
        raise InputError("the blend is a mixture of networks. Load one of those, or export it.")
    if fold not in result.folds:
        raise InputError(f"{result.label} has finished the folds {sorted(result.folds)}, and not fold {fold}.")
    require_methods_as_they_ran(reader.manifest, [Variant(**axes_of(result.id))])
    return TrainedNetwork(read_mixture(reader, result, [result], [fold], torch.device("cpu")).models[0])
