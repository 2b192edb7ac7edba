"""Writes a graph and its inputs as `repro.py`: plain PyTorch, with one statement for each node.

`resume.py` reads that form back. A script names Stator only if Stator's own compiler is at fault.
"""

import ast
import builtins
import dataclasses
import keyword
import math
import operator
import os
import pathlib
import re
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from stator import _backends, _by_value
from stator._minify import tensor_file
from stator._minify.steps import (
    is_dense_tensor,
    may_draw,
    may_write,
    memory_of,
    returns_view,
    with_gradients,
)
from stator._settings import Settings

_RESERVED = {"aten", "backend", "backward", "forward", "inputs", "load"}
_RESERVED |= {"json", "pathlib", "sys", "torch"}

_RUN = """\
    # Fill in the check that fails.
    print(forward(*inputs))"""
_VERIFY = """\
    stator.config.verify = True
    stator.config.minify_seconds = 0
    stator.compile({function}{keywords})(*inputs)"""
_COPYING = "lambda *inputs: [view.clone() for view in forward(*inputs)]"
_BACKWARD = """\
def backward(outputs):
    torch.autograd.backward([each.sum() for each in outputs if each.requires_grad])"""
_DIFFERENTIATE = """\
    stator.config.minify_seconds = 0
    fast = stator.compile(forward{keywords})
    for _ in range(2):  # the call that records has eager's backward pass
        backward(fast(*inputs))"""


@dataclasses.dataclass(frozen=True)
class Check:
    """What a script does with its graph. Without settings it only runs it."""

    headline: str = "A graph that fails."
    settings: Settings | None = None
    compares: bool = False
    differentiates: bool = False


