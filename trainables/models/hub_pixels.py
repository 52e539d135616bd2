"""The pixels that a model of transformers was trained on, found by showing plain colours to its own processor.

Processors differ in more than their mean and spread: some subtract an offset, divide twice, or turn RGB into BGR.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from search_spaces.common.errors import InputError
from search_spaces.geometry import WHITE
from trainables.models.backbone import IMAGENET_STATISTICS

SIDE = 64
TRIAL_COLOUR = (40, 120, 220)
# What a processor does to an image's size is the study's own business.
_SAME_SIZE = {"do_resize": False, "do_center_crop": False, "do_pad": False}


def pixel_recipe(name: str, values: dict[str, Any], model_type: str, channels: int) -> dict[str, Any]:
    """`statistics`, of each channel of 0..1 RGB; and `channel_order`, if the model takes another."""
    processor = _processor(values | _SAME_SIZE, model_type)

    def seen(colour: Any) -> NDArray[np.float64]:
        image = Image.new("RGB", (SIDE, SIDE), tuple(map(int, colour)))
        pixels = np.asarray(processor(image if channels == 3 else image.getchannel(0))["pixel_values"], np.float64)
        if pixels.ndim != 4 or pixels.shape[1] != channels:
            raise InputError(f"{name}: its processor does not give one plain image, so its pixels cannot be made here.")
        return pixels[0, :, pixels.shape[2] // 2, pixels.shape[3] // 2]

    black = seen((0, 0, 0))
    gains = np.stack([seen(colour) - black for colour in WHITE * np.eye(3)[:channels]], axis=1)  # (output, input)
    order = np.abs(gains).argmax(axis=1)
    gain = gains[np.arange(channels), order]
    is_plain = len(set(order)) == channels and (gain > 0).all()
    if not (
        is_plain
        and np.allclose(seen(TRIAL_COLOUR), black + gain * np.take(TRIAL_COLOUR, order) / WHITE, 0, 1e-3 * gain.max())
    ):
        raise InputError(f"{name}: its processor does more to the pixels than scale them, which cannot be done here.")
    mean, std = np.empty((2, channels))
    mean[order], std[order] = -black / gain, 1 / gain
    recipe: dict[str, Any] = {"statistics": [[float(f"{value:.5g}") for value in part] for part in (mean, std)]}
    if list(order) != list(range(channels)):
        recipe["channel_order"] = order.tolist()
    return recipe


def _processor(values: dict[str, Any], model_type: str) -> Any:
    import transformers

    names_its_class = {"image_processor_type", "feature_extractor_type"} & set(values)
    if not (names_its_class or transformers.CONFIG_MAPPING[model_type] in transformers.IMAGE_PROCESSOR_MAPPING):
        usual = dict(zip(("image_mean", "image_std"), IMAGENET_STATISTICS, strict=True))
        return transformers.ViTImageProcessor.from_dict(usual | values)
    with tempfile.TemporaryDirectory() as folder:  # with these two files alone, so that nothing else is read
        Path(folder, "preprocessor_config.json").write_text(json.dumps(values))
        Path(folder, "config.json").write_text(json.dumps({"model_type": model_type}))
        return transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
