"""Backbones from the Hugging Face hub or a folder: `hf:NAME` through transformers, `hf-hub:NAME` through timm.

The driver reads a model's configuration once. It travels with every stage and exported model as `architecture`, so no
other machine needs the hub. Only safetensors files are opened, and no code of the model's authors is run.
"""

import inspect
import json
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from search_spaces.common.errors import InputError
from search_spaces.grid import TIMM_HUB, TRANSFORMERS
from trainables.models.backbone import IMAGENET_STATISTICS, Backbone, Shape

# These name code to fetch or a place on the author's disk, or change with the library's version.
_LEFT_OUT = (
    "auto_map",
    "attn_implementation",
    "experts_implementation",
    "transformers_version",
    "id2label",
    "label2id",
    "dtype",
    "torch_dtype",
)


def _transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise InputError(f"{TRANSFORMERS} backbones need an extra. In the checkout, run: pip install '.[hf]'") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def model_file(name: str, folder: Path | None, file: str) -> Path:
    """One file of the model, from the user's folder, or from the hub through its cache."""
    import huggingface_hub

    if folder:
        if not (folder / file).is_file():
            raise InputError(f"weights.{name}: {folder} is not a model's folder with {file}.")
        return folder / file
    try:
        return Path(huggingface_hub.hf_hub_download(name.partition(":")[2], file))
    except Exception as error:  # each hub client and proxy has errors of its own
        raise InputError(
            f"{name}: this is no folder, and the hub did not give its {file} ({type(error).__name__}). Check the name. "
            f"Without a network, copy the model's files to a folder and add: weights: {{'{name}': FOLDER}}"
        ) from None


def _json(name: str, folder: Path | None, file: str) -> Any:
    try:
        return json.loads(model_file(name, folder, file).read_bytes())
    except json.JSONDecodeError as error:
        raise InputError(f"{name}: its {file} is damaged ({error}).") from None


def read_architecture(name: str, folder: Path | None) -> str:
    """All that building the network takes, as JSON. Other backbones need only their name."""
    if not name.startswith((TRANSFORMERS, TIMM_HUB)):
        return ""
    config = _json(name, folder, "config.json")
    if ("architecture" in config) != name.startswith(TIMM_HUB):
        right = TRANSFORMERS if name.startswith(TIMM_HUB) else TIMM_HUB
        raise InputError(f"{name}: this model is in the other library's layout. Write {right}{name.partition(':')[2]}.")
    if name.startswith(TIMM_HUB):
        pixels = config.get("pretrained_cfg", config)
        described = {"name": config["architecture"], "options": config.get("model_args", {})}
        return json.dumps(described | {"statistics": [pixels["mean"], pixels["std"]]}, sort_keys=True)
    pixels = _json(name, folder, "preprocessor_config.json")
    statistics = [
        pixels.get(key, usual) for key, usual in zip(("image_mean", "image_std"), IMAGENET_STATISTICS, strict=True)
    ]
    if not pixels.get("do_normalize", True):
        statistics = [[0.0] * 3, [1.0] * 3]
    return json.dumps({"config": _plain(config.get("vision_config", config)), "statistics": statistics}, sort_keys=True)


def _plain(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if not key.startswith("_") and key not in _LEFT_OUT}


class Transformers(Backbone):
    """A vision model of transformers, or the image side of one such as CLIP, without its task's head."""

    gains_from_bfloat16 = True

    def __init__(self, shape: Shape, name: str, architecture: str) -> None:
        super().__init__(shape)
        transformers, described = _transformers(), json.loads(architecture)
        values = _plain(described["config"])
        kind = values.pop("model_type", "")
        nested = "backbone_config" in values or "backbone" in values or kind.startswith("timm")
        config = (
            transformers.AutoConfig.for_model(kind, **values)
            if kind in transformers.CONFIG_MAPPING and not nested
            else None
        )
        model = transformers.MODEL_MAPPING.get(type(config), None)
        if model is None or model.main_input_name != "pixel_values":
            raise InputError(f"{name}: '{kind}' is no image encoder that transformers has, and no other code is run.")
        # ViT's pooler is a dense layer that most checkpoints lack.
        dense_pooler = kind in ("vit", "deit")
        self.options = {"add_pooling_layer": False} if dense_pooler else {}
        self.name, self.channels, self.statistics = name, getattr(config, "num_channels", 3), described["statistics"]
        self.body = model(config, **self.options)
        resizes = "interpolate_pos_encoding" in inspect.signature(self.body.forward).parameters
        self.arguments = {"interpolate_pos_encoding": True} if resizes else {}
        stages = [module for module in self.body.modules() if isinstance(module, nn.ModuleList)]
        self.dropout_sites = list(stages[0]) if stages else []

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.body(pixel_values=images, **self.arguments)
        pooled = outputs.get("pooler_output")
        if pooled is not None:
            return pooled.flatten(1)
        hidden = outputs.last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return hidden[:, 0] if self.options else hidden.mean(1)

    def pretrained(self, folder: Path | None) -> dict[str, Tensor]:
        """transformers itself maps a checkpoint's names to the model's. What it did not find is left out."""
        body: Any = self.body
        place = model_file(self.name, folder, "model.safetensors").parent
        loaded, about = type(body).from_pretrained(
            place, config=body.config, use_safetensors=True, output_loading_info=True, **self.options
        )
        return {key: tensor for key, tensor in loaded.state_dict().items() if key not in about["missing_keys"]}
