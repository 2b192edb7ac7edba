"""Notes the Python state that a call can reach, to find what it changed and put that back."""

import logging
import operator
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from stator._export.tracing import Traced

_TRACED = (Traced, torch.SymInt, torch.SymFloat, torch.SymBool)
_PLAIN = (type(None), bool, int, float, str, bytes)
_NOT_ENTERED = (*_PLAIN, torch.Tensor, type, types.ModuleType, logging.Logger)
_MODULES_OWN = vars(nn.Module()).keys() - {"_parameters", "_buffers", "_modules"}
_MOST_ITEMS = 10_000  # of a container that is looked into; a vocabulary is not


class Holder(NamedTuple):
    """A container, or a closure's cell, with a copy of what it held."""

    name: str
    live: Any
    before: Any

    def now(self) -> Any:
        return _contents(self.live)

    def has_changed(self) -> bool:
        before = self.before
        if not before and not self.live:
            return False
        now = self.now()
        if len(before) != len(now) or isinstance(before, set):
            return len(before) != len(now) or before != now
        if isinstance(before, dict):
            if before.keys() != now.keys():
                return True
            before, now = before.values(), map(now.__getitem__, before)
        return any(map(operator.is_not, before, now))

    def describe_change(self) -> str:
        if not isinstance(self.before, dict):
            return self.name
        now = self.now()
        key = next(
            key
            for key in {**self.before, **now}
            if self.before.get(key, self) is not now.get(key, self)
        )
        return f"{self.name}{key}" if self.name.endswith((".", " ")) else f"{self.name}[{key!r}]"

    def restore(self) -> None:
        if isinstance(self.live, types.CellType):
            self.live.cell_contents = self.before[0] if self.before else None
        elif isinstance(self.live, list):
            self.live[:] = self.before
        elif isinstance(self.live, set):
            self.live.intersection_update(self.before)
            self.live.update(self.before)
        else:
            for key in [key for key in self.live if key not in self.before]:
                del self.live[key]
            self.live.update(self.before)


def _contents(live: Any) -> Any:
    if isinstance(live, types.CellType):
        try:
            return [live.cell_contents]
        except ValueError:
            return []
    if not isinstance(live, dict):
        return live.copy()
    contents = dict(live)
    contents.pop("__warningregistry__", None)  # where `warnings` notes what it has shown
    return contents


def _holds_traced(value: Any, seen: set[int]) -> bool:
    if isinstance(value, _TRACED):
        return True
    if isinstance(value, _NOT_ENTERED) or id(value) in seen:
        return False
    seen.add(id(value))
    inner = (
        value if isinstance(value, list | tuple | set | dict) else getattr(value, "__dict__", {})
    )
    items = inner.values() if isinstance(inner, dict) else inner
    return any(_holds_traced(item, seen) for item in items)


class State:
    """All that is reachable from the roots, through attributes, items, and a function's names."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self.holders: list[Holder] = []
        self.tensor_names: dict[int, str] = {}
        self._seen: set[int] = set()
        pending = list(roots.items())
        for name, value in pending:
            if isinstance(value, torch.Tensor):
                self.tensor_names.setdefault(id(value), name)
            elif not isinstance(value, _NOT_ENTERED) and id(value) not in self._seen:
                self._seen.add(id(value))
                pending += self._enter(name, value)

    def _note(self, name: str, live: Any) -> None:
        self.holders.append(Holder(name, live, _contents(live)))

    def _enter(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict | list | tuple | set):
            if not isinstance(value, tuple):
                self._note(name, value)
            if value and len(value) <= _MOST_ITEMS:
                items = value.items() if isinstance(value, dict) else enumerate(value)
                yield from ((f"{name}[{key!r}]", item) for key, item in items)
        elif isinstance(value, types.MethodType):
            yield from (("self", value.__self__), (name, value.__func__))
        elif isinstance(value, types.FunctionType):
            yield from self._enter_function(value)
        elif isinstance(attributes := getattr(value, "__dict__", None), dict):
            self._note(f"{name}.", attributes)
            yield from self._enter_attributes(name, value, attributes)

    def _enter_attributes(
        self, name: str, value: Any, attributes: Any
    ) -> Iterator[tuple[str, Any]]:
        is_module = isinstance(value, nn.Module)
        for key, item in attributes.items():
            if is_module and key in _MODULES_OWN:
                continue
            if is_module and key in ("_parameters", "_buffers", "_modules"):
                if isinstance(item, dict):  # TorchScript's are not
                    self._note(f"{name}.", item)
                yield from ((f"{name}.{inner}", each) for inner, each in item.items())
            elif not isinstance(item, _PLAIN):
                yield f"{name}.{key}", item
        if is_module:
            yield name, getattr(type(value), "forward", None)

    def _enter_function(self, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        """What a library keeps in its globals is its own business."""
        if "site-packages" in function.__code__.co_filename:
            return
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self._note(f"the variable {name}", cell)
            yield from ((name, item) for item in _contents(cell))
        names = function.__globals__
        if id(names) not in self._seen:
            self._seen.add(id(names))
            self._note("the global ", names)
        yield from ((name, names[name]) for name in function.__code__.co_names if name in names)

    def changes(self) -> list[Holder]:
        return [holder for holder in self.holders if holder.has_changed()]

    def remove_traced(self) -> None:
        """Puts back each holder in which the call left one of export's tensors or sizes."""
        for holder in self.changes():
            if _holds_traced(holder.now(), set(self._seen)):
                holder.restore()
