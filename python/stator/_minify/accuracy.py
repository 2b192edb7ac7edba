"""Tells a compiler's wrong result from its different rounding.

Eager rounds too, so the judge is the same graph in float64: a result is wrong if it is much
further from that than eager's is.
"""

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from stator._minify.steps import copied, is_dense_tensor, layout_of, leaves_of

# How many times eager's own error a result may have.
_NOISE_FACTOR = 8
# Differences below this, relative to an element plus its tensor's typical one, are never wrong.
_TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
_SAMPLE_SIZE = 4096
_SEED = 0


class Difference(NamedTuple):
    description: str
    #: The name of the first node that differs, if that is known.
    node: str | None = None


def seeded(function: Callable[..., Any], inputs: Sequence[Any]) -> list[Any]:
    """The leaves of a call's result. Every side of a comparison draws the same random numbers."""
    torch.default_generator.manual_seed(_SEED)
    return leaves_of(function(*inputs))


def _widened(item: Any) -> Any:
    if isinstance(item, torch.dtype):
        return torch.float64 if item.is_floating_point else item
    if not is_dense_tensor(item) or not item.is_floating_point():
        return item
    wide = torch.empty_strided(item.shape, item.stride(), dtype=torch.float64)
    return wide.copy_(item) if 0 not in item.stride() else item.double()


