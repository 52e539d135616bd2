"""Networks that turn an image into one vector."""

import inspect
import json
import math
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from search_spaces.common.errors import InputError
from search_spaces.grid import TRANSFORMERS
from trainables.extension import registry
from trainables.layers import Sides, kernel_for, normed_convolution
from trainables.models.backbone import Backbone, Shape
from trainables.models.transformers_backbone import Transformers

HALVED_FROM, FEWEST_STAGES_IN_3D = 8, 3  # the first is a side of a map, in cells


@registry.register("backbone", "features")
class Features(Backbone):
    """No network: the rows are feature vectors already."""

    trainable = has_maps = False

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.body = nn.Flatten()


@registry.register("backbone", "mlp")
class Mlp(Backbone):
    """One dense layer of 512. With `hidden: [20]` it is the MNIST network of Brosse et al."""

    has_maps = False

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), 512), nn.ReLU())
        self.dropout_sites = [self.body[-1]]


def _block(before: int, after: int, stride: int = 1, bias: bool = False, pool: bool = False) -> list[nn.Module]:
    """Max-pooling commutes with the ReLU, which has a quarter of the work if it comes second."""
    pooling = [nn.MaxPool2d(2, ceil_mode=True)] if pool else []
    return [*normed_convolution(before, after, (3, 3), stride, bias), *pooling, nn.ReLU(inplace=True)]


class _Residual(nn.Sequential):
    def __init__(self, width: int, kernel: Sides = (3, 3)) -> None:
        super().__init__(*normed_convolution(width, width, kernel), nn.ReLU(inplace=True))

    def forward(self, values: Tensor) -> Tensor:
        return values + super().forward(values)


def _stages_in_3d(shape: Shape, widths: Sequence[int], residual: bool) -> tuple[list[nn.Module], dict[int, int]]:
    """Each halves the longer sides, until the map has few cells. And the widths at each reduction of the longest."""
    (before, *grid), stages, by_reduction, reduction = shape, list[nn.Module](), {}, 1
    for width in widths:
        stride = [2 if 2 * side > max(grid) and side >= HALVED_FROM else 1 for side in grid]
        if max(stride) == 1 and len(stages) >= FEWEST_STAGES_IN_3D:
            break
        layers = [*normed_convolution(before, width, kernel_for(grid), stride), nn.ReLU(inplace=True)]
        grid = [math.ceil(side / step) for side, step in zip(grid, stride, strict=True)]
        stages.append(nn.Sequential(*layers, *([_Residual(width, kernel_for(grid))] if residual and stages else [])))
        before, reduction = width, reduction * max(stride)
        by_reduction[reduction] = width
    return stages, by_reduction


