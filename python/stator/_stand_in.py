"""The module that `compile` returns: the original in all but how it is called.

A stand-in is an instance of a subclass of the original's class, and the two share one `__dict__`.
So inherited methods such as `generate` see the original's state and reach compiled code through
`self(...)`. What is compiled is a call of the original, so hooks are given the original, as in
eager. `__call__` is a slot of the instance: CPython reaches it without running any Python.
"""

import copy
import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias, cast

from torch import jit, nn

#: Makes what is called in place of a callable. It is pickled with the stand-in.
Wrap: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]

_SLOTS = ("__call__", "_orig_mod", "_stator_wrap", "_stator_forward", "_stator_parts")


class _Forward:
    """The original's `forward` of the moment, wrapped.

    `model.forward = decorate(model.forward)` is common, so a wrapper is tied to the `forward` that
    it was made for, and is replaced when that one is.
    """

    def __get__(self, stand_in: "StandIn | None", owner: type) -> Any:
        if stand_in is None:
            return owner.__bases__[-1].forward  # type: ignore[attr-defined]
        forward = stand_in._orig_mod.forward
        known, wrapped = stand_in._stator_forward
        if forward != known:
            wrapped = stand_in._stator_wrap(forward)
            object.__setattr__(stand_in, "_stator_forward", (forward, wrapped))
        return wrapped

    def __set__(self, stand_in: "StandIn", forward: Callable[..., Any]) -> None:
        stand_in._orig_mod.forward = forward


class _Generate:
    """`generate`, bound to a stand-in whose submodules are stand-ins too.

    It calls those directly: the encoder of an encoder-decoder, or the model inside an adapter's
    wrapper. Any other code must find the submodules themselves, which it may compare or keep.
    """

    def __get__(self, stand_in: "StandIn | None", owner: type) -> Any:
        method = owner.__bases__[-1].generate  # type: ignore[attr-defined]
        if stand_in is None:
            return method
        if not stand_in._stator_parts.is_deep:
            stand_in = _part_of(stand_in, "", stand_in._orig_mod)
        return types.MethodType(method, stand_in)


class _Parts(dict[str, "StandIn"]):
    """The deep stand-ins that were reached from one, by attribute."""

    is_deep = False


def _part_of(stand_in: "StandIn", name: str, module: nn.Module) -> "StandIn":
    part = stand_in._stator_parts.get(name)
    if part is None or part._orig_mod is not module:
        part = stand_in._stator_parts[name] = cast(StandIn, create(module, stand_in._stator_wrap))
        part._stator_parts.is_deep = True
        if module is stand_in._orig_mod:  # the same traces
            object.__setattr__(part, "__call__", object.__getattribute__(stand_in, "__call__"))
    return part


def _is_plain_module(item: object) -> bool:
    return isinstance(item, nn.Module) and not isinstance(item, StandIn | jit.ScriptModule)


class StandIn:
    """Comes before the original's class among the bases of a stand-in's class."""

    __slots__ = ()
    _orig_mod: nn.Module
    _stator_wrap: Wrap
    _stator_forward: tuple[Any, Any]
    _stator_parts: _Parts

    forward = _Forward()

    def __init_subclass__(cls) -> None:
        """Keeps the original's class from registering or checking a subclass that nobody wrote."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """`type(self)(...)` means another module like the original."""
        return cls.__bases__[-1](*args, **kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._orig_mod)

    def __getattr__(self, name: str) -> Any:
        if name == "__signature__":
            return inspect.signature(self._orig_mod)
        found = getattr(self._orig_mod, name)
        if not self._stator_parts.is_deep:
            return found
        if name == "generate" and _is_plain_module(inner := getattr(found, "__self__", None)):
            return _part_of(self, name, cast(nn.Module, inner)).generate
        return _part_of(self, name, found) if _is_plain_module(found) else found

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, StandIn) and value._stator_parts.is_deep:
            value = value._orig_mod
        setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return create, (self._orig_mod, self._stator_wrap)

    def __copy__(self) -> nn.Module:
        return create(copy.copy(self._orig_mod), self._stator_wrap)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        original = copy.deepcopy(self._orig_mod, memo)
        # If the original refers to its stand-in, copying it has copied this one already.
        return memo.setdefault(id(self), create(original, self._stator_wrap))

    def _replicate_for_data_parallel(self) -> Any:
        return self._orig_mod._replicate_for_data_parallel()


_classes: weakref.WeakValueDictionary[type, type] = weakref.WeakValueDictionary()


def _class_for(base: type) -> type:
    made = _classes.get(base)
    if made is None:
        # Libraries such as transformers look a model up by its class's names.
        namespace = {
            name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")
        }
        namespace["__slots__"] = _SLOTS
        if inspect.isfunction(inspect.getattr_static(base, "generate", None)):
            namespace["generate"] = _Generate()
        metaclass: Any = type(base)
        made = metaclass.__new__(metaclass, base.__name__, (StandIn, base), namespace)
        _classes[base] = made
    return made


def create(original: nn.Module, wrap: Wrap) -> nn.Module:
    """Reads none of the original's state, which an unpickler may not have filled in yet."""
    stand_in: nn.Module = object.__new__(_class_for(type(original)))
    values = (wrap(original), original, wrap, (None, None), _Parts())
    for name, value in zip(("__dict__", *_SLOTS), (vars(original), *values), strict=True):
        object.__setattr__(stand_in, name, value)
    return stand_in
