"""Distances between feature vectors."""

from torch import Tensor


def squared_distances(rows: Tensor, points: Tensor) -> Tensor:
    """(..., rows, points). Give it float64: it is one product, which ONNX has, but that loses digits."""
    lengths = rows.square().sum(-1)[..., :, None] + points.square().sum(-1)[..., None, :]
    return (lengths - 2 * rows @ points.mT).clamp(min=0)
