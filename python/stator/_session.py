"""The policy of one compiled function: what each event of a recording leads to.

The extension calls a session only while it records or falls back, never on a warm call. Calls on
several threads may record at once, so each thread has an attempt of its own.
"""

import itertools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from stator import (
    _backends,
    _builds,
    _failures,
    _frames,
    _logs,
    _metrics,
    _obstacles,
    _records,
    _stance,
    _trace,
)
from stator._attempt import Attempt, Origin, Reason
from stator._config import config, expanded
from stator._frames import Stack
from stator._metrics import counters
from stator._settings import Settings
from stator.exc import (
    BackendCompilerFailed,
    RecompileError,
    StatorError,
)

# The topics that log a segment, each with the key of its text in the segment's record.
_SEGMENT_TOPICS = {"guards": "guards", "graph": "graph", "output_code": "plan"}
_SHOWN_GUARD_FAILURES = 8

_frame_ids = itertools.count()
sessions: "weakref.WeakValueDictionary[int, Session]" = weakref.WeakValueDictionary()


def _warn_if_misspelt(fault: str) -> None:
    """Not an error, since a custom operator may yet be registered."""
    name = fault.rpartition(":")[0]
    for qualified in ["::backward", *torch._C._dispatch_get_all_op_names()]:
        space, _, rest = qualified.partition("::")
        parts = f"{rest}." if "." in rest else f"{rest}.default."
        if parts.startswith(f"{name}.") or f"{space}.{parts}".startswith(f"{name}."):
            return
    _logs.warn_once("fault", f"The fault {fault} is not planted: there is no operator {name!r}.")


