"""The FX form of an exported graph, with PyTorch's own operators for sizes and control flow."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import graph_signature as specs

from stator import _C, _fx_nodes
from stator._export.structure import make_unique, name_path

aten, higher_order = torch.ops.aten, torch.ops.higher_order

# A value is ("value", number) and a symbol ("symbol", number, hint).
Key = tuple[Any, ...]

ON_SIZES: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "mod": operator.mod,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    "<": operator.lt,
}
_INPUT_KINDS = {
    "parameter": specs.InputKind.PARAMETER,
    "buffer": specs.InputKind.BUFFER,
    "constant": specs.InputKind.CONSTANT_TENSOR,
    "user": specs.InputKind.USER_INPUT,
}


class _Scope:
    """One FX graph. What a body reads from outside it becomes an operand of its operator."""

    def __init__(self, outer: "_Scope | None" = None, captured: list[Key] | None = None) -> None:
        self.root, self.graph = torch.nn.Module(), fx.Graph()
        self.outer, self.captured = outer, captured if captured is not None else []
        self.nodes: dict[Key, fx.Node] = {}
        self.parameters: list[fx.Node] = []

    def add_parameter(self, key: Key, name: str) -> fx.Node:
        node = self.nodes[key] = self.graph.placeholder(name)
        node.target = node.name  # which FX has made an identifier
        self.parameters.append(node)
        return node

    def read(self, item: Any) -> Any:
        if isinstance(item, list):
            return [self.read(each) for each in item]
        if not isinstance(item, tuple):
            return item
        if item not in self.nodes and item[0] in ON_SIZES:
            operands = self.read(item[1]), self.read(item[2])
            self.nodes[item] = self.graph.call_function(ON_SIZES[item[0]], operands)
        elif item not in self.nodes:
            self.nodes[item] = self.graph.placeholder(f"outer_{item[0]}{item[1]}")
            if item not in self.captured:
                self.captured.append(item)
        return self.nodes[item]

    def finish(self) -> fx.GraphModule:
        placeholders = self.parameters + self.read(self.captured)
        for placeholder in reversed(placeholders):
            first = next(iter(self.graph.nodes))
            if first is not placeholder:
                first.prepend(placeholder)
        return fx.GraphModule(self.root, self.graph)


class Converter:
    def __init__(self) -> None:
        self.scope = _Scope()
        self.value_count = 0
        self.defined: set[Key] = set()
        self.source: Any = None
        # For each open region: its first bracket's arguments, its results, and a finished body.
        self.regions: list[list[Any]] = []

    def call(self, target: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
        node = self.scope.graph.call_function(target, args, kwargs)
        return _fx_nodes.note_source(node, self.source)

    def define_sizes(self, tensor: fx.Node, sizes: Sequence[Any]) -> None:
        for axis, size in enumerate(sizes):
            steps = []
            while isinstance(size, tuple) and size[0] in ("+", "*") and isinstance(size[2], int):
                steps.append((operator.sub if size[0] == "+" else operator.floordiv, size[2]))
                size = size[1]
            if isinstance(size, tuple) and size[0] == "symbol" and size not in self.defined:
                node = self.call(aten.sym_size.int, tensor, axis)
                for undo, amount in steps:
                    node = self.call(undo, node, amount)
                self.defined.add(size)
                self.scope.nodes[size] = node

    def add(self, target: str, arguments: list[Any], results: list[Any], source: Any) -> None:
        self.source = source
        keys = [("value", self.value_count + i) for i in range(len(results))]
        self.value_count += len(results)
        if target in ("if", "while", "for"):
            self.regions.append([arguments, keys, None])
            self._enter([])
        elif target in ("else", "do"):
            self.scope.graph.output(self._give(arguments[0]))
            self.regions[-1][2] = self.scope
            self._enter(self._leave().captured)
        else:
            nodes = self._convert(target, arguments, results)
            for key, node, (_, sizes) in zip(keys, nodes, results, strict=False):
                self.scope.nodes[key] = node
                self.define_sizes(node, sizes)

    def _give(self, values: Any) -> Any:
        return (
            tuple(self.scope.read(values)) if isinstance(values, list) else self.scope.read(values)
        )

    def _enter(self, captured: list[Key]) -> None:
        self.scope = _Scope(self.scope, captured)
        for key in self.regions[-1][1]:
            self.scope.add_parameter(key, f"carry{key[1]}")

    def _leave(self) -> _Scope:
        inner = self.scope
        assert inner.outer is not None
        self.scope = inner.outer
        return inner

    def _attach(self, body: _Scope) -> fx.Node:
        name = f"body{len(self.scope.root._modules)}"
        self.scope.root.add_module(name, body.finish())
        return self.scope.graph.get_attr(name)

    def _close(self, target: str, arguments: list[Any]) -> fx.Node:
        self.scope.graph.output(self._give([key for each in arguments for key in each]))
        (opening, _, earlier), last = self.regions.pop(), self._leave()
        bodies = [self._attach(body) for body in (earlier, last) if body]
        first, captured = self.scope.read(opening[0]), self._give(last.captured)
        if target == "end_if":
            return self.call(higher_order.cond, first, *bodies, captured)
        if target == "end_while":
            return self.call(higher_order.while_loop, *bodies, tuple(first), captured)
        sequences = self.scope.read(opening[1])
        if first:
            return self.call(higher_order.scan, *bodies, first, sequences, captured)
        return self.call(higher_order.map_impl, *bodies, sequences, list(captured))

    def _convert(self, target: str, arguments: list[Any], results: list[Any]) -> list[fx.Node]:
        if target.startswith("end_"):
            whole = self._close(target, arguments)
            return [self.call(operator.getitem, whole, i) for i in range(len(results))]
        if target == "check":
            return [self.call(aten._assert_async.msg, self.scope.read(arguments[0]), "a side exit")]
        if target == "constant":
            return [self._constant(arguments[0], *results[0])]
        if target in ("reshape", "define_size") and not any(sizes for _, sizes in results):
            number = self.call(aten._local_scalar_dense.default, self.scope.read(arguments[0]))
            if target == "define_size":
                self.defined.add(arguments[1])
                self.scope.nodes[arguments[1]] = number
            return [number]
        if target.count(".") != 2:
            raise ValueError(f"FX has no operator for the primitive `{target}`")
        return self._operator(_fx_nodes.find_operator(target), arguments, len(results))

    def _constant(self, data: bytes, dtype: torch.dtype, sizes: list[int]) -> fx.Node:
        name = f"constant{self.value_count}"
        self.scope.root.register_buffer(name, _fx_nodes.constant_tensor(data, dtype, sizes))
        return self.call(aten.lift_fresh_copy.default, self.scope.graph.get_attr(name))

    def _operator(self, overload: Any, arguments: list[Any], count: int) -> list[fx.Node]:
        """An operator that writes is given copies, which are its last results."""
        copies: list[fx.Node] = []

        def copy(node: fx.Node) -> fx.Node:
            copies.append(self.call(aten.clone.default, node))
            return copies[-1]

        operands = [
            fx.map_arg(operand, copy) if parameter.is_write else operand
            for parameter, operand in zip(
                overload._schema.arguments, self.scope.read(arguments), strict=True
            )
        ]
        return _fx_nodes.call_operator(self.call, overload, operands, count - len(copies)) + copies


def _mentioned_symbols(size: Any) -> set[Key]:
    if not isinstance(size, tuple):
        return set()
    return (
        {size} if size[0] == "symbol" else _mentioned_symbols(size[1]) | _mentioned_symbols(size[2])
    )


def convert(
    text: str, signature: Mapping[str, Any]
) -> tuple[fx.GraphModule, specs.ExportGraphSignature]:
    """As in PyTorch, the weights come before the caller's inputs, and writes before the outputs."""
    nodes, outputs, assumptions = _C.describe_symbolically(text)
    converter, ports = Converter(), signature["inputs"]
    top = converter.scope
    names = make_unique(name_path([port["name"]]) for port in ports)
    placeholders: list[fx.Node] = []
    for node in nodes:
        if node[0] == "input":
            name = names[len(placeholders)]
            key = "value", converter.value_count
            placeholders.append(top.add_parameter(key, name))
            converter.value_count += 1
            converter.define_sizes(placeholders[-1], node[2][0][1])
            continue
        for each in [each for each in assumptions if _mentioned_symbols(each) <= top.nodes.keys()]:
            assumptions.remove(each)
            message = "the sizes of the inputs break a condition of the model"
            top.graph.call_function(aten._assert_scalar.default, (top.read(each), message))
        converter.add(*node)
    order = sorted(range(len(ports)), key=lambda i: list(_INPUT_KINDS).index(ports[i]["kind"]))
    top.parameters = [placeholders[i] for i in order]
    outputs.sort(key=lambda output: output[1] < 0)
    given = [top.read(("value", value)) for value, _ in outputs]
    top.graph.output(tuple(given))
    module = top.finish()

    input_specs = [
        specs.InputSpec(
            _INPUT_KINDS[ports[i]["kind"]],
            specs.TensorArgument(placeholders[i].name),
            None if ports[i]["kind"] == "user" else ports[i]["name"],
            True if ports[i]["kind"] == "buffer" else None,
        )
        for i in order
    ]
    output_specs = []
    for node, (_, into) in zip(given, outputs, strict=True):
        kind, target = specs.OutputKind.USER_OUTPUT, None
        if into >= 0 and ports[into]["kind"] == "user":
            kind, target = specs.OutputKind.USER_INPUT_MUTATION, placeholders[into].name
        elif into >= 0:
            kind, target = specs.OutputKind.BUFFER_MUTATION, ports[into]["name"]
        output_specs.append(specs.OutputSpec(kind, specs.TensorArgument(node.name), target))
    return module, specs.ExportGraphSignature(input_specs, output_specs)
