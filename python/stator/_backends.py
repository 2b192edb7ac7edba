"""Backends by name. A backend takes an FX graph and example inputs, and returns a callable."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from stator.exc import IncorrectUsage, InvalidBackend

Backend: TypeAlias = Callable[..., Callable[..., Any]]

#: The name of our own compiler, which needs no FX graph.
NATIVE = "stator"


def _eager(graph_module: torch.fx.GraphModule, _: Sequence[Any], **__: Any) -> Callable[..., Any]:
    return graph_module


_registered: dict[str, Backend] = {"eager": _eager}


def register_backend(compiler_fn: Backend | None = None, name: str | None = None) -> Any:
    """Lets `compile(backend=name)` find a backend; its own name by default. Also a decorator."""
    if compiler_fn is None:
        return functools.partial(register_backend, name=name)
    if not callable(compiler_fn):
        raise IncorrectUsage(f"A backend must be callable, and {compiler_fn!r} is not.")
    name = name or name_of(compiler_fn)
    if name in (NATIVE, "eager"):
        raise IncorrectUsage(f"The backend {name!r} is built in, and cannot be replaced.")
    _registered[name] = compiler_fn
    return compiler_fn


def list_backends() -> list[str]:
    """The names that `compile` takes as its backend. Imports TorchDynamo to learn PyTorch's."""
    return sorted({NATIVE, *_registered, *torch.compiler.list_backends()})


def is_registered(name: str) -> bool:
    """Whether only `register_backend` knows the name."""
    return name in _registered and name != "eager"


def compile_with(
    backend: Backend,
    graph_module: torch.fx.GraphModule,
    inputs: list[Any],
    keywords: dict[str, Any],
) -> Callable[..., Any]:
    compiled = backend(graph_module, inputs, **keywords)
    if not callable(compiled):
        raise TypeError(f"a backend must return a callable, not {compiled!r}")
    return compiled


def name_of(backend: str | Backend) -> str:
    if isinstance(backend, str):
        return backend
    return getattr(backend, "__name__", type(backend).__name__)


def look_up(backend: str | Backend) -> Backend | None:
    """The callable for a backend or its name, or None for our own compiler."""
    if callable(backend):
        return backend
    if not isinstance(backend, str):
        raise IncorrectUsage(f"backend must be a name or a callable, not {backend!r}.")
    if backend == NATIVE:
        return None
    if backend in _registered:
        return _registered[backend]
    if backend not in torch.compiler.list_backends(exclude_tags=()):
        raise InvalidBackend(backend, list_backends())
    from torch._dynamo import lookup_backend  # seconds to import, so only when it is asked for

    return lookup_backend(backend)
