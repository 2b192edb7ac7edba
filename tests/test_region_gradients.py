"""Gradients through `cond` and the loops, against the same programs in plain Python."""

import os
import types
from functools import partial

import pytest
import torch
from torch import _higher_order_ops as operators
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import stator
from observe import aten_arithmetic

WEIGHT = torch.linspace(-4, 5, 9).sin().view(3, 3).clone().requires_grad_()
BIAS = torch.tensor([0.3, -0.7, 0.5], requires_grad=True)


@pytest.fixture(autouse=True)
def without_dynamo(monkeypatch):
    """PyTorch's own forms of these operators call `torch.compile`."""
    monkeypatch.delattr(torch, "compile")


def plain_scan(step, carry, rows, reverse=False):
    results = []
    for row in rows.flip(0) if reverse else rows:
        carry, result = step(carry, row)
        results.append(result)
    return carry, torch.stack(results[::-1] if reverse else results)


def plain_while(more, step, carries):
    while more(*carries):
        carries = step(*carries)
    return carries


PLAIN = types.SimpleNamespace(
    cond=lambda truth, yes, no, operands: (yes if truth else no)(*operands),
    scan=plain_scan,
    map=lambda function, rows: torch.stack([function(row) for row in rows]),
    while_loop=plain_while,
    associative_scan=lambda combine, rows, dim: rows.cumprod(dim),
)


def cell(hidden, row):
    hidden = (F.linear(hidden, WEIGHT, BIAS) + row).tanh()
    return hidden, hidden.square().sum()


def recurrent(ops, x):
    last, all_steps = ops.scan(cell, x[0] * 2, x.sin(), reverse=True)
    return last * all_steps.cumsum(0).mean()


def several_carries(ops, x):
    def step(carries, row):
        count, first, second = carries
        with torch.no_grad():
            quiet = first.cos()
        return (count + 1, second * 0.5, (first * quiet + row).sin() / count), row.argmax()

    (_, first, _), places = ops.scan(step, (torch.tensor(1), x[0], torch.ones(3)), x)
    return first * places.sum()


def branches(ops, x):
    outer = x.exp()
    return ops.cond(
        x.sum() > 0, lambda x: x @ WEIGHT.t() * outer, lambda x: (x + BIAS).relu(), (x,)
    )


def untaken_root(ops, x):
    x = x.abs() * x.sum().sign()
    return ops.cond(x.sum() > 0, torch.sqrt, lambda x: (-x).log(), (x,))


def nested(ops, x):
    def step(total, row):
        gated = ops.cond(row[0] > 0, lambda r: r * total, lambda r: (r @ WEIGHT).cos(), (row,))
        inner, parts = ops.scan(lambda s, each: ((s * each).sin() + BIAS, s * 2), gated, WEIGHT)
        return inner.tanh(), parts[-1] + gated

    return torch.add(*ops.scan(step, torch.ones(3), x))


def writes_and_hosts(ops, x):
    def each(row):
        out = row.clone()
        out[1:] *= BIAS[:2].detach()
        return out.cumprod(0) * F.layer_norm(row, (3,), BIAS)

    return ops.map(each, x)


def until_small(ops, x):
    return ops.while_loop(lambda y: y.norm() > 1, lambda y: ((y @ WEIGHT).tanh() * y / 2,), (x,))[0]


def loops_in_loops(ops, x):
    def shrink(total, row):
        (row,) = ops.while_loop(lambda r: r.abs().sum() > 0.5, lambda r: (r * BIAS,), (row,))
        return total + row, row

    def advance(count, y, other):
        total, rows = ops.scan(shrink, y[0], y)
        y = ops.cond(count > 0, lambda: (rows + total).sin(), lambda: y @ WEIGHT, ())
        return count + 1, other * 2, y + other

    _, y, other = ops.while_loop(lambda count, *_: count < 3, advance, (0, x, x.detach().cos()))
    return y * other


PROGRAMS = [
    until_small,
    loops_in_loops,
    recurrent,
    several_carries,
    branches,
    untaken_root,
    nested,
    writes_and_hosts,
    lambda ops, x: ops.associative_scan(torch.mul, x, 0),
]


def gradients(program, ops, length, order=1):
    torch.manual_seed(length)
    x = torch.randn(length, 3, requires_grad=True)
    results = [program(ops, x)]
    for left in reversed(range(order)):
        total = sum(each.sin().sum() for each in results)
        results = torch.autograd.grad(
            total, (x, WEIGHT, BIAS), create_graph=left > 0, materialize_grads=True
        )
    return total, results


@pytest.mark.parametrize("program", PROGRAMS)
def test_one_recording_serves_every_length_and_branch(program):
    fast = stator.compile(program, fullgraph=True, dynamic=True)
    for length in 5, 4, 6, 7, 8, 12:
        got, ran = aten_arithmetic(lambda: gradients(fast, operators, length))
        assert_close(got, gradients(program, PLAIN, length), rtol=1e-3, atol=1e-4)
    assert stator.counters["calls"] == {"recorded": 1, "compiled": 5}
    assert not {"aten::tanh", "aten::mm", "aten::stack", "aten::exp"} & set(ran)


@pytest.mark.parametrize("program", [recurrent, branches, nested, until_small])
def test_gradient_of_a_gradient(program):
    fast = stator.compile(program, dynamic=True)
    for length in 5, 4, 6, 7:
        got, want = gradients(fast, operators, length, 2), gradients(program, PLAIN, length, 2)
        assert_close(got, want, rtol=1e-3, atol=1e-3)


