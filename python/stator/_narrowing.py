"""Hooks with which eager's own backward pass, that of the call that records, keeps less.

Max pooling saves its input, of which it reads only the sizes, and eight bytes for each index. A
ReLU before it saves the same tensor, and reads only where that is zero.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

Restore = Callable[[], torch.Tensor]

_CHANGED = (
    "one of the variables needed for gradient computation has been modified by an inplace "
    "operation: the input of a max pooling"
)


def _replace(saved: Any, narrow: Callable[[torch.Tensor], Restore]) -> None:
    if saved.unpack_hook is None:
        saved.register_hooks(narrow, lambda restore: restore())


def _watching(tensor: torch.Tensor, restore: Restore) -> Restore:
    """Autograd does not check the version of what a hook has packed."""
    witness, version = tensor.detach(), tensor._version
    witness.data = torch.empty(0, dtype=tensor.dtype)

    def checked() -> torch.Tensor:
        if witness._version != version:
            raise RuntimeError(_CHANGED)
        return restore()

    return checked


def _keep_sizes(tensor: torch.Tensor) -> Restore:
    sizes, strides, dtype = tensor.shape, tensor.stride(), tensor.dtype
    return lambda: torch.empty_strided(sizes, strides, dtype=dtype)


def _keep_as(narrowed: torch.Tensor, dtype: torch.dtype) -> Restore:
    return lambda: narrowed.to(dtype)


def narrow_pooling(result: torch.Tensor) -> None:
    node: Any = result.grad_fn
    rank = {"MaxPool2DWithIndicesBackward0": 2, "MaxPool3DWithIndicesBackward0": 3}.get(
        type(node).__name__
    )
    if rank is None:
        return
    source, before = node._saved_self, node.next_functions[0][0]
    index = torch.int16 if math.prod(source.shape[-rank:]) <= 2**15 else torch.int32
    if source.numel() < 2**31:
        _replace(node._raw_saved_result1, lambda places: _keep_as(places.to(index), torch.int64))
    if type(before).__name__ == "ReluBackward0" and before._raw_saved_result.unpack_hook is None:
        # Reading it raises if it has been changed already.
        passed = _watching(source, _keep_as(before._saved_result.detach().bool(), source.dtype))
        sizes = _watching(source, _keep_sizes(source))
        _replace(before._raw_saved_result, lambda _: passed)
        _replace(node._raw_saved_self, lambda _: sizes)
