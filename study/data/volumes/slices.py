"""A volume as a stack of 8-bit slices: turned to one orientation, windowed as a whole, and resampled."""

import numpy as np

from analysis.masks.planes import even_weights
from search_spaces.geometry import WHITE
from study.data.images.decoding import NO_DATA, Decoded, Decoding, fit, shape_of
from study.data.images.files import ImageFile
from study.data.images.pixels import CLIPPED, to_image, valid_values, windowed
from study.data.volumes.grid import Turn
from study.data.volumes.reading import evenly_spaced, open_doubt, read_volume
from study.data.volumes.volume import Volume


def _window(volume: Volume, decoding: Decoding) -> tuple[float, float]:
    common = decoding.window or (decoding.measured_window if volume.is_ct is not False else None)
    if common:
        return common
    inside = valid_values(volume.values, without_fill=NO_DATA not in decoding.ignores)
    low, high = np.percentile(inside, [CLIPPED, 100 - CLIPPED], overwrite_input=True)
    return (low, high) if low < high else (inside.min(), inside.max())


def decode_volume(file: ImageFile, decoding: Decoding) -> Decoded:
    """The slices are stacked along the height axis, as the cache holds them. It takes about 9 bytes a voxel."""
    volume = evenly_spaced(read_volume(file, decoding))
    turn = Turn.of(volume)
    values, (depth, height, width) = turn.upright(volume.values), turn.edges.tolist()
    if all(np.isnan(plane).all() for plane in values):
        raise ValueError("it has no voxel with a value")
    window = _window(volume, decoding)
    shown = np.empty(values.shape, np.float32)
    for level, plane in enumerate(values):
        outside = np.isnan(plane)  # a scanner's padding, or a mask's
        levels = windowed(np.where(outside, window[0], plane), window)
        shown[level] = np.where(outside, 0, WHITE - levels if volume.inverted else levels)
    resampled = np.tensordot(even_weights(len(shown), decoding.slices), shown, 1)
    size = shape_of(width, height)
    slices = np.broadcast_arrays(*(fit(to_image(plane.clip(0, WHITE)), decoding, size) for plane in resampled))
    doubt = open_doubt(volume, decoding)
    return Decoded(np.concatenate(slices, axis=1), size, (width, height, depth), volume.owner, doubt)
