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


def _copy(target: torch.Tensor, source: torch.Tensor, _non_blocking: bool = False) -> torch.Tensor:
    return torch.empty_strided(target.shape, target.stride(), dtype=target.dtype).copy_(source)


def _scatter(memory: torch.Tensor, part: torch.Tensor, *window: Any) -> torch.Tensor:
    memory = memory.clone()
    memory.as_strided(*window).copy_(part)
    return memory


# Autograd has no derivative of the first, and ignores the offset of the second.
_IN_PLACE_FORMS = {
    torch.ops.aten.copy.default: _copy,
    torch.ops.aten.as_strided_scatter.default: _scatter,
}


class EagerPiece:
    """Differentiates a graph that gives the exits of a piece and then its entries."""

    def __init__(self, text: str) -> None:
        from stator import _fx

        self._as_tensors = _fx.as_tensors
        self._module = _fx.to_fx(text)
        for node in self._module.graph.nodes:
            node.target = _IN_PLACE_FORMS.get(node.target, node.target)
        self._module.recompile()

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
