"""Records an FX graph with a signature: one of PyTorch's programs, or one of ours again."""

import functools
import importlib
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import fx
from torch.export.graph_signature import ExportGraphSignature, InputKind, OutputKind
from torch.utils._pytree import tree_leaves, tree_unflatten

from stator import _C
from stator._export import structure
from stator._export.dimensions import Dimension, Leaf, Origin, Symbol, bound
from stator._export.recording import Recording, Request, Weight, record
from stator._export.refusals import UNBOUNDED, refusal
from stator._export.to_fx import ON_SIZES
from stator._export.tracing import REWRITTEN, Session
from stator.exc import IncorrectUsage, UserError

if TYPE_CHECKING:
    from stator._export.program import ExportedProgram

_FRAME = re.compile(r'File "([^"]*)", line (\d+), in (\S+)')
_WEIGHT_KINDS = {
    InputKind.PARAMETER: "parameter",
    InputKind.BUFFER: "buffer",
    InputKind.CONSTANT_TENSOR: "constant",
}


def _with_autocast(*args: Any) -> Any:
    with torch.autocast(*args[:4]):
        return args[4](*args[5:])


# These would import TorchDynamo.
_STAND_INS: dict[str, Callable[..., Any]] = {
    "wrap_with_set_grad_enabled": lambda _, body, *args: body(*args),
    "wrap_with_autocast": _with_autocast,
}


def _source_of(node: fx.Node) -> tuple[str, int, str]:
    frames = [
        (file, int(line), name) for file, line, name in _FRAME.findall(node.stack_trace or "")
    ]
    outside = [frame for frame in frames if not frame[0].startswith(torch.__path__[0])]
    return (outside or frames or [("", 0, "")])[-1]


def _interpret(session: Session, module: fx.GraphModule, *args: Any) -> Any:
    """Gives each operator the line that its node came from."""
    values: dict[fx.Node, Any] = {}
    readers = {node: len(node.users) for node in module.graph.nodes}
    given, outer_source = iter(args), session.source
    for node in module.graph.nodes:
        operands, keywords = fx.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "output":
            session.source = outer_source
            return operands[0]
        if node.op == "placeholder":
            value = next(given)
        elif node.op == "get_attr":
            value = functools.reduce(getattr, node.target.split("."), module)
            if isinstance(value, fx.GraphModule):
                value = functools.partial(_interpret, session, value)
        elif node.op == "call_function":
            session.source = _source_of(node)
            target = _STAND_INS.get(getattr(node.target, "__name__", ""), node.target)
            value = target(*operands, **keywords)
        else:
            raise refusal("operator", f"An exported graph cannot hold `{node.format_node()}`.")
        values[node] = value
        for operand in node.all_input_nodes:
            readers[operand] -= 1
            if not readers[operand]:
                del values[operand]
    return ()


def _run_flat(
    session: Session,
    module: fx.GraphModule,
    signature: ExportGraphSignature,
    weights: Mapping[str, torch.Tensor],
    inputs: Sequence[Any],
) -> list[Any]:
    """Gives the user's outputs, and makes the writes that the signature lists."""
    given = iter(inputs)
    values = {
        spec.arg.name or str(i): next(given)
        if spec.kind is InputKind.USER_INPUT
        else weights[spec.target or ""]
        for i, spec in enumerate(signature.input_specs)
    }
    results = list(
        zip(signature.output_specs, _interpret(session, module, *values.values()), strict=True)
    )
    session.source = "", 0, ""
    if any(spec.kind is not OutputKind.USER_OUTPUT for spec, _ in results):
        # A result may be the old contents of what is about to be written.
        results = [
            (spec, each.clone() if torch.is_tensor(each) else each) for spec, each in results
        ]
    writes = [(spec, result) for spec, result in results if spec.kind is not OutputKind.USER_OUTPUT]
    outputs = [result for spec, result in results if spec.kind is OutputKind.USER_OUTPUT]
    for spec, result in writes:
        (values if spec.kind is OutputKind.USER_INPUT_MUTATION else weights)[
            spec.target or ""
        ].copy_(result)
    return outputs


# ---- PyTorch's programs ----


def load(path: str) -> torch.export.ExportedProgram:
    """A container's class is registered by the module that defines it, so that is imported."""
    with zipfile.ZipFile(path) as archive:
        models = [name for name in archive.namelist() if re.search(r"/models/[^/]+\.json$", name)]
        if not models:
            raise ValueError(f"{path}: it is an archive, but not one of torch.export.save")
        text = b"".join(archive.read(name) for name in models).decode().replace("\\", "")
    for name in set(re.findall(r'"type": "([\w.]+)\.\w+", "context"', text)) - {"builtins"}:
        importlib.import_module(name)
    with open(path, "rb") as file:  # given a path, PyTorch insists on its suffix
        return torch.export.load(file)


