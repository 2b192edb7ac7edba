"""Reads a repro back as an FX graph, so that shrinking can go on from it."""

import ast
import operator
import os
import pathlib
import runpy
from typing import Any, NamedTuple

import torch
from torch import fx

from stator.exc import IncorrectUsage


class Repro(NamedTuple):
    graph_module: fx.GraphModule
    inputs: list[Any]
    #: The script's globals, among them its `backend` and `keywords`, if it has those.
    names: dict[str, Any]


class _Reader:
    """Follows one function whose statements each assign one call or one subscript."""

    def __init__(self, functions: dict[str, ast.FunctionDef], names: dict[str, Any]) -> None:
        self._functions, self._globals = functions, names
        self._graph = fx.Graph()
        self._attributes: dict[str, Any] = {}
        self._locals: dict[str, fx.Node] = {}

    def read(self, name: str) -> fx.GraphModule:
        function = self._functions[name]
        self._locals = {each.arg: self._graph.placeholder(each.arg) for each in function.args.args}
        for statement in function.body:
            match statement:
                case ast.Assign([ast.Name(target)], ast.Call() | ast.Subscript() as value):
                    self._locals[target] = self._node(value)
                case ast.Return(ast.expr() as value):
                    self._graph.output(self._value(value))
                case _:
                    raise IncorrectUsage(f"Line {statement.lineno} of the repro is not one call.")
        return fx.GraphModule(self._attributes, self._graph)

    def _value(self, expression: ast.expr) -> Any:
        for name in (each.id for each in ast.walk(expression) if isinstance(each, ast.Name)):
            item = self._globals.get(name)
            if name not in self._locals and (name in self._functions or torch.is_tensor(item)):
                if name in self._functions:
                    item = _Reader(self._functions, self._globals).read(name)
                self._attributes[name] = item
                self._locals[name] = self._graph.get_attr(name)
        code = compile(ast.Expression(expression), "<repro>", "eval")
        return eval(code, self._globals, self._locals)

    def _node(self, call: ast.Call | ast.Subscript) -> fx.Node:
        graph = self._graph
        if isinstance(call, ast.Subscript):
            return graph.call_function(
                operator.getitem, (self._value(call.value), self._value(call.slice))
            )
        args = tuple(map(self._value, call.args))
        kwargs = {str(each.arg): self._value(each.value) for each in call.keywords}
        if isinstance(call.func, ast.Attribute):
            receiver = self._value(call.func.value)
            if isinstance(receiver, fx.Node):
                return graph.call_method(call.func.attr, (receiver, *args), kwargs)
        name = ast.unparse(call.func)
        if isinstance(self._globals.get(name), torch.nn.Module):
            self._attributes[name] = self._globals[name]
            return graph.call_module(name, args, kwargs)
        return graph.call_function(self._value(call.func), args, kwargs)


def read_repro(path: str | os.PathLike[str]) -> Repro:
    """Runs the script, but for its main part."""
    tree = ast.parse(pathlib.Path(path).read_text(encoding="utf-8"))
    functions = {each.name: each for each in tree.body if isinstance(each, ast.FunctionDef)}
    names = runpy.run_path(os.fspath(path)) if "forward" in functions else {}
    if "inputs" not in names:
        raise IncorrectUsage(f"{path} is not a repro: it must define forward and inputs.")
    return Repro(_Reader(functions, names).read("forward"), list(names["inputs"]), names)
