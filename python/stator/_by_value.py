"""A pickler that takes the user's own code along, for a process that cannot import it.

Installed code is saved by name, as usual. Any other function is saved with its bytecode, its cells
and the globals that it names; a class is saved whole if its name would not find it again.
"""

import builtins
import dataclasses
import enum
import importlib
import marshal
import operator
import os
import pickle
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from typing import Any

_FUNCTION_FIELDS = ("__defaults__", "__kwdefaults__", "__dict__", "__module__", "__qualname__")
# Python makes these anew with each class.
_SLOT_TYPES = (types.GetSetDescriptorType, types.MemberDescriptorType)
# `dataclasses` tells its sentinels apart by identity.
_SENTINELS = {
    id(value): name
    for name, value in vars(dataclasses).items()
    if name == "MISSING" or isinstance(value, type(vars(dataclasses)["_FIELD"]))
}
_INSTALLED = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    os.path.dirname(__file__) + os.sep,
    "<frozen ",
)


def is_importable(item: Any) -> bool:
    if item.__module__ == "__main__":
        return False
    try:
        return operator.attrgetter(item.__qualname__)(sys.modules[item.__module__]) is item
    except (KeyError, AttributeError):
        return False


def is_installed_file(filename: str) -> bool:
    return filename.startswith(_INSTALLED) or "site-packages" in filename


def _is_installed(function: types.FunctionType) -> bool:
    return is_importable(function) and is_installed_file(function.__code__.co_filename)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _make_function(code: bytes, namespace: dict[str, Any], closure: Any) -> types.FunctionType:
    namespace["__builtins__"] = builtins
    return types.FunctionType(marshal.loads(code), namespace, closure=closure)


def _fill_function(function: types.FunctionType, state: tuple[dict[str, Any], ...]) -> None:
    function.__globals__.update(state[0])
    _set_attributes(function, state[1])


def _set_attributes(item: object, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(item, name, value)


def _make_type(name: str, *args: Any) -> Any:
    """Makes an instance of a type that `pickle` cannot name."""
    return getattr(types, name)(*args)


def _filled_later(
    make: Callable[..., Any], args: Any, fill: Callable[..., None], state: Any
) -> Any:
    """The reduction of an object whose state may refer back to it."""
    return make, args, state, None, None, fill


def _reduce_cell(cell: types.CellType) -> Any:
    try:
        state = {"cell_contents": cell.cell_contents}
    except ValueError:
        state = {}
    return _filled_later(_make_type, ("CellType",), _set_attributes, state)


def _reduce_class(cls: type) -> Any:
    if issubclass(cls, enum.Enum):
        members = {name: member.value for name, member in cls.__members__.items()}
        return cls.__bases__[-1], (cls.__name__, members)
    early = {name: vars(cls)[name] for name in ("__slots__", "__module__") if name in vars(cls)}
    state = {
        name: value
        for name, value in vars(cls).items()
        if name != "_abc_impl" and not isinstance(value, _SLOT_TYPES)
    }
    return _filled_later(type(cls), (cls.__name__, cls.__bases__, early), _set_attributes, state)


_REDUCERS: dict[type, Callable[[Any], Any]] = {
    types.CellType: _reduce_cell,
    types.MappingProxyType: lambda view: (_make_type, ("MappingProxyType", dict(view))),
    types.MethodType: lambda bound: (_make_type, ("MethodType", bound.__func__, bound.__self__)),
    property: lambda item: (property, (item.fget, item.fset, item.fdel)),
    staticmethod: lambda item: (staticmethod, (item.__func__,)),
    classmethod: lambda item: (classmethod, (item.__func__,)),
}


class Pickler(pickle.Pickler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # For each module's globals, the dict that its functions share once they are loaded.
        self._namespaces: dict[int, dict[str, Any]] = {}

    def reducer_override(self, item: Any) -> Any:
        if type(item) in _REDUCERS:
            return _REDUCERS[type(item)](item)
        if id(item) in _SENTINELS:
            return getattr, (dataclasses, _SENTINELS[id(item)])
        if isinstance(item, types.ModuleType):
            return importlib.import_module, (item.__name__,)
        if isinstance(item, types.FunctionType) and not _is_installed(item):
            return self._reduce_function(item)
        if isinstance(item, type) and item.__module__ != "builtins" and not is_importable(item):
            return _reduce_class(item)
        return NotImplemented

    def _reduce_function(self, function: types.FunctionType) -> Any:
        scope, code = function.__globals__, function.__code__
        namespace = self._namespaces.setdefault(id(scope), {"__name__": scope.get("__name__")})
        named = {name: scope[name] for name in _names_in(code) if name in scope}
        fields = {name: getattr(function, name) for name in _FUNCTION_FIELDS}
        args = marshal.dumps(code), namespace, function.__closure__
        return _filled_later(_make_function, args, _fill_function, (named, fields))
