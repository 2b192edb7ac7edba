"""One row for each kind of graph break and of fallback: its error, its example and its advice."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from stator.exc import (
    ArgsMismatchError,
    AttributeMutationError,
    CondOpArgsMismatchError,
    StatorError,
    UncapturedHigherOrderOpError,
    Unsupported,
    UserError,
    UserErrorType,
)


class _Obstacle(NamedTuple):
    error: Callable[..., Unsupported]
    case_name: str
    advice: str


_OBSTACLES = {
    # Graph breaks.
    "call": _Obstacle(
        Unsupported,
        "unknown_call",
        "Move the call out of the compiled code.",
    ),
    "operator": _Obstacle(
        Unsupported,
        "operator_outside_graph",
        "Keep to operators that take and return tensors, or call this one outside compiled code.",
    ),
    "bytecode": _Obstacle(
        Unsupported,
        "unsupported_syntax",
        "Write this statement another way, or move it out of the compiled code.",
    ),
    "explicit": _Obstacle(
        functools.partial(UserError, UserErrorType.ANTI_PATTERN),
        "explicit_break",
        "Remove the graph_break() or the disable().",
    ),
    "mutation": _Obstacle(
        AttributeMutationError,
        "unsupported_mutation",
        "Make the change outside the compiled code.",
    ),
    "object": _Obstacle(
        Unsupported,
        "opaque_object",
        "Make or read the object before the call, and pass tensors, numbers or containers of them.",
    ),
    # Fallbacks.
    "autograd": _Obstacle(
        Unsupported,
        "needs_gradient",
        "If you need no gradients, call it under torch.no_grad() or torch.inference_mode().",
    ),
    "ambient": _Obstacle(
        Unsupported,
        "active_mode",
        "Calls made without the mode, the transform or the debugger are compiled.",
    ),
    "tensor": _Obstacle(
        functools.partial(UserError, UserErrorType.INVALID_INPUT),
        "unusual_tensor",
        "Only plain, dense tensors on the CPU are compiled.",
    ),
    "limit": _Obstacle(
        Unsupported,
        "too_many_variants",
        "Compile a smaller part. Or, if something keeps changing, STATOR_LOGS=recompiles shows "
        "what, and a higher recompile_limit allows more.",
    ),
}


def error_for_region(kind: str, reason: str) -> StatorError:
    if kind == "branches":
        advice = "Both branches take the operands, and return tensors of the same dtypes and ranks."
        return CondOpArgsMismatchError(reason, advice=advice)
    if kind == "arguments":
        advice = "Those of while_loop take each carry; that of scan a carry and a row; map's a row."
        return ArgsMismatchError(reason, advice=advice)
    return UncapturedHigherOrderOpError(
        f"The body of a cond or a loop cannot be captured. {reason}",
        advice="A body gives new tensors and has no other effect.\nSee docs/shapes.md#control-flow",
    )


def advice_for(kind: str) -> str:
    return _OBSTACLES[kind].advice


def error_for(kind: str, message: str, way_out: str) -> Unsupported:
    """`way_out` says how to lift whatever forbade running the code eagerly."""
    row = _OBSTACLES[kind]
    error = row.error(message, advice=f"{row.advice} {way_out}\nSee docs/errors.md#{row.case_name}")
    error.case_name = row.case_name
    return error