def _call_widened(call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """None where the float64 form would not draw what the given one does, or does not exist."""
    state = torch.get_rng_state()
    result = None
    with contextlib.suppress(Exception):
        wide: Any = fx.node.map_aggregate((args, kwargs), _widened)
        result = call(*wide)
    is_random = not torch.equal(state, torch.get_rng_state())
    torch.set_rng_state(state)
    return None if is_random else result


class _Wide(fx.Interpreter):
    """Runs a graph in float64, but for the nodes that cannot be. Those keep eager's results."""

    def run_node(self, n: fx.Node) -> Any:
        if not n.op.startswith("call"):
            return super().run_node(n)
        call = getattr(self, n.op)
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        result = _call_widened(lambda *wide: call(n.target, *wide), args, kwargs)
        return call(n.target, args, kwargs) if result is None else result


def _typical(tensor: torch.Tensor) -> float:
    """Unlike a mean, the median is deaf to the huge numbers of a mask."""
    elements = tensor.detach().flatten()
    sizes = elements[:: elements.numel() // _SAMPLE_SIZE | 1].abs().double()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return sizes.median().item() if sizes.numel() else 0.0


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _apart(left: torch.Tensor, right: torch.Tensor, tolerance: float, slack: float) -> torch.Tensor:
    atol = tolerance * _typical(right) + slack
    return ~torch.isclose(left.double(), right.double(), tolerance, atol, equal_nan=True)


def describe_mismatch(
    actual: Any, eager: Any, exact: Callable[[], Any], slack: float = 0.0
) -> str | None:
    """`exact` is called only if it is needed, and may give None. `slack` is an error to allow."""
    if not is_dense_tensor(eager):
        is_number = isinstance(eager, int | float) and eager == eager
        return f"{actual} where eager has {eager}" if is_number and actual != eager else None
    if not is_dense_tensor(actual) or (actual.dtype, actual.shape) != (eager.dtype, eager.shape):
        given = layout_of(actual) if is_dense_tensor(actual) else type(actual).__name__
        return f"{given} where eager has {layout_of(eager)}"
    actual, eager = _real(actual), _real(eager)
    if torch.equal(actual, eager):
        return None
    is_floating = eager.is_floating_point()
    tolerance = _TOLERANCES.get(eager.dtype, 0.25)
    wrong = _apart(actual, eager, tolerance, slack) if is_floating else actual != eager
    truth = exact() if wrong.any() else None
    if isinstance(truth, torch.Tensor) and (truth := _real(truth)).shape == eager.shape:
        if is_floating:
            errors = (eager - truth).abs() - torch.finfo(eager.dtype).eps * truth.abs()
            noise = errors.nan_to_num(0, 0, 0).clamp_min(0).max().item()
            wrong &= _apart(actual, truth, tolerance, slack + _NOISE_FACTOR * noise)
        else:
            wrong &= actual != truth
    if not wrong.any():
        return None
    index = tuple(wrong.nonzero()[0].tolist())
    form = "" if not is_floating else ".12g" if eager.dtype == torch.float64 else ".6g"
    return (
        f"{int(wrong.sum())} of {wrong.numel()} elements differ; at {list(index)} it has "
        f"{actual[index].item():{form}} where eager has {eager[index].item():{form}}"
    )


def _is_uninitialised(node: fx.Node) -> bool:
    return "empty" in str(node.target) or "resize" in str(node.target)


def undefined_values(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that may depend on memory which nothing has written."""
    found: set[fx.Node] = set()
    for node in graph.nodes:
        read = (
            node.args[1:2] if node.target is torch.ops.aten.copy.default else node.all_input_nodes
        )
        if _is_uninitialised(node) or found.intersection(read):
            found.add(node)
    return found


class Judge:
    """Holds eager's results for one graph and its inputs."""

    def __init__(self, graph_module: fx.GraphModule, inputs: Callable[[], Sequence[Any]]) -> None:
        """`inputs` gives them afresh for each run."""
        self._graph_module, self._inputs = graph_module, inputs
        self._survey = _Survey(graph_module)
        self._eager = seeded(self._survey.run, inputs())
        self._exact: list[Any] | None = None

    def _exact_output(self, position: int) -> Any:
        if self._exact is None:
            self._exact = [None] * len(self._eager)
            with contextlib.suppress(Exception):
                self._exact = seeded(_Wide(self._graph_module).run, self._inputs())
        return self._exact[position]

    def mismatch_at(self, position: int, actual: Any) -> str | None:
        eager = self._eager[position]
        return describe_mismatch(actual, eager, lambda: self._exact_output(position))

    def mismatch(self, outputs: Sequence[Any]) -> str | None:
        if len(outputs) != len(self._eager):
            return f"its outputs: there are {len(outputs)} where eager has {len(self._eager)}"
        for at, actual in enumerate(outputs):
            if text := self.mismatch_at(at, actual):
                return f"output {at}: {text}"
        return None

    def locate(
        self, outputs: Sequence[Any], build: Callable[[fx.GraphModule], Callable[..., Any]]
    ) -> Difference | None:
        """Explains a mismatch, or returns None if rounding does.

        The graph is compiled again with every value as an output, and each operator is checked on
        its own compiled operands. If all hold, and the outputs come out as before, then a
        comparison, a sort or a chaotic stretch has magnified their rounding.
        """
        nodes = self._survey.tensors
        exposed = _exposing(self._graph_module, nodes)
        results = iter(seeded(build(exposed), self._inputs()))
        again = [next(results) for _ in self._eager]
        checker = _Checker(self._graph_module, dict(zip(nodes, results, strict=True)))
        seeded(checker.run, self._inputs())
        if checker.difference:
            return checker.difference
        if not outputs:
            return None  # a side exit, on a test that rounding has turned
        final = leaves_of(self._graph_module.graph.output_node().args)
        undefined = undefined_values(self._graph_module.graph)
        for at, (first, second, node) in enumerate(zip(outputs, again, final, strict=True)):
            if node not in undefined and describe_mismatch(first, second, lambda: None):
                return Difference(f"output {at} is wrong only while its operators are fused")
        return None


class _Survey(fx.Interpreter):
    """Finds the calls that give one tensor."""

    def __init__(self, graph_module: fx.GraphModule) -> None:
        super().__init__(graph_module)
        self.tensors: list[fx.Node] = []

    def run_node(self, n: fx.Node) -> Any:
        result = super().run_node(n)
        if n.op.startswith("call") and is_dense_tensor(result):
            self.tensors.append(n)
        return result


def _exposing(graph_module: fx.GraphModule, nodes: list[fx.Node]) -> fx.GraphModule:
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    outputs = leaves_of(graph.graph_copy(graph_module.graph, copies))
    for check in graph.find_nodes(op="call_function", target=torch.ops.aten._assert_async.msg):
        graph.erase_node(check)
    # A view that is an output would be made by PyTorch, and not be computed at all.
    values = [graph.call_function(torch.ops.aten.clone.default, (copies[node],)) for node in nodes]
    graph.output((*outputs, *values))
    return fx.GraphModule(graph_module, graph)


class _Checker(fx.Interpreter):
    """Runs each operator on the compiled values of its operands, and compares its result."""

    def __init__(self, graph_module: fx.GraphModule, compiled: dict[fx.Node, Any]) -> None:
        super().__init__(graph_module)
        self._compiled = compiled
        # Of each call, its operands: the parts of a tuple are checked as they are taken out.
        self._calls: dict[fx.Node, Any] = {}
        self.difference: Difference | None = None

    def run_node(self, n: fx.Node) -> Any:
        if self.difference or n.target is torch.ops.aten._assert_async.msg:
            return None
        self._calls[n] = self.fetch_args_kwargs_from_env(n)
        eager = super().run_node(n)
        if n not in self._compiled:
            return eager
        actual = self._compiled[n]
        if not (_is_uninitialised(n) or _is_written(n)):
            self._compare(n, actual, eager)
        # Views count on eager's strides.
        is_alike = is_dense_tensor(actual) and layout_of(actual) == layout_of(eager)
        return actual if is_alike or self.difference else _like(eager, actual)

    def _compare(self, node: fx.Node, actual: Any, eager: torch.Tensor) -> None:
        call: Any = node.args[0] if node.target is operator.getitem else node
        if not isinstance(call, fx.Node) or call in self._compiled or call.op == "placeholder":
            call = node
        args, kwargs = self._calls[call]

        def exact() -> Any:
            method = getattr(self, call.op)
            result = _call_widened(lambda *wide: method(call.target, *wide), args, kwargs)
            return result if result is None or call is node else result[node.args[1]]

        operands = [each for each in leaves_of((args, kwargs)) if is_dense_tensor(each)]
        text = describe_mismatch(actual, eager, exact)
        text = text and describe_mismatch(actual, eager, exact, _cancellation(operands, eager))
        if text:
            has_bodies = isinstance(call.target, torch._ops.HigherOrderOperator)
            lines = [f"The first operator that differs is {_name_of(call)}: {text}"]
            lines += [f"  args[{at}]: {layout_of(each)}" for at, each in enumerate(operands)]
            self.difference = Difference("\n".join(lines), None if has_bodies else call.name)


def _name_of(node: fx.Node) -> str:
    is_operator = isinstance(node.target, str | torch._ops.OpOverload)
    return str(node.target if is_operator else getattr(node.target, "__name__", node.target))


def _is_written(node: fx.Node) -> bool:
    """Whether a later call may write to the value, so that its compiled form is the written one."""
    schemas = (getattr(user.target, "_schema", None) for user in node.users)
    return any(schema is not None and schema.is_mutable for schema in schemas)


def _like(eager: torch.Tensor, actual: torch.Tensor) -> torch.Tensor:
    with contextlib.suppress(RuntimeError):  # elements that overlap cannot be written
        return copied(eager).copy_(actual)  # type: ignore[no-any-return]
    return eager


def _cancellation(operands: list[torch.Tensor], result: torch.Tensor) -> float:
    """The error of a sum that nearly cancels, which eager may be spared by luck."""
    floats = [each for each in operands if each.is_floating_point()]
    if not floats or not result.is_floating_point():
        return 0.0
    terms = max(each.numel() for each in floats) / max(result.numel(), 1)
    scale = min(map(_typical, floats))
    return torch.finfo(result.dtype).eps * scale * math.sqrt(terms) if terms > 1 else 0.0
