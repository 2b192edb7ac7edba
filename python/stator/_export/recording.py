"""Runs a call under the tracer, and gives the graph a signature."""

import dataclasses
import itertools
import json
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import TreeSpec, tree_structure

from stator import _C, _frames, exc
from stator._export import dimensions, structure
from stator._export.control import as_tensor
from stator._export.dimensions import Leaf, Origin, Symbol
from stator._export.refusals import UNBOUNDED, refusal
from stator._export.tracing import Session

# Each set of doubted sizes costs one more recording.
_MOST_DOUBTED = 3


class Weight(NamedTuple):
    kind: str
    names: list[str]  # more than one if it is tied


@dataclasses.dataclass
class Request:
    """What to record. `call` takes the session and one value for each leaf."""

    call: Callable[[Session, list[Any]], Any]
    leaves: list[Leaf]
    positional_names: list[str]
    #: Finds a weight's names, once the call has ended.
    name_weight: Callable[[torch.Tensor], Weight]
    decompositions: Mapping[Any, Callable[..., Any]] | None = None
    data_is_made_up: bool = False


@dataclasses.dataclass
class Recording:
    """All that a program is made of. Only the first three are saved."""

    graph: str
    signature: dict[str, Any]
    weights: list[torch.Tensor]
    examples: list[Any] | None = None  # one for each of the signature's leaves
    result_spec: TreeSpec | None = None
    #: For each symbol at whose 0 or 1 the code might decide otherwise, the greater of those.
    doubts: Mapping[str, int] = dataclasses.field(default_factory=dict)
    #: By the name of each symbol: itself, or what it was found to equal.
    merged: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def parse(self, cache_root: bytes = b"") -> _C.Model:
        return _C.Model(self.graph, json.dumps(self.signature), cache_root)


def _add_input(session: Session, leaf: Leaf, symbols: Mapping[Any, Any]) -> Any:
    sizes = list(leaf.sizes())
    for axis, (symbol, scale, offset) in leaf.dimensions.items():
        sizes[axis] = symbols[symbol] * scale + offset
    if isinstance(leaf.value, torch.Tensor):
        if type(leaf.value) not in (torch.Tensor, torch.nn.Parameter) or not _is_plain(leaf.value):
            where = structure.spell_path(leaf.path)
            raise refusal("input", f"The input {where} is not a plain, dense tensor on the CPU.")
        return session.add_input(leaf.value.detach().clone(), sizes)
    if leaf.dimensions:
        if leaf.dimensions[0][1:] != (1, 0):
            raise refusal("dimension", "An int cannot be declared as a derived Dim.")
        session.bind_symbol(sizes[0], session.add_input(torch.tensor(leaf.value), ()))
        return sizes[0]
    if not isinstance(leaf.value, dimensions.CONSTANT):
        where, kind = structure.spell_path(leaf.path), type(leaf.value).__qualname__
        advice = "Pass dict() of it." if isinstance(leaf.value, Mapping) else ""
        raise refusal("input", f"The input {where} is a {kind}.", advice)
    return leaf.value


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and tensor.is_cpu and not tensor.is_nested


def _describe_leaf(leaf: Leaf) -> dict[str, Any]:
    if isinstance(leaf.value, torch.Tensor) or leaf.dimensions:
        kind = "tensor" if isinstance(leaf.value, torch.Tensor) else "int"
        return {"path": list(leaf.path), "type": kind}
    return {"path": list(leaf.path), "type": "constant", "repr": repr(leaf.value)}


def _describe_symbol(name: str, least: int, greatest: int) -> dict[str, Any]:
    bounds = {"min": least, "max": greatest}
    return {"name": name} | {key: each for key, each in bounds.items() if abs(each) < UNBOUNDED}


def _describe_inputs(request: Request, found: Sequence[Any], leaves: Any) -> list[dict[str, Any]]:
    given = (leaf["path"] for leaf in leaves if leaf["type"] != "constant")
    weights = [request.name_weight(tensor) for tensor in found if tensor is not None]
    user_names = structure.make_unique(map(structure.name_path, given))
    weight_names = structure.make_unique(weight.names[0] for weight in weights)
    return [{"name": name, "kind": "user"} for name in user_names] + [
        {"name": name, "kind": kind} | ({"aliases": names[1:]} if names[1:] else {})
        for name, (kind, names) in zip(weight_names, weights, strict=True)
    ]


def _span(tensor: torch.Tensor) -> range:
    steps = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    length = (steps + 1) * tensor.element_size() if tensor.numel() else 0
    return range(tensor.data_ptr(), tensor.data_ptr() + length)


def _check_overlaps(weights: Sequence[torch.Tensor], written: Sequence[torch.Tensor]) -> None:
    spans = {id(tensor): _span(tensor) for tensor in weights} if written else {}
    for tensor in written:
        own = spans.pop(id(tensor))
        if any(max(own.start, each.start) < min(own.stop, each.stop) for each in spans.values()):
            raise refusal("operator", "The model writes a tensor that shares memory with another.")


def _record(request: Request, leaves: list[Leaf], values: Mapping[Any, int]) -> Recording:
    """Large arithmetic is skipped, unless the data turns out to matter."""
    session = Session(request.decompositions)
    session.samples = {}
    try:
        recording = _record_in(session, request, leaves, values)
        given = {symbol.name for symbol in values}
        sized_by_data = any(each["name"] not in given for each in recording.signature["symbols"])
        if not (session.took_shortcut and sized_by_data):
            return recording
    except Exception as error:
        if not session.took_shortcut or isinstance(error, exc.AttributeMutationError):
            raise
    return _record_in(Session(request.decompositions), request, leaves, values)


