"""The few calls in which PyTorch would make a symbolic number plain before it dispatches."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_any, tree_map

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


def _example_of(item: Any) -> Any:
    if isinstance(item, torch.Tensor):
        return 0.0 if item.is_floating_point() else False if item.dtype is torch.bool else 0
    return item.node.example() if isinstance(item, SYMBOLIC) else item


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
    return _stack(data, dtype or torch.tensor(tree_map(_example_of, data)).dtype)


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.Tensor.__getitem__: _get_item,
    torch.Tensor.__setitem__: _set_item,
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


class Calls(TorchFunctionMode):
    def __init__(self, follow: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self._follow = follow

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _READERS:
            return getattr(self._follow(args[0]), _READERS[function])(*args[1:], **kwargs)
        replacement = _REPLACEMENTS.get(function)
        result = replacement(*args, **kwargs) if replacement and args else NotImplemented
        return function(*args, **kwargs) if result is NotImplemented else result
