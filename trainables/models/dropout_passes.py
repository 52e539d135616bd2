"""Monte Carlo dropout's passes. The layers before the first dropout give the same in each, so they run once."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from trainables.models.dropout import Dropout


def thinned(network: nn.Module, dropout: Dropout, passes: int, *arguments: Tensor) -> Iterator[Tensor]:
    """The outputs of the first `passes` thinned networks, each as (1, rows, outputs). Call it without gradients."""
    # Tensors of inference mode do not count their writes, which `_once` relies on.
    sharing = passes > 1 and dropout.sites and not torch.is_inference_mode_enabled()
    shared = _around(network, dropout.sites[0]) if sharing else []
    results: dict[nn.Module, dict[int, Tensor]] = {module: {} for module in shared}
    for draw in range(passes):
        dropout.draw, dropout.has_dropped = draw, False
        for module, known in results.items():
            module.forward = _once(module.forward, known, dropout)
        try:
            outputs = network(*arguments)
        finally:
            dropout.draw = None
            for module in results:
                del module.forward
        yield outputs[None]


def _around(root: nn.Module, site: nn.Module) -> list[nn.Module]:
    """The site, and the largest modules that do not contain it."""
    if root is site or site not in root.modules():
        return [] if "forward" in vars(root) else [root]
    return [module for child in root.children() for module in _around(child, site)]


def _once(forward: Callable[..., Any], known: dict[int, Tensor], dropout: Dropout) -> Callable[..., Any]:
    """`forward` for one pass. A call that ends before anything is dropped is remembered in `known` by its number."""
    calls = itertools.count()

    def remembering(*given: Any, **named: Any) -> Any:
        if dropout.has_dropped:
            return forward(*given, **named)
        if (call := next(calls)) in known:
            return known[call].clone()  # the layers that follow may write to it
        versions = [(each, each._version) for each in _tensors([*given, *named.values()])]
        result = forward(*given, **named)
        # A copy cannot stand in for a call that writes to its input, or that returns a view of it.
        if (
            isinstance(result, Tensor)
            and not dropout.has_dropped
            and all(each._version == version and _memory(each) != _memory(result) for each, version in versions)
        ):
            known[call] = result.clone()
        return result

    return remembering


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in _tensors(each)]
    return [value] if isinstance(value, Tensor) else []


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
