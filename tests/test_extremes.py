"""The ends of each range: of values, of lengths, and of sizes."""

import math

import pytest
import torch

import stator
from support import natively

INF, NAN = math.inf, math.nan


def compiled(function, *recorded):
    fast = stator.compile(function, fullgraph=True)
    fast(*recorded)
    return lambda *arguments: natively(fast, *arguments)


def every_magnitude():
    """Floats of every exponent, the special ones, and many near 1 and near overflow of `exp`."""
    bits = torch.arange(0, 0x7F800000, 20011, dtype=torch.int32).view(torch.float32)
    sizes = torch.cat([bits, 1 + torch.arange(-999, 999) / 2**24, torch.linspace(88, 90, 999)])
    return torch.cat([sizes, -sizes, torch.tensor([INF, -INF, NAN, 1, -1])])


def assert_within_ulps(got, exact, ulps):
    want = exact.float()
    spacing = torch.nextafter(want.abs(), torch.tensor(INF)) - want.abs()
    errors = ((got.double() - exact).abs() / spacing)[want.isfinite()]
    assert errors.max() <= ulps
    assert torch.equal(got.isnan(), want.isnan())
    assert torch.equal(got.isinf(), want.isinf())
    assert torch.equal(got.signbit() | want.isnan(), want.signbit() | want.isnan())


@pytest.mark.parametrize(
    "name", ["tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "erfc"]
)
def test_elementary_function_is_within_six_ulps(name):
    function, x = getattr(torch, name), every_magnitude()
    got = compiled(lambda x: function(x), torch.zeros_like(x))(x)
    assert_within_ulps(got, function(x.double()), 6)


def test_angle_of_every_kind_of_point():
    sizes = torch.cat([every_magnitude()[::997], torch.tensor([0, INF, NAN]), torch.rand(99)])
    y, x = torch.cartesian_prod(*[torch.cat([sizes, -sizes])] * 2).unbind(1)
    assert_within_ulps(compiled(torch.atan2, x, y)(y, x), y.double().atan2(x.double()), 6)


@pytest.mark.parametrize("name", ["asin", "acos", "atan", "atan2"])
def test_angles_in_float64_are_within_four_ulps(name):
    function = getattr(torch, name)
    x = torch.cat([every_magnitude().double() * scale for scale in (1, 1e-280, 1e269, math.pi / 4)])
    points = (x, x.flip(0).roll(12345))[: 1 + (name == "atan2")]
    got = compiled(lambda *each: function(*each), *map(torch.zeros_like, points))(*points)
    want = function(*points)
    torch.testing.assert_close(got, want, rtol=2 * 2**-52, atol=1e-323, equal_nan=True)
    assert torch.equal(got.signbit() | want.isnan(), want.signbit() | want.isnan())


def test_the_angles_of_axes_and_diagonals_are_eagers():
    def angles(y, x):
        return y.atan2(x), y.atan(), y.asin(), y.acos()

    y, x = torch.cartesian_prod(*[torch.tensor([0, -0.0, 1, -1, INF, -INF]).double()] * 2).unbind(1)
    got = compiled(angles, x, y)(y, x)
    torch.testing.assert_close(got, angles(y, x), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_long_sums_do_not_drift(dtype):
    def totals(x):
        columns = x.view(-1, 2)
        return x.mean(), columns.mean(0), columns.var(0), (x / 1024).sum(), (x / 1024).cumsum(0)[-1]

    x = (torch.rand(2**23) + 3).to(dtype)
    for got, exact in zip(compiled(totals, x * 0)(x), totals(x.double()), strict=True):
        torch.testing.assert_close(got.double(), exact, rtol=4 * torch.finfo(dtype).eps, atol=0)


def test_long_nansum_of_opposite_infinities_is_eagers():
    fast = stator.compile(torch.nansum, fullgraph=True)
    fast(torch.randn(40_000))
    x = torch.ones(40_000)
    assert natively(fast, x) == 40_000
    x[:2] = torch.tensor([INF, -INF])
    torch.testing.assert_close(fast(x), torch.nansum(x), equal_nan=True)


@pytest.mark.parametrize("dilation", [1, 2])
def test_a_vast_window_costs_only_what_it_covers(dilation):
    """Visiting each of its 2**44 taps would take a day."""

    def pool(x):
        reach = 2**22 * dilation
        return torch.max_pool2d(x, 2**22, reach, 2**21 - 1, dilation, ceil_mode=True)

    x = torch.randn(2, 3, 5, 6)
    assert torch.equal(compiled(pool, x * 0)(x), pool(x))


def test_more_than_two_to_the_31_elements():
    """The memory is never written but for a few pages, so it costs next to nothing."""
    count = 2**31 + 2**20

    def far_reads(x, index):
        rows = x.view(-1, 2**20)
        return x[index], x[-3:] + 1, rows[:, 5] * 2, rows[:, :9].flip(0), rows.t()[:9].amax(1)

    def far_write(x):
        x[-2:] += 1

    x, index = torch.empty(count, dtype=torch.uint8), torch.tensor([count - 1, 2**31 + 5, -2])
    x.view(-1, 2**20)[:, :9], x[-3:] = 1, 1
    reads, write = compiled(far_reads, x, index), compiled(far_write, x)
    x[2**31 + 5], x[-3:] = 77, torch.tensor([7, 8, 9])
    write(x)
    assert x[-3:].tolist() == [7, 9, 10]
    for got, want in zip(reads(x, index), far_reads(x, index), strict=True):
        assert torch.equal(got, want)


def test_comparison_with_a_float_follows_the_default_dtype():
    def above(counts):
        return counts > 2.0**24 + 0.5

    fast, counts = stator.compile(above), torch.tensor([2**24, 2**24 + 1])
    for dtype in (torch.float32, torch.float64):
        torch.set_default_dtype(dtype)
        try:
            for _ in range(2):
                assert torch.equal(fast(counts), above(counts))
        finally:
            torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_roots_as_powers_of_minus_zero_and_infinity(dtype):
    def roots(x):
        return torch.stack([x**0.5, x**-0.5])

    x = torch.tensor([-0.0, -INF, 4], dtype=dtype)
    torch.testing.assert_close(compiled(roots, torch.ones_like(x))(x), roots(x), equal_nan=True)
