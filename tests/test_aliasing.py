"""Views and mutation: the graph is pure, and the caller cannot tell."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stator
from oracle import assert_call_matches, assert_like_eager, host_operators, randoms

BOTH_BACKENDS = pytest.mark.parametrize("backend", ["stator", "eager"])

LAYOUTS = {
    "contiguous": lambda: torch.randn(4, 6),
    "transposed": lambda: torch.randn(6, 4).t(),
    "gapped": lambda: torch.randn(9, 13)[1::2, 1::2],
    "moving offset": lambda: torch.randn(12, 6)[int(torch.randint(8, ())) :][:4],
}


def views_of_an_input(x):
    return x.t(), x[1:, ::2], x[2], x[:0], x.detach(), x.data, x[None].expand(2, 4, 6), x.diagonal()


def views_of_a_result(x):
    y = x * 2
    return y[1], y, y.mT, y.unfold(1, 2, 1), y.detach()


def views_whose_base_is_gone(x):
    return (x + 1).flatten(), (x + 2)[:, 1:], (x + 3).t().chunk(2), (x + 4)[1, 1]


def neutral_operators(x):
    return x * 1, x.clone(), x.contiguous(), x.float(), x.reshape(-1), F.dropout(x, 0.5, False)


def write_through_a_view(x):
    row, before = x[1], x * 1
    x[:, 2:4] *= 3
    return row + 1, before, row


def write_after_a_view_of_a_result(x):
    y = x.sin()
    column = y[:, 0]
    y.relu_().add_(x, alpha=2)
    y.t()[1] = column
    return column, y.sum(0)


def swap_rows(x):
    first = x[0].clone()
    x[0] = x[3]
    x[3] = first
    x[:, 0] += x[:, 1]


def subscript_assignments(x):
    x[x > 1] = 0.5
    x[[0, 2], [1, 3]] = torch.tensor([7.0, 8.0])
    x[..., -1] = 2
    return x


def out_arguments(x):
    total, order = x.new_empty(6), torch.empty(4, dtype=torch.long)
    torch.sum(x, 0, out=total)
    torch.max(x.cos(), 1, out=(x[:, 0], order))
    torch.mul(x, total, out=x)
    return total, order


def writes_of_another_dtype(x):
    low, counts = x.half(), (x * 4).int()
    low += x
    x.mul_(x.double() / 3)
    counts.cumsum_(1).lt_(2)
    return low, counts


def foreach_writes(x):
    parts = [x[0], x[1:], x.exp()]
    torch._foreach_mul_(parts, 2.0)
    torch._foreach_add_(parts, torch._foreach_abs(parts), alpha=0.5)
    return parts


def write_through_data(x):
    x.data.mul_(2)
    return x.data[1:]


def other_dtypes(x):
    y = x.contiguous() * 2
    return y.view(torch.int32), y, x.view(torch.int32)[1:] & 1, torch.view_as_complex(y[:, :2]) * 2


def empty_tensors(x):
    y = x[:0] * 2
    x[2:2].add_(1)
    return y, y.t(), y[:, 3], torch.add(x, 1, out=torch.empty(0))


def write_to_complex(x):
    z = torch.complex(x, x * 2)
    z[1:3, 2:] *= 2
    return z[1:] + 1, z.imag


@BOTH_BACKENDS
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "function",
    [
        views_of_an_input,
        views_of_a_result,
        views_whose_base_is_gone,
        neutral_operators,
        write_through_a_view,
        write_after_a_view_of_a_result,
        swap_rows,
        subscript_assignments,
        out_arguments,
        writes_of_another_dtype,
        foreach_writes,
        write_through_data,
        other_dtypes,
        empty_tensors,
        write_to_complex,
    ],
)
def test_one_graph_behaves_as_eager(function, layout, backend):
    assert_like_eager(function, lambda: [LAYOUTS[layout]()], backend=backend, tolerance=2e-3)


@pytest.mark.parametrize(
    "function", [write_through_a_view, swap_rows, subscript_assignments, foreach_writes]
)
def test_writes_leave_nothing_to_pytorch(function):
    assert_like_eager(function, randoms((4, 6)))
    assert not host_operators()


def reshape_in_place(x):
    y = x + 1
    y.unsqueeze_(0).transpose_(1, 2)
    x.t_()
    return y * 2, x * 2


def resize_through_out(x):
    return torch.add(x, 1, out=torch.empty(30)[:0]) * 2


def overlapping_copy(x):
    x[:, 1:] = x[:, :-1]
    return x * 2


def write_through_an_expansion(x):
    x[0].expand(3, 6).fill_(2)
    return x * 2


def write_through_another_dtype(x):
    y = x * 2
    y.view(torch.int32).bitwise_and_(0x7FFFFFFF)
    return y + 1


def read_another_dtype_after_a_write(x):
    bits = x.view(torch.int32)
    x.neg_()
    return bits >> 31


def reach_outside(x):
    return x[1:].as_strided((3,), (1,), 0) * 2, x.as_strided((4,), (1,)) * 2


def write_through_numpy(x):
    y = x * 2
    row = y[1]
    y.numpy()[1] = 5
    return row + 1


def share_a_storage(x):
    y = torch.empty(0).set_(x.untyped_storage())
    y += 1
    return x * 2


@pytest.mark.parametrize("layout", ["contiguous", "gapped"])
@pytest.mark.parametrize(
    "function",
    [
        reshape_in_place,
        resize_through_out,
        overlapping_copy,
        write_through_an_expansion,
        write_through_another_dtype,
        read_another_dtype_after_a_write,
        reach_outside,
        write_through_numpy,
        share_a_storage,
    ],
)
def test_what_no_graph_can_hold_runs_in_between(function, layout):
    assert_like_eager(function, lambda: [LAYOUTS[layout]()], breaks=True)


def test_absolute_offset_follows_the_input():
    def window(x):
        return x.as_strided((2,), (1,), 7) * 2

    fast = stator.compile(window)
    for start in (4, 4, 4, 6, 6, 4, 20):
        assert_call_matches(fast, window, lambda: [torch.randn(30)[start : start + 6]])


@pytest.mark.parametrize("starts", [(6, 6, 6, 3, 3, 6, 0), (2, 2, 6, 6, 2)])
@pytest.mark.parametrize("reads_first", [True, False])
def test_written_input_overlaps_another(starts, reads_first):
    def bump(target, other):
        before = other * 2 if reads_first else 0
        target.sub_(5)
        return before + other

    def arguments():
        pool = torch.randn(12)
        return pool[:6], pool[start : start + 6]

    fast = stator.compile(bump)
    for start in starts:
        assert_call_matches(fast, bump, arguments, seed=start)


def test_failed_call_writes_only_what_eager_writes():
    def update(total, table, index):
        total += 1
        found = table[index]
        total *= 10
        return found

    fast, table = stator.compile(update), torch.randn(4)
    for _ in range(3):
        fast(torch.zeros(2), table, torch.tensor([1]))
    total = torch.zeros(2)
    with pytest.raises(IndexError):
        fast(total, table, torch.tensor([9]))
    assert total.tolist() == [1, 1]


def test_autograd_notices_a_compiled_write():
    fast = stator.compile(lambda x: x.mul_(2))
    for _ in range(3):
        weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
        loss = (weight * saved).sum()
        fast(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_views_and_writes_of_a_parameter_without_grad():
    def step(weight, gradient):
        with torch.no_grad():
            weight[1:].sub_(gradient[1:], alpha=0.1)
            return weight.t(), weight[:0], weight.detach()[0], weight.data, weight * 2

    assert_like_eager(step, lambda: (nn.Parameter(torch.randn(4, 3)), torch.randn(4, 3)))


@BOTH_BACKENDS
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("normalize", [F.batch_norm, F.instance_norm])
def test_training_normalization_updates_its_statistics(normalize, mode, backend):
    def forward(x, mean, variance):
        return normalize(x, mean, variance, None, None, True, 0.3, 1e-5), mean * 1

    with mode():
        assert_like_eager(forward, randoms((5, 3, 4), 3, 3), backend=backend)


def test_results_are_ordinary_tensors():
    fast = stator.compile(lambda x: (x + 1, torch.tensor([1.0, 2.0])))
    for _ in range(3):
        total, constant = fast(torch.zeros(2))
        assert constant.tolist() == [1, 2]
        constant.add_(5).requires_grad_()
        assert total.resize_(100)[:2].tolist() == [1, 1]


VIEWS = [
    lambda x, n: x.transpose(0, -1),
    lambda x, n: x[n % len(x) :],
    lambda x, n: x[..., :: 1 + n % 2],
    lambda x, n: x.select(-1, n % x.shape[-1]).unsqueeze(0),
    lambda x, n: x.reshape(-1, 1),
    lambda x, n: x.flatten(),
    lambda x, n: x.chunk(2, -1)[-(n % 2)],
    lambda x, n: x.detach(),
    lambda x, n: x[None].diagonal(0, 0, -1),
    lambda x, n: x * 0.5 + n,
    lambda x, n: x.flip(0).contiguous(),
]
WRITES = [
    lambda x, y: x.add_(1),
    lambda x, y: x.mul_(x).tanh_(),
    lambda x, y: x.zero_(),
    lambda x, y: x.copy_(y.mean()),
    lambda x, y: x.masked_fill_(x > 0.123, -1.5),
    lambda x, y: x.sub_(y.amax()).cumsum_(0),
    lambda x, y: torch.cos(x * 2, out=x),
    lambda x, y: x.__setitem__(0, x[-1] + 1),
    lambda x, y: x.index_add_(0, torch.tensor([0, 0]), x.new_ones((2, *x.shape[1:]))),
    lambda x, y: x.uniform_(),
]


def random_program(seed):
    generator = random.Random(seed)
    steps = [
        (generator.choice(generator.choice((VIEWS, WRITES))), *generator.sample(range(100), 2))
        for _ in range(14)
    ]
    steps = [(step, step in VIEWS, first, second) for step, first, second in steps]
    kept = generator.sample(range(100), 3)

    def program(*inputs):
        pool = list(inputs)
        for step, is_view, first, second in steps:
            if is_view:
                pool.append(step(pool[first % len(pool)], second))
            else:
                step(pool[first % len(pool)], pool[second % len(pool)])
        return [pool[index % len(pool)] for index in kept]

    return program


@BOTH_BACKENDS
@pytest.mark.parametrize("seed", range(40))
def test_random_views_and_writes(seed, backend):
    layouts = random.Random(seed).choices(list(LAYOUTS.values()), k=2)
    assert_like_eager(random_program(seed), lambda: [make() for make in layouts], backend=backend)
