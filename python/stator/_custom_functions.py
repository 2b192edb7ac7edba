"""Compiles both halves of an `autograd.Function` that compiled code applies.

Autograd applies a twin of the class, and so treats arguments, results and saved tensors as it
always does. The twin's `backward` is captured when it runs, and so sees the state of that moment.
"""

import dataclasses
import functools
from typing import Any

import torch
import torch.utils.checkpoint

from stator import _C, _function
from stator._session import Session, sessions

_MOST_TWINS = 64  # a class that each call defines anew is not worth compiling


def apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`Function.apply`, whichever language PyTorch has it in."""
    return vars(torch.autograd.Function)["apply"].__get__(None, cls)(*args, **kwargs)


def enter(session_number: int, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The interpreter runs this in place of `Function.apply`, and ends its segment at `leave`."""
    return leave(session_number, cls, args, kwargs)


def leave(session_number: int, cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return apply(_twin_of(cls, sessions[session_number]), *args, **kwargs)


def enter_checkpoint(session_number: int, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The same for a reentrant checkpoint, both of whose passes call the function."""
    return leave_checkpoint(session_number, function, args, kwargs)


def leave_checkpoint(
    session_number: int, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    session = sessions[session_number]
    # A closure or a `partial` may be new on every call, and layers of one class share recordings.
    key = getattr(function, "__code__", type(function))
    if key not in session.twins and len(session.twins) < _MOST_TWINS:
        session.twins[key] = _compile(_call_checkpointed, session)
    call = functools.partial(session.twins.get(key, _call_checkpointed), function)
    return torch.utils.checkpoint.checkpoint(call, *args, **kwargs)


def _call_checkpointed(function: Any, /, *args: Any) -> Any:
    return function(*args)


def _compile(function: Any, session: Session) -> _C.Function:
    return _function.create(function, dataclasses.replace(session.settings, name=None))


def _twin_of(cls: Any, session: Session) -> Any:
    halves = {name: getattr(cls, name) for name in ("forward", "backward", "vjp")}
    key = cls, *halves.values()
    twins = session.twins
    if key not in twins:
        # PyTorch's own classes move tensors between hooks and processes, and compute nothing.
        if len(twins) >= _MOST_TWINS or cls.__module__.startswith("torch."):
            return cls
        members = {
            name: staticmethod(_compile(half, session))
            for name, half in halves.items()
            if half is not getattr(torch.autograd.Function, name)
        }
        twins[key] = type(cls)(cls.__name__, (cls,), members | {"__module__": cls.__module__})
    return twins[key]