def _read_size(size: Any, ranges: Mapping[Any, Any], fallback: str) -> Dimension | None:
    if not isinstance(size, torch.SymInt) or size.node.expr.is_number:
        return None
    expression = size.node.expr
    root, *others = expression.free_symbols
    scale, offset = expression.coeff(root), expression.subs(root, 0)
    if others or not (scale.is_Integer and scale > 0) or expression != scale * root + offset:
        return Dimension(Symbol(fallback, Origin.AUTO, 0, UNBOUNDED))
    least, greatest = (ranges[root].lower, ranges[root].upper) if root in ranges else (0, None)
    # PyTorch writes a lower bound of 2 where it takes 0 and 1 too.
    symbol = Symbol(str(root), Origin.AUTO, int(least) if least > 2 else 0, bound(greatest))
    return Dimension(symbol, int(scale), int(offset))


def _example_size(size: Any, dimension: Dimension | None) -> int:
    if dimension is None:
        return int(size)
    hint = size.node.hint
    return (
        int(hint)
        if hint is not None
        else dimension.scale * max(dimension.symbol.least, 2) + dimension.offset
    )


def _read_input(path: structure.Path, node: fx.Node, spec: Any, example: Any, ranges: Any) -> Leaf:
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor | torch.SymInt):
        return Leaf(path, getattr(spec.arg, "value", value), {})
    sizes = list(value.shape) if isinstance(value, torch.Tensor) else [value]
    found = [_read_size(size, ranges, f"{node.name}_{axis}") for axis, size in enumerate(sizes)]
    if example is None:
        sizes = list(map(_example_size, sizes, found))
        example = (
            torch.zeros(sizes, dtype=value.dtype) if isinstance(value, torch.Tensor) else sizes[0]
        )
    return Leaf(path, example, {axis: each for axis, each in enumerate(found) if each})


def _merge_tied(program: torch.export.ExportedProgram) -> tuple[dict[str, Any], dict[int, Weight]]:
    stored = {**program.constants, **program.state_dict}
    tensors: dict[Any, torch.Tensor] = {}
    by_name, names = {}, dict[int, Weight]()
    for spec in program.graph_signature.input_specs:
        if spec.kind is InputKind.USER_INPUT:
            continue
        if spec.kind not in _WEIGHT_KINDS or spec.target is None:
            raise refusal("operator", f"The program has an input of the kind {spec.kind.name}.")
        tensor = stored[spec.target]
        place = tensor.data_ptr() or spec.target, tensor.dtype, tensor.shape, tensor.stride()
        by_name[spec.target] = tensor = tensors.setdefault(place, tensor)
        names.setdefault(id(tensor), Weight(_WEIGHT_KINDS[spec.kind], [])).names.append(spec.target)
    return by_name, names


def request_for(program: torch.export.ExportedProgram) -> Request:
    signature, call_spec = program.graph_signature, program.call_spec
    weights, weight_names = _merge_tied(program)
    args, kwargs = tree_unflatten(list(range(call_spec.in_spec.num_leaves)), call_spec.in_spec)
    known = getattr(program.module_call_graph[0].signature, "forward_arg_names", None) or []
    names = known[: len(args)] + [f"args_{i}" for i in range(len(known), len(args))]
    paths = [path for path, _ in structure.leaves_of(dict(zip(names, args, strict=True)) | kwargs)]
    placeholders = zip(
        program.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True
    )
    inputs = [each for each in placeholders if each[1].kind is InputKind.USER_INPUT]
    examples = tree_leaves(program.example_inputs)
    is_real = len(examples) == len(inputs) and not any(
        hasattr(each, "fake_mode") for each in examples
    )
    leaves = [
        _read_input(path, *inputs[i], examples[i] if is_real else None, program.range_constraints)
        for i, path in enumerate(paths)
    ]

    def call(session: Session, values: list[Any]) -> Any:
        outputs = session.call_model(
            _run_flat, session, program.graph_module, signature, weights, values
        )
        return tree_unflatten(outputs, call_spec.out_spec)

    def name_weight(tensor: torch.Tensor) -> Weight:
        return weight_names.get(id(tensor), Weight("constant", ["constant"]))

    return Request(call, leaves, names, name_weight, data_is_made_up=not is_real)


# ---- Our own ----


