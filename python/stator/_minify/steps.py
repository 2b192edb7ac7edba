"""Describes any FX graph to the minifier, as a flat list of steps whose meaning stays here.

A step's results are the leaves of what its node returns, so `getitem` is no step. The bodies of
`cond` and `while_loop` lie in line before the step that owns them, and read outer values directly.
"""

import collections
import copy
import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

#: The indices that lead to one leaf of a node's result.
Path = tuple[Any, ...]

_MAX_RANK = 12
_SIZED_AS = {False: "int64", True: "float32"}


class Carry(NamedTuple):
    """A loop's variable, which outside its loop is the value that it starts from."""

    loop: "Step"
    position: int


@dataclasses.dataclass(frozen=True)
class Slot:
    """Stands in a step's arguments for a value or an integer that the minifier may change."""

    carries: tuple[Carry, ...] = ()  # innermost loop first


@dataclasses.dataclass(frozen=True)
class Attribute:
    """An attribute of the graph's module that is no tensor, such as the body of a `scan`."""

    name: str
    value: Any


@dataclasses.dataclass(eq=False)
class Step:
    node: fx.Node
    #: `(args, kwargs)`; of an owner, its predicate or its first carries, then its bodies' results.
    template: Any = ()
    attribute: Any = None
    paths: list[Path] = dataclasses.field(default_factory=list)
    owner: "Step | None" = None
    body: int = 0
    owns_bodies: bool = False
    #: It raises, or reads something that does, so it has no real value.
    is_broken: bool = False
    #: The layouts of its operands in the given graph.
    layouts: list[str] = dataclasses.field(default_factory=list)

    @property
    def is_loop(self) -> bool:
        return self.node.target is torch.ops.higher_order.while_loop

    def is_inside(self, other: "Step") -> bool:
        return self.owner is not None and (self.owner is other or self.owner.is_inside(other))

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        node: Any = self.node
        if node.op == "get_attr":
            return self.attribute
        if node.op == "call_method":
            return getattr(args[0], node.target)(*args[1:], **kwargs)
        return (self.attribute if node.op == "call_module" else node.target)(*args, **kwargs)


@dataclasses.dataclass(frozen=True)
class _Value:
    number: int
    real: Any
    is_broken: bool = False
    carries: tuple[Carry, ...] = ()


def is_dense_tensor(item: Any) -> bool:
    return (
        isinstance(item, torch.Tensor)
        and item.layout == torch.strided
        and not (item.is_nested or item.is_meta or item.is_quantized)
        and item.dim() <= _MAX_RANK
    )


def layout_of(tensor: torch.Tensor) -> str:
    """As a graph's text has it: `float32[2, 3]{3, 1}`."""
    strides = ", ".join(map(str, tensor.stride()))
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}{{{strides}}}"


def _has_tensor(item: Any) -> bool:
    if isinstance(item, tuple | list | dict):
        return any(map(_has_tensor, item.values() if isinstance(item, dict) else item))
    return isinstance(item, torch.Tensor)