class _Staged(Backbone):
    """Stages of convolutions, whose last map is averaged over the image."""

    needs_images = True

    def __init__(self, shape: Shape, stages: list[nn.Module]) -> None:
        super().__init__(shape)
        self.body = nn.Sequential(
            *stages, (nn.AdaptiveAvgPool3d if len(shape) == 4 else nn.AdaptiveAvgPool2d)(1), nn.Flatten()
        )
        self.dropout_sites = stages
        self.gains_from_bfloat16 = math.prod(shape[1:]) > 16 * 16  # on less, converting costs more than it saves

    def with_maps(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = [images]
        for stage in self.dropout_sites:
            maps.append(stage(maps[-1]))
        return maps[-1].mean(tuple(range(2, images.ndim))), maps[1:]


@registry.register("backbone", "small_cnn")
class SmallCnn(_Staged):
    """Four convolutions, 16 to 128 wide."""

    def __init__(self, shape: Shape) -> None:
        if len(shape) == 4:
            stages, widths = _stages_in_3d(shape, (16, 32, 64, 128), residual=False)
        else:
            stages = [
                nn.Sequential(*_block(shape[0], 16, stride=2), *_block(16, 32, pool=True)),
                nn.Sequential(*_block(32, 64, pool=True)),
                nn.Sequential(*_block(64, 128)),
            ]
            widths = {2: 32, 4: 64, 8: 128}
        super().__init__(shape, stages)
        self.widths = widths


@registry.register("backbone", "residual_cnn")
class ResidualCnn(_Staged):
    """A residual network that grows with the image: it has a stage for each halving down to a map of 4 to 7 cells.

    Strides take the place of pooling, which spares half of the work of the first layers.
    """

    WIDTHS: ClassVar[tuple[int, ...]] = (16, 32, 64, 128, 192, 256)
    FEWEST_STAGES, FEWEST_CELLS = 4, 4

    def __init__(self, shape: Shape) -> None:
        stages, widths = (
            _stages_in_3d(shape, self.WIDTHS[1:], residual=True) if len(shape) == 4 else self._stages_in_2d(shape)
        )
        super().__init__(shape, stages)
        self.widths = widths

    def _stages_in_2d(self, shape: Shape) -> tuple[list[nn.Module], dict[int, int]]:
        halvings = max(int(math.log2(math.sqrt(math.prod(shape[1:])) / self.FEWEST_CELLS)), 1)
        widths = self.WIDTHS[: max(halvings, self.FEWEST_STAGES)]
        stages: list[nn.Module] = []
        by_reduction, before, reduction = {}, shape[0], 1
        for number, width in enumerate(widths):
            stride = 2 if number >= len(widths) - halvings else 1
            residual = [_Residual(width)] if number >= 2 else []
            stages.append(nn.Sequential(*_block(before, width, stride), *residual))
            before, reduction = width, reduction * stride
            by_reduction[reduction] = width
        return stages, by_reduction


@registry.register("backbone", "wide_residual_cnn")
class WideResidualCnn(ResidualCnn):
    """Twice as wide, at about four times the work."""

    WIDTHS: ClassVar = tuple(2 * width for width in ResidualCnn.WIDTHS)


@registry.register("backbone", "vgg16")
class Vgg16(Backbone):
    """VGG-16's convolutions with BatchNorm, pooled. Its weights have the names that timm and torchvision use."""

    timm_name = "vgg16_bn"
    gains_from_bfloat16 = needs_images = True
    takes_scans = False

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.channels = before = 3
        layers: list[nn.Module] = []
        for level, (width, depth) in enumerate(((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)), start=1):
            for number in range(1, depth + 1):
                layers += _block(before, width, bias=True, pool=number == depth)
                before = width
            self.dropout_sites.append(layers[-1])
            self.widths[2**level] = width
        self.body = nn.Sequential()
        self.body.add_module("features", nn.Sequential(*layers))
        self.body.add_module("pool", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))

    def with_maps(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = []
        for layer in self.body.get_submodule("features").children():
            images = layer(images)
            if layer in self.dropout_sites:
                maps.append(images)
        return images.mean((2, 3)), maps


class Timm(Backbone):
    """Any timm model, without its classifier."""

    def __init__(self, shape: Shape, name: str, architecture: str = "") -> None:
        import timm  # seconds to import, which a study of the built-in backbones can spare

        super().__init__(shape)
        described = json.loads(architecture or "{}")
        self.channels, self.name = 3, described.get("name", name)
        if not timm.is_model(self.name):
            raise InputError(f"{name}: timm has no architecture '{self.name}'. Upgrade timm.")
        config = timm.get_pretrained_cfg(self.name)
        self.options: dict[str, Any] = {"img_size": tuple(shape[1:])} if config and config.fixed_input_size else {}
        if config:
            self.statistics = described.get("statistics", (config.mean, config.std))
        # A configuration from elsewhere may shape the network, and may not name files to load.
        shaping = {
            key: option
            for key, option in described.get("options", {}).items()
            if not re.search("pretrained|path|dir|classes", key)
        }
        self.body = timm.create_model(self.name, num_classes=0, **(shaping | self.options))
        info: Any = getattr(self.body, "feature_info", [])
        stages = list(getattr(info, "info", info))
        self.widths = {stage["reduction"]: stage["num_chs"] for stage in stages}
        modules = dict(self.body.named_modules())
        # Wu et al. drop after each layer of a DenseNet, and after each stage of a ResNet but not its stem.
        dense_layers = [module for module in modules.values() if type(module).__name__ == "DenseLayer"]
        after_stem = [stage["module"] for stage in stages if stage["reduction"] > 2]
        self._stages = [modules[name] for name in after_stem if name in modules]
        self.dropout_sites = dense_layers or self._stages
        # Depthwise convolutions make a step of EfficientNet or MobileNet over twice as slow in bfloat16.
        self.gains_from_bfloat16 = not any(
            isinstance(module, nn.Conv2d) and module.groups == module.in_channels > 1 for module in modules.values()
        )

    def with_maps(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        body: Any = self.body
        if not hasattr(body, "forward_intermediates"):
            return self(images), []
        last, maps = body.forward_intermediates(images)
        return body.forward_head(last), maps

    def first_stages(self, count: int) -> list[nn.Parameter]:
        parameters = list(self.body.parameters())
        staged = {id(parameter) for stage in self._stages[:count] for parameter in stage.parameters()}
        last = max((place for place, parameter in enumerate(parameters) if id(parameter) in staged), default=-1)
        return parameters[: last + 1]

    def download(self) -> dict[str, Tensor]:
        import timm

        return timm.create_model(self.name, pretrained=True, num_classes=0, **self.options).state_dict()

    def adapted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Each family's own filter resamples position embeddings, and renames the tensors of its original release."""
        family = sys.modules[type(self.body).__module__]
        return family.checkpoint_filter_fn(weights, self.body) if hasattr(family, "checkpoint_filter_fn") else weights


class PlainModule(Backbone):
    """Any nn.Module from images to vectors."""

    def __init__(self, shape: Shape, body: nn.Module) -> None:
        super().__init__(shape)
        self.body = body

    def forward(self, images: Tensor) -> Tensor:
        return self.body(images.clone(memory_format=torch.contiguous_format)).flatten(1)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """It keeps torch's usual memory layout, as the common `x.view(len(x), -1)` fails on channels-last."""
        return super()._apply(lambda tensor: fn(tensor).clone(memory_format=torch.contiguous_format), recurse)


def build(name: str, shape: Shape, architecture: str = "") -> Backbone:
    make = registry.methods("backbone").get(name)
    if make is None:
        return (Transformers if name.startswith(TRANSFORMERS) else Timm)(shape, name, architecture)
    made = make(shape) if isinstance(make, type) and issubclass(make, Backbone) else _call(make, shape)
    return made if isinstance(made, Backbone) else PlainModule(shape, made)


def _call(make: Callable[..., nn.Module], shape: Shape) -> nn.Module:
    """It may take the number of channels by name, or the shape, or nothing."""
    known = {"shape": shape} | dict.fromkeys(("channels", "in_channels", "in_chans"), shape[0])
    parameters = inspect.signature(make).parameters
    given = {name: known[name] for name in parameters if name in known}
    required = [
        parameter
        for parameter in parameters.values()
        if parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]
    return make(shape) if required and not given else make(**given)