def _record_in(
    session: Session, request: Request, leaves: list[Leaf], values: Mapping[Any, int]
) -> Recording:
    session.data_is_made_up = request.data_is_made_up
    outputs: list[tuple[structure.Path, Any]] = []
    with session.recording():
        symbols = {
            symbol: session.add_symbol(symbol.name, symbol.origin, value, *symbol[2:])
            for symbol, value in values.items()
        }
        result = request.call(session, [_add_input(session, leaf, symbols) for leaf in leaves])
        merged = {symbol.name: str(size) for symbol, size in symbols.items()}
        described = structure.describe_result(result, outputs)
        graph, found, ranges, written = session.finish(
            [as_tensor(session, each) for _, each in outputs]
        )
    described_leaves = [_describe_leaf(leaf) for leaf in leaves]
    inputs = _describe_inputs(request, found, described_leaves)
    names = structure.name_outputs([path for path, _ in outputs])
    signature = {
        "inputs": inputs,
        "outputs": [{"name": name} for name in names + [inputs[at]["name"] for at in written]],
        "symbols": [_describe_symbol(*each[:3]) for each in ranges],
        "python": {
            "positional": request.positional_names,
            "leaves": described_leaves,
            "result": described,
        },
    }
    weights = [tensor for tensor in found if tensor is not None]
    state = [found[at] for at in written if found[at] is not None]
    _check_overlaps(weights, state)
    # The program shares the model's weights, but what it writes is its own.
    owned = {id(tensor) for tensor in state}
    weights = [each.detach().clone() if id(each) in owned else each.detach() for each in weights]
    examples = [leaf.value for leaf in leaves]
    doubts = {name: trusted - 1 for name, least, _, trusted in ranges if trusted > max(least, 0)}
    return Recording(graph, signature, weights, examples, tree_structure(result), doubts, merged)


def _holds_at(
    request: Request, general: Recording, leaves: list[Leaf], values: Mapping[Symbol, int]
) -> bool:
    """Whether the call, recorded at these values, is what the general graph does there."""
    by_name = {symbol.name: value for symbol, value in values.items()}
    values = {each: by_name.get(general.merged[each.name], value) for each, value in values.items()}
    try:
        special = _record(request, dimensions.fix(leaves, values), {})
    except Exception:
        return False
    symbols = [by_name.get(symbol["name"]) for symbol in general.signature["symbols"]]
    for ours, theirs in zip(general.weights, special.weights, strict=False):
        if not ours.is_set_to(theirs) and not torch.equal(ours, theirs):
            return False
    return (
        general.signature["inputs"] == special.signature["inputs"]
        and general.signature["python"]["result"] == special.signature["python"]["result"]
        and general.parse().agrees_with(symbols, special.parse())
    )


def _record_for_all_sizes(request: Request, example: list[Leaf]) -> Recording:
    """A size that the code treats otherwise at 0 or 1 gets a range that begins above that."""
    values = dimensions.solve_symbols(example)
    leaves = dimensions.enlarge(example, values)
    recording = _record(request, leaves, values)
    corners = {
        each: recording.doubts[each.name] for each in values if each.name in recording.doubts
    }
    cleared: list[Symbol] = []
    for symbol in list(corners)[:_MOST_DOUBTED]:
        sets = (itertools.combinations(cleared, count) for count in range(len(cleared) + 1))
        trials = (
            {each: corners[each] for each in (symbol, *rest)} for rest in itertools.chain(*sets)
        )
        if all(_holds_at(request, recording, leaves, values | trial) for trial in trials):
            cleared.append(symbol)
    least = {symbol.name: corner + (symbol not in cleared) for symbol, corner in corners.items()}
    for described in recording.signature["symbols"]:
        if described["name"] in least:
            described["min"] = least[described["name"]]
    return recording


def _accepts(recording: Recording, leaves: Sequence[Leaf]) -> bool:
    varying = (leaf.value for leaf in leaves if leaf.dimensions or torch.is_tensor(leaf.value))
    return recording.parse().accepts(tuple(map(torch.as_tensor, varying)))


def record(request: Request) -> Recording:
    """An example with a dynamic size of 0 or 1 is enlarged, which the model may not bear."""
    values = dimensions.solve_symbols(request.leaves)
    small = {symbol: value for symbol, value in values.items() if value < 2 <= symbol.greatest}
    failure: Exception | None = None
    try:
        recording = _record_for_all_sizes(request, request.leaves)
        if not small or _accepts(recording, request.leaves):
            return recording
    except Exception as caught:
        if not small:
            raise
        failure = caught
    if any(symbol.origin is Origin.AUTO for symbol in small):
        leaves = dimensions.without_small_automatic(request.leaves)
        return record(dataclasses.replace(request, leaves=leaves))
    if isinstance(failure, exc.StatorError):
        raise failure
    # This raises if the example is at fault.
    _record(request, dimensions.fix(request.leaves, values), {})
    sizes = " and ".join(f"{symbol.name} = {value}" for symbol, value in small.items())
    outcome = f"fails at 2: {failure}" if failure else "does something else at greater sizes."
    advice = "Make that size static, or give a larger example and a Dim with min=2."
    error = refusal("pinned", f"The example has {sizes}, and the code {outcome}", advice)
    if failure:
        frames = traceback.extract_tb(failure.__traceback__)
        error.real_stack = _frames.summarize([(f.filename, f.lineno or 0, f.name) for f in frames])
    raise error from failure
