"""What has happened so far in this process: counters, and one record per recording."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import Any

from stator import _C

_KEPT_RECORDS = 1024
_CATEGORIES = ("graph_break", "unimplemented", "recompiles", "host_ops", "warnings")
_COUNTED_IN_C = {"calls": _C.call_counts, "builds": _C.build_counts}


class Counters(Mapping[str, Counter[str]]):
    """From category to `Counter`. Each look-up of one that is counted in C is a snapshot."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = {name: Counter() for name in _CATEGORIES}
        self._when_cleared: dict[str, Counter[str]] = {name: Counter() for name in _COUNTED_IN_C}

    def __getitem__(self, category: str) -> Counter[str]:
        if category in _COUNTED_IN_C:
            return Counter(_COUNTED_IN_C[category]()) - self._when_cleared[category]
        return self._counts[category]

    def __iter__(self) -> Iterator[str]:
        return iter(self._counts | self._when_cleared)

    def __len__(self) -> int:
        return len(self._counts) + len(self._when_cleared)

    def __repr__(self) -> str:
        return repr({category: dict(counts) for category, counts in self.items()})

    def clear(self) -> None:
        """Starts every count again from zero, and keeps the compiled code."""
        self._when_cleared = {name: Counter(count()) for name, count in _COUNTED_IN_C.items()}
        for counts in self._counts.values():
            counts.clear()


counters = Counters()
records: deque[dict[str, Any]] = deque(maxlen=_KEPT_RECORDS)


def metrics() -> list[dict[str, Any]]:
    """One dict for each of the latest 1,024 recordings, failed ones too, oldest first."""
    return [dict(record) for record in records.copy()]