def test_a_while_loop_goes_back_through_any_number_of_passes():
    def program(ops, x, passes):
        def step(count, y):
            return count + 1, cell(y, x)[0]

        return ops.while_loop(lambda count, _: count < passes, step, (torch.tensor(0), x * 2))[1]

    fast = stator.compile(program, fullgraph=True)
    for passes in torch.tensor([2, 0, 1, 7, 300]):
        got, ran = aten_arithmetic(lambda: gradients(partial(fast, passes=passes), operators, 4))
        assert_close(got, gradients(partial(program, passes=passes), PLAIN, 4))
        assert passes == 2 or not {"aten::tanh", "aten::tanh_backward", "aten::mm"} & set(ran)
    assert stator.counters["calls"] == {"recorded": 1, "compiled": 4}


def test_what_only_the_condition_reads_may_change_before_the_backward_pass():
    def program(ops, x, limit):
        def step(count, y):
            return count + 1, cell(y, x)[0]

        return ops.while_loop(lambda count, _: count < limit, step, (torch.tensor(0), x * 2))[1]

    def changing(function, passes, ops, x):
        limit = torch.tensor(passes)
        result = function(ops, x, limit)
        limit += 1
        return result

    fast = stator.compile(program, fullgraph=True)
    for passes in 2, 3, 1:
        got = gradients(partial(changing, fast, passes), operators, 4)
        assert_close(got, gradients(partial(changing, program, passes), PLAIN, 4))
    assert stator.counters["calls"] == {"recorded": 1, "compiled": 2}


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("other", [lambda x: x * BIAS, lambda x: BIAS, lambda x: x + 1])
def test_a_cond_whose_closures_alone_need_gradients_gives_zeros_from_the_first_call(first, other):
    def program(ops, truth, x):
        return ops.cond(truth, other, lambda x: x @ WEIGHT, (x,))

    fast = stator.compile(program)
    for truth in torch.tensor([first, first, not first]):
        x = torch.randn(3)
        got = torch.autograd.grad(
            fast(operators, truth, x).sum(), (WEIGHT, BIAS), allow_unused=True
        )
        want = program(PLAIN, truth, x).sum() + 0 * (WEIGHT.sum() + other(x).sum())
        assert_close(got, torch.autograd.grad(want, (WEIGHT, BIAS), allow_unused=True))
    assert stator.counters["calls"] == {"recorded": 1, "compiled": 2}


def test_what_only_the_other_branch_reads_has_zeros_as_with_pytorchs_cond():
    fast = stator.compile(branches)
    for _ in range(3):
        y = fast(operators, torch.ones(2, 3, requires_grad=True))
        assert not torch.autograd.grad(y.sum(), BIAS)[0].any()


def test_a_body_may_be_the_first_to_need_gradients():
    def program(ops, x):
        return ops.scan(cell, torch.zeros(3), x)[1]

    fast = stator.compile(program, dynamic=True)
    for length in 4, 5, 6, 7, 8:
        x = torch.randn(length, 3)
        got, want = fast(operators, x), program(PLAIN, x)
        assert_close(*(torch.autograd.grad(y.sum(), (WEIGHT, BIAS)) for y in (got, want)))
    assert stator.counters["calls"] == {"recorded": 2, "compiled": 3}


def test_a_region_that_reads_no_gradient_gives_none():
    def program(x, weight):
        scaled = x * weight
        return scaled, operators.map(torch.sin, scaled.detach())

    fast = stator.compile(program)
    for _ in range(3):
        scaled, rows = fast(torch.randn(4, 3), BIAS)
        assert_close(rows, scaled.sin())
        assert scaled.requires_grad and not rows.requires_grad


def dropped(ops, x):
    return ops.scan(lambda hidden, row: cell(F.dropout(hidden, 0.5), row), x[0], x)[1]


def rows_by_counter(ops, x):
    def step(at, row):
        out = torch.zeros(2, 3)
        out[at.item() % 2] = row * BIAS
        return at + 1, out.sin()

    return ops.scan(step, torch.tensor(0), x)[1]


@pytest.mark.parametrize("program", [dropped, rows_by_counter])
def test_any_other_is_followed_as_python(program):
    fast = stator.compile(program)
    for length in 4, 4, 4, 5:
        got, want = gradients(fast, operators, length), gradients(program, PLAIN, length)
        assert_close(got, want, rtol=1e-4, atol=1e-4)
    assert stator.counters["calls"]["compiled"]


def test_each_allocation_may_fail():
    def program(ops, x):
        y = checkpoint(lambda x: F.dropout(x @ WEIGHT, 0.5).sin(), x, use_reentrant=False)
        return branches(ops, y) + recurrent(ops, y) + until_small(ops, y)

    def attempt(failing):
        fast = stator.compile(program, dynamic=True)
        gradients(fast, operators, 4)
        stator._C.watch_memory(failing)
        try:
            assert_close(gradients(fast, operators, 5), want, rtol=1e-3, atol=1e-4)
        except (MemoryError, stator.exc.StatorError) as error:
            assert isinstance(error, MemoryError) or "memory" in str(error).lower()
        finally:
            requests, _ = stator._C.watch_memory(None)
        assert_close(gradients(fast, operators, 5), want, rtol=1e-3, atol=1e-4)
        return requests

    want = gradients(program, PLAIN, 5)
    with stator.config.patch(minify_seconds=0):
        count = attempt(-1)
        for failing in range(0, count, max(1, count // (12 * int(os.environ.get("SOAK", "1"))))):
            attempt(failing)
