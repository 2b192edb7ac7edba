"""What the interpreter runs in place of C functions that call back into the program.

Each does what its namesake in `itertools`, `functools` or `object` does, as ordinary Python, so
that a recording sees every item and every call. A generator from here never outlives its segment.
"""

import collections
import copyreg
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

Items = Iterator[Any]
Source = Iterable[Any]
Function = Callable[..., Any]

# Classes that have no public name.
OrderedKeys = type(collections.OrderedDict[Any, Any]().keys())
OrderedValues = type(collections.OrderedDict[Any, Any]().values())
OrderedItems = type(collections.OrderedDict[Any, Any]().items())

_MISSING: Any = object()


class Opened:
    """Hands on an iterator without calling its `__iter__`, which may have effects."""

    def __init__(self, iterator: Items) -> None:
        self.iterator = iterator

    def __iter__(self) -> Items:
        return self.iterator


def reduce(function: Function, iterable: Source, /, initial: Any = _MISSING) -> Any:
    total = initial
    for item in iterable:
        total = item if total is _MISSING else function(total, item)
    if total is _MISSING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


def _count_elements(mapping: Any, iterable: Source, /) -> None:
    for item in iterable:
        mapping[item] = mapping.get(item, 0) + 1


def itemgetter(keys: tuple[Any, ...], subject: Any) -> Any:
    items = [subject[key] for key in keys]
    return items[0] if len(keys) == 1 else tuple(items)


def attrgetter(paths: tuple[str, ...], subject: Any) -> Any:
    values = [reduce(getattr, path.split("."), subject) for path in paths]
    return values[0] if len(paths) == 1 else tuple(values)


def methodcaller(arguments: tuple[Any, ...], subject: Any) -> Any:
    return getattr(subject, arguments[0])(*arguments[1:])


def reduce_to_state(instance: Any, protocol: int) -> tuple[Any, ...]:
    return _reduction(instance, instance.__getstate__())


def reduce_to_dict(instance: Any, protocol: int) -> tuple[Any, ...]:
    return _reduction(instance, dict(instance.__dict__) or None)


def _reduction(instance: Any, state: Any) -> tuple[Any, ...]:
    return vars(copyreg)["__newobj__"], (type(instance),), state, None, None


def reversed_by_index(sequence: Sequence[Any]) -> Items:
    if not hasattr(type(sequence), "__getitem__") or hasattr(type(sequence), "__reversed__"):
        raise TypeError(f"'{type(sequence).__name__}' object is not reversible")
    return (sequence[index] for index in range(len(sequence) - 1, -1, -1))


def accumulate(iterable: Source, func: Function | None = None, *, initial: Any = None) -> Items:
    def totals(items: Source, total: Any) -> Items:
        if total is not _MISSING:
            yield total
        for item in items:
            total = item if total is _MISSING else (func or operator.add)(total, item)
            yield total

    return totals(Opened(iter(iterable)), _MISSING if initial is None else initial)


def from_iterable(iterables: Iterable[Source], /) -> Items:
    return (item for iterable in iterables for item in iterable)


def chain(*iterables: Source) -> Items:
    return from_iterable(iterables)


def _picks(pool: tuple[Any, ...], size: int, is_ordered: bool, taken: tuple[int, ...]) -> Items:
    if len(taken) == size:
        return (tuple([pool[index] for index in taken]) for _ in (0,))
    return (
        pick
        for index in range(taken[-1] if taken and not is_ordered else 0, len(pool))
        if index not in taken
        for pick in _picks(pool, size, is_ordered, (*taken, index))
    )


def _count_of(size: int) -> int:
    size = operator.index(size)
    if size < 0:
        raise ValueError("r must be non-negative")
    return size


def combinations(iterable: Source, r: int) -> Items:
    return _picks(tuple(iterable), _count_of(r), False, ())


def permutations(iterable: Source, r: int | None = None) -> Items:
    pool = tuple(iterable)
    if r is not None and not isinstance(r, int):
        raise TypeError("Expected int as r")
    return _picks(pool, len(pool) if r is None else _count_of(r), True, ())


def _rows(pools: list[tuple[Any, ...]]) -> Items:
    if not pools:
        return (() for _ in (0,))
    return ((*row, item) for row in _rows(pools[:-1]) for item in pools[-1])


def product(*iterables: Source, repeat: int = 1) -> Items:
    return _rows([tuple(iterable) for iterable in iterables] * _count_of(repeat))


def compress(data: Source, selectors: Source) -> Items:
    return (item for item, is_kept in zip(data, selectors, strict=False) if is_kept)


def count(start: Any = 0, step: Any = 1) -> Items:
    while True:
        yield start
        start = start + step


def cycle(iterable: Source, /) -> Items:
    def rounds(items: Source) -> Items:
        seen = []
        for item in items:
            seen.append(item)
            yield item
        for index in itertools.count() if seen else ():
            yield seen[index % len(seen)]

    return rounds(Opened(iter(iterable)))


def dropwhile(predicate: Function, iterable: Source, /) -> Items:
    def rest(items: Source) -> Items:
        is_dropping = True
        for item in items:
            is_dropping = is_dropping and bool(predicate(item))
            if not is_dropping:
                yield item

    return rest(Opened(iter(iterable)))


def takewhile(predicate: Function, iterable: Source, /) -> Items:
    def head(items: Source) -> Items:
        for item in items:
            if not predicate(item):
                return
            yield item

    return head(Opened(iter(iterable)))


def filterfalse(predicate: Function | None, iterable: Source, /) -> Items:
    return (item for item in iterable if not (item if predicate is None else predicate(item)))


def _bound_of(bound: Any, least: int) -> int:
    number = operator.index(bound) if hasattr(type(bound), "__index__") else -1
    if not least <= number <= sys.maxsize:
        raise ValueError("Indices for islice() must be None or an integer: 0 <= x <= sys.maxsize.")
    return number


def islice(iterable: Source, /, *bounds: int | None) -> Items:
    span = slice(*bounds)
    stop = None if span.stop is None else _bound_of(span.stop, 0)
    start = 0 if span.start is None else _bound_of(span.start, 0)
    step = 1 if span.step is None else _bound_of(span.step, 1)
    positions = itertools.count() if stop is None else range(max(start, stop))
    return (
        item
        for position, item in zip(positions, iterable, strict=False)
        if position >= start and (position - start) % step == 0
    )


def pairwise(iterable: Source, /) -> Items:
    def pairs(items: Source) -> Items:
        previous = _MISSING
        for item in items:
            if previous is not _MISSING:
                yield previous, item
            previous = item

    return pairs(Opened(iter(iterable)))


def repeat(object: Any, times: int | None = None) -> Items:
    return (object for _ in (itertools.count() if times is None else range(times)))


def starmap(function: Function, iterable: Source, /) -> Items:
    return (function(*arguments) for arguments in iterable)


def zip_longest(*iterables: Source, fillvalue: Any = None) -> Items:
    def rows(sources: list[Items]) -> Items:
        while True:
            row = [next(source, _MISSING) for source in sources]
            if all(item is _MISSING for item in row):
                return
            yield tuple([fillvalue if item is _MISSING else item for item in row])

    return rows([iter(iterable) for iterable in iterables])
