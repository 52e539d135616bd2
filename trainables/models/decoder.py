"""One fine feature map from a backbone's last few."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

JOINED_WIDTH, WIDTH = 48, 32


class MapDecoder(nn.Module):
    """Adds each coarser map to the next finer one (Lin et al., 2017). It gives (rows, WIDTH, height, width)."""

    def __init__(self, widths: Sequence[int]) -> None:
        """`widths` are the maps' channels, the finest first."""
        super().__init__()
        self.laterals = nn.ModuleList(
            nn.Sequential(nn.GroupNorm(1, width), nn.Conv2d(width, JOINED_WIDTH, 1)) for width in widths
        )
        self.mixing = nn.Sequential(nn.ReLU(), nn.Conv2d(JOINED_WIDTH, WIDTH, 3, padding=1), nn.ReLU())

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        *finer, joined = (lateral(values) for lateral, values in zip(self.laterals, maps, strict=True))
        for values in reversed(finer):
            joined = values + functional.interpolate(joined, values.shape[2:], mode="bilinear")
        return self.mixing(joined)
