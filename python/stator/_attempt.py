"""What one recording call did, and the metrics record that sums it up."""

import dataclasses
import functools
import inspect
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

from stator import _frames
from stator.exc import StatorError


class Origin(NamedTuple):
    """Where a compiled callable was written."""

    name: str
    filename: str
    line: int

    @classmethod
    def of(cls, target: Callable[..., Any]) -> "Origin":
        """Reads no state of an object, which an unpickler may not have filled in yet."""
        inner: Any = target
        while isinstance(inner, functools.partial):
            inner = inner.func
        if isinstance(inner, nn.Module):
            inner = getattr(type(inner), "forward", None) if _has_plain_forward(inner) else None
        elif not inspect.isroutine(inner):
            inner = type(inner).__call__
        code = getattr(inspect.unwrap(inner), "__code__", None)
        if code is None:
            name = target.__name__ if inspect.isroutine(target) else type(target).__name__
            return cls(name, "<built-in>", 0)
        return cls(code.co_name, code.co_filename, code.co_firstlineno)

    def __str__(self) -> str:
        return f"{self.name} {self.filename} line {self.line}"


def _has_plain_forward(module: nn.Module) -> bool:
    return inspect.isfunction(inspect.getattr_static(type(module), "forward", None))


@dataclasses.dataclass(frozen=True)
class Reason:
    """Why, and where, a call left compiled code."""

    kind: str
    reason: str
    user_stack: traceback.StackSummary = dataclasses.field(repr=False)

    @property
    def filename(self) -> str:
        frame = _frames.innermost_user_frame(self.user_stack)
        return frame.filename if frame else "<unknown>"

    @property
    def lineno(self) -> int:
        frame = _frames.innermost_user_frame(self.user_stack)
        return (frame and frame.lineno) or 0

    def __str__(self) -> str:
        frames = _frames.user_frames(self.user_stack)[-1:]
        return f"{self.reason}\n{_frames.format_frames(frames)}".rstrip()


@dataclasses.dataclass
class Attempt:
    """The events of one call that recorded, or tried to."""

    start_time: float = dataclasses.field(default_factory=time.time)
    segments: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    breaks: list[Reason] = dataclasses.field(default_factory=list)
    fallbacks: list[Reason] = dataclasses.field(default_factory=list)
    recompile_reasons: list[str] = dataclasses.field(default_factory=list)
    cache_size: int = 0
    error: StatorError | None = None
    #: The text of the graph that the error is about.
    failed_graph: str | None = None
    #: With `config.replay_record`, the call as it was before it ran, or why it cannot be saved.
    snapshot: bytes | Exception | None = None

    def is_empty(self) -> bool:
        return not (self.segments or self.breaks or self.fallbacks or self.error)

    def total(self, key: str) -> Any:
        return sum(segment.get(key, 0) for segment in self.segments)

    def graphs(self) -> list[dict[str, Any]]:
        """The segments that compute on tensors."""
        return [segment for segment in self.segments if segment.get("op_count")]

    def guards(self) -> list[str]:
        return [text for segment in self.segments for text in segment.get("guards", ())]

    def host_ops(self) -> list[str]:
        return [name for segment in self.segments for name in segment.get("host_ops", ())]

    def record(self, compile_id: str, origin: Origin, backend_name: str) -> dict[str, Any]:
        """Uses the field names of PyTorch's `dynamo_compile` table, and holds only plain data."""
        error = self.error
        frame = error and error.innermost_user_frame_summary
        return {
            "compile_id": compile_id,
            "co_name": origin.name,
            "co_filename": origin.filename,
            "co_firstlineno": origin.line,
            "backend": backend_name,
            "cache_size": self.cache_size,
            "guard_count": self.total("guard_count"),
            "graph_count": len(self.graphs()),
            "graph_op_count": self.total("op_count"),
            "graph_input_count": self.total("input_count"),
            "kernel_count": self.total("kernel_count"),
            "host_ops": sorted(set(self.host_ops())),
            "graph_break_reasons": list(dict.fromkeys(each.reason for each in self.breaks)),
            "fallback_reason": self.fallbacks[0].reason if self.fallbacks else None,
            "start_time": self.start_time,
            "entire_frame_compile_time_s": float(self.total("seconds")),
            "backend_compile_time_s": float(self.total("backend_seconds")),
            "recompile_reason": "; ".join(self.recompile_reasons[:1]) or None,
            "fail_type": error and type(error).__name__,
            "fail_reason": error and error.message,
            "fail_user_frame_filename": frame.filename if frame else None,
            "fail_user_frame_lineno": frame.lineno if frame else None,
            "stack_trace": _frames.callers().format(),
            "exception_stack_trace": error and _tracebacks(error),
        }


def _tracebacks(error: StatorError) -> list[str]:
    texts = ["".join(traceback.format_exception(error))]
    if error.stages:
        texts.append(f"In the compiler, innermost first:\n{error.format_stages()}\n")
    return texts
