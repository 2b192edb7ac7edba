"""The few calls that would make a symbolic number plain, or that the dispatcher does not see."""

import builtins
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.fx.experimental.sym_node import to_node, wrap_node
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_any

if TYPE_CHECKING:
    from stator._export.tracing import Session

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_MASKS = (torch.bool, torch.uint8)


def _as_number(item: Any) -> Any:
    if isinstance(item, slice):
        return slice(*map(_as_number, (item.start, item.stop, item.step)))
    is_scalar = isinstance(item, torch.Tensor) and item.dim() == 0
    is_index = is_scalar and item.dtype in (torch.int64, torch.int32)
    return item.item() if is_index else item


def _dimensions_taken(item: Any) -> int:
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    return item.dim() if isinstance(item, torch.Tensor) and item.dtype in _MASKS else 1


def _select_symbolic(tensor: torch.Tensor, index: Any) -> tuple[torch.Tensor, Any]:
    """Applies the symbolic integers of an index, and gives what is left of it."""
    items = [_as_number(item) for item in (index if isinstance(index, tuple) else [index])]
    skipped = tensor.dim() - sum(map(_dimensions_taken, items))
    axis, rest = 0, []
    for item in items:
        if isinstance(item, torch.SymInt):
            tensor = tensor.select(axis, item)
        else:
            axis += skipped if item is Ellipsis else _dimensions_taken(item)
            rest.append(item)
    return tensor, tuple(rest) if isinstance(index, tuple) or not rest else rest[0]


def _get_item(tensor: torch.Tensor, index: Any) -> torch.Tensor:
    tensor, rest = _select_symbolic(tensor, index)
    return tensor if isinstance(rest, tuple) and not rest else tensor[rest]


def _set_item(tensor: torch.Tensor, index: Any, value: Any) -> None:
    tensor, rest = _select_symbolic(tensor, index)
    tensor[rest] = _stack(value, tensor.dtype) if isinstance(value, SYMBOLIC) else value


def _dtype_of(data: Any) -> torch.dtype:
    """What `torch.tensor` would infer: all the items' dtypes, promoted."""
    if isinstance(data, list | tuple):
        return functools.reduce(torch.promote_types, map(_dtype_of, data), torch.bool)
    if isinstance(data, torch.Tensor):
        return data.dtype
    return torch.tensor(data.node.example() if isinstance(data, SYMBOLIC) else data).dtype


def _stack(data: Any, dtype: torch.dtype) -> torch.Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([_stack(item, dtype) for item in data])
    if isinstance(data, torch.Tensor):
        return data.reshape(()).to(dtype)
    return torch.scalar_tensor(data, dtype=dtype)


def _make_tensor(data: Any, dtype: torch.dtype | None = None, *_: Any, **__: Any) -> Any:
    varying = (*SYMBOLIC, torch.Tensor)
    data = list(data) if isinstance(data, tuple) else data
    if isinstance(data, torch.Tensor) or not tree_any(lambda item: isinstance(item, varying), data):
        return NotImplemented
    return _stack(data, dtype or _dtype_of(data))


def _space_evenly(start: Any, end: Any, steps: Any, dtype: Any = None, **_: Any) -> Any:
    dtype = dtype or torch.get_default_dtype()
    if type(steps) not in SYMBOLIC or not dtype.is_floating_point:
        return NotImplemented
    fractions = torch.arange(steps, dtype=torch.float64) / torch.sym_max(steps - 1, 1)
    return (start + (end - start) * fractions).to(dtype)


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.Tensor.__getitem__: _get_item,
    torch.Tensor.__setitem__: _set_item,
    torch.linspace: _space_evenly,
    torch.tensor: _make_tensor,
    torch.as_tensor: _make_tensor,
    torch.Tensor.new_tensor: lambda like, data, dtype=None, **_: _make_tensor(
        data, dtype or like.dtype
    ),
}
# These read a weight's memory without asking the dispatcher.
_READERS = {
    torch.Tensor.tolist: "tolist",
    torch.Tensor.numpy: "numpy",
    torch.Tensor.__array__: "__array__",
}


_DIFFERENTIATORS = {torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward}
_SET_DATA = torch.Tensor.data.__set__  # type: ignore[attr-defined]


def _also_on_sizes(plain: Callable[..., Any], symbolic: Callable[..., Any], count: int) -> Any:
    @functools.wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) == count and not kwargs:
            kinds = set(map(type, args))
            if kinds & _SYMBOLIC_NUMBERS and kinds <= _NUMBERS:
                return symbolic(*args)
        return plain(*args, **kwargs)

    return call


def _choose(truth: torch.SymBool, yes: Any, no: Any) -> Any:
    """PyTorch's own `sym_ite` takes no nodes but those of its own class."""
    nodes = [to_node(truth.node, each) for each in (yes, no)]
    if any(node is NotImplemented for node in nodes):  # no numbers: a branch like any other
        return yes if truth else no
    return wrap_node(truth.node.sym_ite(*nodes))


_SYMBOLIC_NUMBERS = {torch.SymInt, torch.SymFloat}
_NUMBERS = {int, float, *_SYMBOLIC_NUMBERS}
#: What stands in for Python's own functions while a call is recorded: (owner, name, stand-in).
STAND_INS = [
    (builtins, "min", _also_on_sizes(min, torch.sym_min, 2)),
    (builtins, "max", _also_on_sizes(max, torch.sym_max, 2)),
    (torch.SymBool, "__sym_ite__", _choose),
    (math, "sqrt", _also_on_sizes(math.sqrt, lambda size: torch.sym_float(size) ** 0.5, 1)),
    (math, "pow", _also_on_sizes(math.pow, lambda size, power: torch.sym_float(size) ** power, 2)),
]


class Calls(TorchFunctionMode):
    def __init__(self, session: "Session") -> None:
        self._session = session

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _READERS:
            return getattr(self._session.follow(args[0]), _READERS[function])(*args[1:], **kwargs)
        if function in _DIFFERENTIATORS:
            raise self._session.refusal("operator", "The code takes gradients.")
        if function == _SET_DATA:
            return self._session.assign_data(*args)
        replacement = _REPLACEMENTS.get(function)
        result = replacement(*args, **kwargs) if replacement and args else NotImplemented
        return function(*args, **kwargs) if result is NotImplemented else result
