"""Converts the text of a captured graph to an FX graph of ATen operators.

The FX graph takes only tensors, changes none of them, and returns a tuple: the graph's outputs,
with the new contents of written inputs among them. Run eagerly, each of its tensors has the strides
that the graph gives it, which views rely on.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from stator import _C, _fx_nodes
from stator._compile import compile as compile_natively

aten = torch.ops.aten

_SIDE_EXIT = "the data takes another branch than the one that was recorded"
_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


class _Value(NamedTuple):
    node: fx.Node
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


def _map_values(argument: Any, function: Callable[[int], Any]) -> Any:
    if isinstance(argument, list):
        return [_map_values(item, function) for item in argument]
    return function(*argument) if isinstance(argument, tuple) else argument


class _Builder:
    """Adds the FX nodes for each node of a graph, in order."""

    def __init__(self) -> None:
        self.root = torch.nn.Module()
        self.graph = fx.Graph()
        self.values: list[_Value] = []
        self._source: tuple[str, int, str] | None = None

    def add(self, target: str, arguments: list[Any], results: list[Any], source: Any) -> None:
        self._source = source
        if target.count(".") == 2 and not target.startswith("aten.as_strided"):
            nodes = self._operator(target, arguments, results)
        else:
            nodes = self._special(target, arguments, results)
        for node, (geometry, _, _) in zip(nodes, results, strict=False):
            self.values.append(_Value(node, *geometry))

    def _call(self, target: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
        return _fx_nodes.note_source(self.graph.call_function(target, args, kwargs), self._source)

    def _special(self, target: str, arguments: list[Any], results: list[Any]) -> list[fx.Node]:
        operands = _map_values(arguments, self.values.__getitem__)
        match target:
            case "input":
                node = self.graph.placeholder(f"input{len(self.values)}")
                is_number = results[0][1]
                return [self._call(aten._local_scalar_dense.default, node) if is_number else node]
            case "constant":
                node = self._constant(operands[0], *results[0][0])
                is_number = results[0][1]
                return [self._call(aten._local_scalar_dense.default, node) if is_number else node]
            case "check":
                return [self._call(aten._assert_async.msg, operands[0].node, _SIDE_EXIT)]
            case "aten.as_strided.default":
                base, sizes, strides, offset = operands
                rest = self._call(aten.slice.Tensor, self._memory(base), 0, offset)
                return [self._call(aten.as_strided.default, rest, sizes, strides)]
            case "aten.as_strided_scatter.default":
                base, part, *window = operands
                memory = self._call(aten.clone.default, self._memory(base))
                memory = self._call(aten.as_strided_scatter.default, memory, part.node, *window)
                return [self._call(aten.as_strided.default, memory, base.sizes, base.strides)]
        raise ValueError(f"FX has no operator for {target}: only a captured graph converts")

    def _memory(self, value: _Value) -> fx.Node:
        """All from the first element to the last, since a graph's offsets count from the first."""
        reach = sum(
            (size - 1) * step for size, step in zip(value.sizes, value.strides, strict=True)
        )
        span = 0 if 0 in value.sizes else reach + 1
        return self._call(aten.as_strided.default, value.node, [span], [1])

    def _constant(self, data: bytes, sizes: Any, _: Any, dtype: torch.dtype) -> fx.Node:
        name = f"constant{len(self.values)}"
        self.root.register_buffer(name, _fx_nodes.constant_tensor(data, dtype, sizes))
        return self._call(aten.lift_fresh_copy.default, self.graph.get_attr(name))

    def _copy(self, value: _Value) -> fx.Node:
        empty = self._call(
            aten.empty_strided.default, value.sizes, value.strides, dtype=value.dtype
        )
        return self._call(aten.copy.default, empty, value.node)

    def _operator(self, target: str, arguments: list[Any], results: list[Any]) -> list[fx.Node]:
        overload = _fx_nodes.find_operator(target)
        schema = overload._schema
        copies: list[fx.Node] = []

        def read(number: int) -> fx.Node:
            return self.values[number].node

        def copy(number: int) -> fx.Node:
            copies.append(self._copy(self.values[number]))
            return copies[-1]

        operands = [
            _map_values(argument, copy if parameter.is_write else read)
            for parameter, argument in zip(schema.arguments, arguments, strict=True)
        ]
        returned = _fx_nodes.call_operator(
            self._call, overload, operands, len(results) - len(copies)
        )
        if len(results) == 1 and returned and results[0][2] and not schema.returns[0].alias_info:
            # It stands for an in-place operator, whose result keeps the strides of its target.
            returned = [self._copy(_Value(returned[0], *results[0][0]))]
        return returned + copies


def to_fx(text: str, kind: type[_Builder] = _Builder) -> fx.GraphModule:
    """The FX form of a captured graph. Each node has `meta["source"]`: (file, line, function)."""
    nodes, outputs = _C.describe_graph(text)
    builder = kind()
    for node in nodes:
        builder.add(*node)
    graph = builder.graph
    graph.output(tuple(builder.values[value].node for value, _ in outputs))
    first = next(node for node in graph.nodes if node.op != "placeholder")
    for placeholder in graph.find_nodes(op="placeholder"):
        first.prepend(placeholder)
    return fx.GraphModule(builder.root, graph)


def as_tensors(inputs: Sequence[Any]) -> list[torch.Tensor]:
    """A number that changes between calls is a tensor, so that no backend takes it for constant."""
    return [
        item
        if isinstance(item, torch.Tensor)
        else torch.tensor(item, dtype=_NUMBER_DTYPES[type(item)])
        for item in inputs
    ]


def make_runner(graph_module: fx.GraphModule, compiled: Callable[..., Any]) -> Callable[..., Any]:
    """What a program calls: it gives the outputs, or None if the inputs do not fit the graph."""

    def is_refused(tensors: list[torch.Tensor]) -> bool:
        try:
            graph_module.forward(*tensors)
        except Exception:
            return True
        return False

    def run(*inputs: Any) -> tuple[torch.Tensor, ...] | None:
        tensors = as_tensors(inputs)
        try:
            return tuple(compiled(*tensors))
        except Exception as error:
            # An error that the graph has on its own is the user's, and eager will raise it.
            if _SIDE_EXIT in str(error) or is_refused(tensors):
                return None
            raise

    return run


def torch_compile_backend(
    graph_module: fx.GraphModule, _example_inputs: Sequence[Any], **settings: Any
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="stator")` finds through the package's entry point."""
    graph_module.code  # noqa: B018 (reading it generates a lazy module's `forward`)
    compiled: Callable[..., Any] = compile_natively(graph_module.forward, **settings)
    return compiled
