"""Each derivative against eager's, on values that the recording never saw, ties and kinks too."""

import random

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import stator
from observe import aten_arithmetic

INDEX = torch.tensor([2, 0, 2, 1])
CLASSES = torch.tensor([1, -100, 4, 0])
ROWS, IMAGE = (4, 6), (2, 4, 9, 8)
HEADS = (2, 4, 5, 8)


def overwrite(x, y):
    z = x * 2
    z[1:3, ::2] = y[:2, :3].sin()
    z[0].mul_(y[3])
    return z.t()


def fill_blank(x):
    with torch.no_grad():
        z = x * 3
    z[:2] = x[2:].exp()
    return z * x


# name: function, then the shape of each input. Every other trial has values that tie.
NATIVE = {
    "arithmetic": (lambda x, y: (x * y - x / (y.abs() + 1)).add(y, alpha=3) ** 3, ROWS, (6,)),
    "functions": (lambda x: x.sin() + x.tanh().atan() * x.erf() + x.sigmoid().log().cos(), ROWS),
    "roots": (lambda x: (x.square() + 1).sqrt() + (x.exp() + 1).rsqrt().reciprocal(), ROWS),
    "extremes": (lambda x, y: torch.maximum(x, y) + 2 * torch.minimum(x, -y), ROWS, ROWS),
    "bounds": (lambda x: x.clamp(-1, 1) + 2 * x.clamp_min(0) + 4 * x.clamp_max(1), ROWS),
    "steps": (lambda x: x.floor() + x.sign() + x.round(), ROWS),
    "choice": (lambda x, y: torch.where(x > 0, x, y).masked_fill(y > 1, 2), ROWS, (4, 1)),
    "rectifiers": (lambda x: x.relu() + 2 * F.leaky_relu(x) + 4 * F.relu6(3 * x), ROWS),
    "hard": (lambda x: F.hardtanh(x) + F.hardswish(3 * x) + F.hardsigmoid(3 * x), ROWS),
    "smooth": (lambda x: F.gelu(x) + F.gelu(x, approximate="tanh") + F.silu(x) + F.mish(x), ROWS),
    "tails": (lambda x: F.elu(99 * x) + F.celu(x, 2) + F.softplus(99 * x) + F.logsigmoid(x), ROWS),
    "views": (lambda x: x.permute(3, 1, 0, 2)[1:, ::2, 0].flip(0).reshape(7, -1) * 2, IMAGE),
    "windows": (lambda x: x.unfold(1, 3, 2).exp().sum() + x.diagonal().expand(3, 4).exp(), ROWS),
    "parts": (lambda x: torch.cat(x.chunk(3, 1)[::2]) + torch.stack(x.unbind(0)).sum(), ROWS),
    "padding": (lambda x: F.pad(x, (1, -2)).sum() * F.pad(x, (2, 1), mode="reflect"), ROWS),
    "writes": (overwrite, ROWS, ROWS),
    "no_history": (fill_blank, ROWS),
    "detach": (lambda x: x * x.detach() + x.data.exp() * torch.ones_like(x), ROWS),
    "indexing": (lambda x: x[INDEX] + x.index_add(0, INDEX, x.sin()).cumsum(1), ROWS),
    "embedding": (lambda x: F.embedding(INDEX, x, padding_idx=1), ROWS),
    "reductions": (lambda x: x.mean(0) + x.amax(0) + x.min() + x.logsumexp(0), ROWS),
    "places": (lambda x: x.max(1).values + x.sort(stable=True).values[:, 1], ROWS),
    "spread": (lambda x: x.var(1) + x.std(1) + x.norm(dim=1) + x.norm(1), ROWS),
    "softmax": (lambda x: x.softmax(0) + x.log_softmax(1), ROWS),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (6,), w, b), ROWS, (6,), (6,)),
    "rms_norm": (lambda x, w: F.rms_norm(x, (6,), w), ROWS, (6,)),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), IMAGE, (4,), (4,)),
    "batch_norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), IMAGE, (4,), (4,)),
    "linear": (F.linear, (2, 3, 6), ROWS, (4,)),
    "products": (lambda x, y, v: (x @ y) @ v, (3, 1, 2, 4), (2, 4, 6), (6,)),
    "convolution": (lambda x, w, b: F.conv2d(x, w, b, 2, 1, 1, 2), IMAGE, (6, 2, 3, 3), (6,)),
    "wide_convolution": (lambda x, w: F.conv2d(x, w, padding=(1, 3)), (2, 16, 5, 4), (3, 16, 3, 2)),
    "transposed": (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1), IMAGE, (4, 3, 3, 2)),
    "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1), IMAGE),
    "wide_max_pool": (lambda x: F.max_pool2d(x, (6, 5), 2), IMAGE),
    "dilated_max_pool": (lambda x: F.max_pool2d(x, 3, 3, 0, 2), IMAGE),
    "many_channels": (lambda x, w: F.conv2d(x, w, padding=1), (2, 192, 3, 4), (3, 192, 3, 2)),
    "average_pool": (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), IMAGE),
    "adaptive_pool": (lambda x: F.adaptive_avg_pool2d(x, 4) + F.adaptive_avg_pool2d(x, 1), IMAGE),
    "upsampling": (lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), IMAGE),
    "attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
        HEADS,
        (2, 2, 5, 8),
        (2, 2, 5, 8),
    ),
    "biased_attention": (lambda q, m: F.scaled_dot_product_attention(q, q, q, m), HEADS, (5, 5)),
    "cross_entropy": (lambda x: F.cross_entropy(x, CLASSES, torch.arange(1.0, 7)), ROWS),
    "regression": (lambda x, y: F.mse_loss(x, y) + F.smooth_l1_loss(x, y), ROWS, ROWS),
    "logits": (lambda x: F.binary_cross_entropy_with_logits(x, torch.full(ROWS, 0.25)), ROWS),
    "mixed_dtypes": (lambda x, y: x.double() * y, ROWS, ()),
}

