"""An exported program, and the module that runs it."""

import functools
import math
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch.export import ExportGraphSignature
from torch.utils._pytree import tree_unflatten

from stator._config import config, expanded
from stator._export import structure
from stator._export.recording import Recording
from stator._export.tracing import current_session


class Range(NamedTuple):
    """Both ends are included, and may be infinite."""

    lower: float
    upper: float


def _plain_structure(signature: Mapping[str, Any]) -> dict[str, Any]:
    """For a file that does not describe Python's side: tensors in order, and a tuple of them."""
    names = [each["name"] for each in signature["inputs"] if each["kind"] == "user"]
    outputs = [{"type": "tensor", "output": i} for i in range(len(signature["outputs"]))]
    return {
        "positional": names,
        "leaves": [{"path": [name], "type": "tensor"} for name in names],
        "result": {"type": "tuple", "items": outputs},
    }


class ExportedProgram:
    """One whole graph, with its weights and its signature. `print` shows all but the weights."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        signature = recording.signature
        self._model = recording.parse(os.fsencode(expanded(config.cache_dir)))
        self._weights = tuple(recording.weights)
        self._python = signature.get("python") or _plain_structure(signature)
        self._leaves = {tuple(leaf["path"]): leaf for leaf in self._python["leaves"]}

    def __str__(self) -> str:
        return str(self._model)

    def __reduce__(self) -> tuple[Any, ...]:
        saved = self._recording
        return ExportedProgram, (Recording(saved.graph, saved.signature, saved.weights),)

    def module(self) -> nn.Module:
        """A module that takes and returns what the model did, and checks its inputs."""
        return ProgramModule(self)

    def _read_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
        names = self._python["positional"]
        arguments = dict(zip(names, args, strict=False)) | kwargs
        if len(arguments) < len(args) + len(kwargs):
            raise TypeError(f"the program takes the arguments {', '.join(names)}, each once")
        given = dict(structure.leaves_of(arguments))
        if given.keys() != self._leaves.keys():
            wanted, found = (
                ", ".join(map(structure.spell_path, each)) for each in (self._leaves, given)
            )
            raise TypeError(
                f"the program takes {wanted or 'nothing'}, and was given {found or 'nothing'}"
            )
        tensors = []
        for path, leaf in self._leaves.items():
            value, kind = given[path], leaf["type"]
            if kind == "tensor" and isinstance(value, torch.Tensor):
                tensors.append(value.resolve_conj().resolve_neg())
            elif kind == "int" and type(value) is int:
                tensors.append(torch.tensor(value))
            elif kind != "constant" or repr(value) != leaf["repr"]:
                wanted = leaf.get("repr", f"a value of type {kind}")
                raise ValueError(
                    f"input `{structure.spell_path(path)}`: expected {wanted}, found {value!r}"
                )
        return tensors

    def _build_result(self, outputs: list[torch.Tensor]) -> Any:
        described, spec = self._python["result"], self._recording.result_spec
        if spec is not None:
            leaves = structure.result_leaves(described, outputs)
            if len(leaves) == spec.num_leaves:
                return tree_unflatten(leaves, spec)
        return structure.build_result(described, outputs)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inputs = tuple(self._read_arguments(args, kwargs))
        if session := torch.compiler.is_exporting() and current_session():
            from stator._export import foreign

            return foreign.run_inside(session, self, inputs)
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return self._build_result(self._model.run(inputs, self._weights))

    @property
    def state_dict(self) -> dict[str, torch.Tensor]:
        """The parameters and buffers that the graph uses, under each of their names."""
        return self._named_weights("parameter", "buffer")

    @property
    def constants(self) -> dict[str, torch.Tensor]:
        return self._named_weights("constant")

    def _named_weights(self, *kinds: str) -> dict[str, torch.Tensor]:
        ports = (each for each in self._recording.signature["inputs"] if each["kind"] != "user")
        return {
            name: tensor
            for port, tensor in zip(ports, self._weights, strict=True)
            for name in (port["name"], *port.get("aliases", ()))
            if port["kind"] in kinds
        }

    @property
    def range_constraints(self) -> dict[str, Range]:
        """By the name of each size that varies."""
        return {
            symbol["name"]: Range(symbol.get("min", -math.inf), symbol.get("max", math.inf))
            for symbol in self._recording.signature["symbols"]
        }

    @property
    def host_ops(self) -> list[str]:
        """The operators that only PyTorch can run, and that keep the program from running in C."""
        names = self._model.host_operators()
        return names.split(", ") if names else []

    @functools.cached_property
    def _as_fx(self) -> tuple[fx.GraphModule, ExportGraphSignature]:
        from stator._export.to_fx import convert

        return convert(self._recording.graph, self._recording.signature)

    @property
    def graph_module(self) -> fx.GraphModule:
        """The graph in FX. It takes and returns what `graph_signature` lists."""
        return self._as_fx[0]

    @property
    def graph(self) -> fx.Graph:
        return self.graph_module.graph

    @property
    def graph_signature(self) -> ExportGraphSignature:
        return self._as_fx[1]

    def run_decompositions(
        self, table: Mapping[Any, Callable[..., Any]] | None = None
    ) -> "ExportedProgram":
        """A program of Core ATen operators, as far as PyTorch can decompose them at every size.

        `table` maps an operator to a Python function that is recorded in its place.
        """
        from stator._export import foreign

        return ExportedProgram(foreign.decompose(self, table or {}))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.stator` file, atomically. Warns if the program still needs PyTorch."""
        self._model.save(os.fsencode(path), self._weights)
        if operators := self.host_ops:
            warnings.warn(
                f"{os.fspath(path)} needs PyTorch to run {', '.join(operators)}, so only "
                "stator.load can run it. run_decompositions can rewrite an operator.",
                stacklevel=2,
            )


class ProgramModule(nn.Module):
    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        self.program = program

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.program._run(args, kwargs)
