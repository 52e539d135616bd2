"""Methods that a notebook or a script registered itself. They reach the workers pickled, and are never stored."""

import argparse
import dis
import enum
import hashlib
import os
import site
import sys
import sysconfig
import types
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import cloudpickle
import numpy as np
import pandas as pd

from search_spaces.common.errors import InputError
from trainables.extension import registry

_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


@dataclass(frozen=True)
class CallerMethod:
    kind: str
    name: str
    pickled: bytes
    digest: str  # of its code, so that a run does not mix the trials of two versions

    @classmethod
    def pack(cls, kind: str, name: str) -> Self:
        method = registry.methods(kind)[name]
        # No worker could import the caller's own modules, so their code travels too.
        local = {
            module_name for module_name in sys.modules if _is_local(module_name)
        } - cloudpickle.list_registry_pickle_by_value()
        with ExitStack() as stack:
            for module in (
                sys.modules[module_name] for module_name in local if sys.modules[module_name].__name__ == module_name
            ):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                pickled = cloudpickle.dumps(method)
            except Exception as error:  # each object refuses in its own way
                raise InputError(
                    f"the {kind} '{name}' cannot be sent to the workers ({error}). Make it use no open file or lock."
                ) from None
        digest = hashlib.sha256(repr(_code_of(method, set())).encode()).hexdigest()[:16]
        return cls(kind, name, pickled, digest)

    def install(self) -> None:
        registry.install(self.kind, self.name, cloudpickle.loads(self.pickled))


def _is_local(module: str) -> bool:
    if module == "__main__":
        return True
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""
    return (
        os.path.isabs(file)
        and not file.startswith(_INSTALLED)
        and module.partition(".")[0] not in registry.OWN_PACKAGES
    )


def _code_of(value: Any, seen: set[int]) -> Any:
    """The caller's code, constants and arrays that `value` uses. Unlike a pickle, it is the same in each process."""
    if isinstance(value, str | bytes | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [_code_of(entry, seen) for entry in value]
    if isinstance(value, dict):
        return {str(key): _code_of(entry, seen) for key, entry in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(repr(_code_of(entry, seen)) for entry in value)
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, _code_of(value.co_consts, seen)
    content = _content_of(value)
    if content is not None:
        return type(value).__name__, content
    if isinstance(value, partial):
        return _code_of([value.func, value.args, value.keywords], seen)
    if isinstance(value, staticmethod | classmethod | types.MethodType):
        return _code_of(value.__func__, seen)
    if isinstance(value, property):
        return _code_of(value.fget, seen)
    own = isinstance(value, types.SimpleNamespace | argparse.Namespace) or _is_local(registry.module_of(value))
    if id(value) in seen or not own or isinstance(value, types.ModuleType):
        return getattr(value, "__qualname__", type(value).__name__)
    seen.add(id(value))
    if isinstance(value, types.FunctionType):
        used = {name: value.__globals__.get(name) for name in sorted(_global_names(value.__code__))}
        for name, module in list(used.items()):
            if isinstance(module, types.ModuleType) and _is_local(module.__name__):  # as in helpers.WEIGHTS
                used[name] = {key: vars(module).get(key) for key in sorted(_attribute_names(value.__code__))}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return _code_of([value.__code__, value.__defaults__, value.__kwdefaults__, used, cells], seen)
    members = {
        name: entry
        for name, entry in getattr(value, "__dict__", {}).items()
        if callable(entry) or not name.startswith("__")
    }
    return _code_of([value.__bases__ if isinstance(value, type) else type(value), dict(sorted(members.items()))], seen)


def _content_of(value: Any) -> Any:
    """A digest of the numbers in an array, a tensor, a table or a network. None for anything else."""
    import torch  # deferred, as reports are written without it

    if isinstance(value, torch.nn.Module) and not _is_local(registry.module_of(value)):
        return repr(value), [_content_of(tensor) for tensor in value.state_dict().values()]
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().to_dense().to(torch.complex128 if value.is_complex() else torch.float64).numpy()
    if isinstance(value, pd.DataFrame | pd.Series):
        return hashlib.sha256(value.to_csv().encode(errors="replace")).hexdigest()
    if isinstance(value, np.ndarray | np.generic):
        content = repr(value.tolist()).encode() if value.dtype == object else value.tobytes()
        return value.shape, str(value.dtype), hashlib.sha256(content).hexdigest()
    if isinstance(value, os.PathLike | range | slice | complex | enum.Enum | torch.dtype):
        return repr(value)
    return None


def _attribute_names(code: types.CodeType) -> set[str]:
    inner = (_attribute_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*inner)


def _global_names(code: types.CodeType) -> set[str]:
    inner = (_global_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}.union(*inner)
