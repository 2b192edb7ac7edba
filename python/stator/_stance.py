"""The process-wide stance: what a compiled function does when it is called."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

from stator import _C
from stator.exc import IncorrectUsage

_Function = TypeVar("_Function", bound=Callable[..., Any])

_STANCES = ("default", "force_eager", "eager_on_recompile", "fail_on_recompile")

_own = "default"


def current() -> str:
    """Our stance, or else the one given to `torch.compiler.set_stance`."""
    theirs = getattr(sys.modules.get("torch._dynamo.eval_frame"), "_stance", None)
    return getattr(theirs, "stance", _own) if _own == "default" else _own


def _take(stance: str) -> str:
    """Takes a stance and returns the one before it."""
    global _own
    before, _own = _own, stance
    _C.set_force_eager(stance == "force_eager")
    return before


@contextlib.contextmanager
def _during(stance: str) -> Iterator[None]:
    before = _take(stance)
    try:
        yield
    finally:
        _take(before)


class set_stance:
    """Sets the stance: from now on, or during a `with` block or a decorated function.

    "force_eager" ignores compiled code. When a call matches no trace, "eager_on_recompile" runs it
    eagerly and "fail_on_recompile" raises `RecompileError`.
    """

    def __init__(self, stance: str = "default") -> None:
        if stance not in _STANCES:
            raise IncorrectUsage(
                f"Unknown stance {stance!r}. The stances are {', '.join(_STANCES)}."
            )
        self._stance = stance
        self._before = _take(stance)

    def __enter__(self) -> Self:
        _take(self._stance)
        return self

    def __exit__(self, *_: object) -> None:
        _take(self._before)

    def __call__(self, function: _Function) -> _Function:
        _take(self._before)
        return _during(self._stance)(function)
