"""Turns the interpreter's stacks into the frames that a user would recognise as their own."""

import os
from collections.abc import Iterable
from traceback import FrameSummary, StackSummary, extract_stack

import torch

# Outermost first: (filename, line, function name).
Stack = list[tuple[str, int, str]]

_OUR_FOLDER = os.path.dirname(__file__) + os.sep
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_MODULE_PLUMBING = ("_wrapped_call_impl", "_call_impl")


def summarize(stack: Stack) -> StackSummary:
    """The frames of a stack, less ours and those that `nn.Module` puts around each `forward`."""
    return StackSummary.from_list(
        [
            FrameSummary(filename, line, name, lookup_line=False)
            for filename, line, name in stack
            if not filename.startswith(_OUR_FOLDER)
            and not (filename.startswith(_TORCH_FOLDER) and name in _MODULE_PLUMBING)
        ]
    )


def user_frames(frames: Iterable[FrameSummary]) -> list[FrameSummary]:
    """The frames outside PyTorch, or all of them for a model made only of PyTorch's layers."""
    every = list(frames)
    return [frame for frame in every if not frame.filename.startswith(_TORCH_FOLDER)] or every


def innermost_user_frame(frames: Iterable[FrameSummary]) -> FrameSummary | None:
    return next(reversed(user_frames(frames)), None)


def callers() -> StackSummary:
    """The running stack above the compiled call."""
    return summarize([(each.filename, each.lineno or 0, each.name) for each in extract_stack()])


def format_frames(frames: Iterable[FrameSummary]) -> str:
    return "".join(StackSummary.from_list(list(frames)).format()).rstrip("\n")
