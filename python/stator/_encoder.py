"""What the interpreter runs in place of `nn.TransformerEncoder.forward`.

Given a padding mask, eager's fast path packs the batch into a nested tensor, which no graph can
hold. Its result is that of the same layers on the padded batch, with zeros where the padding was.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


def _is_plain(layer: nn.Module) -> bool:
    """Whether none of the program's own code would see the nested tensor."""
    modules = list(layer.modules())
    return (
        type(layer) is nn.TransformerEncoderLayer
        and "forward" not in vars(layer)
        and not any(module.training for module in modules)
        and not any(module._forward_hooks or module._forward_pre_hooks for module in modules)
    )


def _may_nest(encoder: nn.TransformerEncoder, src: Tensor, padding: Tensor) -> bool:
    tensors = [src, padding, *encoder.layers.parameters()]
    return (
        getattr(encoder, "use_nested_tensor", False)
        and torch.backends.mha.get_fastpath_enabled()
        and not torch.overrides.has_torch_function(tensors)
        and not (src.is_nested or torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled())
        and src.dim() == 3
        and padding.shape == src.shape[:2]
        and (padding.dtype == torch.bool or padding.is_floating_point())
        and not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors))
        and all(_is_plain(layer) for layer in encoder.layers)
    )


def encode(
    forward: Callable[..., Any],
    encoder: nn.TransformerEncoder,
    /,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Any:
    given = src_key_padding_mask
    if mask is not None or given is None or not _may_nest(encoder, src, given):
        return forward(encoder, src, mask, given, is_causal)
    padding = given != 0
    if not (padding[:, :-1] <= padding[:, 1:]).all() & ~padding.all():
        return forward(encoder, src, mask, given, is_causal)
    output = src.masked_fill(padding[..., None], 0)
    for layer in encoder.layers:
        output = layer(output, src_key_padding_mask=padding)
    output = output.masked_fill(padding[..., None], 0)
    return output if encoder.norm is None else encoder.norm(output)
