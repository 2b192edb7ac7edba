"""Copies and pickles of a compiled function. `_C.Function` calls these as its own methods.

A copy is compiled with the same settings and starts with no traces.
"""

import copy
import sys
from typing import Any, cast

from stator import _C, _function
from stator._session import Session
from stator._settings import Settings


def _settings_of(function: _C.Function) -> Settings:
    return cast(Session, function._stator_session).settings


def _global_name(function: _C.Function) -> str | None:
    """The name under which a decorated function took its target's place, if it did."""
    name: str = vars(function).get("__qualname__", "")
    found: Any = sys.modules.get(function.__module__)
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is function else None


def __reduce__(function: _C.Function) -> str | tuple[Any, ...]:
    arguments = function._stator_target, _settings_of(function)
    return _global_name(function) or (_function.create, arguments)


def __deepcopy__(function: _C.Function, memo: dict[int, Any]) -> Any:
    target = copy.deepcopy(function._stator_target, memo)
    if target is function._stator_target:
        return function
    # After `model.forward = compile(model.forward)`, copying the target has copied this already.
    return memo.setdefault(id(function), _function.create(target, _settings_of(function)))
