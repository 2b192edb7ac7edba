"""Runs a candidate of the minifier's in PyTorch, or turns it back into an FX graph."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from stator._minify.steps import Attribute, Step, Steps, copied, filled, map_result

#: As in `_C.pyi`.
Candidate = tuple[list[tuple[int, list[Any] | None, int]], list[Any], list[int]]

# A loop that has lost the step which counts would never end.
_MOST_ITERATIONS = 10_000
_LITERALS = (bool, int, float, str, type(None), torch.Size, torch.dtype, torch.device)
_BROKEN = object()


class _Node(NamedTuple):
    step: Step
    arguments: list[Any] | None
    first: int


def _nodes_of(steps: Steps, candidate: Candidate) -> list[_Node]:
    return [_Node(steps.steps[place], *rest) for place, *rest in candidate[0]]  # type: ignore[arg-type]


class Run:
    """Computes a candidate's values, and keeps each only until its last reader has run."""

    def __init__(self, steps: Steps, candidate: Candidate) -> None:
        self._nodes = _nodes_of(steps, candidate)
        self._protect = copied if steps.may_write else lambda item: item
        self._carries: dict[Step, Sequence[Any]] = {}
        self._values: dict[int, Any] = {}
        #: Of each value; None if it is no tensor.
        self.sizes: list[tuple[int, ...] | None] = []
        wanted = dict.fromkeys(candidate[2], _BROKEN)
        inputs = iter(candidate[1])
        expiring = self._expiring()
        for node in self._nodes:
            results = [self._protect(next(inputs))] if node.arguments is None else self._run(node)
            for number, result in enumerate(results, node.first):
                self._values[number] = result
                self.sizes.append(tuple(result.shape) if torch.is_tensor(result) else None)
                if number in wanted:
                    wanted[number] = self._protect(result)
            for number in expiring.get(node.first, ()):
                del self._values[number]
        self.outputs = [wanted[number] for number in candidate[2]]
        self.is_whole = all(output is not _BROKEN for output in self.outputs)

    def _expiring(self) -> dict[int, list[int]]:
        """The values that each node is the last to read. A loop may read any of them again."""
        if any(node.step.owns_bodies for node in self._nodes):
            return {}
        last_readers = {
            argument[0]: node.first
            for node in self._nodes
            for argument in node.arguments or ()
            if isinstance(argument, tuple)
        }
        expiring: dict[int, list[int]] = {}
        for number, reader in last_readers.items():
            expiring.setdefault(reader, []).append(number)
        return expiring

    def _read(self, what: Any) -> Any:
        if type(what) is Attribute:
            return what.value
        number, slot = what
        for loop, position in slot.carries:
            if loop in self._carries:
                return self._carries[loop][position]
        return self._values[number]

    def _arguments(self, node: _Node) -> Any:
        return filled(node.step.template, iter(node.arguments or ()), self._read)

    def _run(self, node: _Node) -> list[Any]:
        step = node.step
        if step.is_broken:
            return [_BROKEN]
        arguments = self._arguments(node)
        if not step.owns_bodies:
            result = step.call(*arguments)
        elif step.is_loop:
            result = self._loop(node, arguments[0])
        else:
            result = arguments[1 if arguments[0] else 2]
        results: list[Any] = []
        map_result(result, lambda _, leaf: results.append(leaf))
        if len(results) != len(step.paths):
            raise ValueError("the number of results has changed")
        return list(map(self._protect, results)) if step.node.op == "get_attr" else results

    def _loop(self, loop: _Node, carries: Sequence[Any]) -> Sequence[Any]:
        members = [
            each
            for each in self._nodes
            if each.arguments is not None and each.step.is_inside(loop.step)
        ]
        before = dict(self._values)
        for _ in range(_MOST_ITERATIONS):
            self._carries[loop.step] = carries
            for body in (0, 1):
                for member in members:
                    if _body_of(member.step, loop.step) == body:
                        self._values.update(enumerate(self._run(member), member.first))
                _, goes_on, following = self._arguments(loop)
                if body == 0 and not goes_on:
                    del self._carries[loop.step]
                    self._values = before
                    return carries
            carries = following
        raise ValueError("the loop does not end")


def _body_of(step: Step, owner: Step) -> int:
    return step.body if step.owner is owner or not step.owner else _body_of(step.owner, owner)


class _Scope:
    """The graph that is being built for the whole candidate, or for one body."""

    def __init__(self, region: "_Region | None" = None) -> None:
        self.region = region
        self.graph = fx.Graph()
        self.attributes: dict[str, Any] = {}
        self.placeholders: list[fx.Node] = []

    def add_placeholder(self, name: str) -> fx.Node:
        graph, known = self.graph, self.placeholders
        with graph.inserting_after(known[-1]) if known else graph.inserting_before(None):
            known.append(graph.placeholder(name))
        return known[-1]

    def add_attribute(self, name: str, value: Any) -> str:
        """Bodies that were put in line may use one name for different things."""
        while self.attributes.setdefault(name, value) is not value:
            name += "_"
        return name

    def reach(self, node: Any) -> Any:
        """What stands here for a node of this graph or of one around it."""
        if not isinstance(node, fx.Node) or node.graph is self.graph or not self.region:
            return node
        return self.placeholders[self.region.pass_in(self.region.outer.reach(node))]

    def finish(self, result: Any) -> fx.GraphModule:
        self.graph.output(result)
        return fx.GraphModule(self.attributes, self.graph)


