"""Compiles both halves of an `autograd.Function` that compiled code applies.

Autograd applies a twin of the class, and so treats arguments, results and saved tensors as it
always does. The twin's `backward` is captured when it runs, and so sees the state of that moment.
"""

import dataclasses
from typing import Any

import torch

from stator import _function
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


def _twin_of(cls: Any, session: Session) -> Any:
    halves = {name: getattr(cls, name) for name in ("forward", "backward", "vjp")}
    key = cls, *halves.values()
    twins = session.twins
    if key not in twins:
        # PyTorch's own classes move tensors between hooks and processes, and compute nothing.
        if len(twins) >= _MOST_TWINS or cls.__module__.startswith("torch."):
            return cls
        settings = dataclasses.replace(session.settings, name=None)
        members = {
            name: staticmethod(_function.create(half, settings))
            for name, half in halves.items()
            if half is not getattr(torch.autograd.Function, name)
        }
        twins[key] = type(cls)(cls.__name__, (cls,), members | {"__module__": cls.__module__})
    return twins[key]
