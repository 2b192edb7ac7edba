"""Turns what went wrong in the compiler or in a backend into the error that a user sees."""

from typing import Any

from stator import _frames
from stator.exc import BackendCompilerFailed, InternalError, LoweringException, StatorError


def from_compiler(record: dict[str, Any]) -> Exception:
    """The exception for a failing status of the C code."""
    if record["status"] == "no_memory":
        return MemoryError("Stator ran out of memory")
    lines = [record["message"]]
    if record["target"]:
        lines.append(f"  target: {record['target']}")
        lines += [f"  args[{index}]: {text}" for index, text in enumerate(record["arguments"])]
    text, stages = "\n".join(lines), record["stages"]
    error: StatorError
    if record["status"] == "unsupported":
        error = LoweringException(text)
    else:
        way = " > ".join(name for name, _, _ in reversed(stages)) or "the compiler"
        error = InternalError(f"in {way}: {text}")
    error.stages = list(stages)
    error.real_stack = _frames.summarize([record["source"]] if record["source"] else [])
    return error


def for_user(error: Exception, backend_name: str) -> StatorError:
    """The error to raise when compiling a segment raised `error`."""
    if isinstance(error, LoweringException | MemoryError):
        return BackendCompilerFailed(backend_name, error)
    if isinstance(error, StatorError):
        return error
    failure = InternalError(f"while compiling a trace: {type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure
