"""Programs of two tensors, `x` of [a, b, c] and `y` of [c, d], that must hold at every size."""

import math

import torch
import torch.nn.functional as F


def writes_through_views(x, y):
    out = x.clone()
    out[:, 1:] += x[:, :-1]
    out[0, ..., -1] = 2
    out.transpose(0, 2)[1].mul_(3)
    return out, out[-1]


def writes_its_input(x, y):
    x[:, -1] = y[:, 0]
    x.mul_(2).add_(y.sum(1))
    return x[1:]


def fills_a_buffer(x, y):
    a, b, c = x.shape
    buffer = x.new_zeros(a, b + 3, c)
    buffer[:, :b] = x
    buffer[:, b:, :1] = torch.ones(1, 1, 3, 1)
    return buffer


def stores_by_index(x, y):
    out = x * 1
    out[:, torch.arange(x.size(1) - 1)] = 1.5
    out[[0, 1], 0] = y[:, 0]
    out[x > 1] = 0
    return out


def changes_views_in_place(x, y):
    out = x + 1
    out.unsqueeze_(1).transpose_(0, 3)
    return out, torch.add(x, 1, out=torch.empty_like(x)), x.int().add_(x.long())


def attends(x, y):
    a, b, c = x.size()
    heads = x.repeat(1, 1, 2).view(a, b, 2, c).transpose(1, 2)
    mask = torch.ones(b, b, dtype=torch.bool, device=x.device).tril()
    plain = (heads @ heads.mT / math.sqrt(c)).masked_fill(~mask, -1e9).softmax(-1) @ heads
    fused = F.scaled_dot_product_attention(heads, heads, heads, mask)
    return plain.transpose(1, 2).reshape(a, b, -1), fused


def pads_to_a_multiple(x, y):
    missing = -x.shape[2] % 4
    return F.pad(x, (0, missing + 4), value=1.0).unflatten(2, (-1, 4)), missing


def uses_shapes(x, y):
    shape = x.shape[:-1] + (2,)
    other = (3,) + y.shape
    return (
        torch.ones(shape),
        torch.zeros(torch.Size([*other, len(x)])),
        [shape, other, x.shape.numel(), math.prod(y.shape), x.stride(), x.numel(), x.nbytes],
        f"{x.shape} {tuple(y.shape)} {x.size(0)}",
    )


