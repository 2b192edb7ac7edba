"""`export`, `load` and `from_exported`."""

import json
import os
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only, tree_structure, tree_unflatten

from stator import _C
from stator._export import structure
from stator._export.dimensions import read_leaves
from stator._export.program import ExportedProgram
from stator._export.recording import Recording, Request, Weight, record
from stator._export.refusals import refusal
from stator._export.state import State
from stator._export.tracing import Session
from stator.exc import IncorrectUsage


def _weights_of(model: Any) -> dict[int, Weight]:
    owner = getattr(model, "__self__", model)
    weights: dict[int, Weight] = {}
    if isinstance(owner, nn.Module):
        if any(isinstance(each, torch.jit.ScriptModule) for each in owner.modules()):
            raise refusal("script", "The model is, or holds, a TorchScript module.")
        for kind, named in ("parameter", owner.named_parameters), ("buffer", owner.named_buffers):
            for name, tensor in named(remove_duplicate=False):
                weights.setdefault(id(tensor), Weight(kind, [])).names.append(name)
    return weights


def _write_assigned_buffers(state: State, weights: Mapping[int, Weight], result: Any) -> Any:
    """`self.total = self.total + x` is recorded as a write to the buffer. Gives the result."""
    assigned = []
    for holder in state.changes():
        for key, before in holder.before.items() if isinstance(holder.before, dict) else ():
            weight, after = weights.get(id(before)), holder.live.get(key)
            if after is before or not isinstance(after, torch.Tensor) or not weight:
                continue
            if weight.kind != "buffer" or after.dtype != before.dtype:
                continue
            if after.shape == before.shape:
                assigned.append((before, after.clone()))
                holder.live[key] = before
    if assigned:
        # The model may return what a buffer held before, which an assignment leaves as it was.
        result = tree_map_only(torch.Tensor, torch.clone, result)
    for buffer, value in assigned:
        buffer.copy_(value)
    return result


def export(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    strict: bool = False,
) -> ExportedProgram:
    """Records one call of a module or a function as a whole graph.

    `dynamic_shapes` says with `torch.export.Dim` which sizes may vary, as it does for PyTorch.
    With `strict`, a change to Python's state is an error rather than left out of the program.
    """
    if not callable(model) or not isinstance(args, tuple | list):
        raise IncorrectUsage("export takes a module or a function, and a tuple of its arguments.")
    kwargs = dict(kwargs or {})
    if hasattr(dynamic_shapes, "dynamic_shapes"):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(model, args, kwargs)
    names = structure.positional_names(getattr(model, "forward", model), len(args))
    arguments = dict(zip(names, args, strict=False)) | kwargs
    if len(arguments) < len(args) + len(kwargs):
        raise IncorrectUsage("An argument is given both by position and by name.")
    spec, weights = tree_structure(arguments), _weights_of(model)
    tensor_names: dict[int, str] = {}

    def call(session: Session, leaves: list[Any]) -> Any:
        given = tree_unflatten(leaves, spec)
        state = State({"self": model} | given)
        tensor_names.update(state.tensor_names)
        try:
            positional = [given.pop(name) for name in names[: len(args)]]
            result = session.call_model(model, *positional, **given)
            result = session.call_model(_write_assigned_buffers, state, weights, result)
            for holder in state.changes() if strict else ():
                raise session.refusal("effect", f"The model changes {holder.describe_change()}.")
        finally:
            state.remove_traced()
        return result

    def name_weight(tensor: torch.Tensor) -> Weight:
        name = tensor_names.get(id(tensor), "constant").removeprefix("self.")
        kind = "parameter" if isinstance(tensor, nn.Parameter) else "constant"
        return weights.get(id(tensor), Weight(kind, [name]))

    leaves = list(read_leaves(arguments, _flatten_variadic(dynamic_shapes, list(arguments))))
    return ExportedProgram(record(Request(call, leaves, names, name_weight)))


def _flatten_variadic(shapes: Any, names: list[str]) -> Any:
    """PyTorch has one entry for all of `*args`, and one for all of `**kwargs`."""
    if isinstance(shapes, Mapping):
        flat: dict[str, Any] = {}
        for key, spec in shapes.items():
            if key not in names and f"{key}_0" in names and isinstance(spec, list | tuple):
                flat |= {f"{key}_{i}": each for i, each in enumerate(spec)}
            elif key not in names and isinstance(spec, Mapping) and set(spec) <= set(names):
                flat |= spec
            else:
                flat[key] = spec
        return flat
    if isinstance(shapes, list | tuple) and shapes and isinstance(shapes[-1], list | tuple):
        first = len(shapes) - 1
        is_variadic = first < len(names) and names[first].endswith("_0")
        if is_variadic and first + len(shapes[-1]) == len(names) > len(shapes):
            return [*shapes[:-1], *shapes[-1]]
    return shapes


def from_exported(program: torch.export.ExportedProgram) -> ExportedProgram:
    """Converts what `torch.export.export` gives."""
    from stator._export import foreign

    if not isinstance(program, torch.export.ExportedProgram):
        raise IncorrectUsage(f"Expected a torch.export.ExportedProgram, not {type(program)}.")
    return ExportedProgram(record(foreign.request_for(program)))


def _map_weights(path: str, places: list[Any]) -> list[torch.Tensor]:
    storage: Any = torch.UntypedStorage.from_file(path, False, os.path.getsize(path))
    whole = torch.empty(0, dtype=torch.uint8).set_(storage)
    weights = []
    for (sizes, _, dtype), offset in places:
        piece = whole[offset : offset + torch.Size(sizes).numel() * dtype.itemsize]
        weights.append(
            (piece.clone() if offset % dtype.itemsize else piece).view(dtype).view(sizes)
        )
    return weights


def load(path: str | os.PathLike[str]) -> ExportedProgram:
    """Reads a `.stator` file, or a `.pt2` file of `torch.export.save`.

    The first runs no code from the file. The second is read by PyTorch, and must be trusted.
    """
    path = os.fspath(path)
    with open(path, "rb") as file:
        is_archive = file.read(4) == b"PK\3\4"
        if is_archive and not zipfile.is_zipfile(file):
            raise ValueError(f"{path}: it is truncated, or is no archive of torch.export.save")
    if is_archive:
        from stator._export import foreign

        return from_exported(foreign.load(path))
    graph, signature, places = _C.read_model(os.fsencode(path))
    return ExportedProgram(Recording(graph, json.loads(signature), _map_weights(path, places)))
