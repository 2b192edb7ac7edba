"""Compiles and runs one graph in a child process, and says how that failed."""

import contextlib
import dataclasses
import os
import pickle
import re
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import fx

from stator import _backends, _function, _stance
from stator._config import config
from stator._minify import child
from stator._minify.accuracy import Judge, seeded
from stator._minify.steps import (
    copied,
    copy_of_graph,
    leaves_of,
    may_write,
    returns_view,
    with_gradients,
)
from stator._settings import Settings
from stator.exc import BackendCompilerFailed, StatorError

Kind = Literal["compile", "run", "backward", "accuracy", "crash", "hang"]
Build = Callable[[fx.GraphModule, list[Any]], Callable[..., Any]]

# While shrinking a hang, a run is given this much longer than eager took.
_PATIENCE_SECONDS, _PATIENCE_FACTOR = 0.5, 20


@dataclasses.dataclass
class Failure:
    kind: Kind
    #: Two failures are the same if their kinds and their signatures are.
    signature: str
    description: str
    error: Exception | None = None
    #: The name of the node that seems to be at fault.
    suspect: str | None = None

    @classmethod
    def of(cls, kind: Kind, error: Exception) -> "Failure":
        """The signature leaves out numbers, since sizes and names change as a graph shrinks."""
        inner = error.inner_exception if isinstance(error, BackendCompilerFailed) else error
        if isinstance(inner, StatorError):
            text, place = inner.message, str(inner.stages[:1])
        else:
            frames = traceback.extract_tb(inner.__traceback__)[-1:]
            # The file of generated code is new each time.
            place = "".join(frame.name for frame in frames)
            text = str(inner)
        lines = text.strip().splitlines()
        gist = " ".join([*lines[:1], *(line for line in lines[1:] if "target:" in line)])
        gist = re.sub(r"\[[-\d, ]*\]|\([-\d, ]*\)|_?-?\d+(\.\d+)?(e[-+]?\d+)?|/\S+", "", gist)
        name = type(inner).__name__
        return cls(kind, f"{name} {place} {gist}", f"{name}: {text}", error)

    def is_same_as(self, other: "Failure | None") -> bool:
        return other is not None and (self.kind, self.signature) == (other.kind, other.signature)


def _copying_results(forward: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs: [each.clone() for each in forward(*inputs)]


def builder_for(settings: Settings) -> Build:
    """Our own compiler is reached as a repro reaches it, through a recording."""
    backend = _backends.look_up(settings.backend)

    def build(graph_module: fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        if backend is None:
            forward = graph_module.forward
            function = _copying_results(forward) if returns_view(graph_module) else forward
            fast = _function.create(function, plain)
            fast(*inputs)
            return fast
        return _backends.compile_with(backend, graph_module, inputs, settings.backend_keywords())

    plain = dataclasses.replace(settings, fullgraph=False, mode="default", recompile_limit=None)
    return build


@dataclasses.dataclass(frozen=True)
class Trial:
    settings: Settings
    #: The failure to look for, or None for any. A trial does only what could show it.
    wanted: Failure | None = None
    #: Compiles the graph itself, where the settings' backend would get a copy of it.
    build: Build | None = None

    def run(
        self, graph_module: fx.GraphModule, inputs: Sequence[Any], deadline: float | None = None
    ) -> Failure | None:
        """Changes nothing in this process. Raises as `child.call` does, so also if eager does."""
        answer = child.call(lambda: _portable(self._run_here(graph_module, inputs)), deadline)
        if not isinstance(answer, child.Ending):
            return answer  # type: ignore[no-any-return]
        if answer.has_hung:
            return Failure("hang", "", "compiling or running the graph does not end")
        text = f"compiling or running the graph ends the process with {answer.description}"
        return Failure("crash", answer.description, text)

    def _run_here(self, graph_module: fx.GraphModule, inputs: Sequence[Any]) -> Failure | None:
        _isolate_settings()
        child.allow(config.hang_seconds)
        writes = may_write(graph_module)

        def fresh() -> list[Any]:
            return list(map(copied, inputs)) if writes else list(inputs)

        kind = self.wanted and self.wanted.kind
        if kind == "backward":
            return self._differentiate(graph_module, inputs)
        start = time.monotonic()
        judge = None if kind == "compile" else Judge(graph_module, fresh)
        patience = _PATIENCE_SECONDS + _PATIENCE_FACTOR * (time.monotonic() - start)
        build = builder_for(self.settings)
        stage: Kind = "compile"
        try:
            compiled = (self.build or build)(copy_of_graph(graph_module), fresh())
            if judge is None:
                return None
            stage = "run"
            child.allow(
                min(patience, config.hang_seconds) if kind == "hang" else config.hang_seconds
            )
            outputs = seeded(compiled, fresh())
        except Exception as error:
            return Failure.of(stage, error)
        mismatch = judge.mismatch(outputs) if kind in (None, "accuracy") else None
        if not mismatch:
            return None
        failure = Failure("accuracy", "", mismatch)
        child.allow(config.hang_seconds)
        with contextlib.suppress(Exception):  # the mismatch stands, though unexplained
            if kind is None:
                difference = judge.locate(outputs, lambda exposed: build(exposed, fresh()))
                if difference is None:
                    return None
                failure.description += f"\n{difference.description}"
                failure.suspect = difference.node
        return failure

    def _differentiate(self, graph_module: fx.GraphModule, inputs: Sequence[Any]) -> Failure | None:
        leaves = with_gradients(graph_module, inputs)
        try:
            with torch.enable_grad():
                outputs = builder_for(self.settings)(graph_module, leaves)(*leaves)
                tensors = filter(torch.is_tensor, leaves_of(outputs))
                torch.autograd.backward([each.sum() for each in tensors if each.requires_grad])
        except Exception as error:
            return Failure.of("backward", error)
        return None


def _isolate_settings() -> None:
    """In a child, a failure is only to be raised."""
    vars(config).update(
        verify=False, suppress_errors=False, replay_record=False, trace=None, break_on=None
    )
    vars(config).update(error_on_recompile=False, debug_dir="")
    _stance.set_stance("default")
    torch.set_grad_enabled(False)
    # A pool of compilers takes longer to start than one small graph takes to compile.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    if inductor_config := sys.modules.get("torch._inductor.config"):
        inductor_config.compile_threads = 1  # type: ignore[attr-defined]


def _portable(failure: Failure | None) -> Failure | None:
    """An exception loses its traceback on the way to the parent, and may not survive it at all."""
    if failure and (error := failure.error):
        note = "".join(traceback.format_exception(error))
        try:
            failure.error = pickle.loads(pickle.dumps(error))
        except Exception:
            failure.error = RuntimeError(failure.description)
        if not isinstance(error, StatorError):
            failure.error.add_note(f"In the process that verified the graph:\n{note}")
    return failure