# One recording serves all sizes from 4 on.
GENERAL = {
    "pointwise": lambda x, y: (x.sin() * y[:, 0] + 1, 2**x, 1 - x, -x // 2, x.double(), abs(x)),
    "numbers": lambda x, y: (x / len(x), x * x.size(1) ** -0.5, x.clamp(max=x.size(2)), 1 / len(y)),
    "reductions": lambda x, y: (x.sum(), x.mean(1), x.amax((0, 2), True), x.var(0), *x.max(-1)),
    "products": lambda x, y: (x @ y, F.linear(x, y.T), torch.bmm(x, x.mT), y.t() @ y),
    "views": lambda x, y: (x.view(-1), x.flatten(1), x.permute(2, 0, 1), x[None].squeeze(0), y.T),
    "copies": lambda x, y: (x.permute(2, 0, 1).reshape(-1), x.mT.contiguous(), x.mT.clone()),
    "slices": lambda x, y: (x[1:, :-1], x[-2:, ..., 1], x[:, None, -1], x[:], x.narrow(1, 1, 2)),
    "sized_slices": lambda x, y: (x[:, : x.size(1) - 1] * 2, x[:, x.size(1) // 2 :], x[len(x) - 1]),
    "expands": lambda x, y: (y.expand(len(x), -1, -1), y[:, :1].expand_as(y) + 0),
    "joins": lambda x, y: (torch.cat([x, x * 2], 1), torch.stack([y, y], 1), x.repeat(2, 1, 1)),
    "splits": lambda x, y: (*x.split([1, x.size(1) - 1], 1), *torch.cat([x, x], 2).chunk(2, 2)),
    "factories": lambda x, y: (
        torch.arange(x.size(1), device="cpu"),
        torch.full((len(x), 2), len(y)),
        torch.eye(len(y)),
        torch.ones_like(x.mT),
        torch.linspace(0, 1, len(x)),
    ),
    "random": lambda x, y: (torch.randn(x.shape), torch.rand_like(y), F.dropout(x, 0.5)),
    "indices": lambda x, y: (
        x[:, [0, 2]],
        x[y[:, 0].argmax(0, True) * 0],
        x.gather(2, x.argsort()),
    ),
    "norms": lambda x, y: (F.layer_norm(x, x.shape[-1:]), x.log_softmax(1), F.normalize(x, dim=1)),
    "windows": lambda x, y: (
        F.conv2d(x[None, None].flatten(1, 2).mean(1, True), torch.ones(2, 1, 3, 3)),
        F.max_pool2d(x, 2),
        F.interpolate(x[None], scale_factor=2.0),
        x.unfold(2, 2, 1).sum(-1),
    ),
    "scans": lambda x, y: (x.cumsum(1), x.flip(0), x.roll(1, 2), x.sort(1)[0], x.topk(2)[0]),
    "losses": lambda x, y: (
        F.mse_loss(x, x * 2),
        F.cross_entropy(y, y.argmin(1)),
        F.binary_cross_entropy_with_logits(x, x.sigmoid()),
    ),
    "contractions": lambda x, y: (
        torch.einsum("abc,cd->abd", x, y),
        torch.einsum("...c,...c->...", x, x),
        torch.outer(y[0], y[:, 0]),
    ),
    "autocast": torch.autocast("cpu")(
        lambda x, y: (
            F.linear(x, y.T).flatten(1)[:, 1:].float().softmax(-1),
            x.view(len(x), -1) + 1,
        )
    ),
    "training": lambda x, y: (
        F.batch_norm(x, None, None, training=True),
        F.dropout(x + 1, 0.3, inplace=True),
        F.dropout1d(x, 0.3),
    ),
    "composite_losses": lambda x, y: (
        F.cross_entropy(x, x.argmax(1)),
        F.l1_loss(x, x.sin()),
        F.kl_div(x, x.exp(), reduction="batchmean"),
    ),
    "similar": lambda x, y: (F.cosine_similarity(x, x[:1], -1), F.instance_norm(x)),
    "repeats": lambda x, y: (x.repeat_interleave(2, dim=1), y.repeat_interleave(3), x.ravel()),
}
GENERAL |= {
    program.__name__: program
    for program in (
        writes_through_views,
        writes_its_input,
        fills_a_buffer,
        stores_by_index,
        changes_views_in_place,
        attends,
        pads_to_a_multiple,
        uses_shapes,
    )
}

# These depend on the sizes in ways that take several recordings, or raise at some.
PARTICULAR = {
    "idle_slice": lambda x, y: (x[:, :5].contiguous(), x[..., 3:6] + 1, x[::2], x[-5:]),
    "squeezed": lambda x, y: (x.squeeze(), x[:, 2:].squeeze(1), x.is_contiguous()),
    "branch": lambda x, y: x + 1 if x.size(0) > x.size(1) else y * min(x.shape),
    "loop": lambda x, y: [row.sum() * i for i, row in enumerate(x)],
    "ranged": lambda x, y: sum(x[:, i] for i in range(x.size(1))),
    "broadcast": lambda x, y: x[:, :, :1] * x[0, :, 0] + x.sum(0),
    "reshaped": lambda x, y: (y.t().reshape(y.shape), x.mT.reshape(len(x), -1, 2)),
    "viewed": lambda x, y: x[:, :4].view(-1, x.size(2)),
    "no_rule": lambda x, y: (torch.fft.rfft(x).real, torch.kron(y, y), x.tensor_split(2, 1)),
    "chunks": lambda x, y: (x.chunk(3, 1), x.split(3, 2), x.unbind(1), x.diagonal(1, 1, 2)),
    "row": lambda x, y: (x[3], x[:, -4], x.narrow(2, 2, 3), y.topk(4)[0]),
    "gathered": lambda x, y: x[0].gather(0, y.argsort(0) * 0),
    "scattered": lambda x, y: x[0].scatter(0, y.long() * 0, y * 0),
    "copied": lambda x, y: x[0].clone().copy_(y),
    "filled": lambda x, y: x[0].masked_fill(y > 0, 1),
    "stored": lambda x, y: x.index_put((torch.tensor([0, 1]),), y),
    "added": lambda x, y: x.clone().index_add_(0, torch.arange(len(y)), x),
    "in_place": lambda x, y: x[0, :, :1].clone().add_(y[:, :1]),
    "biased": lambda x, y: F.linear(x, y.T, y[:, 0]),
    "normed": lambda x, y: F.layer_norm(x, x.shape[-1:], y[0]),
    "reflected": lambda x, y: F.pad(x, (3, 3), mode="reflect"),
    "small": lambda x, y: torch.full((2,), x.numel(), dtype=torch.int8),
    "divided": lambda x, y: x[: 12 // (len(x) - 4)],
    "strided": lambda x, y: x.as_strided((2, 2), (x.size(2), 1), 1),
    "overlap": lambda x, y: x[:, :2].add_(x[:, -2:]),
    "summed": lambda x, y: torch.einsum("abc,bac->c", x, x) + torch.tensordot(x, y, 1).sum(),
    "grid": lambda x, y: torch.meshgrid(x[0, 0], y[0], indexing="ij"),
    "cast_view": torch.autocast("cpu")(lambda x, y: x.reshape(6, -1).reshape(-1, 3, 2)),
    "smoothed": lambda x, y: F.cross_entropy(x, x.argmax(1), ignore_index=2, label_smoothing=0.2),
    "soft_classes": lambda x, y: (F.cross_entropy(y, y.exp()), F.cross_entropy(x, x.exp())),
    "dropped_attention": lambda x, y: F.scaled_dot_product_attention(x, x, x, None, 0.3, True),
    "grouped_attention": lambda x, y: F.scaled_dot_product_attention(
        x.repeat(3, 1, 1), x, x, dropout_p=0.3, enable_gqa=True
    ),
    "class_losses": lambda x, y: (F.cross_entropy(x[0], y[:, 0].long() * 0), F.mse_loss(x[0], y)),
}
