"""Guards, graph breaks, side exits and limits, as a user meets them."""

import contextlib
import gc
import itertools
import sys
import traceback
import warnings

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import stator
from observe import python_frames
from support import assert_compiles, assert_near, line_of, natively, small_net


def recordings():
    return stator.counters["calls"]["recorded"]


def test_number_that_keeps_changing_becomes_an_input():
    class Schedule:
        def __init__(self):
            self.step = 0

        def __call__(self, x, rate):
            self.step += 1
            return x - x * rate * (1 - 0.9**self.step)

    fast, eager = stator.compile(Schedule()), Schedule()
    for step in range(30):
        x, rate = torch.randn(5), 0.1 / (step + 1)
        assert_near(natively(fast, x, rate) if step > 1 else fast(x, rate), eager(x, rate))
    assert recordings() == 2


def test_number_that_is_needed_as_a_constant_stops_recompiling():
    def window(x, width):
        return (x * 2).roll(width) + 1

    fast, x = stator.compile(window), torch.randn(100)
    for width in range(1, 90):
        assert_near(fast(x, width), window(x, width))
    assert not stator.counters["unimplemented"]


def test_item_is_a_variable_from_the_start():
    def centred(x):
        return x - x.mean().item() * 2

    assert_compiles(stator.compile(centred, fullgraph=True), centred, 7)
    assert recordings() == 1


def test_growing_log_needs_no_recompile():
    log = []
    fast = stator.compile(lambda x: log.append(x + len(log)))
    for _ in range(20):
        fast(torch.zeros(1))
    assert [int(entry) for entry in log] == list(range(20))
    assert recordings() == 2


def test_recompile_names_the_guard_with_both_values():
    net = small_net()
    fast = stator.compile(net)
    fast(torch.randn(2, 8))
    net[1].eps = 0.5
    fast(torch.randn(2, 8))
    assert "eps was 1e-05 and is now 0.5" in stator.metrics()[-1]["recompile_reason"]


def test_written_object_gains_another_name():
    def move(x, source, target):
        target.append(1)
        return x * len(source)

    fast, x = stator.compile(move), torch.ones(2)
    for _ in range(3):
        assert fast(x, [0], [0]).tolist() == [1, 1]
    both = [0]
    assert fast(x, both, both).tolist() == [2, 2]


def test_loop_of_a_million_steps_is_not_unrolled():
    def long(x):
        total = 0
        for i in range(1_000_000):
            total += i % 3
        return x * total

    fast = stator.compile(long)
    for _ in range(2):
        assert_near(fast(x := torch.randn(3)), long(x))
    assert sum(record["guard_count"] for record in stator.metrics()) < 1000


def test_long_tensor_loop_reuses_one_segment():
    def long(x):
        for _ in range(40_000):
            x = -x
        return x

    x = torch.randn(3)
    assert_near(stator.compile(long)(x), x)
    assert sum(record["graph_op_count"] for record in stator.metrics()) < 35_000


def test_branch_per_layer_has_a_bounded_number_of_traces():
    layers = nn.ModuleList(small_net()[:1] for _ in range(24))

    def dropping(x, keep):
        for i, layer in enumerate(layers):
            if keep[i] * 2 > 1:
                x = x + layer(x)[:, :8].tanh()
        return x

    fast = stator.compile(dropping)
    for call in range(80):
        args = torch.randn(2, 8), torch.rand(24)
        assert_near(natively(fast, *args) if call > 60 else fast(*args), dropping(*args))
    assert not stator.counters["unimplemented"]


@pytest.mark.parametrize("place", ["property", "inference", "subscript", "with", "init", "try"])
def test_both_sides_of_a_break_are_compiled(place):
    def noisy(x):
        x = x.sin()
        stator.graph_break()
        return x.cos()

    class Holder:
        def __init__(self, x, is_noisy=False):
            self.x = noisy(x) if is_noisy else x

        value = property(lambda self: noisy(self.x))

        def __getitem__(self, index):
            return noisy(self.x[index])

    @contextlib.contextmanager
    def scope():
        yield 2

    def run(x):
        holder = Holder(x * 2, place == "init")
        match place:
            case "property":
                return holder.value + 1
            case "inference":
                with torch.inference_mode():
                    return noisy(x)
            case "subscript":
                return holder[0] + 1
            case "with":
                with scope() as gain:
                    return noisy(x) * gain
        try:
            return noisy(holder.x)
        finally:
            holder.x.neg_()

    assert_compiles(stator.compile(run), run, 3, 4)