class _Script:
    def __init__(self, most_bytes: int) -> None:
        self.imports = {"torch"}
        self.paths: list[str] = []
        self.preamble: list[str] = []
        self.definitions: list[str] = []
        self.saved: dict[str, torch.Tensor] = {}
        self._bytes_left = most_bytes
        self._globals: dict[int, str] = {}
        self._taken = set(_RESERVED)

    def _note(self, line: str) -> None:
        if line not in self.preamble:
            self.preamble.append(line)

    def _new_global(self, item: object, stem: str) -> str:
        name = self._globals[id(item)] = f"{stem}{len(self._globals)}"
        self._taken.add(name)
        return name

    def imported(self, item: Any) -> str | None:
        """The dotted name of a function or a class, if another process can import it."""
        if not hasattr(item, "__qualname__") or not _by_value.is_importable(item):
            return None
        self._import(item.__module__)
        return f"{item.__module__}.{item.__qualname__}"

    def _import(self, module: str) -> None:
        self.imports.add(module)
        file = getattr(sys.modules.get(module.partition(".")[0]), "__file__", None)
        if file and not _by_value.is_installed_file(file):
            path = pathlib.Path(file).absolute()
            folder = str(path.parents[path.stem == "__init__"])
            self.paths += [folder] if folder not in self.paths else []

    def _missing(self, item: object, what: str) -> str:
        if id(item) not in self._globals:
            name = self._new_global(item, "missing")
            self.definitions.append(
                _comment(f"Fill in {what}, which cannot be imported.") + f"\n{name} = None"
            )
        return self._globals[id(item)]

    def _function(self, target: Any) -> str:
        if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return self._operator(target)
        if isinstance(target, torch._ops.HigherOrderOperator):
            return f"torch.ops.higher_order.{target.name()}"
        name = getattr(target, "__name__", repr(target))
        for module in (
            torch,
            torch.nn.functional,
            torch.linalg,
            torch.special,
            torch.fft,
            operator,
        ):
            if getattr(module, name, None) is target:
                self.imports.add(module.__name__.partition(".")[0])
                return f"{module.__name__}.{name}"
        if getattr(builtins, name, None) is target:
            return name
        return self.imported(target) or self._missing(target, f"the function {name}")

    def _operator(self, target: Any) -> str:
        namespace, name, *_ = str(target).split(".")
        if namespace == "aten":
            self._note("aten = torch.ops.aten")
            return str(target)
        definition = torch._library.custom_ops.OPDEFS.get(f"{namespace}::{name}")
        module = definition._init_fn.__module__ if definition else "__main__"
        if module != "__main__" and module in sys.modules:
            self._import(module)
        elif namespace != "prims":
            self._note(
                f"# Fill in the import or the definition of the operator {namespace}::{name}."
            )
        return f"torch.ops.{target}"

    def _module(self, module: Any) -> str:
        if id(module) in self._globals:
            return self._globals[id(module)]
        if isinstance(module, fx.GraphModule):
            name = self._new_global(module, "body")
            self.add_function(name, module)
            return name
        kind = type(module).__name__
        if getattr(torch.nn, kind, None) is not type(module) or not _is_plain_call(repr(module)):
            return self._missing(module, f"a {kind}")
        name = self._new_global(module, "layer")
        state = {
            key: self.tensor(f"{name}.{key}", item) for key, item in module.state_dict().items()
        }
        lines = [f"{name} = torch.nn.{module!r}.train({module.training})"]
        if state:
            items = "".join(f"    {key!r}: {text},\n" for key, text in state.items())
            lines.append(f"{name}.load_state_dict({{\n{items}}}, assign=True)")
        self.definitions.append("\n".join(lines))
        return name

    def _attribute(self, item: Any) -> str:
        if isinstance(item, torch.nn.Module):
            return self._module(item)
        if id(item) not in self._globals:
            name = self._new_global(item, "constant")
            self.definitions.append(f"{name} = {self.literal(item, {}, name)}")
        return self._globals[id(item)]

    def tensor(self, name: str, tensor: torch.Tensor) -> str:
        is_plain = tensor.stride() == torch.empty(tensor.shape, device="meta").stride()
        stored = tensor.detach() if is_plain else memory_of(tensor)
        sizes, dtype = list(stored.shape), stored.dtype
        keywords = "" if dtype == torch.float32 else f", dtype={dtype}"
        if maker := _uniform_maker(tensor):
            text = f"torch.{maker}({sizes}{keywords})"
        elif stored.is_floating_point() and stored.nbytes > self._bytes_left:
            self._note("# Random values stand for the tensors that were too large to save.")
            text = f"torch.randn({sizes}{keywords})"
        else:
            self.saved[name] = stored
            self._bytes_left -= stored.nbytes
            text = f"load({name!r}, {dtype}, {sizes})"
        if tensor.device.type != "cpu":
            text += f".to({str(tensor.device)!r})"
        if not is_plain:
            text += f".as_strided({list(tensor.shape)}, {list(tensor.stride())})"
        return f"{text}.requires_grad_()" if tensor.requires_grad else text

    def literal(self, item: Any, names: dict[fx.Node, str], name: str = "tensor") -> str:
        """`name` is what a tensor would be saved as."""

        def part(at: object, inner: Any) -> str:
            return self.literal(inner, names, f"{name}.{at}")

        if isinstance(item, fx.Node):
            return names[item]
        if is_dense_tensor(item):
            return self.tensor(name if name not in self.saved else f"{name}{len(self.saved)}", item)
        if isinstance(item, tuple | list):
            inner = ", ".join(part(*pair) for pair in enumerate(item))
            return f"[{inner}]" if isinstance(item, list) else f"({inner}{',' * (len(item) == 1)})"
        if isinstance(item, dict):
            return f"{{{', '.join(f'{key!r}: {part(key, each)}' for key, each in item.items())}}}"
        if isinstance(item, slice):
            return f"slice{self.literal((item.start, item.stop, item.step), names)}"
        if isinstance(item, float) and not math.isfinite(item):
            return f"float('{item}')"
        if isinstance(item, torch.device):
            return f"torch.{item!r}"
        plain = int | float | complex | str | torch.dtype | torch.layout | torch.memory_format
        if item is None or item is Ellipsis or isinstance(item, plain):
            return repr(item)
        return (
            self._function(item)
            if callable(item)
            else self._missing(item, f"a {type(item).__name__}")
        )

    def _expression(self, root: fx.GraphModule, node: fx.Node, names: dict[fx.Node, str]) -> str:
        args = [self.literal(item, names) for item in node.args]
        args += [f"{key}={self.literal(item, names)}" for key, item in node.kwargs.items()]
        if node.target is operator.getitem:
            return f"{args[0]}[{args[1]}]"
        if node.op == "call_method":
            return f"{args[0]}.{node.target}({', '.join(args[1:])})"
        if node.op == "call_module":
            return f"{self._module(root.get_submodule(str(node.target)))}({', '.join(args)})"
        return f"{self._function(node.target)}({', '.join(args)})"

    def add_function(self, name: str, graph_module: fx.GraphModule) -> None:
        placeholders = graph_module.graph.find_nodes(op="placeholder")
        names = {node: f"x{at}" for at, node in enumerate(placeholders)}
        lines = [f"def {name}({', '.join(names.values())}):"]
        used = set(names.values())
        for node in graph_module.graph.nodes:
            if node.op == "get_attr":
                names[node] = self._attribute(operator.attrgetter(node.target)(graph_module))
            elif node.op == "output":
                lines.append(f"    return {self.literal(node.args[0], names)}")
            elif node.op != "placeholder":
                expression = self._expression(graph_module, node, names)
                names[node] = self._local_name(node, used)
                lines.append(f"    {names[node]} = {expression}")
        self.definitions.append("\n".join(lines))

    def _local_name(self, node: fx.Node, used: set[str]) -> str:
        """After the operator, and numbered anew."""
        stem = str(getattr(node.target, "__name__", node.target)).partition(".")[0].strip("_")
        stem = stem if stem.isidentifier() and node.op != "call_module" else "result"
        name, count = stem, 0
        while name in used or name in self._taken or name in self.imports or _is_pythons(name):
            count += 1
            name = f"{stem}_{count if count < 8 else count + len(used)}"
        used.add(name)
        return name

    def main(self, graph_module: fx.GraphModule, check: Check) -> tuple[list[str], str]:
        """The assignments that say how to compile, and the body that does so."""
        settings = check.settings
        if settings is None:
            return [], _RUN
        given = settings.backend_keywords() | ({"dynamic": True} if settings.dynamic else {})
        lines = [f"keywords = {self.literal(given, {})}"] if given else []
        keywords = ", **keywords" if given else ""
        if settings.backend == _backends.NATIVE:
            self.imports.add("stator")
            if check.differentiates:
                self.definitions.append(_BACKWARD)
                return lines, _DIFFERENTIATE.format(keywords=keywords)
            function = _COPYING if returns_view(graph_module) else "forward"
            return lines, _VERIFY.format(function=function, keywords=keywords)
        lines.append(f"backend = {self._backend(settings.backend)}")
        call = f"torch.compile(forward, backend=backend{keywords})(*inputs)"
        if not check.compares:
            return lines, f"    {call}"
        seed = ["torch.manual_seed(0)"] if may_draw(graph_module) else []
        writes = may_write(graph_module)
        self.imports |= {"copy"} if writes else set()
        body = [
            *seed,
            f"expected = forward(*{'copy.deepcopy(inputs)' if writes else 'inputs'})",
            *seed,
            f"actual = {call}",
            "torch.testing.assert_close(actual, expected, equal_nan=True)",
        ]
        return lines, textwrap.indent("\n".join(body), "    ")

    def _backend(self, backend: Any) -> str:
        if isinstance(backend, str) and not _backends.is_registered(backend):
            return repr(backend)
        if name := self.imported(_backends.look_up(backend)):
            return name
        what = f"Fill in the backend {_backends.name_of(backend)}, which cannot be imported."
        self.definitions.append(
            f"def missing_backend(graph_module, example_inputs):\n"
            f"    raise NotImplementedError({what!r})"
        )
        return "missing_backend"


