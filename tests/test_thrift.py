"""The memory that a recording saves changes nothing that a program can see."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import stator


def allocated_megabytes(function, *args):
    with torch.profiler.profile(profile_memory=True) as profile:
        result = function(*args)
    return result, sum(max(each.self_cpu_memory_usage, 0) for each in profile.events()) >> 20


def test_a_temporary_gives_its_memory_to_the_result():
    def program(x):
        return ((x.abs() + 1) / 3 - 0.5) * 7

    fast = stator.compile(program)
    for _ in range(2):
        x = torch.randn(512, 512).t()
        got, megabytes = allocated_megabytes(fast, x)
        assert_close(got, program(x), check_stride=True)
        assert megabytes == 1 and got._version == 0 and got._base is None


def named(x):
    y = x.abs()
    return y, y * 2


def viewed(x):
    held = [x.abs()]
    return held[0][0], held.pop() * 2


def detached(x):
    held = [x.abs()]
    return held[0].detach(), held.pop() * 2


def saved(x):
    weight, held = x.clone().requires_grad_(), [x.abs()]
    product = weight * held[0]
    return held.pop() * 2, torch.autograd.grad(product.sum(), weight)


@pytest.mark.parametrize(
    "program", [named, viewed, detached, saved, lambda x: (x[:] * 2, x), lambda x: x.long() / 2]
)
def test_what_can_still_be_read_is_not_overwritten(program):
    fast = stator.compile(program)
    for _ in range(2):
        x = torch.randn(512, 512)
        assert_close(fast(x.clone()), program(x))


def pooled(x):
    features = (x * 2).relu()
    return features, F.max_pool2d(features, 3, 2, 1)


@pytest.mark.parametrize("side", [64, 256])
def test_a_recorded_pooling_saves_less_and_has_the_same_gradients(side):
    def gradients(function):
        features, y = function(x)
        (first,) = torch.autograd.grad(y.square().sum() + features.sum(), x, create_graph=True)
        return y.grad_fn._raw_saved_self.unpack_hook, first, torch.autograd.grad(first.sum(), x)

    x = torch.randn(2, 2**18 // side**2, side, side, requires_grad=True)
    hook, *got = gradients(stator.compile(pooled))
    assert hook is not None
    assert_close(got, gradients(pooled)[1:], rtol=0, atol=0)


def test_changing_what_a_recorded_pooling_read_is_still_an_error():
    features, y = stator.compile(pooled)(torch.randn(2, 4, 256, 256, requires_grad=True))
    features.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
