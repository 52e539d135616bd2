"""The size at which a backbone sees the images."""

import math

from torch import nn

from trainables.models.backbone import Backbone, Shape

# Pixels of the longer side, below which pretrained features are poor. A frozen backbone sees each image only once.
LEAST_SIDE = {"none": 0, "finetune": 64, "frozen": 112}
LEAST_PATCHES = 8  # along that side, for a pretrained vision transformer
LARGEST_PATCH = 32


def patch_sizes(backbone: Backbone) -> tuple[int, int]:
    """The side of the first patches, and of the last where they are merged. Both are 1 if it cuts none.

    A convolution whose stride is its whole kernel ignores what is left over at the right and the lower edge.
    """
    strides = [
        module.stride[0]
        for module in backbone.modules()
        if isinstance(module, nn.Conv2d) and module.kernel_size == module.stride != (1, 1) and module.padding == (0, 0)
    ]
    products = [math.prod(strides[: number + 1]) for number in range(len(strides))]
    return (
        (products[0], max(product for product in products if product <= max(LARGEST_PATCH, products[0])))
        if strides
        else (1, 1)
    )


def enlarged_size(shape: Shape, transfer: str, patches: tuple[int, int]) -> tuple[int, ...]:
    """The height and width, or nothing if the images serve as they are."""
    first, last = patches
    least = 0 if transfer == "none" else max(LEAST_SIDE[transfer], LEAST_PATCHES * first)
    factor = max(least / max(shape[1:]), 1)
    size = tuple(last * math.ceil(round(side * factor) / last) for side in shape[1:])
    return () if size == shape[1:] else size
