"""The FX form of a graph for PyTorch's autograd to follow, with regions as Python's own."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from stator import _fx

Tensors = Sequence[torch.Tensor]


def _copy(target: torch.Tensor, source: torch.Tensor, _non_blocking: bool = False) -> torch.Tensor:
    return torch.empty_strided(target.shape, target.stride(), dtype=target.dtype).copy_(source)


def _scatter(memory: torch.Tensor, part: torch.Tensor, *window: Any) -> torch.Tensor:
    memory = memory.clone()
    memory.as_strided(*window).copy_(part)
    return memory


# Autograd has no derivative of the first, and ignores the offset of the second.
_IN_PLACE_FORMS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.copy.default: _copy,
    torch.ops.aten.as_strided_scatter.default: _scatter,
}


def _choose(first: fx.GraphModule, second: fx.GraphModule, condition: Any, outer: Any) -> Any:
    return (first if condition else second).forward(outer, ())


def _repeat(body: fx.GraphModule, carries: Tensors, sequences: Tensors, outer: Any) -> Tensors:
    passes = []
    for rows in zip(*sequences, strict=True):
        given = body.forward(outer, (*carries, *rows))
        carries = given[: len(carries)]
        passes.append(given[len(carries) :])
    return *carries, *(torch.stack(rows) for rows in zip(*passes, strict=True))


def _persist(test: fx.GraphModule, body: fx.GraphModule, carries: Tensors, outer: Any) -> Tensors:
    while test.forward(outer, carries)[0]:
        carries = body.forward(outer, carries)
    return carries


_RUNNERS: dict[str, Callable[..., Any]] = {
    "end_if": _choose,
    "end_for": _repeat,
    "end_while": _persist,
}


class Builder(_fx._Builder):
    """Takes a graph whose inputs come first. A body is a module of (outer values, own values)."""

    def __init__(self) -> None:
        super().__init__()
        self._head: list[Any] = []  # the arguments of the open region's first bracket
        self._body: Builder | None = None
        self._bodies: list[fx.GraphModule] = []
        self._outer: list[fx.Node] = []

    def add(self, target: str, arguments: list[Any], results: list[Any], source: Any) -> None:
        body = self._body
        if body and (body._body or target not in ("else", "do", *_RUNNERS)):
            body.add(target, arguments, results, source)
        elif body and target == "do":
            self._add_test(body, arguments[0])
        elif body:
            self._close_body(body, arguments)
            if target == "else":
                self._open_body([])
            else:
                self._take(self._run_region(target), results)
        elif target in ("if", "for", "while"):
            self._head = _fx._map_values(arguments, lambda number: self.values[number].node)
            self._outer = list(dict.fromkeys(value.node for value in self.values))
            self._open_body(results)
        else:
            super().add(target, arguments, results, source)

    def _call(self, target: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
        return super()._call(_IN_PLACE_FORMS.get(target, target), *args, **kwargs)

    def _take(self, tensors: fx.Node, results: list[Any]) -> None:
        """Adds the results of a bracket, with the strides that the graph gives them."""
        for at, (geometry, _, _) in enumerate(results):
            item = self._call(operator.getitem, tensors, at)
            self.values.append(_fx._Value(self._copy(_fx._Value(item, *geometry)), *geometry))

    def _open_body(self, results: list[Any]) -> None:
        body = self._body = Builder()
        outer, own = body.graph.placeholder("outer"), body.graph.placeholder("own")
        items = {
            node: body._call(operator.getitem, outer, at) for at, node in enumerate(self._outer)
        }
        body.values = [value._replace(node=items[value.node]) for value in self.values]
        body._take(own, results)

    def _add_test(self, body: "Builder", condition: Any) -> None:
        """The body goes on after the test, whose values it may read."""
        graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
        graph.graph_copy(body.graph, copies)
        graph.output(_fx._map_values([condition], lambda number: copies[body.values[number].node]))
        self._bodies.append(fx.GraphModule(body.root, graph))

    def _close_body(self, body: "Builder", arguments: list[Any]) -> None:
        given = _fx._map_values(arguments, lambda number: body.values[number].node)
        body.graph.output(tuple(node for nodes in given for node in nodes))
        self._bodies.append(fx.GraphModule(body.root, body.graph))
        # The body's values are gone, and only their numbers are taken.
        self.values += self.values[:1] * (len(body.values) - len(self.values))
        self._body = None

    def _run_region(self, target: str) -> fx.Node:
        bodies, self._bodies = self._bodies, []

        def region(*operands: Any) -> Any:
            return _RUNNERS[target](*bodies, *operands)

        return self._call(region, *self._head[:2], self._outer)