def _comment(text: str) -> str:
    """No text may end the comment, or read as a declaration of the file's encoding."""
    text = "".join(each if each.isprintable() else " " for each in text)
    text = re.sub("coding(?=[:=])", "coding ", text)
    return textwrap.fill(text, 98, initial_indent="# ", subsequent_indent="# ", max_lines=4)


def _is_plain_call(text: str) -> bool:
    """Whether a layer's `repr` is a call on literals, which most are."""
    try:
        call: Any = ast.parse(text, mode="eval").body
        for argument in [*call.args, *(each.value for each in call.keywords)]:
            ast.literal_eval(argument)
    except (SyntaxError, ValueError, AttributeError):
        return False
    return True


def _is_pythons(name: str) -> bool:
    return keyword.iskeyword(name) or name in ("float", "getattr", "slice", "operator")


def _uniform_maker(tensor: torch.Tensor) -> str | None:
    if not tensor.numel():
        return "zeros"
    first = tensor.detach()[(0,) * tensor.dim()].item()
    if first not in (0, 1) or not (tensor == first).all():
        return None
    has_negative_zero = first == 0 and tensor.is_floating_point() and tensor.float().signbit().any()
    return None if has_negative_zero else "ones" if first else "zeros"


def _head(script: _Script, headline: str) -> str:
    standard = sorted(
        name for name in script.imports if name.partition(".")[0] in sys.stdlib_module_names
    )
    others = sorted(script.imports - set(standard), key=lambda name: (name != "torch", name))
    groups = [
        _comment(headline),
        "\n".join(f"import {name}" for name in standard),
        "\n".join(f"sys.path.append({path!r})" for path in script.paths),
        "\n".join(f"import {name}" for name in others),
        "\n".join(script.preamble),
    ]
    return "\n\n".join(group for group in groups if group)


def write_script(
    folder: pathlib.Path,
    graph_module: fx.GraphModule,
    inputs: Sequence[Any],
    check: Check,
    most_bytes: int,
) -> pathlib.Path:
    """Replaces the folder's repro in one step, so that a kill leaves the old one or the new one.

    Floating-point tensors past `most_bytes` are not saved.
    """
    script = _Script(most_bytes)
    script.add_function("forward", graph_module)
    inputs = with_gradients(graph_module, inputs) if check.differentiates else inputs
    items = "".join(
        f"    {script.literal(item, {}, f'x{at}')},\n" for at, item in enumerate(inputs)
    )
    assignments, body = script.main(graph_module, check)
    folder.mkdir(parents=True, exist_ok=True)
    stale = list(folder.glob("repro-????????.safetensors"))
    if script.saved:
        data = folder / f"repro-{os.urandom(4).hex()}.safetensors"
        tensor_file.write(data, script.saved)
        script.imports |= {"json", "pathlib"}
        script.definitions.insert(0, tensor_file.READER.format(file_name=data.name))
    script.imports |= {"sys"} if script.paths else set()
    ending = "\n".join(
        [f"inputs = [\n{items}]", *assignments, "", 'if __name__ == "__main__":', body]
    )
    parts = [_head(script, check.headline), *script.definitions, ending]
    partial = folder / "repro.py.partial"
    partial.write_text("\n\n\n".join(parts) + "\n", encoding="utf-8", errors="replace")
    path = partial.replace(folder / "repro.py")
    for file in stale:
        file.unlink()
    return path