def test_operator_that_always_raises_is_compiled_around():
    def guarded(x):
        y = x.sin()
        try:
            y = y.view(7)
        except RuntimeError:
            y = y + 1
        return y.cos()

    fast = stator.compile(guarded)
    for _ in range(6):
        assert_near(fast(x := torch.randn(4)), guarded(x))
    assert_near(natively(fast, x), guarded(x))


def test_traceback_and_warning_point_at_the_users_lines():
    def inner(x, fails):
        warnings.warn("careful", stacklevel=2)
        if fails:
            raise KeyError("here")
        return x + 1

    def outer(x, fails):
        return inner(x * 2, fails)

    fast = stator.compile(outer)
    for fails in (False, False, True, True):
        with pytest.warns(UserWarning) as caught:
            try:
                fast(torch.ones(2), fails)
            except KeyError as error:
                lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__)]
                assert lines[1:] == [line_of(outer, 1), line_of(inner, 3)]
        assert (caught[0].filename, caught[0].lineno) == (__file__, line_of(outer, 1))


def test_residual_call_sees_the_frames_locals():
    def peek(x):
        y = x + 1
        return eval("y * 2") + locals()["x"]

    fast = stator.compile(peek)
    for _ in range(3):
        assert_near(fast(x := torch.randn(3)), peek(x))


def test_finalizer_runs_on_every_call():
    deaths = []

    class Mortal:
        def __del__(self):
            deaths.append(1)

    fast = stator.compile(lambda x: Mortal() and x + 1)
    for _ in range(4):
        fast(torch.ones(1))
    assert len(deaths) == 4


def test_debugger_sees_every_line():
    def two_lines(x):
        y = x + 1
        return y * 2

    fast, lines = stator.compile(two_lines), []
    fast(torch.ones(1))

    def trace(frame, event, _):
        if event == "line" and frame.f_code is two_lines.__code__:
            lines.append(frame.f_lineno)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        fast(torch.ones(1))
    finally:
        sys.settrace(previous)
    assert lines == [line_of(two_lines, 1), line_of(two_lines, 2)]
    assert not python_frames(fast, torch.ones(1))


