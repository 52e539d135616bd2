"""A vision model of transformers as a backbone."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainables.models import hub
from trainables.models.backbone import Backbone, Shape


def _through_its_site(block: Any, given: Any, result: Any) -> Any:
    """Many blocks return a tuple, whose first entry is their output, or another such tuple."""
    if isinstance(result, tuple):
        return _through_its_site(block, given, result[0]), *result[1:]
    return block.dropout_site(result)


def _site_of(block: nn.Module) -> nn.Module:
    """A module whose output is the block's own, as one tensor."""
    if isinstance(block, nn.ModuleList):  # which is never called itself
        return _site_of(block[-1])
    if isinstance(block, nn.Sequential):
        return block
    block.dropout_site = site = nn.Identity()
    block.register_forward_hook(_through_its_site)
    return site


class Transformers(Backbone):
    """A vision model of transformers, or the image side of one such as CLIP, without its task's head."""

    gains_from_bfloat16 = True

    def __init__(self, shape: Shape, name: str, architecture: str) -> None:
        super().__init__(shape)
        described = json.loads(architecture)
        model, config = hub.model_and_config(name, described["config"])
        kind = config.model_type
        # ViT's pooler is a dense layer that most checkpoints lack.
        self.options = {"add_pooling_layer": False} if kind in ("vit", "deit") else {}
        self.name, self.channels, self.statistics = name, getattr(config, "num_channels", 3), described["statistics"]
        self.channel_order = described.get("channel_order")
        self.shuffled_patch = config.patch_size if kind == "vit_mae" and not config.mask_ratio else 0  # its side
        self.body = model(config, **self.options)
        resizes = "interpolate_pos_encoding" in inspect.signature(self.body.forward).parameters
        self.arguments = {"interpolate_pos_encoding": True} if resizes else {}
        stages = [module for module in self.body.modules() if isinstance(module, nn.ModuleList)]
        self.dropout_sites = list(stages[0]) if stages else []
        if described.get("dropout_in_every_block"):
            self.dropout_sites = list(map(_site_of, self.dropout_sites))

    def forward(self, images: Tensor) -> Tensor:
        return self._pooled(self._outputs(images))

    def with_maps(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """A transformer's maps are its last tokens, which are those of the patches."""
        outputs = self._outputs(images, output_hidden_states=True)
        states = outputs.get("reshaped_hidden_states") or outputs.get("hidden_states") or ()
        body: Any = self.body
        patch, maps = getattr(body.config, "patch_size", None), []
        for state in states:
            if state.ndim == 4:
                maps.append(state)
            elif isinstance(patch, int):
                grid = images.shape[2] // patch, images.shape[3] // patch
                if state.shape[1] >= grid[0] * grid[1]:
                    maps.append(state[:, -grid[0] * grid[1] :].unflatten(1, grid).permute(0, 3, 1, 2))
        return self._pooled(outputs), maps

    def _outputs(self, images: Tensor, **arguments: Any) -> Any:
        arguments |= self.arguments
        if self.channel_order:
            images = images[:, self.channel_order]
        if self.shuffled_patch:  # it hides no patch here, and would still shuffle them by random noise
            patches = images.shape[2] * images.shape[3] // self.shuffled_patch**2
            arguments["noise"] = torch.arange(patches, device=images.device).expand(images.shape[0], -1)
        return self.body(pixel_values=images, **arguments)

    def _pooled(self, outputs: Any) -> Tensor:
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
        place = hub.model_file(self.name, folder, "model.safetensors").parent
        loaded, about = type(body).from_pretrained(
            place, config=body.config, use_safetensors=True, output_loading_info=True, **self.options
        )
        return {key: tensor for key, tensor in loaded.state_dict().items() if key not in about["missing_keys"]}
