"""Records `cond`, `while_loop`, `map` and `scan` as regions. Each body is called once."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from stator._export.calls import SYMBOLIC
from stator._export.rewrites import check

if TYPE_CHECKING:
    from stator._export.tracing import Session

_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


def as_tensor(session: "Session", value: Any) -> Any:
    """A traced tensor for a tensor or a number, or else None."""
    if isinstance(value, torch.Tensor):
        return session.follow(value)
    if isinstance(value, SYMBOLIC):
        example = value.node.example()
        return session.as_tensor(value, torch.tensor(example, dtype=_NUMBER_DTYPES[type(example)]))
    if type(value) in _NUMBER_DTYPES:
        return session.inside(torch.full, (), value, dtype=_NUMBER_DTYPES[type(value)])
    return None


def _spell(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


class _Values:
    """What a body takes or gives. Each leaf that is a tensor or a number crosses as a tensor."""

    def __init__(self, session: "Session", tree: Any) -> None:
        self.session = session
        self.leaves: list[Any]
        self.spec: TreeSpec
        self.leaves, self.spec = tree_flatten(tree)
        crossing = [as_tensor(session, leaf) for leaf in self.leaves]
        self.places = [place for place, tensor in enumerate(crossing) if tensor is not None]
        self.tensors = [crossing[place] for place in self.places]

    def fill(self, tensors: Sequence[torch.Tensor]) -> Any:
        leaves = list(self.leaves)
        for place, tensor in zip(self.places, tensors, strict=True):
            is_number = not isinstance(leaves[place], torch.Tensor)
            leaves[place] = self.session.inside(tensor.item) if is_number else tensor
        return tree_unflatten(leaves, self.spec)


def _like(tensors: Sequence[Any]) -> list[tuple[torch.Tensor, Any]]:
    return [(tensor.shadow.real.clone(), tensor.shape) for tensor in tensors]


def _find_difference(first: Sequence[Any], second: Sequence[Any]) -> str | None:
    if len(first) != len(second):
        return f"{len(first)} and {len(second)} values"
    for a, b in zip(first, second, strict=True):
        if a.dtype != b.dtype or a.shadow.real.shape != b.shadow.real.shape:
            return f"{_spell(a)} and {_spell(b)}"
        for x, y in zip(a.shape, b.shape, strict=True):
            is_equal = x == y
            if isinstance(is_equal, torch.SymBool) and not is_equal.node.has_hint():
                return f"{_spell(a)} and {_spell(b)}, whose sizes depend on data"
            check(is_equal)
    return None


def _condition(session: "Session", value: Any) -> torch.Tensor:
    tensor = as_tensor(session, value)
    if tensor is None or tensor.shadow.real.numel() != 1:
        raise session.refusal("body", "A condition must be a bool, or a tensor of one element.")
    condition: torch.Tensor = session.inside(tensor.to, torch.bool)
    return condition


def _call_branch(session: "Session", branch: Callable[..., Any], operands: Sequence[Any]) -> Any:
    try:
        inspect.signature(branch).bind(*operands)
    except ValueError:
        pass  # it has no signature to tell by
    except TypeError as error:
        message = f"A branch does not take the {len(operands)} operands of its cond: {error}."
        raise session.refusal("branches", message) from None
    return session.call_body(branch, *operands)


def _cond(session: "Session", predicate: Any, yes: Any, no: Any, operands: Sequence[Any]) -> Any:
    if isinstance(predicate, bool | int | float):
        return _call_branch(session, yes if predicate else no, operands)
    session.add_bracket("if", [_condition(session, predicate)], [])
    first = _Values(session, _call_branch(session, yes, operands))
    session.add_bracket("else", [first.tensors], [])
    second = _Values(session, _call_branch(session, no, operands))
    difference = _find_difference(first.tensors, second.tensors)
    if difference or first.spec != second.spec or first.places != second.places:
        difference = difference or "different containers"
        raise session.refusal("branches", f"The branches of a cond give {difference}.")
    return first.fill(session.add_bracket("end_if", [second.tensors], _like(first.tensors)))


def _check_carries(session: "Session", before: Sequence[Any], after: Sequence[Any]) -> None:
    if difference := _find_difference(before, after):
        raise session.refusal("body", f"Before and after its body, a loop carries {difference}.")


def _while_loop(session: "Session", test: Any, body: Any, first: Any, extra: Any) -> Any:
    start = _Values(session, tuple(first))
    carries = start.fill(session.add_bracket("while", [start.tensors], _like(start.tensors)))
    session.add_bracket("do", [_condition(session, session.call_body(test, *carries, *extra))], [])
    result = _Values(session, session.call_body(body, *carries, *extra))
    _check_carries(session, start.tensors, result.tensors)
    return result.fill(session.add_bracket("end_while", [result.tensors], _like(result.tensors)))


def _scan(session: "Session", body: Any, first: Any, sequences: Any, additional_inputs: Any) -> Any:
    start, whole = _Values(session, tuple(first)), _Values(session, tuple(sequences)).tensors
    count, length, real_length = len(start.tensors), whole[0].shape[0], len(whole[0].shadow.real)
    for sequence in whole:
        check(sequence.shape[0] == length, "the sequences of a loop differ in length")
    reals = (each.shadow.real for each in whole)
    rows = [real[0].clone() if real_length else real.new_zeros(real.shape[1:]) for real in reals]
    results = [(row, each.shape[1:]) for row, each in zip(rows, whole, strict=True)]
    given = session.add_bracket(
        "for", [start.tensors, whole, length], _like(start.tensors) + results
    )
    returned = session.call_body(
        body, *start.fill(given[:count]), *given[count:], *additional_inputs
    )
    result = _Values(session, returned)
    carries, written = result.tensors[:count], result.tensors[count:]
    _check_carries(session, start.tensors, carries)
    stacked = [
        (row.shadow.real.expand(real_length, *row.shadow.real.shape).clone(), (length, *row.shape))
        for row in written
    ]
    result.leaves = [
        torch.empty(0) if place in result.places[count:] else leaf
        for place, leaf in enumerate(result.leaves)
    ]
    return result.fill(session.add_bracket("end_for", [carries, written], _like(carries) + stacked))


def _map(session: "Session", body: Any, sequences: Any, extra: Any) -> Any:
    return _scan(session, body, (), sequences, extra)


_OPERATORS: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
}


def record(
    session: "Session", operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if operator.name() not in _OPERATORS or kwargs.get("mutated_arg_indices"):
        raise session.refusal("operator", f"The operator {operator.name()} cannot be exported.")
    return _OPERATORS[operator.name()](session, *args)