class Session:
    """Implements `_C.Listener`, and tells the compiler which backend to use."""

    def __init__(self, target: Callable[..., Any], settings: Settings) -> None:
        self._target = target
        self.settings = settings
        self.fullgraph = settings.fullgraph
        self.freezing = bool(settings.options.get("freezing"))
        self.uses_evaluator = bool(settings.options.get("evaluator"))
        self.backend_name = _backends.name_of(settings.backend)
        #: `(graph_module, example_inputs) -> callable`, or None for our own compiler.
        self.backend = _backends.look_up(settings.backend)
        self.dynamic = settings.dynamic
        origin = Origin.of(target)
        self.origin = origin._replace(name=settings.name or origin.name)
        self.number = next(_frame_ids)
        sessions[self.number] = self
        #: What `_custom_functions` applies in place of each `autograd.Function` and checkpoint.
        self.twins: dict[Any, Any] = {}
        self._compile_ids = itertools.count()
        self._attempts: dict[int, Attempt] = {}
        # A suppressed failure leaves its graph as a side exit does, and the thread then asks
        # whether to record another.
        self._leaving_failed_run: set[int] = set()

    @property
    def wants_details(self) -> bool:
        return bool(config.trace) or any(map(_logs.is_on, (*_SEGMENT_TOPICS, "dynamic")))

    @property
    def _attempt(self) -> Attempt:
        thread = threading.get_ident()
        if thread not in self._attempts:
            self._attempts[thread] = Attempt()
        return self._attempts[thread]

    def on_record(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> None:
        if config.replay_record:
            self._attempt.snapshot = _records.snapshot(self._target, self.settings, args, kwargs)

    def on_break(self, kind: str, reason: str, stack: Stack) -> None:
        why = Reason(kind, reason, _frames.summarize(stack))
        self._attempt.breaks.append(why)
        counters["graph_break"][reason] += 1
        _logs.topics["graph_breaks"].info("Graph break in %s: %s", self.origin.name, why)
        message = f"Graph break: {reason}"
        if config.break_on and config.break_on in reason:
            error = _obstacles.error_for(kind, message, "Or unset stator.config.break_on.")
            error.outer_stack = _frames.callers()
            self._raise(error, stack)
        if self.fullgraph:
            self._refuse(kind, message, stack)

    def on_fallback(self, kind: str, reason: str, stack: Stack) -> None:
        if kind == "ambient" and torch.compiler.is_exporting():
            return
        counters["unimplemented"][reason] += 1
        # A debugger or a mode comes from outside the program, and must not stop it from running.
        if self.fullgraph and kind != "ambient":
            self._refuse(kind, f"Cannot be compiled: {reason}", stack)
        key = self.origin, "" if kind == "limit" else reason
        if (kind, key) in _logs.warned and not self._reports_every_fallback():
            return
        why = Reason(kind, reason, _frames.summarize(stack))
        self._attempt.fallbacks.append(why)
        message = f"Stator runs {self.origin} eagerly: {why}\n{_obstacles.advice_for(kind)}"
        _logs.warn_once(kind, message, key)

    def on_refused_region(self, kind: str, reason: str, stack: Stack) -> None:
        self._raise(_obstacles.error_for_region(kind, reason), stack)

    def _reports_every_fallback(self) -> bool:
        """A fallback may recur on every call, and then must not fill the metrics."""
        return not self._attempt.is_empty()

    def on_recompile(self, reasons: list[str], cache_size: int, stack: Stack) -> bool | None:
        if threading.get_ident() in self._leaving_failed_run:
            self._leaving_failed_run.discard(threading.get_ident())
            return False
        if cache_size == 0:
            return True
        if _stance.current() == "eager_on_recompile":
            return None
        failures = "".join(f"\n  - {reason}" for reason in reasons[:_SHOWN_GUARD_FAILURES])
        message = f"Recompiling {self.origin}, because these guards failed:{failures}"
        if config.error_on_recompile or _stance.current() == "fail_on_recompile":
            self._note_recompile(reasons, cache_size)
            advice = (
                "Keep that value the same, or make a call with it before recompiling is forbidden."
            )
            self._raise(RecompileError(message, advice=advice), stack)
        own_limit = self.settings.recompile_limit
        limit = config.recompile_limit if own_limit is None else own_limit
        if cache_size >= limit:
            self.on_fallback("limit", f"it has reached the recompile limit of {limit}", stack)
            return False
        if not self._attempt.recompile_reasons:  # once for all the segments of a call
            counters["recompiles"][reasons[0] if reasons else "unknown"] += 1
        self._note_recompile(reasons, cache_size)
        _logs.topics["recompiles"].info("%s", message)
        if reasons and "size" in reasons[0]:
            _logs.topics["dynamic"].info("%s is specialised anew: %s", self.origin, reasons[0])
        return True

    def _note_recompile(self, reasons: list[str], cache_size: int) -> None:
        self._attempt.recompile_reasons += reasons
        self._attempt.cache_size = max(self._attempt.cache_size, cache_size)

    def on_segment(self, record: dict[str, Any]) -> None:
        self._attempt.segments.append(record)
        counters["host_ops"].update(record.get("host_ops", ()))
        if "symbols" in record:
            self._log_symbols(record)
        for topic, key in _SEGMENT_TOPICS.items():
            if detail := record.get(key):
                text = detail if isinstance(detail, str) else "\n".join(detail)
                _logs.topics[topic].info("%s:\n%s", self.origin, text.rstrip())

    def _log_symbols(self, record: dict[str, Any]) -> None:
        log = _logs.topics["dynamic"]
        log.info("%s has symbolic sizes: %s", self.origin, ", ".join(record["symbols"]))
        for name, value, (filename, line, function) in record["pins"]:
            cause = f"{filename}:{line} in {function}" if filename else "the inputs' layout"
            log.info("%s is pinned to %d by %s", name, value, cause)

    def on_failure(self, error: BaseException, stack: Stack) -> None:
        if not isinstance(error, Exception):
            raise error
        evidence = vars(error).pop(_failures.EVIDENCE, None)
        failure = _failures.for_user(error, self.backend_name)
        self._attach_repro(failure, evidence, "compile")
        self._raise_or_suppress(failure, evidence, stack)

    def on_run_failure(self, error: Exception, evidence: _failures.Evidence) -> None:
        failure = _failures.from_run(error, self.backend_name)
        self._attach_repro(failure, evidence, "run")
        try:
            self._raise_or_suppress(failure, evidence, [])
        finally:
            self.on_finish()
        self._leaving_failed_run.add(threading.get_ident())

    def on_backward_failure(self, error: Exception, evidence: _failures.Evidence) -> None:
        failure = _failures.for_user(error, self.backend_name)
        self._attach_repro(failure, evidence, "backward")
        try:
            self._raise_or_suppress(failure, evidence, [])
        finally:
            self.on_finish()

    def verify(self, evidence: _failures.Evidence) -> None:
        from stator._minify import diagnosis

        diagnosis.verify(evidence, self)

    def verify_capture(
        self, evidence: _failures.Evidence, pairs: list[tuple[int, int]], witnesses: dict[int, Any]
    ) -> None:
        """Each pair is an output of the graph, and the key of a weak reference to its tensor."""
        from stator._minify import capture_check

        found = {output: witnesses[key]() for output, key in pairs if key in witnesses}
        capture_check.verify(evidence, found)

    def _attach_repro(
        self, failure: StatorError, evidence: _failures.Evidence | None, stage: _failures.Stage
    ) -> None:
        is_silent = config.suppress_errors and ("suppressed_error", self.number) in _logs.warned
        _failures.attach_repro(failure, None if is_silent else evidence, self.settings, stage)

    def _raise_or_suppress(
        self, failure: StatorError, evidence: _failures.Evidence | None, stack: Stack
    ) -> None:
        self._attempt.failed_graph = evidence[0] if evidence else None
        try:
            self._raise(failure, stack)
        except StatorError:
            if not config.suppress_errors:
                raise
        failure.advice = "stator.minify(that path) shrinks it." if failure.minifier_path else ""
        message = f"WON'T CONVERT {self.origin}\ndue to {type(failure).__name__}: {failure}"
        _logs.warn_once("suppressed_error", message, self.number)

    def compiler_error(self, record: dict[str, Any]) -> Exception:
        """The exception to raise for a failure in the C code."""
        return _failures.from_compiler(record)

    @property
    def has_custom_backend(self) -> bool:
        return self.backend is not None

    def native_options(self) -> tuple[bool, bytes, str | None]:
        """Whether to build native code before a plan is hot, the cache, and a fault to plant."""
        if config.fault:
            _warn_if_misspelt(config.fault)
        return self.settings.builds_at_once, os.fsencode(expanded(config.cache_dir)), config.fault

    def weight_test(self) -> Callable[[object], bool]:
        """Tells the inputs that `freezing` is about: parameters, and the model's buffers."""
        model = getattr(self._target, "__self__", self._target)
        buffers = set(map(id, model.buffers())) if isinstance(model, torch.nn.Module) else set()
        return lambda tensor: isinstance(tensor, torch.nn.Parameter) or id(tensor) in buffers

    def compile_graph(self, graph: str, example_inputs: list[Any]) -> Any:
        """Hands a graph's text to a backend other than ours, and returns what runs it."""
        from stator import _fx

        graph_module = _fx.to_fx(graph)
        inputs, keywords = _fx.as_tensors(example_inputs), self.settings.backend_keywords()
        assert self.backend is not None
        try:
            compiled = _backends.compile_with(self.backend, graph_module, inputs, keywords)
        except Exception as error:
            raise BackendCompilerFailed(self.backend_name, error) from error
        return _fx.make_runner(graph_module, compiled)

    def on_finish(self) -> None:
        attempt = self._attempts.pop(threading.get_ident(), None)
        if attempt and not attempt.is_empty():
            self.report(attempt)
            if attempt.segments and self.settings.builds_at_once and not self.has_custom_backend:
                _builds.finish_started()

    def report(self, attempt: Attempt) -> None:
        compile_id = f"{self.number}/{next(self._compile_ids)}"
        record = attempt.record(compile_id, self.origin, self.backend_name)
        _metrics.records.append(record)
        if config.trace:
            _trace.write(expanded(config.trace), attempt, record)

    def _refuse(self, kind: str, message: str, stack: Stack) -> NoReturn:
        way_out = "Or drop fullgraph=True, and this part runs eagerly."
        self._raise(_obstacles.error_for(kind, message, way_out), stack)

    def _raise(self, error: StatorError, stack: Stack) -> NoReturn:
        """Completes an error with what is known of the call, and puts it on record."""
        definition = [(self.origin.filename, self.origin.line, self.origin.name)]
        error.real_stack = (
            error.real_stack or _frames.summarize(stack) or _frames.summarize(definition)
        )
        if config.verbose:
            error.outer_stack = _frames.callers()
        if self._attempt.snapshot is not None:
            error.record_filename = _records.save(self._attempt.snapshot)
        self._attempt.error = error
        raise error
