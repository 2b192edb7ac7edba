"""What a recording runs in place of PyTorch's control flow operators, which call TorchDynamo.

Each flattens what crosses its bodies into lists of tensors and asks the recorder for a region.
Where that gives None, as it does outside a recording, the plain Python form runs instead.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import SUPPORTED_NODES, _get_node_type

from stator import _C

Function = Callable[..., Any]
Tensors = list[torch.Tensor]

_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


def _flatten(tree: Any, tensors: Tensors) -> Any:
    """Appends the leaves, numbers as tensors, and gives the structure that `_fill` takes."""
    if isinstance(tree, torch.Tensor):
        tensors.append(tree)
        return "tensor"
    if type(tree) in _NUMBER_DTYPES:
        tensors.append(torch.ones((), dtype=_NUMBER_DTYPES[type(tree)]) * tree)
        return "number"
    kind = type(tree) if type(tree) in SUPPORTED_NODES else _get_node_type(tree)
    if kind in SUPPORTED_NODES:
        children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
        return kind, context, [_flatten(child, tensors) for child in children]
    if tree is not None:
        _C.refuse_region("body", f"It takes or gives a {type(tree).__name__}.")
    return None, tree, []


def _fill(structure: Any, tensors: Iterator[torch.Tensor]) -> Any:
    if isinstance(structure, str):
        return next(tensors) if structure == "tensor" else next(tensors).item()
    kind, context, children = structure
    if kind is None:
        return context
    return SUPPORTED_NODES[kind].unflatten_fn([_fill(each, tensors) for each in children], context)


def _flat(tree: Any) -> tuple[Tensors, Any]:
    tensors: Tensors = []
    return tensors, _flatten(tree, tensors)


def _as_condition(value: Any) -> torch.Tensor:
    condition: torch.Tensor = _flat(value)[0][0] if isinstance(value, int | float) else value
    if not isinstance(condition, torch.Tensor) or condition.numel() != 1:
        raise RuntimeError("A condition must be a bool, or a tensor of one element.")
    return condition


def _takes(body: Function, count: int) -> bool:
    """Looks only at a plain function. Any other callable reports a misfit when it is called."""
    if type(body) is not type(_takes):
        return True
    code = body.__code__
    fewest = code.co_argcount - len(body.__defaults__ or ())
    return count >= fewest and (count <= code.co_argcount or code.co_flags & _TAKES_ANY_COUNT != 0)


def _check_arguments(body: Function, count: int) -> None:
    if not _takes(body, count):
        _C.refuse_region("arguments", f"A function of a loop does not take its {count} arguments.")


_TAKES_ANY_COUNT = 4  # inspect.CO_VARARGS


def cond(pred: Any, true_fn: Function, false_fn: Function, operands: Sequence[Any] = ()) -> Any:
    def plain() -> Any:
        return true_fn(*operands) if pred else false_fn(*operands)

    def second(expected: Any) -> tuple[Tensors, Any]:
        tensors, structure = _flat(false_fn(*operands))
        if structure != expected:
            _C.refuse_region("branches", "The branches of a cond give different containers.")
        return tensors, structure

    if isinstance(pred, int | float) and not _C.is_from_data(pred):
        return plain()
    if not isinstance(operands, tuple | list):
        raise RuntimeError("The operands of a cond must be a tuple or a list.")
    if not (_takes(true_fn, len(operands)) and _takes(false_fn, len(operands))):
        _C.refuse_region("branches", f"A branch does not take the cond's {len(operands)} operands.")
    outcome = _C.record_if(
        _as_condition(pred), lambda _: _flat(true_fn(*operands)), second, lambda: _flat(plain())[0]
    )
    return plain() if outcome is None else _fill(outcome[1], iter(outcome[0]))


def _check_carries(before: Tensors, after: Tensors) -> None:
    if len(before) != len(after):
        reason = f"Before and after its body, a loop carries {len(before)} and {len(after)} values."
        _C.refuse_region("body", reason)


def while_loop(cond_fn: Function, body_fn: Function, carried_inputs: Sequence[Any]) -> Any:
    first, structure = _flat(tuple(carried_inputs))
    _check_arguments(cond_fn, len(carried_inputs))
    _check_arguments(body_fn, len(carried_inputs))

    def test(carries: Tensors) -> torch.Tensor:
        return _as_condition(cond_fn(*_fill(structure, iter(carries))))

    def body(carries: Tensors) -> tuple[Tensors, Any]:
        following = _flat(body_fn(*_fill(structure, iter(carries))))
        _check_carries(first, following[0])
        return following

    def plain() -> tuple[Tensors, Any]:
        state = [carry.clone() for carry in first], structure
        while test(state[0]):
            state = body(state[0])
        return state

    carries, last = _C.record_while(first, test, body, lambda: plain()[0]) or plain()
    return _fill(last, iter(carries))


def _over_rows(step: Function, init: Any, sequences: Tensors) -> tuple[Any, Tensors, Any]:
    """Calls `step(carry, rows)` on each row. Gives the last carry, and the flat stacked results."""
    first, carried = _flat(init)
    count, length = len(first), sequences[0].shape[0]
    if length == 0 or any(each.shape[0] != length for each in sequences):
        raise RuntimeError("The sequences of a loop must have one length, which is not 0.")

    def body(tensors: Tensors) -> tuple[Tensors, Any]:
        carry, result = step(_fill(carried, iter(tensors)), tensors[count:])
        following, _ = _flat(carry)
        _check_carries(first, following)
        return following, _flatten(result, following)

    def plain() -> tuple[Tensors, Any]:
        tensors, passes = first, []
        for row in range(length):
            tensors, structure = body(tensors[:count] + [each[row] for each in sequences])
            passes.append(tensors[count:])
        return tensors[:count] + [
            torch.stack(rows) for rows in zip(*passes, strict=True)
        ], structure

    tensors, structure = _C.record_for(first, sequences, body, lambda: plain()[0]) or plain()
    return _fill(carried, iter(tensors)), tensors[count:], structure


def _to_front(tensors: Tensors, dim: int, reverse: bool) -> Tensors:
    moved = [each.movedim(dim, 0) for each in tensors]
    return [each.flip(0) for each in moved] if reverse else moved


def _from_front(tensors: Tensors, dim: int, reverse: bool) -> Iterator[torch.Tensor]:
    ordered = [each.flip(0) for each in tensors] if reverse else tensors
    return iter([each.movedim(0, dim) if 0 < dim < each.dim() else each for each in ordered])


def scan(combine_fn: Function, init: Any, xs: Any, *, dim: int = 0, reverse: bool = False) -> Any:
    sequences, given = _flat(xs)
    if not sequences:
        return init, []
    _check_arguments(combine_fn, 2)
    dim += sequences[0].dim() if dim < 0 else 0
    carry, stacked, structure = _over_rows(
        lambda carry, rows: combine_fn(carry, _fill(given, iter(rows))),
        init,
        _to_front(sequences, dim, reverse),
    )
    return carry, _fill(structure, _from_front(stacked, dim, reverse))


def associative_scan(
    combine_fn: Function, xs: Any, dim: int, reverse: bool = False, combine_mode: str = "pointwise"
) -> Any:
    """Combines from left to right, which differs from eager's tree only in rounding."""

    def step(total: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        total, _ = _flat(combine_fn(_fill(given, iter(total)), _fill(given, iter(rows))))
        return total, total

    sequences, given = _flat(xs)
    if combine_mode not in ("pointwise", "generic") or not sequences:
        raise ValueError("Expected a tensor to scan, and the mode 'pointwise' or 'generic'.")
    dim += sequences[0].dim() if dim < 0 else 0
    totals = _to_front(sequences, dim, reverse)
    if totals[0].shape[0] == 0:
        raise ValueError("The dimension to scan must not be empty.")
    if totals[0].shape[0] > 1:
        _, rest, _ = _over_rows(step, [each[0] for each in totals], [each[1:] for each in totals])
        totals = [torch.cat([each[:1], later]) for each, later in zip(totals, rest, strict=True)]
    return _fill(given, _from_front(totals, dim, reverse))


def map(f: Function, xs: Any, *args: Any) -> Any:
    _check_arguments(f, 1 + len(args))
    sequences, given = _flat(xs)
    _, stacked, structure = _over_rows(
        lambda _, rows: ((), f(_fill(given, iter(rows)), *args)), (), sequences
    )
    return _fill(structure, iter(stacked))


def _check_is_size(i: int, message: Any = None, *, max: int | None = None) -> None:
    torch._check(i >= 0, message)
    if max is not None:
        torch._check(i <= max, message)
