"""Gives any captured graph as an FX graph that can be verified and shrunk."""

from typing import Any

import torch
from torch import fx

from stator import _C, _fx
from stator._export.to_fx import Converter

aten = torch.ops.aten


def to_fx(text: str) -> fx.GraphModule:
    """With fixed sizes where those will do, since such a graph has fewer nodes to shrink."""
    try:
        return _fx.to_fx(text)
    except ValueError:
        return _convert_staged(text)


def _convert_staged(text: str) -> fx.GraphModule:
    """For a graph with regions, or with sizes that come from data."""
    nodes, outputs, _ = _C.describe_symbolically(text)
    converter = Converter()
    top = converter.scope
    lengths = []
    for node, (target, arguments, results, _) in zip(
        nodes, _C.describe_graph(text)[0], strict=True
    ):
        key = "value", converter.value_count
        if target == "input":
            converter.value_count += 1
            converter.define_sizes(top.add_parameter(key, f"input{key[1]}"), node[2][0][1])
        else:
            converter.add(*node)
        scope = top if target == "input" else converter.scope
        if target in ("input", "constant") and results[0][1]:  # a Python number
            read = aten._local_scalar_dense.default
            scope.nodes[key] = scope.graph.call_function(read, (scope.nodes[key],))
        if target == "for":
            lengths.append(arguments[2])
        elif target == "end_for" and (length := lengths.pop()) and results:
            loop: Any = scope.nodes[key].args[0]
            for at, value in enumerate(_unroll(scope.root, loop, length), key[1]):
                scope.nodes["value", at] = value
    top.graph.output(tuple(top.read(("value", value)) for value, _ in outputs))
    return top.finish()


def _unroll(root: torch.nn.Module, loop: Any, length: int) -> list[fx.Node]:
    """Replaces a `scan` or a `map`, whose body the minifier cannot enter. Gives its results."""
    graph: fx.Graph = loop.graph
    name = loop.args[0].target
    body: Any = getattr(root, name)
    operands: Any = ([], *loop.args[1:])[-3:]  # a map has no carries
    carries, sequences, captured = operands
    parameters = body.graph.find_nodes(op="placeholder")
    passes = []
    for index in range(length):
        rows = [graph.call_function(aten.select.int, (each, 0, index)) for each in sequences]
        copies = dict(zip(parameters, [*carries, *rows, *captured], strict=True))
        results: Any = graph.graph_copy(body.graph, copies)
        for attribute in body.graph.find_nodes(op="get_attr"):
            copies[attribute].target = f"{name}.{attribute.target}"
        passes.append(results[len(carries) :])
        carries = results[: len(carries)]
    for node in [*loop.users, loop, loop.args[0]]:
        graph.erase_node(node)
    columns = zip(*passes, strict=True)
    return [*carries, *(graph.call_function(aten.stack.default, (list(c),)) for c in columns)]
