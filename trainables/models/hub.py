"""Models on the Hugging Face hub or in a folder: `hf:NAME` through transformers, `hf-hub:NAME` through timm.

The driver reads a model's configuration once. It travels with every stage and exported model as `architecture`, so no
other machine needs the hub. Only safetensors files are opened, and no code of the model's authors is run.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from search_spaces.common.errors import InputError, cause_of
from search_spaces.grid import TIMM_HUB, TRANSFORMERS
from trainables.models.hub_pixels import pixel_recipe

MAX_CONFIG_BYTES = 2**24
MAX_BLOCKS, MAX_NUMBER, MAX_PARAMETERS = 500, 2**20, 10**10
_COUNTS_BLOCKS = re.compile("layers$|^depths?$|blocks|repeats|num_stages|num_hidden_groups|depth_coefficient")
_SHAPES_TENSORS = re.compile("size|dim|width|height|channels|heads|edge|coefficient|multiplier|factor|mlp_ratio")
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
# A masked autoencoder would hide most of each image, also when it predicts.
_OVERRIDES = {"vit_mae": {"mask_ratio": 0.0}, "hiera": {"mask_ratio": 0.0}}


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
    repository, _, revision = name.partition(":")[2].partition("@")
    try:
        # A name stands for the commit that was first fetched. The hub's client asks nothing about a commit that it has.
        config = huggingface_hub.try_to_load_from_cache(repository, "config.json", revision=revision or None)
        commit = Path(config).parent.name if isinstance(config, str) else revision or None
        if (
            huggingface_hub.try_to_load_from_cache(repository, file, revision=commit)
            is huggingface_hub._CACHED_NO_EXIST
        ):
            raise FileNotFoundError(file)
        return Path(huggingface_hub.hf_hub_download(repository, file, revision=commit))
    except Exception as error:  # each hub client and proxy has errors of its own
        raise InputError(
            f"{name}: this is no folder, and the hub did not give its {file} ({type(error).__name__}). Check the name. "
            f"Without a network, copy the model's files to a folder and add: weights: {{'{name}': FOLDER}}"
        ) from None


def commit_of(name: str, folder: Path | None) -> str:
    """The hub's commit that a name stands for on this machine. Empty for any other backbone."""
    if folder or not name.startswith((TRANSFORMERS, TIMM_HUB)):
        return ""
    return model_file(name, None, "config.json").parent.name  # its cache has a folder for each commit


def _json(name: str, folder: Path | None, file: str) -> dict[str, Any]:
    path = model_file(name, folder, file)
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise ValueError(f"it is larger than {MAX_CONFIG_BYTES // 2**20} MiB")
        values = json.loads(path.read_bytes())
        if not isinstance(values, dict):
            raise ValueError("it holds no keys")
        absurd = next(_absurd(values), None)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: its {file} is damaged ({cause_of(error)}).") from None
    if absurd:
        raise InputError(f"{name}: its {file} has {absurd}, which no image encoder has. It may be damaged.")
    return values


def _absurd(value: Any, key: str = "") -> Iterator[str]:
    """The numbers that would take all of the time or the memory to build."""
    if isinstance(value, dict):
        for inner, entry in value.items():
            if inner not in ("text_config", "id2label", "label2id"):
                yield from _absurd(entry, inner)
    elif isinstance(value, list):
        if _COUNTS_BLOCKS.search(key) and len(value) > MAX_BLOCKS:
            yield f"{len(value):,} entries in {key}"
        for entry in value:
            yield from _absurd(entry, key)
    elif isinstance(value, int | float):
        most = MAX_BLOCKS if _COUNTS_BLOCKS.search(key) else MAX_NUMBER
        if (most == MAX_BLOCKS or _SHAPES_TENSORS.search(key)) and not abs(value) <= most:
            yield f"{key}: {value}"


def read_architecture(name: str, folder: Path | None) -> str:
    """All that building the network takes, as JSON. Other backbones need only their name."""
    if not name.startswith((TRANSFORMERS, TIMM_HUB)):
        return ""
    config = _json(name, folder, "config.json")
    if ("architecture" in config) != name.startswith(TIMM_HUB):
        right = TRANSFORMERS if name.startswith(TIMM_HUB) else TIMM_HUB
        raise InputError(f"{name}: this model is in the other library's layout. Write {right}{name.partition(':')[2]}.")
    try:
        described = _of_timm(config) if name.startswith(TIMM_HUB) else _of_transformers(name, folder, config)
    except InputError:
        raise
    except Exception as error:  # each architecture objects in its own way
        raise InputError(f"{name}: its configuration is damaged ({type(error).__name__}: {cause_of(error)}).") from None
    return json.dumps(described, sort_keys=True)


def _of_timm(config: dict[str, Any]) -> dict[str, Any]:
    pixels = config.get("pretrained_cfg", config)
    statistics = [[float(value) for value in pixels[key]] for key in ("mean", "std")]
    if min(statistics[1]) <= 0:
        raise ValueError("a std is not above 0")
    return {
        "name": str(config["architecture"]),
        "options": dict(config.get("model_args", {})),
        "statistics": statistics,
    }


def _of_transformers(name: str, folder: Path | None, whole: dict[str, Any]) -> dict[str, Any]:
    values = _plain(whole.get("vision_config", whole))
    values |= _OVERRIDES.get(values.get("model_type", ""), {})
    model, config = model_and_config(name, values)
    with torch.device("meta"):
        parameters = sum(parameter.numel() for parameter in model(config).parameters())
    if parameters > MAX_PARAMETERS:
        raise InputError(f"{name}: its config.json asks for {parameters:,} weights, past {MAX_PARAMETERS:,}.")
    channels = getattr(config, "num_channels", 3)
    pixels = pixel_recipe(name, _processor_values(name, folder), whole.get("model_type", ""), channels)
    return {"config": values, "dropout_in_every_block": True} | pixels


def _processor_values(name: str, folder: Path | None) -> dict[str, Any]:
    """transformers 5 saves them within those of a whole processor, such as CLIP's."""
    try:
        model_file(name, folder, "preprocessor_config.json")
    except InputError as missing:
        try:
            model_file(name, folder, "processor_config.json")
        except InputError:
            raise missing from None
        return _plain(_json(name, folder, "processor_config.json")["image_processor"])
    return _plain(_json(name, folder, "preprocessor_config.json"))


def _plain(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if not key.startswith("_") and key not in _LEFT_OUT}


def model_and_config(name: str, values: dict[str, Any]) -> tuple[Any, Any]:
    """The class of transformers that these values of a config.json name, and its configuration."""
    transformers, values = _transformers(), _plain(values)
    kind = values.pop("model_type", "")
    nested = "backbone_config" in values or "backbone" in values or kind.startswith("timm")
    if kind in transformers.CONFIG_MAPPING and not nested:
        config = transformers.AutoConfig.for_model(kind, **values)
        model = transformers.MODEL_MAPPING.get(type(config), None)
        if getattr(model, "main_input_name", "") == "pixel_values":
            return model, config
    raise InputError(f"{name}: '{kind}' is no image encoder that transformers has, and no other code is run.")
