"""Makes the callable that stands for a compiled function, and finds what lies behind one."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from stator import _C
from stator._session import Session
from stator._settings import Settings
from stator._stand_in import StandIn
from stator.exc import IncorrectUsage


def require_callable(model: object, caller: str) -> None:
    if not callable(model):
        raise IncorrectUsage(
            f"stator.{caller} takes a module, a function or another callable, "
            f"not an object of type {type(model).__name__!r}."
        )


def create(target: Callable[..., Any], settings: Settings) -> _C.Function:
    function = _C.Function(target, Session(target, settings))
    take_name(function, target)
    return function


def take_name(wrapper: Callable[..., Any], target: Callable[..., Any]) -> None:
    """Gives a wrapper its target's name and signature."""
    if inspect.isroutine(target):
        functools.update_wrapper(wrapper, target)
    else:
        # An object's attributes are its state: a copy of them would go stale.
        functools.update_wrapper(wrapper, target, assigned=("__doc__",), updated=())


def original_of(model: Callable[..., Any]) -> Callable[..., Any]:
    """What `compile` was given, if it made this callable; else the callable itself."""
    if isinstance(model, _C.Function):
        return model._stator_target
    if isinstance(model, StandIn) and isinstance(model.__call__, _C.Function):
        return model._orig_mod
    return model
