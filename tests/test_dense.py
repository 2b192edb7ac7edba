"""The dense kernels under whole programs: every dtype, and steps that run as one."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stator
from support import assert_near, natively

LIMITS = {torch.float16: 2e-3, torch.bfloat16: 2e-2, torch.float32: 1e-5, torch.float64: 1e-12}
ROWS_HIDDEN = torch.arange(9)[:, None] % 4 != 1


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def check(function, shapes, dtype=torch.float32, **options):
    fast = stator.compile(function, options=options)
    for _ in range(2):
        fast(*[torch.randn(shape, dtype=dtype) for shape in shapes])
    inputs = [torch.randn(shape, dtype=dtype) for shape in shapes]
    assert_near(natively(fast, *inputs), function(*inputs), LIMITS[dtype])


def attend(**arguments):
    return lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **arguments)


HEADS = [(2, 4, 9, 16), (2, 2, 11, 16), (2, 2, 11, 16)]
PROGRAMS = {
    "linear": (lambda x, w: F.linear(x, w), [(3, 11, 70), (50, 70)]),
    "odd_depth": (lambda x, w: F.linear(x[:, 1:], w[:, 1:]), [(1, 70), (50, 70)]),
    "odd_offset": (lambda x, w: F.linear(x[:, 1:-1], w[:, 1:-1]), [(20, 70), (50, 70)]),
    "matmul": (lambda x, w: x @ w, [(2, 9, 33), (2, 33, 60)]),
    "convolution": (lambda x, w: F.conv2d(x, w, padding=1), [(2, 5, 9, 9), (7, 5, 3, 3)]),
    "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1), [(2, 3, 9, 40)]),
    "causal_attention": (attend(is_causal=True), HEADS),
    "masked_attention": (attend(attn_mask=ROWS_HIDDEN.expand(9, 11)), HEADS),
}


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_floating_dtype(name, dtype):
    check(*PROGRAMS[name], dtype)


class Bottleneck(nn.Module):
    def __init__(self, keeps_expanded):
        super().__init__()
        self.keeps_expanded = keeps_expanded
        self.expand = nn.Sequential(
            nn.Conv2d(16, 96, 1, bias=False), nn.BatchNorm2d(96), nn.ReLU6()
        )
        self.filter = nn.Sequential(
            nn.Conv2d(96, 96, 3, padding=1, groups=96), nn.BatchNorm2d(96), nn.SiLU()
        )
        self.project = nn.Conv2d(96, 16, 1)

    def forward(self, x):
        x = x.permute(0, 3, 1, 2)
        expanded = self.expand(x * 2)
        filtered = self.filter(expanded)
        return self.project(filtered + expanded if self.keeps_expanded else filtered)


@pytest.mark.parametrize("freezing", [False, True])
@pytest.mark.parametrize("keeps_expanded", [False, True])
def test_an_expansion_runs_inside_its_only_reader(keeps_expanded, freezing, caplog):
    with caplog.at_level("DEBUG", "stator.output_code"):
        check(Bottleneck(keeps_expanded).eval(), [(2, 40, 41, 16)], freezing=freezing)
    assert ("inside the next dense step" in caplog.text) != keeps_expanded


SHARED_WORK = {
    "winograd": (lambda x, w: F.conv2d(x, w, padding=1), [(2, 17, 30, 23), (9, 17, 3, 3)]),
    "wide_product": (F.linear, [(17, 900), (2000, 900)]),
    "grouped_attention": (attend(is_causal=True), [(1, 2, 300, 20), *[(1, 1, 530, 20)] * 2]),
    "scatter": (
        lambda table, rows: table.index_add(0, rows[:, 0].abs().mul(20).long() % 50, rows),
        [(50, 33), (5000, 33)],
    ),
}


@pytest.mark.parametrize("name", SHARED_WORK)
def test_no_bit_depends_on_the_number_of_threads(name, request):
    function, shapes = SHARED_WORK[name]
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    inputs, results = [torch.randn(shape) for shape in shapes], []
    for threads in 1, 2, 5:
        torch.set_num_threads(threads)
        stator.reset()
        fast = stator.compile(function)
        fast(*map(torch.randn_like, inputs))
        results.append(natively(fast, *inputs))
    assert all(torch.equal(each, results[0]) for each in results)
    assert_near(results[0], function(*inputs), 1e-5)