class SineIsCosine(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return (torch.cos if function is torch.sin else function)(*args, **kwargs or {})


class SineIsTangent(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        is_sine = function is torch.ops.aten.sin.default
        return (torch.tan if is_sine else function)(*args, **kwargs or {})


@pytest.mark.parametrize("mode", [SineIsCosine, SineIsTangent])
def test_mode_entered_inside_applies_there_only(mode):
    def mixed(x):
        y = torch.sin(x)
        with mode():
            z = torch.sin(x)
        return y + z * torch.sin(x)

    fast = stator.compile(mixed)
    for _ in range(3):
        assert_near(fast(x := torch.rand(4)), mixed(x))


def test_vmap_outside_and_inside():
    def row(x):
        return (x * 2).cumsum(0)

    x = torch.randn(3, 4)
    fast = stator.compile(row)
    for _ in range(3):
        fast(x[0])
        assert_near(torch.vmap(fast)(x), torch.vmap(row)(x))
    inside = stator.compile(lambda x: torch.vmap(row)(x + 1) * 2)
    for _ in range(3):
        assert_near(inside(x := torch.randn(3, 4)), torch.vmap(row)(x + 1) * 2)


def test_meta_tensors_leave_other_calls_compiled():
    fast = stator.compile(lambda x: x.sin() + 1)
    for _ in range(2):
        result = fast(torch.empty(3, device="meta"))
        assert (result.device.type, result.shape) == ("meta", (3,))
    assert_compiles(fast, lambda x: x.sin() + 1, 3)


def test_deep_recursion_raises_and_recovers():
    def depth(x, n):
        return x + 1 if n == 0 else depth(x, n - 1)

    fast = stator.compile(depth)
    with pytest.raises(RecursionError):
        fast(torch.ones(1), 10**6)
    assert fast(torch.ones(1), 50).item() == 2


def test_warm_calls_and_recordings_leak_no_references():
    table, weight = {"gain": 2.5}, torch.randn(4)

    def busy(x):
        parts = [x * weight * gain for gain in table.values()]
        with contextlib.suppress(KeyError):
            table["absent"]
        stator.graph_break()
        return {"parts": parts, "table": table, "sum": sum(part.sum().item() for part in parts)}

    def cycle():
        fast = stator.compile(busy)
        for _ in range(5):
            fast(torch.randn(4))

    def counts():
        stator.reset()
        gc.collect()
        return [sys.getrefcount(each) for each in (table, weight, busy, busy.__code__)]

    for _ in range(100):
        cycle()
    before, blocks = counts(), sys.getallocatedblocks()
    for _ in range(400):
        cycle()
    assert counts() == before
    assert sys.getallocatedblocks() - blocks < 400


def test_markers_of_torch_compile(capsys):
    @torch.compiler.assume_constant_result
    def gain(width):
        print("once")
        return width / 2

    @torch.compiler.allow_in_graph
    def allowed(x):
        return x.sin()

    fast = stator.compile(lambda x: allowed(x) * gain(len(x)), fullgraph=True)
    assert_compiles(fast, lambda x: x.sin() * 2, 4)
    assert capsys.readouterr().out == "once\n"

    @torch.compiler.disable
    def hidden(x):
        return x.cos()

    def broken(x):
        torch._dynamo.graph_break()
        return hidden(x + 1) * 2

    report = stator.explain(broken)(torch.ones(2))
    assert (report.graph_break_count, report.op_count) == (2, 2)


def test_is_compiling_only_under_fullgraph():
    def probe(x):
        return x + torch.compiler.is_compiling()

    assert stator.compile(probe)(torch.zeros(())).item() == 0
    assert stator.compile(probe, fullgraph=True)(torch.zeros(())).item() == 1


def test_module_is_made_inside_after_torch_compile_has_run():
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    assert_compiles(stator.compile(lambda x: nn.Tanh()(x), fullgraph=True), torch.tanh, 3)


def test_guards_can_be_checked_without_a_call():
    hooks, x = {}, torch.ones(2)
    fast = stator.compile(lambda x: x + 1 if hooks else x - 1)
    fast(x)
    assert fast._stator_check(x) is None
    hooks["new"] = print
    assert "hooks" in fast._stator_check(x)


@pytest.mark.parametrize("use", [len, bool])
@pytest.mark.parametrize("length, error", [(-1, ValueError), (2**70, OverflowError)])
def test_a_length_that_varies_is_still_checked(use, length, error):
    class Sized:
        def __len__(self):
            return self.length

    fast, sized = stator.compile(lambda x, sized: (x * 2, use(sized))), Sized()
    for sized.length in range(1, 6):
        fast(torch.ones(2), sized)
    sized.length = 9
    assert natively(fast, torch.ones(2), sized)[1] == use(sized)
    sized.length = length
    with pytest.raises(error):
        fast(torch.ones(2), sized)


class Index:
    def __init__(self, number):
        self.number = number

    def __index__(self):
        return self.number


class Length(Index):
    def __len__(self):
        return self.number


@pytest.mark.parametrize("number", [2**70, -(2**70), Index(1)], ids=["huge", "least", "no int"])
@pytest.mark.parametrize(
    "use",
    [
        lambda number: len(Length(Index(number))),
        lambda number: bool(Length(Index(number))),
        lambda number: [1, 2][Index(number)],
        lambda number: [1, 2].pop(Index(number)),
        lambda number: [1, 2].insert(Index(number), 3),
    ],
    ids=["len", "bool", "subscript", "pop", "insert"],
)
def test_an_index_that_is_unfit_raises_as_in_eager(use, number):
    fast = stator.compile(lambda x, number: (x * 2, use(number)), fullgraph=True)
    fast(torch.ones(2), 1)
    assert natively(fast, torch.ones(2), 1)[1] == use(1)
    with pytest.raises((IndexError, OverflowError, TypeError, ValueError)) as eager:
        use(number)
    with pytest.raises(eager.type):
        fast(torch.ones(2), number)


@pytest.mark.parametrize("count", [2, Index(2), 2.0, -1], ids=["int", "index", "float", "negative"])
@pytest.mark.parametrize(
    "use",
    [
        lambda count: itertools.islice("abcde", count),
        lambda count: itertools.islice("abcde", count, None, count),
        lambda count: itertools.combinations("abc", count),
        lambda count: itertools.permutations("abc", count),
        lambda count: itertools.product("ab", repeat=count),
    ],
    ids=["stop", "start and step", "combinations", "permutations", "product"],
)
def test_itertools_take_the_counts_that_eager_takes(use, count):
    fast = stator.compile(lambda x: (x * 2, list(use(count))), fullgraph=True)
    try:
        want = list(use(count))
    except (TypeError, ValueError) as error:
        with pytest.raises(type(error)):
            fast(torch.ones(2))
    else:
        assert fast(torch.ones(2))[1] == natively(fast, torch.ones(2))[1] == want
