"""What has happened so far in this process: counters, and one record per recording."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import Any

from stator import _C

_KEPT_RECORDS = 1024
_CATEGORIES = ("graph_break", "unimplemented", "recompiles", "host_ops", "warnings", "calls")


class Counters(Mapping[str, Counter[str]]):
    """From category to `Counter`. `calls` is counted in C, so each look-up of it is a snapshot."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = {name: Counter() for name in _CATEGORIES}
        self._calls_when_cleared: Counter[str] = Counter()

    def __getitem__(self, category: str) -> Counter[str]:
        if category == "calls":
            return Counter(_C.call_counts()) - self._calls_when_cleared
        return self._counts[category]

    def __iter__(self) -> Iterator[str]:
        return iter(self._counts)

    def __len__(self) -> int:
        return len(self._counts)

    def __repr__(self) -> str:
        return repr({category: dict(counts) for category, counts in self.items()})

    def clear(self) -> None:
        """Starts every count again from zero, and keeps the compiled code."""
        self._calls_when_cleared = Counter(_C.call_counts())
        for counts in self._counts.values():
            counts.clear()


counters = Counters()
records: deque[dict[str, Any]] = deque(maxlen=_KEPT_RECORDS)


def metrics() -> list[dict[str, Any]]:
    """One dict for each of the latest 1,024 recordings, failed ones too, oldest first."""
    return [dict(record) for record in records.copy()]