HOSTED = {
    "product": (lambda x: (x.prod(1) * 2).sin(), ROWS),
    "solve": (lambda x, y: torch.linalg.solve(x + 9 * torch.eye(4), y.tanh()), (4, 4), ROWS),
    "in_place": (lambda x: (x * x + 1).digamma_() + 1, ROWS),
    "tensor_power": (lambda x, y: (x.abs() + 1) ** y, ROWS, ROWS),
}


def gradients(function, inputs, seed):
    inputs = [x.clone().requires_grad_() for x in inputs]
    result = function(*inputs)
    weights = torch.randn(result.shape, generator=torch.Generator().manual_seed(seed))
    weights = torch.empty_like(result).copy_(weights)
    found, operators = aten_arithmetic(lambda: torch.autograd.grad(result, inputs, weights))
    return (result, *found), operators


def compare(function, shapes):
    fast = stator.compile(function, fullgraph=True)
    for trial in range(4):
        inputs = [torch.randn(shape) for shape in shapes]
        inputs = [x.round() for x in inputs] if trial % 2 else inputs
        got, operators = gradients(fast, inputs, trial)
        assert_close(got, gradients(function, inputs, trial)[0], rtol=1e-4, atol=1e-4)
    assert stator.counters["calls"] == {"recorded": 1, "compiled": 3}
    return operators


@pytest.mark.parametrize("name", NATIVE)
def test_derivative_is_eagers_and_runs_natively(name):
    function, *shapes = NATIVE[name]
    assert not compare(function, shapes)


@pytest.mark.parametrize("seed", range(24))
def test_max_pool_picks_eagers_element_among_ties_infinities_and_nans(seed):
    choose = random.Random(seed).choice
    rank = choose([1, 2, 2, 3])
    window = [choose([1, 2, 3, 5 if rank < 3 else 2]) for _ in range(rank)]
    settings = window, [choose([1, 2, 3, 4]) for _ in window], [choose([0, k // 2]) for k in window]
    pool, ceil_mode = getattr(F, f"max_pool{rank}d"), choose([False, True])
    shape = (2, 3, *(k + choose([0, 1, 4, 7]) for k in window))[choose([0, 1]) :]
    values = torch.tensor([0, 1, 2, -torch.inf, -torch.inf, -torch.inf, torch.inf, torch.nan])

    def function(x):
        return pool(x, *settings, ceil_mode=ceil_mode)

    fast = stator.compile(function, fullgraph=True)
    for trial in range(3):
        inputs = [values[torch.randint(len(values), shape)]]
        got, operators = gradients(fast, inputs, trial)
        assert_close(got, gradients(function, inputs, trial)[0], equal_nan=True)
    assert not operators


@pytest.mark.parametrize("name", HOSTED)
def test_operator_without_a_rule_is_differentiated_by_pytorch(name):
    function, *shapes = HOSTED[name]
    assert compare(function, shapes)


@pytest.mark.parametrize("name", ["writes", "no_history", "layer_norm", "convolution", "places"])
def test_gradient_of_a_gradient(name):
    function, *shapes = NATIVE[name]
    fast = stator.compile(function)

    def penalty(function, inputs):
        inputs = [x.clone().requires_grad_() for x in inputs]
        first = torch.autograd.grad(function(*inputs).sin().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(x.square().sum() for x in first), inputs)

    for _ in range(3):
        inputs = [torch.randn(shape) for shape in shapes]
        assert_close(penalty(fast, inputs), penalty(function, inputs), rtol=1e-3, atol=1e-2)
