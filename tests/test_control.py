"""Control flow as regions, and numbers and sizes that data decides."""

import math
import signal

import pytest
import torch
from torch import nn
from torch._higher_order_ops import associative_scan, scan, while_loop
from torch._higher_order_ops import map as map_rows

import stator
from oracle import assert_same, strides
from support import natively, run_python

pytestmark = pytest.mark.filterwarnings("ignore:_check_is_size:FutureWarning")


def assert_one_graph(program, expected, *calls, **settings):
    """The first call records, and compiled code does all the arithmetic of the others."""
    fast = stator.compile(program, fullgraph=True, **settings)
    assert_same(fast(*calls[0]), expected(*calls[0]))
    for arguments in calls[1:]:
        assert_same(natively(fast, *arguments), expected(*arguments))
    assert len(stator.metrics()) == 1
    return fast


def rows(*lengths, width=3):
    return [(torch.randn(length, width),) for length in lengths]


# Numbers and sizes from data.


def test_arithmetic_on_an_item_stays_in_the_graph():
    def program(x):
        count, top = (x > 0).sum().item(), x.max().item()
        scale = math.sqrt(count + 1) / (1 - 0.9 ** float(count + 1)) - top
        return x * scale + max(count // 2, 1), count % 3, -top, count > 4, [count * 2]

    assert_one_graph(program, program, *rows(4, 4, 4, 4))


@pytest.mark.parametrize(
    ("program", "bad", "error"),
    [
        (lambda x: 1 / (x + 0).item(), 0, ZeroDivisionError),
        (lambda x: 7 // (x + 0).item(), 0, ZeroDivisionError),
        (lambda x: math.sqrt((x + 0).item()), -1, ValueError),
        (lambda x: 10.0 ** (x + 0).item(), 400, OverflowError),
        (lambda x: torch.ones((x + 0).item()), -1, RuntimeError),
        (lambda x: torch.arange(4)[(x + 0).item()], 4, IndexError),
        (lambda x: torch._check((x + 0).item() < 4), 4, RuntimeError),
        (lambda x: torch._check_value((x + 0).item() < 4), 4, ValueError),
        (lambda x: torch._check_is_size((x + 0).item(), max=3), -1, RuntimeError),
        (lambda x: torch._assert_async(x + 0), 0, RuntimeError),
    ],
)
def test_a_bad_number_raises_eagers_error(program, bad, error):
    fast = stator.compile(program, fullgraph=True)
    fast(torch.tensor(2))
    with pytest.raises(error):
        fast(torch.tensor(bad))
    assert_same(natively(fast, torch.tensor(3)), program(torch.tensor(3)))


def test_an_int_from_data_does_not_wrap():
    fast = stator.compile(lambda x: (x + 0).item() * 2**30 + 1)
    for value in 3, 4, 2**40, -(2**62):
        assert fast(torch.tensor(value)) == value * 2**30 + 1


def test_a_number_that_python_needs_ends_the_segment():
    def program(x):
        value = (x * 2).sum().item()
        return f"{value:.2f}", x + round(value)

    fast = stator.compile(program, fullgraph=True)
    for (x,) in rows(2, 2, 2, 2, 2):
        x = x.round()
        assert_same(fast(x), program(x))
    assert len(stator.metrics()) <= 2


USES = {
    "identity": lambda n: ((n > 2) is True, n is None),
    "key": lambda n: ({1: "a", 2: "b"}.get(n), {n: 0}, n in {2, 3}, n in (1, 4)),
    "index": lambda n: ("abcdef"[n], [7, 8, 9][n > 2], [0] * n, list(range(5))[:n]),
    "order": lambda n: (sorted([3, n, 1]), max(n / 2, 1.2), min([n, 2]), (n, 1) < (3, 0)),
    "builtins": lambda n: (abs(2 - n), divmod(n, 2), sum([n, n]), not n, str(n), n**2, 1 << n),
    "logic": lambda n: (n > 1 and n < 4, (n > 1) & (n < 4), (n > 1) + (n > 2), -(n > 1), n or 9),
    "operands": lambda n: (torch.tensor([n]), torch.full((2,), n / 2), torch.arange(6).clamp(n)),
    "empty": lambda n: (torch.ones(5)[torch.arange(5) < n].numel(), torch.Size([n, 2]).numel()),
}


@pytest.mark.parametrize("name", USES)
def test_any_use_of_a_number_from_data_follows_it(name):
    fast = stator.compile(lambda x: USES[name]((x + 0).item()))
    for n in 0, 2, 3, 1, 4, 2, 0:
        assert_same(fast(torch.tensor(n)), USES[name](n))


def test_a_slice_follows_its_data():
    def program(x, stop):
        part = (x * 2)[: (stop - 2).item()]
        return part, part.sum(0), len(part)

    calls = [(torch.randn(6, 3), torch.tensor(stop)) for stop in (5, 3, 2, 0, -9, 20)]
    assert_one_graph(program, program, *calls)


SELECTIONS = {
    "nonzero": lambda x, keep: (keep.nonzero() + 1, *torch.where(keep)),
    "mask": lambda x, keep: (x[keep].sum(), x[keep.any(1)] * 2, x[:, keep[0]], x[keep].numel()),
    "masked_select": lambda x, keep: x.masked_select(keep).exp(),
    "bincount": lambda x, keep: keep.sum(1).bincount() + 0,
    "repeat": lambda x, keep: x.repeat_interleave(keep.sum(1), dim=0),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_a_selection_has_any_length(name):
    order = torch.arange(12).view(4, 3)
    calls = [(torch.randn(4, 3), order < count) for count in (5, 12, 7, 1, 0)]
    program = SELECTIONS[name]
    fast = assert_one_graph(program, program, *calls)
    assert strides(fast(*calls[2])) == strides(program(*calls[2]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_sizes_from_data_are_eagers_from_any_first_call(dynamic):
    def program(x, keep):
        chosen = x[keep]
        values, inverse, counts = (chosen > 0).unique(return_inverse=True, return_counts=True)
        peak = chosen.max() if len(chosen) else None
        return chosen.view(-1, 1) * chosen, values, inverse, counts, peak, chosen.squeeze()

    fast = stator.compile(program, dynamic=dynamic)
    for count in 1, 0, 4, 1, 6, 0, 2, 5:
        arguments = torch.randn(6), torch.arange(6) < count
        assert_same(fast(*arguments), program(*arguments))


def test_gradients_pass_a_selection():
    def program(x, weight):
        return (x[x > 0] * weight).sum() + (weight * x)[x < 0].sum() * (weight * 2).item()

    fast, weight = stator.compile(program), torch.tensor(0.5, requires_grad=True)
    for (x,) in rows(5, 5, 6, 7):
        assert_same(*(torch.autograd.grad(f(x, weight), weight) for f in (fast, program)))


# Regions.


def test_cond_takes_either_branch():
    layer = nn.Linear(3, 3).requires_grad_(False)

    def yes(x):
        return {"value": layer(x), "count": len(x), "nothing": None}

    def no(x):
        return {"value": x.sin() * 2, "count": 1, "nothing": None}

    calls = [(torch.rand(length, 3) * sign,) for length, sign in ((4, 1), (5, -1), (2, 1))]
    assert_one_graph(
        lambda x: torch.cond(x.sum() > 0, yes, no, (x,)),
        lambda x: yes(x) if x.sum() > 0 else no(x),
        *calls,
        dynamic=True,
    )


def running_total(x, first=0):
    def advance(step, done, total):
        i = step.item()
        torch._check_is_size(i, max=len(x) - 1)
        total = total + x[i]
        done = done.clone()
        done[i] = total
        return step + 1, done, total

    start = torch.tensor(first), torch.zeros_like(x), torch.zeros(x.size(1))
    return while_loop(lambda step, done, _: step < len(done), advance, start)[1]


def test_a_loop_indexes_by_its_counter():
    assert_one_graph(running_total, lambda x: x.cumsum(0), *rows(5, 9, 2, 300), dynamic=True)


def test_a_loop_may_run_no_pass_when_recorded():
    def program(x, first):
        def advance(i, out):
            out = out.clone()
            out[:, i] += x[:, i] * i
            return i + 1, out

        return while_loop(lambda i, _: i < 3, advance, (first, torch.ones(2, 3)))

    def expected(x, first):
        columns = torch.arange(3)
        return first.clamp(min=3), 1 + x * columns * (columns >= first)

    calls = [(torch.randn(2, 3), torch.tensor(first)) for first in (3, 0, 2, 7)]
    assert_one_graph(program, expected, *calls)


def test_a_check_in_a_body_raises():
    fast = stator.compile(lambda x: running_total(x, first=-1), fullgraph=True)
    with pytest.raises(RuntimeError, match="Expected cond to be True"):
        fast(torch.randn(4, 2))


def test_regions_nest_and_carry_integers(monkeypatch):
    monkeypatch.delattr(torch, "compile")  # which PyTorch's own cond would call

    def program(x):
        def advance(steps, state):
            n = state["n"]
            return steps + 1, {"n": torch.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)}

        return while_loop(lambda _, state: state["n"] != 1, advance, (0, {"n": x}))[0]

    calls = [(torch.tensor(n),) for n in (6, 27, 1)]
    assert_one_graph(program, lambda x: {6: 8, 27: 111, 1: 0}[x.item()], *calls)


@pytest.mark.parametrize(("dim", "reverse"), [(0, False), (-1, True)])
def test_scans(dim, reverse):
    def program(x):
        def step(total, row):
            return total + row, [total + row, row * 2]

        return (
            scan(step, torch.zeros_like(x.select(dim, 0)), x, dim=dim, reverse=reverse),
            associative_scan(torch.add, x, dim, reverse, combine_mode="generic"),
        )

    def expected(x):
        totals = x.flip(dim).cumsum(dim).flip(dim) if reverse else x.cumsum(dim)
        return (x.sum(dim), [totals, x * 2]), totals

    assert_one_graph(program, expected, *rows(5, 8, 3, width=4), dynamic=True)


def test_map():
    calls = [(x, torch.randn(3, 2)) for (x,) in rows(4, 6)]
    assert_one_graph(
        lambda x, w: map_rows(lambda row, w: (row @ w).tanh(), x, w),
        lambda x, w: (x @ w).tanh(),
        *calls,
        dynamic=True,
    )


def test_a_region_draws_as_its_plain_form_does():
    def draw(x):
        return x + torch.rand(3)

    fast = stator.compile(lambda x: torch.cond(x.sum() > 0, draw, torch.neg, (x,)))
    for sign in -1, 1, -1:
        x = torch.ones(3) * sign
        outcomes = []
        for function in fast, draw if sign > 0 else torch.neg:
            torch.manual_seed(0)
            outcomes.append((function(x), torch.rand(1)))
        assert_same(*outcomes)


@pytest.mark.parametrize("backend", ["stator", "eager"])
def test_gradients_pass_regions_under_any_backend(backend):
    layer = nn.Linear(3, 3)

    def program(x):
        y = torch.cond(x.sum() > 0, layer, lambda x: layer(x) * 2, (x,))
        return scan(lambda total, row: (total + row, row.clone()), torch.zeros(3), y)[0].sum()

    fast = stator.compile(program, backend=backend)
    for sign in 1, -1, 1, -1:
        x = torch.rand(2, 3) * sign
        want = layer(x).sum() * (1 if sign > 0 else 2)
        assert_same(*(torch.autograd.grad(y, layer.weight) for y in (fast(x), want)))


def test_a_branch_that_fails_on_the_data_is_not_taken():
    def program(x):
        return torch.cond(x[0, 0] > 0, torch.linalg.cholesky, lambda x: x.mT.clone(), (x,))

    fast = stator.compile(program)
    for sign in -1, -1, 1, -1:
        x = torch.eye(2) * 4 * sign
        assert_same(fast(x), x / 2 if sign > 0 else x)


def loop_with(body):
    return lambda x: while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, body(x)), (0, x))


def cond_with(branch):
    return lambda x: torch.cond(x.sum() > 0, torch.sin, branch, (x,))


LOG = []
MISMATCH, UNCAPTURED = stator.exc.CondOpArgsMismatchError, stator.exc.UncapturedHigherOrderOpError


@pytest.mark.parametrize(
    ("program", "error", "words"),
    [
        (cond_with(lambda x: x.long()), MISMATCH, "torch.int64"),
        (cond_with(lambda x: x.sum()), MISMATCH, r"torch.Size\(\[\]\)"),
        (cond_with(lambda x: (x + 1, x + 2)), MISMATCH, "containers"),
        (cond_with(lambda x, y: x + y), MISMATCH, "1 operands"),
        (cond_with(lambda x: x.add_(1) * 2), UNCAPTURED, "changes a tensor"),
        (loop_with(lambda x: x.double()), UNCAPTURED, "torch.float64"),
        (loop_with(lambda x: x[1:] * 2), UNCAPTURED, r"torch.Size\(\[2\]\)"),
        (loop_with(lambda x: (x + 1, x + 2)), UNCAPTURED, "2 and 3 values"),
        (loop_with(lambda x: LOG.append(x) or x + 1), UNCAPTURED, "changes an object"),
        (loop_with(lambda x: print(x) or x + 1), UNCAPTURED, "print"),
        (loop_with(lambda x: x + 1 if x.sum() > 0 else x - 1), UNCAPTURED, "branches on data"),
    ],
)
def test_a_misused_region_is_refused(program, error, words, capsys):
    with pytest.raises(error, match=words) as caught:
        stator.compile(program)(torch.randn(3))
    assert __file__ in str(caught.value) and not capsys.readouterr().out


def test_a_signal_stops_an_endless_loop():
    def interrupt(*_):
        raise KeyboardInterrupt

    fast = stator.compile(lambda x: while_loop(lambda x: x != 0, lambda x: (x // 2,), (x,)))
    fast(torch.tensor(9))
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            fast(torch.tensor(-1))
    finally:
        signal.signal(signal.SIGALRM, before)
    assert stator.counters["calls"]["recorded"] == 1


def test_regions_do_not_import_dynamo(tmp_path):
    script = """
        import sys, torch, stator
        fast = stator.compile(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))
        assert torch.equal(fast(torch.zeros(2)), torch.ones(2))
        assert "torch._dynamo" not in sys.modules
    """
    finished = run_python(tmp_path, script)
    assert finished.returncode == 0, finished.stderr
