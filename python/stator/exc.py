"""The errors that Stator raises. Errors of the user's own program are never wrapped in these.

An error is raised where the fault is known and completed on its way out, where the user's frames
and the repro are known, so its text is put together only when it is asked for.
"""

import enum
import os
from collections.abc import Iterable
from traceback import FrameSummary, StackSummary
from typing import Any

from stator import _frames

__all__ = [
    "AccuracyError",
    "ArgsMismatchError",
    "AttributeMutationError",
    "BackendCompilerFailed",
    "CondOpArgsMismatchError",
    "GuardOnDataDependentSymNode",
    "IncorrectUsage",
    "InternalError",
    "InvalidBackend",
    "LoweringException",
    "RecompileError",
    "StatorError",
    "UncapturedHigherOrderOpError",
    "Unsupported",
    "UserError",
    "UserErrorType",
]

# With the blank lines, the paths and the advice, these keep a message within 25 lines.
_SHOWN_MESSAGE_LINES = 10
_SHOWN_FRAMES = 3

_HOW_TO_FALL_BACK = (
    "To run such code eagerly instead, set stator.config.suppress_errors = True "
    "(or STATOR_SUPPRESS_ERRORS=1)."
)


class StatorError(RuntimeError):
    """The base of all of Stator's errors."""

    #: What to do next.
    advice: str = ""
    #: The script that shows the failure again, if one was written.
    minifier_path: str | os.PathLike[str] | None = None
    #: The one operator, with its arguments' layouts, that a backend's failure was shrunk to.
    operator: str | None = None
    #: The record for `stator.replay`, if one was written.
    record_filename: str | None = None
    #: The stack above the compiled call. With it, the text leaves nothing out.
    outer_stack: StackSummary | None = None

    def __init__(self, message: str, *, advice: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.advice = advice or self.advice
        #: The user's frames inside the compiled call, outermost first.
        self.real_stack = StackSummary()
        #: The way of a failure through the C code, innermost first: (stage, file, line).
        self.stages: list[tuple[str, str, int]] = []

    @property
    def innermost_user_frame_summary(self) -> FrameSummary | None:
        return _frames.innermost_user_frame(self.real_stack)

    def format_stages(self) -> str:
        return "\n".join(f"  {file}:{line} in {name}" for name, file, line in self.stages)

    def __str__(self) -> str:
        parts = self._short_parts() if self.outer_stack is None else self._full_parts()
        next_steps = [
            self.operator and f"It shrinks to one operator: {self.operator}",
            self.minifier_path and f"A script that shows this failure: {self.minifier_path}",
            self.record_filename
            and f"To run the call again: stator.replay({self.record_filename!r})",
            self.advice,
        ]
        parts.append("\n".join(step for step in next_steps if step))
        return "\n\n".join(part for part in parts if part)

    def _short_parts(self) -> list[str]:
        lines = self.message.splitlines()
        if len(lines) > _SHOWN_MESSAGE_LINES:
            lines[_SHOWN_MESSAGE_LINES - 1 :] = ["... (STATOR_VERBOSE=1 shows the rest)"]
        frames = _frames.user_frames(self.real_stack)[-_SHOWN_FRAMES:]
        return ["\n".join(lines), _titled("from user code:", _frames.format_frames(frames))]

    def _full_parts(self) -> list[str]:
        return [
            self.message,
            _titled("in the compiler, innermost first:", self.format_stages()),
            _titled("from user code:", _frames.format_frames(self.real_stack)),
            _titled("called from:", _frames.format_frames(self.outer_stack or ())),
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls the constructor with `args`, which suits none of the subclasses.
        return RuntimeError.__new__, (type(self), *self.args), vars(self)


def _titled(title: str, body: str) -> str:
    return f"{title}\n{body}" if body else ""


class InternalError(StatorError):
    """A bug in Stator. The message names the stage."""

    advice = f"This is a bug in Stator; please report it. {_HOW_TO_FALL_BACK}"


class IncorrectUsage(StatorError):
    """The API was called wrongly."""


class InvalidBackend(StatorError):
    """No backend has that name."""

    advice = "Pass one of those, a callable, or a name given to stator.register_backend."

    def __init__(self, name: str, known: Iterable[str]) -> None:
        super().__init__(f"Invalid backend: {name!r}. The known ones are {', '.join(known)}.")
        self.name = name


class LoweringException(StatorError):
    """An operator cannot be lowered. The message has `target:` and each argument's layout."""


class BackendCompilerFailed(StatorError):
    """A backend raised `inner_exception` while it compiled a graph, or while its code ran."""

    advice = _HOW_TO_FALL_BACK

    def __init__(self, backend_name: str, inner_exception: BaseException) -> None:
        ours = inner_exception if isinstance(inner_exception, StatorError) else None
        text = ours.message if ours else str(inner_exception)
        super().__init__(
            f"backend={backend_name!r} raised:\n{type(inner_exception).__name__}: {text}"
        )
        self.backend_name = backend_name
        self.inner_exception = inner_exception
        # One of ours has no traceback, and would only say all of this a second time.
        self.__cause__ = None if ours else inner_exception
        if ours:
            self.real_stack, self.stages = ours.real_stack, ours.stages
            self.minifier_path = ours.minifier_path


class AccuracyError(StatorError):
    """`verify` found that compiled code differs from eager. Names the first such operator."""

    advice = _HOW_TO_FALL_BACK


class RecompileError(StatorError):
    """A guard failed while recompiling was forbidden."""


class Unsupported(StatorError):
    """Code could not be captured, and running it eagerly was forbidden."""

    #: The heading in docs/errors.md of a worked example.
    case_name: str | None = None


class ArgsMismatchError(Unsupported):
    """A body of control flow does not take or give what its operator needs."""


class CondOpArgsMismatchError(ArgsMismatchError):
    """The branches of a `cond` do not fit its operands, or one another."""


class UncapturedHigherOrderOpError(StatorError):
    """The body of a `cond` or a loop cannot be captured."""


class AttributeMutationError(Unsupported):
    """A change to an object cannot be replayed by compiled code."""


class UserErrorType(enum.Enum):
    DYNAMIC_CONTROL_FLOW = enum.auto()
    ANTI_PATTERN = enum.auto()
    STANDARD_LIBRARY = enum.auto()
    CONSTRAINT_VIOLATION = enum.auto()
    DYNAMIC_DIM = enum.auto()
    INVALID_INPUT = enum.auto()
    INVALID_OUTPUT = enum.auto()


class UserError(Unsupported):
    """Code that is valid in eager, and by its nature cannot be captured."""

    def __init__(self, error_type: UserErrorType, message: str, *, advice: str = "") -> None:
        super().__init__(message, advice=advice)
        self.error_type = error_type


class GuardOnDataDependentSymNode(UserError):
    """Export must decide on a value known only at run time. Gives the check that settles it."""

    def __init__(self, message: str, *, advice: str = "") -> None:
        super().__init__(UserErrorType.DYNAMIC_CONTROL_FLOW, message, advice=advice)
