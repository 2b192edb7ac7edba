"""`compile`, and the calls that limit or undo it."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast, overload

from torch import nn

from stator import _C, _backends, _function, _logs, _metrics, _stand_in
from stator._settings import Settings, has_no_effect
from stator.exc import IncorrectUsage

_Model = TypeVar("_Model", bound=Callable[..., Any])


@overload
def compile(model: _Model, **keywords: Any) -> _Model: ...
@overload
def compile(model: None = None, **keywords: Any) -> Callable[[_Model], _Model]: ...
def compile(  # type: ignore[misc]
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str | _backends.Backend | None = _backends.NATIVE,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    disable: bool = False,
    name: str | None = None,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
    shapes_spec: object = None,
    dynamic_shapes: object = None,
) -> Any:
    """Compiles a module, a function or any other callable. Also a decorator.

    The first call runs for real while it is recorded, and compiles before it returns. Later calls
    run compiled code for as long as all that the recording depended on still holds.

    Args:
        model: What to compile. A module gives a stand-in that shares its state.
        fullgraph: Raise `exc.Unsupported` rather than leave any of the call to Python.
        dynamic: True makes every size symbolic from the first call, and False none. By default a
            size is fixed until it has been seen to change.
        backend: "stator", "eager", a registered name, one of PyTorch's names, or a callable
            `(graph_module, example_inputs) -> callable`.
        mode: Any mode of `torch.compile`. With "max-autotune", a call that records also times
            variants of the dense kernels, and builds native code, before it returns.
        options: `{"freezing": True}` promises that the weights will not change.
        disable: Return `model` as it is.
        name: What logs and metrics call it.
        recompile_limit: Overrides `config.recompile_limit`.
        isolate_recompiles: Always so: each result of `compile` has traces of its own.
        shapes_spec: Accepted for `torch.compile`'s sake.
        dynamic_shapes: The same, as PyTorch 2.14 calls it.
    """
    settings = Settings(
        fullgraph=bool(fullgraph),
        dynamic=None if dynamic is None else bool(dynamic),
        backend=_backends.NATIVE if backend is None else backend,
        mode="default" if mode is None else mode,
        options={} if options is None else options,
        name=name,
        recompile_limit=recompile_limit,
    )
    for keyword, given in ("shapes_spec", shapes_spec), ("dynamic_shapes", dynamic_shapes):
        if given is not None:
            has_no_effect(keyword, "use dynamic=True or mark_dynamic")

    def decorate(target: _Model) -> _Model:
        _function.require_callable(target, "compile")
        if disable or not _python_is_supported():
            return target
        wrap = functools.partial(_function.create, settings=settings)
        return cast(_Model, _wrapped(_function.original_of(target), wrap))

    return decorate if model is None else decorate(model)


def _python_is_supported() -> bool:
    if _C.supports_this_python():
        return True
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    _logs.warn_once(
        "python", f"Stator cannot read Python {version}'s bytecode, so all runs eagerly."
    )
    return False


def _wrapped(model: Callable[..., Any], wrap: _stand_in.Wrap) -> Callable[..., Any]:
    return _stand_in.create(model, wrap) if isinstance(model, nn.Module) else wrap(model)


def _disabled(target: Callable[..., Any]) -> Callable[..., Any]:
    def disabled(*args: Any, **kwargs: Any) -> Any:
        return _C.call_disabled(target, *args, **kwargs)

    _function.take_name(disabled, target)
    return disabled


@overload
def disable(fn: _Model, recursive: bool = True, *, reason: str | None = None) -> _Model: ...
@overload
def disable(
    fn: None = None, recursive: bool = True, *, reason: str | None = None
) -> Callable[[_Model], _Model]: ...
def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Keeps a function, a module or a class's instances out of every trace. Also a decorator.

    Compiled code calls it as Python, on every call, at a graph break. `reason` is for the reader.
    """
    if not recursive:
        has_no_effect("disable(recursive=False)", "what the function calls runs eagerly too")
    if fn is None:
        return disable
    _function.require_callable(fn, "disable")
    if isinstance(fn, staticmethod):
        return staticmethod(disable(fn.__func__))
    if not isinstance(fn, type):
        return _wrapped(_function.original_of(fn), _disabled)
    if not any("__call__" in vars(base) for base in fn.__mro__):
        raise IncorrectUsage(
            f"stator.disable was given {fn.__name__}, whose instances are not callable."
        )
    fn.__call__ = _disabled(fn.__call__)  # type: ignore[method-assign]
    return fn


def reset() -> None:
    """Forgets all traces, counters and metrics, and which warnings were given."""
    _C.reset()
    _metrics.counters.clear()
    _metrics.records.clear()
    _logs.warned.clear()