class _Region:
    """The two bodies of an owner, which take the same arguments: its carries, then the rest."""

    def __init__(self, outer: _Scope, owner: Step) -> None:
        self.outer, self.owner = outer, owner
        self.bodies = _Scope(self), _Scope(self)
        self.passed: dict[fx.Node, int] = {}
        for position in range(len(owner.template[0]) if owner.is_loop else 0):
            self._add_parameter(f"carry{position}")

    def _add_parameter(self, name: str) -> int:
        for body in self.bodies:
            body.add_placeholder(name)
        return len(self.bodies[0].placeholders) - 1

    def pass_in(self, node: fx.Node) -> int:
        if node not in self.passed:
            self.passed[node] = self._add_parameter(f"outer{len(self.passed)}")
        return self.passed[node]


class _Rebuilder:
    def __init__(self, nodes: list[_Node]) -> None:
        self.top = _Scope()
        self.inputs: list[Any] = []
        self._kept = {node.step for node in nodes if node.arguments is not None}
        self._regions: dict[Step, _Region] = {}
        # Of each value: a literal or the node that holds it, and the way to it from there.
        self._holders: dict[int, tuple[Any, tuple[Any, ...]]] = {}
        self._parts: dict[tuple[fx.Node, Any], fx.Node] = {}

    def _region_of(self, owner: Step) -> _Region:
        if owner not in self._regions:
            self._regions[owner] = _Region(self._scope_of(owner), owner)
        return self._regions[owner]

    def _scope_of(self, step: Step) -> _Scope:
        if step.owner is None:
            return self.top
        if step.owner in self._kept:
            return self._region_of(step.owner).bodies[step.body]
        return self._scope_of(step.owner)

    def value(self, number: int) -> Any:
        node, path = self._holders[number]
        for index in path:
            if (node, index) not in self._parts:
                self._parts[node, index] = node.graph.call_function(operator.getitem, (node, index))
            node = self._parts[node, index]
        return node

    def _read(self, scope: _Scope, what: Any) -> Any:
        if type(what) is Attribute:
            return scope.graph.get_attr(scope.add_attribute(what.name, what.value))
        number, slot = what
        for loop, position in slot.carries:
            body = scope
            while body.region and body.region.owner is not loop:
                body = body.region.outer
            if body.region:
                return scope.reach(body.placeholders[position])
        return scope.reach(self.value(number))

    def add_input(self, node: _Node, item: Any) -> None:
        original = node.step.node
        is_given = original.op == "placeholder"
        if is_given or not isinstance(item, _LITERALS):
            self.inputs.append(item)
            # A name after the operator that is gone would mislead whoever searches the text.
            item = self.top.add_placeholder(original.name if is_given else f"value{node.first}")
        self._holders[node.first] = item, ()

    def add_step(self, node: _Node) -> None:
        step, original, scope = node.step, node.step.node, self._scope_of(node.step)
        arguments = iter(node.arguments or ())
        target = original.target
        if step.owns_bodies:
            args, kwargs = self._close(self._region_of(step), arguments), {}
        else:
            args, kwargs = filled(step.template, arguments, functools.partial(self._read, scope))
        if step.attribute is not None:
            target = scope.add_attribute(str(target), step.attribute)
        made = scope.graph.create_node(original.op, target, args, kwargs, original.name)
        made.meta = {
            key: original.meta[key] for key in ("source", "stack_trace") if key in original.meta
        }
        made.meta["layouts"] = step.layouts
        self._holders.update((at, (made, path)) for at, path in enumerate(step.paths, node.first))

    def _close(self, region: _Region, arguments: Any) -> tuple[Any, ...]:
        """Ends an owner's bodies, and gives its arguments."""
        outer, owner = region.outer, region.owner
        head, *results = (
            filled(template, arguments, functools.partial(self._read, scope))
            for template, scope in zip(owner.template, (outer, *region.bodies), strict=True)
        )
        bodies = [
            outer.graph.get_attr(
                outer.add_attribute(f"{owner.node.name}_body{at}", body.finish(result))
            )
            for at, (body, result) in enumerate(zip(region.bodies, results, strict=True))
        ]
        passed = tuple(region.passed)
        return (*bodies, head, passed) if owner.is_loop else (head, *bodies, passed)


def to_fx(steps: Steps, candidate: Candidate) -> tuple[fx.GraphModule, list[Any]]:
    """The graph keeps the nodes' names, and gives each `meta["layouts"]`: its first operands'."""
    nodes, inputs = _nodes_of(steps, candidate), iter(candidate[1])
    rebuilder = _Rebuilder(nodes)
    for node in nodes:
        if node.arguments is None:
            rebuilder.add_input(node, next(inputs))
        else:
            rebuilder.add_step(node)
    outputs = tuple(map(rebuilder.value, candidate[2]))
    is_bare = steps.returns_bare_value and len(outputs) == 1
    return rebuilder.top.finish(outputs[0] if is_bare else outputs), rebuilder.inputs
