"""The number format in which a backbone trains. Its weights, the output and all predictions stay in float32."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch


@cache
def processor_has_bfloat16() -> bool:
    """In hardware. An emulated bfloat16 is slower than float32."""
    can_tell = hasattr(torch.cpu, "get_capabilities")  # older versions cannot
    return can_tell and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def fastest(device: torch.device, gains_on_processor: bool) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and gains_on_processor and processor_has_bfloat16() else torch.float32


def computing_in(dtype: torch.dtype, device: torch.device) -> AbstractContextManager[Any]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


class _TrueFloat32:
    """The setting is the whole process's, so the first thread to predict makes it and the last one undoes it."""

    def __init__(self) -> None:
        self._kernels: list[Any] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
        self._lock, self._users, self._before = threading.Lock(), 0, list[str]()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = [kernel.fp32_precision for kernel in self._kernels]
                self._set(["ieee"] * len(self._kernels))
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._set(self._before)

    def _set(self, values: list[str]) -> None:
        for kernel, value in zip(self._kernels, values, strict=True):
            kernel.fp32_precision = value


_TRUE_FLOAT32 = _TrueFloat32()


@contextmanager
def predicting() -> Iterator[None]:
    """No gradients, and true float32. By default cuDNN rounds to TF32, which keeps 10 of its 23 bits."""
    with _TRUE_FLOAT32, torch.no_grad():
        yield
