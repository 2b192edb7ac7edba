"""Turns what went wrong in the compiler or in a backend into the error that a user sees."""

from typing import Any, Literal, TypeAlias

from stator import _frames, _logs
from stator._config import config
from stator._settings import Settings
from stator.exc import BackendCompilerFailed, InternalError, LoweringException, StatorError

#: A graph's text and its inputs.
Evidence: TypeAlias = tuple[str, list[Any]]
Stage: TypeAlias = Literal["compile", "run", "backward"]

# Attributes that an exception has only on its way to the session: the extension's, and `verify`'s.
EVIDENCE, FINDING = "_stator_evidence", "_stator_finding"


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


def from_run(error: Exception, backend_name: str) -> StatorError:
    """The error to raise when running a compiled graph raised `error`."""
    return error if isinstance(error, StatorError) else BackendCompilerFailed(backend_name, error)


def attach_repro(
    error: StatorError, evidence: Evidence | None, settings: Settings, stage: Stage
) -> None:
    """Gives a failure its repro. Nothing that goes wrong here may hide it."""
    finding = vars(error).pop(FINDING, None)
    if not evidence or not config.debug_dir:
        return
    try:
        from stator._minify import diagnosis, trial

        failure = finding or trial.Failure.of(stage, error)
        diagnosis.attach_repro(error, failure, evidence, settings)
    except Exception as problem:
        _logs.warn_once("repro", f"Cannot shrink a failure: {type(problem).__name__}: {problem}")
