"""Reads `dynamic_shapes`, and fits the example to it."""

import dataclasses
import enum
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.export import Dim

from stator._export.refusals import UNBOUNDED, refusal
from stator._export.structure import Path, children_of, name_path, spell_path

#: An argument of these kinds is fixed at the example's value.
CONSTANT = bool | int | float | str | enum.Enum | torch.dtype | torch.device | None


class Origin(enum.IntEnum):
    """As `SymbolOrigin` in the extension."""

    NAMED = 0
    DYNAMIC = 1
    AUTO = 2


class Symbol(NamedTuple):
    name: str
    origin: Origin
    least: int
    greatest: int


class Dimension(NamedTuple):
    """A size that is `scale * symbol + offset`."""

    symbol: Symbol
    scale: int = 1
    offset: int = 0


@dataclasses.dataclass
class Leaf:
    """One input. An int that varies has one dimension, which is its value."""

    path: Path
    value: Any
    dimensions: dict[int, Dimension]

    def sizes(self) -> Sequence[int]:
        return self.value.shape if isinstance(self.value, torch.Tensor) else [self.value]


def bound(limit: Any) -> int:
    """PyTorch writes no bound as None, as an infinity of SymPy's or as the greatest int."""
    return UNBOUNDED if limit is None or limit >= sys.maxsize - 1 else int(limit)


def _read_dimension(given: Any, path: Path, axis: int, size: int) -> Dimension | None:
    where = f"dimension {axis} of {spell_path(path)}"
    fixed = given if type(given) is int else getattr(given, "value", size)
    if fixed != size:
        raise refusal("example", f"The example's {where} is {size}, but is declared as {fixed}.")
    if given is None or type(given) is int or hasattr(given, "value"):
        return None
    if isinstance(given, type(Dim.AUTO)):
        if given.type is Dim.STATIC.type:
            return None
        name = name_path((*path, axis))
        origin = Origin[given.type.name]
        return Dimension(Symbol(name, origin, given.min or 0, bound(given.max)))
    if not isinstance(given, Dim):
        raise refusal("dimension", f"The {where} is declared as {given!r}, which is no Dim.")
    root, derive = getattr(given, "root", given), getattr(given, "fn", lambda size: size)
    symbol = Symbol(root.__name__, Origin.NAMED, int(root.min), bound(root.max))
    return Dimension(symbol, derive(1) - derive(0), derive(0))


def _read_leaf(path: Path, value: Any, spec: Any) -> Leaf:
    leaf = Leaf(path, value, {})
    if spec is None:
        return leaf
    if type(value) is int:
        spec = {0: spec}
    elif not isinstance(value, torch.Tensor | CONSTANT):
        return leaf  # it is refused as an input, which says more
    elif not isinstance(value, torch.Tensor) or not isinstance(spec, Mapping | list | tuple):
        raise refusal("dimension", f"{spell_path(path)} cannot have the dynamic shape {spec!r}.")
    sizes = leaf.sizes()
    if not isinstance(spec, Mapping) and len(spec) != len(sizes):
        message = f"{spell_path(path)} has {len(sizes)} dimensions, and {len(spec)} are declared."
        raise refusal("dimension", message)
    for axis, given in spec.items() if isinstance(spec, Mapping) else enumerate(spec):
        if type(axis) is not int or not -len(sizes) <= axis < len(sizes):
            raise refusal("dimension", f"{spell_path(path)} has no dimension {axis!r}.")
        if dimension := _read_dimension(given, path, axis % len(sizes), sizes[axis]):
            leaf.dimensions[axis % len(sizes)] = dimension
    return leaf


def read_leaves(value: Any, spec: Any, path: Path = ()) -> Iterator[Leaf]:
    """Walks the arguments and their `dynamic_shapes` together."""
    children = None if isinstance(value, torch.Tensor) else children_of(value)
    if children is None:
        yield _read_leaf(path, value, spec)
        return
    keys = [key for key, _ in children]
    if isinstance(spec, list | tuple) and len(spec) == len(keys):
        spec = dict(zip(keys, spec, strict=True))
    if spec is not None and not (isinstance(spec, Mapping) and set(spec) <= set(keys)):
        what = f"{spell_path(path)}, which has" if path else "the arguments, which are"
        raise refusal("dimension", f"The dynamic shapes {spec!r} do not fit {what} {keys}.")
    for key, child in children:
        yield from read_leaves(child, spec.get(key) if spec else None, (*path, key))


def solve_symbols(leaves: Sequence[Leaf]) -> dict[Symbol, int]:
    """Each symbol's value in the example."""
    values: dict[Symbol, int] = {}
    for leaf in leaves:
        for axis, (symbol, scale, offset) in leaf.dimensions.items():
            size = leaf.sizes()[axis]
            if any(other.name == symbol.name and other != symbol for other in values):
                raise refusal("dimension", f"Two different Dims are named {symbol.name}.")
            value = values.setdefault(symbol, (size - offset) // scale)
            if not symbol.least <= value <= symbol.greatest:
                problem = f"which puts {symbol.name} outside its range"
            elif scale * value + offset != size:
                problem = f"but {symbol.name} = {value} makes it {scale * value + offset}"
            else:
                continue
            where = f"Dimension {axis} of {spell_path(leaf.path)}"
            raise refusal("example", f"{where} is {size} in the example, {problem}.")
    return values


def enlarge(leaves: Sequence[Leaf], values: dict[Symbol, int]) -> list[Leaf]:
    """Raises each symbol to 2 in `values`, and repeats the example to match.

    A size of 1 broadcasts and a size of 0 is empty, so such an example says little of others.
    """
    small = {symbol for symbol, value in values.items() if value < 2 <= symbol.greatest}
    values.update(dict.fromkeys(small, 2))
    enlarged = []
    for leaf in leaves:
        value = leaf.value
        for axis, (symbol, scale, offset) in leaf.dimensions.items():
            size = scale * 2 + offset
            if symbol not in small:
                continue
            if not isinstance(value, torch.Tensor):
                value = size
            elif value.shape[axis] == 0:
                value = value.new_zeros(*value.shape[:axis], size, *value.shape[axis + 1 :])
            else:
                value = value.index_select(axis, torch.arange(size) % value.shape[axis])
        enlarged.append(dataclasses.replace(leaf, value=value))
    return enlarged


def fix(leaves: Sequence[Leaf], values: Mapping[Symbol, int]) -> list[Leaf]:
    """The example, static, and cut down to these values of its symbols."""
    fixed = []
    for leaf in leaves:
        value = leaf.value
        for axis, (symbol, scale, offset) in leaf.dimensions.items():
            size = scale * values[symbol] + offset
            value = value.narrow(axis, 0, size) if isinstance(value, torch.Tensor) else size
        fixed.append(Leaf(leaf.path, value, {}))
    return fixed


def without_small_automatic(leaves: Sequence[Leaf]) -> list[Leaf]:
    """Makes static each Dim.AUTO whose example is 0 or 1, as one that broadcasts has to be."""
    return [
        dataclasses.replace(
            leaf,
            dimensions={
                axis: dimension
                for axis, dimension in leaf.dimensions.items()
                if dimension.symbol.origin is not Origin.AUTO
                or leaf.sizes()[axis] >= 2 * dimension.scale + dimension.offset
            },
        )
        for leaf in leaves
    ]
