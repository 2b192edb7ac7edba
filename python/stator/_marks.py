"""Marks on a tensor that say which of its sizes will vary. They are `torch._dynamo`'s too."""

from collections.abc import Sequence

import torch

from stator.exc import IncorrectUsage

_DYNAMIC, _STATIC = "_dynamo_dynamic_indices", "_dynamo_static_indices"


def mark_dynamic(
    t: torch.Tensor,
    index: int | Sequence[int],
    *,
    min: int | None = None,
    max: int | None = None,
) -> None:
    """Makes these dimensions symbolic in the first recording that is given the tensor.

    `min` and `max` are checked against the present size. They limit no later call.
    """
    dimensions = _dimensions(t, index)
    for size in (t.shape[d] for d in dimensions):
        if (min is not None and size < min) or (max is not None and size > max):
            raise IncorrectUsage(f"The size {size} is outside the range from {min} to {max}.")
    _mark(t, dimensions, _DYNAMIC, _STATIC)


def mark_static(t: torch.Tensor, index: int | Sequence[int] | None = None) -> None:
    """Keeps these dimensions, or all, fixed in a recording that is given the tensor."""
    _mark(t, _dimensions(t, index), _STATIC, _DYNAMIC)


def _dimensions(t: torch.Tensor, index: int | Sequence[int] | None) -> set[int]:
    if not isinstance(t, torch.Tensor):
        raise IncorrectUsage(f"Only a tensor can be marked, not a {type(t).__name__}.")
    if index is None:
        return set(range(t.dim()))
    indices = index if isinstance(index, Sequence) else [index]
    if not all(isinstance(d, int) and -t.dim() <= d < t.dim() for d in indices):
        raise IncorrectUsage(f"A tensor of {t.dim()} dimensions has no dimension {index!r}.")
    return {d % t.dim() for d in indices}


def _mark(t: torch.Tensor, dimensions: set[int], mark: str, opposite: str) -> None:
    vars(t).setdefault(mark, set()).update(dimensions)
    vars(t).get(opposite, set()).difference_update(dimensions)