def _read_own_size(size: Any, symbols: Sequence[Mapping[str, Any]], fallback: str) -> Dimension:
    scale, offset = 1, 0
    while size[0] in ("+", "*") and isinstance(size[2], int):
        scale, offset = (
            (scale * size[2], offset) if size[0] == "*" else (scale, offset + scale * size[2])
        )
        size = size[1]
    if size[0] != "symbol":
        return Dimension(Symbol(fallback, Origin.AUTO, 0, UNBOUNDED))
    symbol = symbols[size[1]]
    least, greatest = symbol.get("min", 0), symbol.get("max", UNBOUNDED)
    return Dimension(Symbol(symbol["name"], Origin.DYNAMIC, least, greatest), scale, offset)


def _hint_of(size: Any) -> int:
    if not isinstance(size, tuple):
        return int(size)
    return int(size[2] if size[0] == "symbol" else ON_SIZES[size[0]](*map(_hint_of, size[1:])))


class _Spelled(str):
    """Stands for a constant input, of which a file keeps only the `repr`."""

    def __repr__(self) -> str:
        return str(self)


def _own_leaves(program: "ExportedProgram") -> list[Leaf]:
    signature, examples = program._recording.signature, program._recording.examples
    nodes = _C.describe_symbolically(program._recording.graph)[0]
    inputs = [(i, node[2][0]) for i, node in enumerate(nodes) if node[0] == "input"]
    types = (
        each
        for each, port in zip(inputs, signature["inputs"], strict=True)
        if port["kind"] == "user"
    )
    defined = {node[1][0][1]: node[1][1] for node in nodes if node[0] == "define_size"}
    leaves = []
    for i, (path, leaf) in enumerate(program._leaves.items()):
        if leaf["type"] == "constant":
            leaves.append(Leaf(path, _Spelled(leaf["repr"]), {}))
            continue
        position, (dtype, sizes) = next(types)
        if leaf["type"] == "int":
            sizes = [defined[position]]
        hints = list(map(_hint_of, sizes))
        made_up = hints[0] if leaf["type"] == "int" else torch.zeros(hints, dtype=dtype)
        dimensions = {
            axis: _read_own_size(size, signature["symbols"], structure.name_path((*path, axis)))
            for axis, size in enumerate(sizes)
            if isinstance(size, tuple)
        }
        leaves.append(Leaf(path, examples[i] if examples else made_up, dimensions))
    return leaves


def decompose(program: "ExportedProgram", table: Mapping[Any, Callable[..., Any]]) -> Recording:
    """An operator stays whole if PyTorch's decomposition of it would fix a size that varies."""
    decompositions: dict[Any, Any] = {}
    for key, function in table.items():
        is_packet = isinstance(key, torch._ops.OpOverloadPacket)
        overloads = (
            [getattr(key, name) for name in key.overloads()]
            if is_packet
            else [getattr(key, "_opoverload", key)]
        )
        if not callable(function) or not isinstance(overloads[0], torch._ops.OperatorBase):
            raise IncorrectUsage(
                f"The table maps operators of torch.ops to functions, not {key!r} to {function!r}."
            )
        decompositions |= dict.fromkeys(overloads, function)
    while True:
        try:
            return record(_request_again(program, decompositions))
        except UserError as error:
            operator = vars(error).pop(REWRITTEN, None)
            if operator is None or operator in decompositions:
                raise
            decompositions[operator] = None


def run_inside(session: Session, program: "ExportedProgram", inputs: Sequence[Any]) -> Any:
    """Records a program's operators as part of another."""
    weights, source = program.state_dict | program.constants, session.source
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        module, signature = program.graph_module, program.graph_signature
    outputs = _run_flat(session, module, signature, weights, inputs)
    session.source = source
    return program._build_result(outputs)


def _request_again(program: "ExportedProgram", decompositions: Mapping[Any, Any]) -> Request:
    weights = program.state_dict | program.constants
    ports = [each for each in program._recording.signature["inputs"] if each["kind"] != "user"]
    names = {
        id(weights[port["name"]]): Weight(port["kind"], [port["name"], *port.get("aliases", ())])
        for port in ports
    }

    def run(session: Session, values: list[Any]) -> Any:
        inputs = [
            each if isinstance(each, torch.Tensor) else torch.scalar_tensor(each, dtype=torch.int64)
            for each in values
            if not isinstance(each, _Spelled)
        ]
        return run_inside(session, program, inputs)

    return Request(
        lambda session, values: session.call_model(run, session, values),
        _own_leaves(program),
        program._python["positional"],
        lambda tensor: names.get(id(tensor), Weight("constant", ["constant"])),
        decompositions,
        data_is_made_up=program._recording.examples is None,
    )
