"""The node that a compiled backward pass is in PyTorch's autograd, and its eager path."""

from collections.abc import Sequence
from typing import Any

import torch

from stator import _C

_Gradient = torch.Tensor | None

_CHANGED = (
    "an input of a compiled function has been modified by an inplace operation, and is needed to "
    "compute this gradient eagerly (as create_graph=True does): pass the function a clone"
)


class Compiled(torch.autograd.Function):
    """Its `forward` only hands over results that the program has computed already."""

    forward = staticmethod(_C.hand_over)
    backward = staticmethod(_C.run_backward)


# `Function.apply` only adds checks for transforms, under which no program runs.
apply = vars(torch._C._FunctionBase)["apply"].__get__(None, Compiled)


def _gradients(
    results: Sequence[torch.Tensor], sources: Sequence[torch.Tensor], seeds: Sequence[_Gradient]
) -> list[_Gradient]:
    pairs = [
        (result, seed)
        for result, seed in zip(results, seeds, strict=False)
        if seed is not None and result.requires_grad
    ]
    wanted = [source for source in sources if source.requires_grad]
    if not pairs or not wanted:
        return [None] * len(sources)
    roots, given = zip(*pairs, strict=True)
    found = iter(
        torch.autograd.grad(
            roots, wanted, given, create_graph=torch.is_grad_enabled(), allow_unused=True
        )
    )
    return [next(found) if source.requires_grad else None for source in sources]


def pull_back(
    results: Sequence[torch.Tensor], leaves: Sequence[torch.Tensor], seeds: Sequence[_Gradient]
) -> list[torch.Tensor]:
    """The gradients of one operator that has no derivative of ours."""
    return [
        torch.zeros_like(leaf) if gradient is None else gradient
        for leaf, gradient in zip(leaves, _gradients(results, leaves, seeds), strict=True)
    ]


class _Tied(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, count: int, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.kinds = [(each.shape, each.dtype) for each in tensors[count:]]
        return tuple(each.detach() for each in tensors[:count])

    @staticmethod
    def backward(ctx: Any, *gradients: _Gradient) -> tuple[_Gradient, ...]:
        return None, *gradients, *(torch.zeros(shape, dtype=dtype) for shape, dtype in ctx.kinds)


def tie(results: list[torch.Tensor], operands: list[torch.Tensor]) -> list[torch.Tensor]:
    """As with PyTorch's own control flow, each result has a gradient by each operand."""
    return list(_Tied.apply(len(results), *results, *operands))  # type: ignore[no-untyped-call]


class EagerPiece:
    """Differentiates a graph that gives the exits of a piece and then its entries."""

    def __init__(self, text: str) -> None:
        from stator import _fx, _plain_regions

        self._as_tensors = _fx.as_tensors
        self._module = _fx.to_fx(text, _plain_regions.Builder)

    def __call__(
        self,
        seeds: Sequence[_Gradient],
        inputs: Sequence[Any],
        versions: Sequence[int | None],
        random_state: torch.Tensor | None,
    ) -> tuple[_Gradient, ...]:
        if any(
            version is not None and tensor._version != version
            for tensor, version in zip(inputs, versions, strict=True)
        ):
            raise RuntimeError(_CHANGED)
        with (
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            torch.random.fork_rng(devices=[], enabled=random_state is not None),
        ):
            if random_state is not None:
                torch.set_rng_state(random_state)
            values = self._module.forward(*self._as_tensors(inputs))
        return (None, *_gradients(values[: len(seeds)], values[len(seeds) :], seeds))
