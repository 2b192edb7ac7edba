"""The FX nodes for one node of a graph, whether that was captured or exported."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

#: Adds a node that calls its first argument on the others.
Call = Callable[..., fx.Node]


def note_source(node: fx.Node, source: tuple[str, int, str] | None) -> fx.Node:
    node.meta["source"] = source
    if source:
        node.stack_trace = '  File "{}", line {}, in {}\n'.format(*source)
    return node


def constant_tensor(data: bytes, dtype: torch.dtype, sizes: Sequence[int]) -> torch.Tensor:
    flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.view(sizes).clone()


def find_operator(target: str) -> Any:
    return functools.reduce(getattr, target.split("."), torch.ops)


def call_operator(call: Call, overload: Any, arguments: list[Any], count: int) -> list[fx.Node]:
    """Takes an argument for each parameter. Gives the `count` results that are not written."""
    schema = overload._schema
    args, kwargs, mask = [], {}, None
    for parameter, argument in zip(schema.arguments, arguments, strict=True):
        if parameter.name == "output_mask":
            mask = argument
        if not parameter.kwarg_only:
            args.append(argument)
        elif not parameter.has_default_value() or repr(argument) != repr(parameter.default_value):
            kwargs[parameter.name] = argument
    node = call(overload, *args, **kwargs)
    types = {at: item.type for at, item in enumerate(schema.returns) if not item.is_write}
    if isinstance(mask, list) and len(mask) == len(types) and sum(mask) == count:
        types = {at: kind for at, kind in types.items() if mask[at]}
    if not _places_are_evident(list(types.values()), count):
        whole = node if len(schema.returns) > 1 else [node]
        node = call(results_among, whole, list(types))
        return [call(operator.getitem, node, i) for i in range(count)]
    results = []
    for at, kind in types.items():
        part = node if len(schema.returns) == 1 else call(operator.getitem, node, at)
        if isinstance(kind, torch.ListType):
            results += [call(operator.getitem, part, i) for i in range(count - len(types) + 1)]
        else:
            results.append(part)
    return results[:count]


def _places_are_evident(types: list[Any], count: int) -> bool:
    """A graph lists the tensors that an operator gave, but not its lists' lengths or its Nones."""
    lists = [kind.getElementType() for kind in types if isinstance(kind, torch.ListType)]
    has_none = any(isinstance(kind, torch.OptionalType) for kind in types + lists)
    if lists:
        return len(lists) == 1 and not has_none
    return not has_none or count in (0, len(types))


def results_among(returned: Sequence[Any], places: list[int]) -> list[Any]:
    parts = [returned[at] for at in places]
    items = [item for part in parts for item in (part if isinstance(part, list) else [part])]
    return [item for item in items if item is not None]