def map_result(item: Any, function: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """Maps the leaves of a node's result. A container with no tensor in it is one leaf."""
    if isinstance(item, torch.Tensor) or not _has_tensor(item):
        return function(path, item)
    if isinstance(item, dict):
        return {key: map_result(part, function, (*path, key)) for key, part in item.items()}
    parts = [map_result(part, function, (*path, at)) for at, part in enumerate(item)]
    if names := getattr(item, "__match_args__", None):
        named: Any = collections.namedtuple("named", names)  # type: ignore[misc]
        return named(*parts)
    return parts if isinstance(item, list) else tuple(parts)


def leaves_of(item: Any) -> list[Any]:
    leaves: list[Any] = []
    fx.node.map_aggregate(item, leaves.append)
    return leaves


def _may(graph_module: fx.GraphModule, operator_may: Callable[[Any], bool]) -> bool:
    """Only an operator declares what it does. Any other call may do anything."""

    def node_may(node: fx.Node) -> bool:
        if isinstance(node.target, torch._ops.OpOverload):
            return operator_may(node.target)
        return node.op.startswith("call") and node.target is not operator.getitem

    return any(map(node_may, graph_module.graph.nodes))


def may_write(graph_module: fx.GraphModule) -> bool:
    # A batch norm's schema does not admit that training updates its statistics.
    return _may(graph_module, lambda op: op._schema.is_mutable or "batch_norm" in str(op))


def may_draw(graph_module: fx.GraphModule) -> bool:
    return _may(graph_module, lambda op: torch.Tag.nondeterministic_seeded in op.tags)


def returns_view(graph_module: fx.GraphModule) -> bool:
    """Whether it gives a sequence of tensors with a view among them, which no kernel computes."""
    results = graph_module.graph.output_node().args[0]
    if not isinstance(results, tuple | list):
        return False
    targets = [getattr(each, "target", None) for each in results]
    operators = [each for each in targets if isinstance(each, torch._ops.OpOverload)]
    gives_tensors = all(
        [str(result.type) for result in each._schema.returns] == ["Tensor"] for each in operators
    )
    return gives_tensors and None not in targets and any(each.is_view for each in operators)


def with_gradients(graph_module: fx.GraphModule, inputs: Sequence[Any]) -> list[Any]:
    """Each floating-point tensor requires grad, but for running statistics, which may not."""

    def is_statistic(node: fx.Node) -> bool:
        return any(
            "batch_norm" in str(user.target) and node in user.args[3:] for user in node.users
        )

    return [
        item.detach().requires_grad_(item.is_floating_point() and not is_statistic(node))
        if is_dense_tensor(item)
        else item
        for node, item in zip(graph_module.graph.find_nodes(op="placeholder"), inputs, strict=True)
    ]


def copied(item: Any) -> Any:
    """A tensor of the same strides in memory of its own; anything else as it is."""
    if not is_dense_tensor(item):
        return item
    return memory_of(item).clone().as_strided(item.shape, item.stride())


def copy_of_graph(graph_module: fx.GraphModule) -> fx.GraphModule:
    """For a backend, which may change the graph that it is given."""
    graph = fx.Graph()
    graph.output(graph.graph_copy(graph_module.graph, {}))
    return fx.GraphModule(graph_module, graph)


def memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """All from a tensor's first element to its last."""
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.detach().as_strided([reach + 1 if tensor.numel() else 0], [1])


class Steps:
    """Runs a graph once, to learn the shape of each result."""

    def __init__(self, graph_module: fx.GraphModule, inputs: Sequence[Any]) -> None:
        self.steps: list[Step] = []
        self.may_write = may_write(graph_module)
        self._lines: list[str] = []
        self._kinds: dict[object, int] = {}
        self._value_count = 0
        placeholders = graph_module.graph.find_nodes(op="placeholder")
        values = [
            self._add_input(node, item) for node, item in zip(placeholders, inputs, strict=True)
        ]
        result = self._add_graph(graph_module, values, None, 0)
        self.returns_bare_value = isinstance(result, _Value)
        outputs = [f"output %{leaf.number}" for leaf in leaves_of(result) if type(leaf) is _Value]
        #: The graph in the minifier's own format. Each step is a host node.
        self.text = "\n".join([*self._lines, *outputs, ""])

    def owners(self) -> tuple[int, ...]:
        places = {step: place for place, step in enumerate(self.steps)}
        return tuple(places[step.owner] if step.owner else -1 for step in self.steps)

    def _declare(self, real: Any, is_broken: bool = False) -> tuple[_Value, str]:
        """The minifier needs only a tensor's sizes, and whether its elements are floating."""
        value = _Value(self._value_count, real, is_broken)
        self._value_count += 1
        if not is_dense_tensor(real):
            return value, f"%{value.number}: int64[] number"
        dtype = "bool" if real.dtype == torch.bool else _SIZED_AS[real.is_floating_point()]
        return value, f"%{value.number}: {dtype}[{layout_of(real).partition('[')[2]}"

    def _add_input(self, node: fx.Node, item: Any) -> _Value:
        value, declaration = self._declare(copied(item) if self.may_write else item)
        self.steps.append(Step(node, paths=[()]))
        self._lines.append(f"{declaration} = input()")
        return value

    def _add_graph(self, module: Any, inputs: Sequence[Any], owner: Step | None, body: int) -> Any:
        nodes = list(module.graph.nodes)
        known = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        readers = {node: len(node.users) for node in nodes}
        for node in nodes:
            if node.op == "placeholder":
                continue
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), known.__getitem__)
            if node.op == "output":
                return args[0]
            known[node] = self._add_node(module, Step(node, owner=owner, body=body), args, kwargs)
            for operand in node.all_input_nodes:
                readers[operand] -= 1
                if not readers[operand]:
                    del known[operand]
        return ()

    def _add_node(self, module: fx.GraphModule, step: Step, args: Any, kwargs: Any) -> Any:
        node: Any = step.node
        if (
            node.target in (operator.getitem, getattr)
            and isinstance(args[0], tuple | list | dict)
            and isinstance(args[1], int | str | slice)
        ):
            return node.target(*args)
        if node.op in ("get_attr", "call_module"):
            step.attribute = operator.attrgetter(node.target)(module)
        if node.op == "get_attr" and not isinstance(step.attribute, torch.Tensor):
            return Attribute(node.target, step.attribute)
        if node.op == "call_module":
            step.attribute = copy.deepcopy(step.attribute)  # which may keep statistics
        operands = [leaf for leaf in leaves_of((args, kwargs)) if type(leaf) is _Value]
        step.layouts = [layout_of(each.real) for each in operands if is_dense_tensor(each.real)]
        arguments = self._add_bodies(step, args) or (args, kwargs)
        step.is_broken = any(operand.is_broken for operand in operands)
        result = None
        try:
            if not step.is_broken:
                result = step.call(*fx.node.map_aggregate((args, kwargs), _real))
        except Exception:
            step.is_broken = True
        return self._append(step, arguments, result)

    def _add_bodies(self, step: Step, args: Any) -> Any:
        """Returns the owner's arguments, or None to leave the node whole."""
        if step.node.target is torch.ops.higher_order.cond:
            head, bodies, inputs = args[0], args[1:3], list(args[3])
        elif step.is_loop and all(type(each) is _Value for each in args[2]):
            head, bodies = args[2], args[:2]
            inputs = [
                dataclasses.replace(first, carries=(Carry(step, position), *first.carries))
                for position, first in enumerate(head)
            ] + list(args[3])
        else:
            return None
        step_count, value_count = len(self.steps), self._value_count
        results = [self._add_graph(each.value, inputs, step, at) for at, each in enumerate(bodies)]
        # A body that the given inputs do not reach need not be able to run on them.
        if any(each.is_broken for each in self.steps[step_count:]):
            del self.steps[step_count:], self._lines[step_count:]
            self._value_count = value_count
            return None
        step.owns_bodies = True
        return head, *results

    def _append(self, step: Step, arguments: Any, result: Any) -> Any:
        texts, declarations = [], []

        def to_slot(leaf: Any) -> Any:
            if type(leaf) is _Value:
                texts.append(f"%{leaf.number}")
                return Slot(leaf.carries)
            if type(leaf) is int and abs(leaf) < 2**62:
                texts.append(str(leaf))
                return Slot()
            return leaf

        def to_value(path: Path, real: Any) -> _Value:
            is_shared = self.may_write and step.node.op == "get_attr"
            value, declaration = self._declare(copied(real) if is_shared else real, step.is_broken)
            step.paths.append(path)
            declarations.append(declaration)
            return value

        step.template = fx.node.map_aggregate(arguments, to_slot)
        values = map_result(result, to_value)
        self.steps.append(step)
        # The minifier only asks whether two steps are of one kind.
        target = type(step.attribute) if step.attribute is not None else step.node.target
        kind = self._kinds.setdefault(id(target) if callable(target) else target, len(self._kinds))
        self._lines.append(f'{", ".join(declarations)} = host "{kind}"({", ".join(texts)})')
        return values


def _real(leaf: Any) -> Any:
    if type(leaf) is _Value:
        return leaf.real
    return leaf.value if type(leaf) is Attribute else leaf


def filled(template: Any, arguments: Iterator[Any], read: Callable[[Any], Any]) -> Any:
    """Puts a candidate's arguments in a template. `read` is given each `Attribute`, and for each
    value its number and its slot."""

    def fill(leaf: Any) -> Any:
        if type(leaf) is not Slot:
            return read(leaf) if type(leaf) is Attribute else leaf
        argument = next(arguments)
        return read((argument[0], leaf)) if isinstance(argument, tuple) else argument

    return fx.node.map_aggregate(template, fill)
