"""Operators that are recorded as others: those on sizes, and those that change a tensor's shape."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

aten = torch.ops.aten
Indices = list[torch.Tensor | None]


class WithSession(NamedTuple):
    """A rewrite that is given the session first, and is not itself recorded."""

    call: Callable[..., Any]


def check(condition: Any, message: str = "a check of the model does not hold") -> None:
    """As `torch._check`, which would import SymPy."""
    is_symbolic = isinstance(condition, torch.SymBool)
    if not (condition.node.expect_true("", 0) if is_symbolic else condition):
        raise RuntimeError(message)


def _constrain(size: Any, *, min: int | None = None, max: int | None = None) -> None:
    check(min is None or size >= min)
    check(max is None or size <= max)


def _constrain_size(size: Any, *, min: int | None = None, max: int | None = None) -> None:
    _constrain(size, min=min or 0, max=max)


def _without_masks(tensor: torch.Tensor, indices: Indices) -> Indices | None:
    """A mask becomes the positions that it holds, so that one size alone depends on data."""
    if not any(each is not None and each.dtype in (torch.bool, torch.uint8) for each in indices):
        return None
    positions: Indices = []
    for each in indices:
        if each is None or each.dtype not in (torch.bool, torch.uint8):
            positions.append(each)
            continue
        for size, indexed in zip(each.shape, tensor.shape[len(positions) :], strict=False):
            check(size == indexed, "the shape of the mask does not match the indexed tensor")
        positions += each.nonzero().unbind(1)
    return positions


def _index(tensor: torch.Tensor, indices: Indices) -> Any:
    positions = _without_masks(tensor, indices)
    return aten.index.Tensor(tensor, positions) if positions else NotImplemented


def _index_put(tensor: torch.Tensor, indices: Indices, values: torch.Tensor, *rest: Any) -> Any:
    """One value for all needs no positions."""
    positions = _without_masks(tensor, indices) if values.dim() > 0 else None
    return aten.index_put.default(tensor, positions, values, *rest) if positions else NotImplemented


def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Any:
    """In training it writes the running statistics, which its schema need not say."""
    if mean is None or not rest[0]:
        return NotImplemented
    functional = aten._native_batch_norm_legit_functional.default
    *results, new_mean, new_variance = functional(x, weight, bias, mean, variance, *rest)
    mean.copy_(new_mean)
    variance.copy_(new_variance)
    return tuple(results)


def _legit_batch_norm(*args: Any) -> Any:
    if args[5]:
        return _batch_norm(*args)
    return aten._native_batch_norm_legit_no_training.default(*args[:5], *args[6:])


def _pinned_sizes(session: Any, tensor: torch.Tensor) -> list[int]:
    """Asked by C++ that was written for fixed sizes."""
    return [session.pin(size, session.opened) for size in tensor.shape]


def _reshape_in_place(view: Any, session: Any, tensor: torch.Tensor, *args: Any) -> torch.Tensor:
    session.rebind(tensor, session.inside(view, tensor, *args))
    return tensor


def _resize(session: Any, tensor: torch.Tensor, sizes: list[int], **options: Any) -> Any:
    """Composites resize an empty tensor of their own, or keep the number of elements."""
    if tensor.numel() == 0:
        resized = session.inside(torch.empty, sizes, dtype=tensor.dtype, **options)
    elif tensor.is_contiguous() and tensor.numel() == math.prod(sizes):
        resized = session.inside(tensor.view, sizes)
    else:
        return NotImplemented
    session.rebind(tensor, resized)
    return tensor


_VIEWS_IN_PLACE = ("squeeze", "unsqueeze", "t", "transpose", "as_strided", "swapaxes", "swapdims")

_REWRITES: dict[Any, Any] = {
    aten._assert_scalar.default: check,
    aten._assert_tensor_metadata.default: lambda *_, **__: None,
    aten.sym_constrain_range.default: _constrain,
    aten.sym_constrain_range_for_size.default: _constrain_size,
    aten.detach_.default: lambda tensor: tensor,
    aten.is_same_size.default: lambda a, b: a.shape == b.shape,
    aten.index.Tensor: _index,
    aten.index_put.default: _index_put,
    aten.native_batch_norm.default: _batch_norm,
    aten._native_batch_norm_legit.default: _legit_batch_norm,
    aten.size.default: WithSession(_pinned_sizes),
    aten.resize_.default: WithSession(_resize),
}


class Table(dict[Any, Any]):
    """By operator: the function that is recorded in its place, or None.

    With `decompositions`, which come first, all that is not Core ATen is decomposed as well.
    """

    def __init__(self, decompositions: Mapping[Any, Callable[..., Any]] | None) -> None:
        super().__init__(decompositions or {})
        self._wants_core = decompositions is not None

    def __missing__(self, operator: Any) -> Any:
        rewrite = _REWRITES.get(operator)
        name = operator._opname.removesuffix("_")
        if torch.Tag.inplace_view in operator.tags and name in _VIEWS_IN_PLACE:
            rewrite = WithSession(functools.partial(_reshape_in_place, getattr(aten, name)))
        if rewrite is None and self._wants_core and torch.Tag.core not in operator.tags:
            rewrite = _core_decomposition(operator)
        self[operator] = rewrite
        return rewrite


@functools.cache
def _core_table() -> Mapping[Any, Callable[..., Any]]:
    table: Mapping[Any, Callable[..., Any]] = (
        torch._decomp._core_aten_decompositions_post_autograd()
    )
    return table


def _core_decomposition(operator: Any) -> Any:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key):
        return WithSession(
            lambda session, *args, **kwargs: session.open(operator, key, args, kwargs)
        )
    return _core_table().get(operator)
