"""The hook for a backbone."""

from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn

Shape = tuple[int, ...]  # channels, height, width; or for a whole volume channels, depth, height, width
IMAGENET_STATISTICS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """The hook: `__init__(shape)` builds `body`, which maps (rows, *shape) to (rows, features).

    `widths` gives the channels at each reduction of the resolution, for the autoencoder to mirror.
    Dropout methods drop the outputs of `dropout_sites`. `statistics` is the mean and the standard deviation
    of the 0..1 pixels that the ImageNet weights expect. With `gains_from_bfloat16` it trains in mixed precision on a
    processor that has that format, as every backbone does on a GPU.
    """

    timm_name: ClassVar[str | None] = None  # where its ImageNet weights come from
    trainable: ClassVar[bool] = True
    needs_images: ClassVar[bool] = False  # it cannot take feature vectors
    takes_scans: ClassVar[bool] = True  # False if it surely has two dimensions only
    has_maps: ClassVar[bool] = True  # False if it surely has none
    gains_from_bfloat16 = False
    body: nn.Module

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.channels = shape[0]
        self.widths: dict[int, int] = {}
        self.dropout_sites: list[nn.Module] = []
        self.statistics: tuple[Sequence[float], Sequence[float]] = IMAGENET_STATISTICS

    def forward(self, images: Tensor) -> Tensor:
        return self.body(images)

    def with_maps(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """What `forward` gives, and its feature maps from the first to the last, if it has any."""
        return self(images), []

    def first_stages(self, count: int) -> list[nn.Parameter]:
        """The weights of its stem and of so many stages after it, as far as it knows its stages."""
        return []

    def download(self) -> dict[str, Tensor]:
        import timm

        return timm.create_model(str(self.timm_name), pretrained=True).state_dict()
