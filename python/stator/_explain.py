"""`explain`: records one call and reports on it."""

import dataclasses
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from stator import _C, _function
from stator._attempt import Attempt, Reason
from stator._session import Session
from stator._settings import Settings


@dataclasses.dataclass
class Explanation:
    """What became of one call. Printing it gives all but the guards and the graphs' texts."""

    graph_count: int = 0
    op_count: int = 0
    kernel_count: int = 0
    break_reasons: list[Reason] = dataclasses.field(default_factory=list)
    #: Why the rest of the call ran eagerly, if it did.
    fallback_reasons: list[Reason] = dataclasses.field(default_factory=list)
    #: The operators left to PyTorch, once for each use.
    host_ops: list[str] = dataclasses.field(default_factory=list)
    guards: list[str] = dataclasses.field(default_factory=list, repr=False)
    graphs: list[str] = dataclasses.field(default_factory=list, repr=False)

    @property
    def graph_break_count(self) -> int:
        return len(self.break_reasons)

    def __str__(self) -> str:
        lines = [
            f"Graph Count: {self.graph_count}",
            f"Graph Break Count: {self.graph_break_count}",
            f"Op Count: {self.op_count}",
            f"Kernel Count: {self.kernel_count}",
            f"Guard Count: {len(self.guards)}",
            *_section("Break Reasons", self.break_reasons),
            *_section("Runs Eagerly From", self.fallback_reasons),
            *_section("Operators Left To PyTorch", self.host_ops),
        ]
        return "\n".join(lines)


def _section(title: str, items: Iterable[object]) -> list[str]:
    counts = Counter(map(str, items))
    rows = [f"({count} times) {text}" if count > 1 else text for text, count in counts.items()]
    return [f"{title}:", *(textwrap.indent(row, "  ") for row in rows)] if rows else []


class _ExplainingSession(Session):
    def __init__(self, target: Callable[..., Any]) -> None:
        super().__init__(target, Settings())
        self.explanation = Explanation()

    @property
    def wants_details(self) -> bool:
        return True

    def _reports_every_fallback(self) -> bool:
        return True

    def report(self, attempt: Attempt) -> None:
        super().report(attempt)
        found = self.explanation
        found.graph_count += len(attempt.graphs())
        found.op_count += attempt.total("op_count")
        found.kernel_count += attempt.total("kernel_count")
        found.break_reasons += attempt.breaks
        found.fallback_reasons += attempt.fallbacks
        found.host_ops += attempt.host_ops()
        found.guards += attempt.guards()
        found.graphs += [each.get("graph", "") for each in attempt.graphs()]


def explain(fn: Callable[..., Any]) -> Callable[..., Explanation]:
    """`explain(fn)(*args, **kwargs)` calls `fn` once, for real, and tells how it was compiled."""
    _function.require_callable(fn, "explain")
    target = _function.original_of(fn)

    def call(*args: Any, **kwargs: Any) -> Explanation:
        session = _ExplainingSession(target)
        _C.Function(target, session)(*args, **kwargs)
        return session.explanation

    return call
