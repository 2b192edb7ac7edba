"""One row for each thing that export refuses: its error, its example in the docs and its advice."""

import functools
import traceback
from collections.abc import Callable
from typing import NamedTuple

from stator import _frames, exc
from stator.exc import UserError, UserErrorType

UNBOUNDED = 2**63 - 1


class _Refusal(NamedTuple):
    error: Callable[..., exc.StatorError]
    case_name: str | None
    advice: str


def _user_error(kind: UserErrorType) -> Callable[..., UserError]:
    return functools.partial(UserError, kind)


_REFUSALS = {
    "branch": _Refusal(
        _user_error(UserErrorType.DYNAMIC_CONTROL_FLOW),
        "branch_on_data",
        "Use torch.cond or torch.while_loop, which keep every path, or torch.where.",
    ),
    "read": _Refusal(
        _user_error(UserErrorType.ANTI_PATTERN),
        "data_leaves_pytorch",
        "Keep to PyTorch's operators: what others compute from the example would be a constant.",
    ),
    "float": _Refusal(
        _user_error(UserErrorType.STANDARD_LIBRARY),
        "data_in_math",
        "float(), round() and most of math take only plain numbers. Compute on the tensor instead.",
    ),
    "decision": _Refusal(exc.GuardOnDataDependentSymNode, "decision_on_data", ""),
    "pinned": _Refusal(
        _user_error(UserErrorType.CONSTRAINT_VIOLATION),
        "dimension_pinned",
        "Make that dimension static or Dim.AUTO, or change the line that fixes it.",
    ),
    "dimension": _Refusal(
        _user_error(UserErrorType.DYNAMIC_DIM),
        None,
        "dynamic_shapes mirrors the arguments, with {dimension: Dim} or None for each tensor.",
    ),
    "example": _Refusal(
        _user_error(UserErrorType.CONSTRAINT_VIOLATION),
        None,
        "Give an example that fits dynamic_shapes.",
    ),
    "input": _Refusal(
        _user_error(UserErrorType.INVALID_INPUT),
        None,
        "Pass tensors, numbers, strings and None, in containers that torch.utils._pytree knows.",
    ),
    "output": _Refusal(
        _user_error(UserErrorType.INVALID_OUTPUT),
        "opaque_output",
        "Return tensors, numbers, strings and None, in containers that torch.utils._pytree knows.",
    ),
    "effect": _Refusal(
        exc.AttributeMutationError,
        "side_effect",
        "Return the value, or keep it in a buffer. With strict=False the change is left out.",
    ),
    "branches": _Refusal(
        exc.CondOpArgsMismatchError,
        "branches_differ",
        "Both branches take the operands, and return tensors of the same dtypes and sizes.",
    ),
    "body": _Refusal(
        exc.UncapturedHigherOrderOpError,
        None,
        "A body returns new tensors and changes nothing else; a carry keeps its dtype and sizes.",
    ),
    "operator": _Refusal(exc.Unsupported, None, "Compute this outside the exported model."),
    "data": _Refusal(
        exc.AttributeMutationError,
        None,
        "Write to it with copy_(). If the model makes its weights lazily, call it once first.",
    ),
    "script": _Refusal(exc.Unsupported, None, "Export the module from which it was made."),
    "tensor": _Refusal(exc.Unsupported, None, "Only plain, dense tensors on the CPU are exported."),
    "internal": _Refusal(exc.InternalError, None, "This is a bug in Stator; please report it."),
}


def _running_frames() -> traceback.StackSummary:
    """The frames inside the model's call, or none if it is not running."""
    stack: _frames.Stack = []
    for frame, line in traceback.walk_stack(None):
        if frame.f_code.co_name == "call_model" and frame.f_globals["__package__"] == __package__:
            return _frames.summarize(stack[::-1])
        stack.append((frame.f_code.co_filename, line, frame.f_code.co_name))
    return traceback.StackSummary()


def refusal(kind: str, message: str, advice: str = "") -> exc.StatorError:
    row = _REFUSALS[kind]
    if kind == "decision":
        condition, _, origins = message.partition("\n")
        message = f"The code must know whether {condition}, which depends on data.\n{origins}"
        advice = (
            f"If it always holds, say so first with torch._check({condition}). "
            "Otherwise use torch.cond."
        )
    advice = advice or row.advice
    if row.case_name:
        advice += f"\nSee docs/export.md#{row.case_name}"
    error = row.error(message.rstrip(), advice=advice)
    error.real_stack = _running_frames()
    if isinstance(error, exc.Unsupported):
        error.case_name = row.case_name
    return error


def violation(
    condition: str, name: str, least: int, greatest: int, period: int, operator: str | None
) -> exc.StatorError:
    """`condition` holds for the dimension `name` in that range, or at every `period`-th size."""
    left, _, right = condition.partition(" == ")
    if period:
        rest = f" + {least % period}" if least % period else ""
        advice = f"Declare it as {period} * Dim({name!r}){rest}."
    elif least < greatest:
        bounds = f", min={least}" * (least > 0) + f", max={greatest}" * (greatest < UNBOUNDED)
        advice = f"Declare it as Dim({name!r}{bounds})."
    elif left.isidentifier() and right.isidentifier():
        advice = "Use one Dim for both."
    elif right and not right.isdigit():
        advice = "Derive one Dim from the other, or use Dim.DYNAMIC, which takes such conditions."
    else:
        advice = (
            f"Only {least} works: make it static or Dim.AUTO, or change the line that fixes it."
        )
        if not operator:
            advice += "\nlen(x), int() and range() fix a size; x.shape[0] and torch.sym_int do not."
    cause = f"{operator} has no rule for sizes that vary, and" if operator else "the code"
    message = f"The dimension {name} was declared dynamic, but {cause} needs {condition}."
    return refusal("pinned", message, advice)
