"""What `compile` does about one captured graph: verifies it, and shrinks it if it fails."""

import contextlib
import dataclasses
import pathlib
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from stator import _C, _backends, _debug_dir, _failures, _frames, _fx, _logs
from stator._config import config
from stator._failures import Evidence
from stator._minify import captured
from stator._minify.oracle import Minified, Oracle, unobserved
from stator._minify.script import Check, write_script
from stator._minify.steps import copied, copy_of_graph
from stator._minify.trial import Failure, Trial, builder_for
from stator._settings import Settings
from stator.exc import AccuracyError, BackendCompilerFailed, InternalError, StatorError

# A search that ends sooner than this is not worth a word on a terminal.
_SILENT_SECONDS = 2
_SUPPRESSED_BYTES = 1 << 24


def verify(evidence: Evidence, session: Any) -> None:
    """Raises if the graph, once compiled, does not do what eager does."""
    text, inputs = evidence
    settings = _as_for(text, session.settings)

    def build_exactly(*_: Any) -> Callable[..., Any]:
        run = _C.compile_graph(text, session)
        arguments = [copied(item) if at in written else item for at, item in enumerate(inputs)]
        return lambda *_: run(*arguments) or ()

    is_native = settings.backend == _backends.NATIVE
    trial = Trial(settings, build=build_exactly if is_native else None)
    try:
        written = {into for _, into in _C.describe_graph(text)[1]}
        graph_module = captured.to_fx(text)
        failure = trial.run(graph_module, _fx.as_tensors(inputs))
    except (OSError, ValueError) as problem:
        _logs.warn_once("verify", f"Cannot verify a graph of {session.origin}: {problem}")
        return
    # The compilation that follows raises its own error, with its traceback.
    if failure and failure.kind != "compile":
        error = _error_for(failure, _backends.name_of(settings.backend))
        for node in graph_module.graph.nodes:
            if node.name == failure.suspect:
                _point_at(error, node)
        vars(error)[_failures.FINDING] = failure
        raise error


def _as_for(text: str, settings: Settings) -> Settings:
    """A graph has symbols only after its sizes have changed, but a repro makes one call."""
    return dataclasses.replace(settings, dynamic=text.startswith("symbol") or None)


def _error_for(failure: Failure, backend_name: str) -> StatorError:
    if failure.kind == "accuracy":
        return AccuracyError(
            f"backend={backend_name!r} differs from eager in {failure.description}"
        )
    if failure.error:
        return _failures.from_run(failure.error, backend_name)
    if backend_name == _backends.NATIVE:
        return InternalError(f"in verification: {failure.description}")
    kind = TimeoutError if failure.kind == "hang" else ChildProcessError
    return BackendCompilerFailed(backend_name, kind(failure.description))


def _point_at(error: StatorError, node: fx.Node) -> None:
    if source := node.meta.get("source"):
        error.real_stack = _frames.summarize([source]) or error.real_stack


def _suspect_in(graph_module: fx.GraphModule, failure: Failure) -> str | None:
    """The node that the failure names, or whose operator it names."""
    bodies = (each for each in graph_module.modules() if isinstance(each, fx.GraphModule))
    calls = (node for body in bodies for node in body.graph.nodes if node.op == "call_function")
    named = (node.name for node in calls if str(node.target) in failure.description)
    return failure.suspect or next(named, None)


def _headline(failure: Failure, settings: Settings) -> str:
    """Says only what stays true of a smaller graph."""
    backend = f"backend={_backends.name_of(settings.backend)!r}"
    if failure.kind == "accuracy":
        return f"With {backend} the result differs from eager's by more than rounding."
    return f"With {backend}: {failure.description.splitlines()[0]}"


def _check_for(failure: Failure, settings: Settings) -> Check:
    headline, kind = _headline(failure, settings), failure.kind
    return Check(headline, settings, compares=kind == "accuracy", differentiates=kind == "backward")


def shrink(
    result: Minified,
    failure: Failure,
    settings: Settings,
    *,
    seconds: float | None,
    out_dir: pathlib.Path | None,
    show: Callable[[str], None],
) -> None:
    """Shrinks `result` for as long as the settings' backend fails on it in this way."""
    deadline = None if seconds is None else time.monotonic() + seconds
    trial = Trial(settings, failure)
    calls = result.graph_module.graph.nodes
    culprit = next((node.target for node in calls if node.name == failure.suspect), None)

    def fails(graph_module: fx.GraphModule, inputs: list[Any]) -> bool:
        # All wrong results look alike, but this one was traced to an operator.
        if culprit and all(node.target != culprit for node in graph_module.graph.nodes):
            return False
        return failure.is_same_as(trial.run(graph_module, inputs, deadline))

    suspect = _suspect_in(result.graph_module, failure)
    oracle = Oracle(result, fails, _check_for(failure, settings), out_dir=out_dir, show=show)
    oracle.search(deadline and max(0, deadline - time.monotonic()), suspect)


def warm_up(settings: Settings, graph_module: fx.GraphModule, inputs: Sequence[Any]) -> None:
    """A backend may spend seconds on its first graph, which every child would spend again."""
    with unobserved(), contextlib.suppress(Exception):
        builder_for(settings)(copy_of_graph(graph_module), list(map(copied, inputs)))


def attach_repro(
    error: StatorError, failure: Failure, evidence: Evidence, settings: Settings
) -> None:
    """Gives an error its `minifier_path`, and the operator at fault if one is left.

    A program that suppresses errors is to go on undisturbed, so its graph is only saved.
    """
    text, inputs = evidence
    settings = _as_for(text, settings)
    result = Minified(captured.to_fx(text), _fx.as_tensors(inputs))
    if config.suppress_errors:
        folder, check = _debug_dir.create_folder("repro"), _check_for(failure, settings)
        path = write_script(folder, result.graph_module, result.inputs, check, _SUPPRESSED_BYTES)
        error.minifier_path = str(path)
        return
    start = time.monotonic()

    def show(progress: str) -> None:
        _logs.topics["minify"].info("%s", progress)
        is_slow = time.monotonic() - start > _SILENT_SECONDS
        if is_slow and sys.stderr and sys.stderr.isatty() and not _logs.is_on("minify"):
            print(f"Stator is shrinking a failure: {progress}", file=sys.stderr)

    is_cold = failure.kind in ("accuracy", "run") and settings.backend != _backends.NATIVE
    if is_cold and config.minify_seconds:
        warm_up(settings, result.graph_module, result.inputs)
    try:
        shrink(result, failure, settings, seconds=config.minify_seconds, out_dir=None, show=show)
    finally:
        error.minifier_path = result.repro_path and str(result.repro_path)
    calls = [node for node in result.graph_module.graph.nodes if "layouts" in node.meta]
    if len(calls) == 1 and not error.stages and not failure.suspect:
        _point_at(error, calls[0])
        error.operator = f"{calls[0].target}({', '.join(calls[0].meta['layouts'])})"
