"""Programs whose constructs are hard to capture.

Each `case_*` generator takes a function that compiles, or that does nothing, and yields what it
observes, which must be the same for both.
"""

import collections
import concurrent.futures
import contextlib
import contextvars
import dataclasses
import enum
import functools
import gc
import io
import threading
import weakref

import numpy as np
import torch
from torch import nn

from support import feed


def case_returned_generator_stays_live(compile):
    """A generator handed back by the call is lazy, accepts send and keeps its return value."""
    trail = []

    def accumulate(total):
        trail.append("started")
        extra = yield total + 1
        yield total * extra
        return "spent"

    f = compile(lambda x: accumulate(x.sin() * 2))
    for extra in (2, 2, 2, -5, 7):
        gen = f(torch.randn(4))
        yield len(trail)
        yield next(gen), gen.send(extra), len(trail)
        try:
            next(gen)
        except StopIteration as e:
            yield type(e).__name__, e.value


def case_comprehensions_and_lazy_filter(compile):
    """Comprehensions and a partly consumed generator expression see the current filter and stop
    early."""
    skip, visited = {1}, []

    def keep(i):
        visited.append(i)
        return i not in skip

    def body(x):
        rows = (x * i for i in range(1, 9) if keep(i))
        head = [next(rows) for _ in range(2)]
        return {f"row{n}": row + n for n, row in enumerate(head)}

    f = compile(body)
    yield from feed(f, 3)
    yield visited
    skip.update((2, 4))
    yield from feed(f, 3)
    yield visited


def case_context_manager_enters_exits_and_swallows(compile):
    """A generator-based context manager runs both halves on each call and can swallow an
    exception."""
    trail, gains = [], {"now": 1.0, "extra": 3.0}

    @contextlib.contextmanager
    def boosted():
        trail.append("enter")
        gains["now"] *= 4
        try:
            yield gains["now"]
        except KeyError:
            trail.append("swallowed")
        finally:
            gains["now"] /= 4

    def body(x):
        with boosted() as gain:
            x = x * gain
            x = x + gains["extra"]
        return x - gains["now"]

    f = compile(body)
    yield from feed(f, 3)
    del gains["extra"]
    yield from feed(f, 3)
    yield trail, gains


def case_match_picks_the_current_arm(compile):
    """Class, mapping, sequence and guarded patterns each select the arm that fits this call's
    subject."""

    @dataclasses.dataclass
    class Clip:
        low: float
        high: float

    def body(x, spec):
        match spec:
            case Clip(low, high) if low < high:
                return (x * 2).clamp(low, high)
            case {"scale": k, **others}:
                return x * k + len(others)
            case [first, *rest]:
                return x + first - sum(rest)
            case _:
                return -x

    f = compile(body)
    for spec in (
        Clip(-0.5, 0.5),
        Clip(1.0, 0.0),
        {"scale": 3},
        {"scale": 3, "tag": 0},
        [1, 2, 4],
        "abc",
    ):
        yield from feed(f, 3, spec)


def case_recursion_depth_follows_length(compile):
    """A divide-and-conquer prefix sum recurses as deep as the present input needs."""

    def prefix(x):
        if len(x) == 1:
            return x * 1
        left, right = prefix(x[: len(x) // 2]), prefix(x[len(x) // 2 :])
        return torch.cat([left, right + left[-1]])

    f = compile(prefix)
    for length in (4, 7, 1):
        yield from feed(f, 3, shape=(length,))


def case_dataclass_read_replaced_and_returned(compile):
    """Dataclass fields are read at call time, and replace builds a new object through
    __post_init__."""

    @dataclasses.dataclass
    class Reading:
        value: torch.Tensor
        unit: float = 1.0
        scaled: torch.Tensor = dataclasses.field(init=False)

        def __post_init__(self):
            self.scaled = self.value * self.unit

    f = compile(lambda x, old: dataclasses.replace(old, value=old.value + x))
    base = Reading(torch.randn(4))
    for unit in (1.0, -6.0):
        base.unit = unit
        for _ in range(3):
            new = f(torch.randn(4), base)
            yield type(new) is Reading, new is base, new.unit, new.value, new.scaled, base.scaled


def case_namedtuple_operator_and_field_order(compile):
    """A namedtuple's own operator is used, its type survives, and fields resolve by name."""

    class Span(collections.namedtuple("Span", "low high")):
        def __mul__(self, k):
            return Span(self.low * k, self.high * k + 1)

    class Flipped(collections.namedtuple("Flipped", "high low")):
        def __mul__(self, k):
            return Flipped(self.high - k, self.low - k)

    f = compile(lambda span: (span * 2, span.high - span.low))
    for cls in (Span, Flipped):
        for _ in range(3):
            out, width = f(cls(torch.randn(4), torch.randn(4)))
            yield type(out).__name__, tuple(out), width


def case_enum_members_index_and_branch(compile):
    """IntEnum members work as indices and Flag members as switches, whichever member is passed."""

    class Column(enum.IntEnum):
        MASS = 0
        CHARGE = 2

    class Step(enum.Flag):
        NEGATE = 1
        SQUARE = 2

    def body(x, column, steps):
        y = x[..., column] + 1
        if Step.SQUARE in steps:
            y = y * y
        return (-y if steps & Step.NEGATE else y), column.name

    f = compile(body)
    yield from feed(f, 3, Column.MASS, Step.NEGATE, shape=(2, 3))
    yield from feed(f, 3, Column.CHARGE, Step.NEGATE, shape=(2, 3))
    yield from feed(f, 3, Column.CHARGE, Step.NEGATE | Step.SQUARE, shape=(2, 3))


def case_property_over_slots(compile):
    """A property's setter and getter both run on every call, over slots that the caller can
    change."""

    class Gauge:
        __slots__ = ("cap", "raw")

        @property
        def level(self):
            return self.raw * 10

        @level.setter
        def level(self, value):
            self.raw = value.clamp(max=self.cap)

    gauge = Gauge()

    def body(x):
        gauge.level = x + 1
        return gauge.level - x

    f = compile(body)
    for cap in (0.5, -2.0):
        gauge.cap = cap
        for _ in range(3):
            yield f(torch.randn(4)), gauge.raw
    del gauge.cap
    for _ in range(2):
        try:
            yield f(torch.randn(4))
        except AttributeError as e:
            yield type(e).__name__


def case_module_getattr_fallback(compile):
    """A module's __getattr__ fallback serves current values and gives way to a real attribute."""
    extras = {"temperature": 2.0}

    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.proj = nn.Linear(4, 3)

        def __getattr__(self, name):
            return extras[name] if name in extras else super().__getattr__(name)

        def forward(self, x):
            return self.proj(x) / self.temperature + getattr(self, "lift", 0)

    net = Head()
    f = compile(net)
    yield from feed(f, 3)
    extras["temperature"] = 0.25
    yield from feed(f, 3)
    extras["lift"] = 5
    yield from feed(f, 3)
    net.temperature = -1.0
    yield from feed(f, 3)


def case_super_follows_instance_mro(compile):
    """super() and explicit base calls resolve by the instance's class, also after that class is
    reassigned."""

    class Root:
        def step(self, x):
            return x.sin()

    class Double(Root):
        def step(self, x):
            return super().step(x) * 2

    class Shift(Root):
        def step(self, x):
            return super().step(x) + Root.step(self, x + 3)

    class DoubleFirst(Double, Shift):
        pass

    class ShiftFirst(Shift, Double):
        pass

    obj = DoubleFirst()
    f = compile(lambda x: obj.step(x))
    yield from feed(f, 3)
    obj.__class__ = ShiftFirst
    yield from feed(f, 3)


def case_lru_cache_keeps_old_value_until_cleared(compile):
    """A cached function is not re-run while its entry exists, and is re-run once after
    cache_clear."""
    base, misses = [2.0], []

    @functools.cache
    def ramp(n):
        misses.append(n)
        return torch.arange(n) * base[0]

    f = compile(lambda x: x + ramp(x.shape[0]))
    yield from feed(f, 3)
    base[0] = -9.0
    yield from feed(f, 3)
    ramp.cache_clear()
    yield from feed(f, 3)
    yield misses


def case_partial_and_wraps_layers_all_run(compile):
    """A wraps decorator is not skipped, and edits to a partial's keywords and bound tensor are
    seen."""

    def mirrored(fn):
        @functools.wraps(fn)
        def wrapper(*args, **kwargs):
            return wrapper.sign * fn(*args, **kwargs)

        wrapper.sign = -1
        return wrapper

    @mirrored
    def affine(weight, x, *, bias):
        return weight * x + bias

    bound = functools.partial(affine, torch.randn(4), bias=1.0)
    f = compile(bound)
    yield from feed(f, 3)
    bound.keywords["bias"] = 20.0
    yield from feed(f, 3)
    bound.args[0].add_(3)
    yield from feed(f, 3)
    affine.sign = 2
    yield from feed(f, 3)


def case_sorted_and_map_callbacks(compile):
    """Callbacks called by sorted and map read current state, and map runs only as far as it is
    consumed."""
    rank, mapped = {"sin": 0, "exp": 1, "neg": 2}, []

    def lookup(name):
        mapped.append(name)
        return getattr(torch, name)

    def body(x):
        ops = map(lookup, sorted(("neg", "sin", "exp"), key=lambda name: rank[name]))
        return next(ops)(x) * 2 + next(ops)(x)

    f = compile(body)
    yield from feed(f, 3)
    rank["sin"] = 9
    yield from feed(f, 3)
    yield mapped


def case_context_variable_read_per_context(compile):
    """A ContextVar gives the value of the context in which the call is made."""
    gain = contextvars.ContextVar("gain", default=1.5)
    f = compile(lambda x: x.tanh() * gain.get())
    yield from feed(f, 3)
    token = gain.set(-4.0)
    try:
        yield from feed(f, 3)
        blank = contextvars.Context()
        yield [blank.run(f, torch.randn(4)) for _ in range(3)]
    finally:
        gain.reset(token)
    yield from feed(f, 2)


def case_weak_reference_dies_between_calls(compile):
    """An object reached only through a weak reference can die, and later calls notice."""

    class Owner:
        def __init__(self):
            self.bias = torch.randn(4)

    owner = Owner()
    ref = weakref.ref(owner)

    def body(x):
        alive = ref()
        return x * 2 if alive is None else x + alive.bias

    f = compile(body)
    yield from feed(f, 3)
    del owner
    gc.collect()
    yield ref() is None
    yield from feed(f, 3)


def case_mutable_results_are_fresh(compile):
    """Lists, dicts and constant tensors in a result are new each call, so spoiling them harms
    nothing."""
    f = compile(
        lambda x: {
            "y": [x * 2],
            "tags": ["a"],
            "zeros": torch.zeros(3),
            "pair": torch.tensor([1.0, 2.0]),
        }
    )
    for step in range(7):
        out = f(torch.randn(4))
        yield out
        if step >= 2:
            out["y"].clear()
            out["tags"].append("spoiled")
            out["zeros"].add_(5)
            out["pair"].neg_()
            out["extra"] = step


def case_returned_inputs_keep_identity(compile):
    """Returned arguments are the caller's own objects, views share memory and clones do not."""

    def body(x, bag):
        y = x + 1
        return x, bag, y, y, x[1:], x.clone(), x.contiguous()

    f = compile(body)
    for step in range(6):
        x = torch.randn(4) if step < 3 else torch.randn(8)[::2]
        bag = [1]
        same, same_bag, y1, y2, view, copied, packed = f(x, bag)
        yield same is x, same_bag is bag, y1 is y2, packed is x
        x.mul_(-3)
        yield y1, view, copied, packed


def case_earlier_outputs_survive_later_calls(compile):
    """Outputs that are kept, kept only as views, or fed back in are not overwritten by later
    calls."""
    w = torch.randn(16, 16) / 4
    f = compile(lambda x: (x @ w).tanh() + x * 0.5)
    kept = [f(torch.randn(8, 16)) for _ in range(4)]
    rows = [f(torch.randn(8, 16))[2] for _ in range(3)]
    arrays = [f(torch.randn(8, 16)).numpy() for _ in range(3)]
    for _ in range(3):
        kept.append(f(kept[-1]))
    yield kept
    yield rows
    yield [torch.from_numpy(array) for array in arrays]


def case_custom_backward_prints(compile):
    """A custom backward runs, prints and reads current state during each backward pass and never
    earlier."""
    settings = {"gain": 2}

    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * 3

        @staticmethod
        def backward(ctx, grad):
            print("reverse", settings["gain"])
            return -grad * settings["gain"] + ctx.saved_tensors[0]

    f = compile(lambda x: Reverse.apply(x.sin()).square().sum())
    for gain in (2, 2, 2, 5, 5):
        x, sink = torch.randn(4, requires_grad=True), io.StringIO()
        with contextlib.redirect_stdout(sink):
            loss = f(x)
            print("between")
            settings["gain"] = gain
            loss.backward()
        yield loss.detach(), x.grad, sink.getvalue()


def case_subclass_override_after_plain_tensors(compile):
    """A subclass's __torch_function__ applies after plain tensors of the same shape, and stops
    afterwards."""

    class Skewed(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(
                torch.cos if func is torch.sin else func, types, args, kwargs
            )

    f = compile(lambda x: torch.sin(x) * 2 + 1)
    for cls in (torch.Tensor, Skewed, torch.Tensor):
        for _ in range(3):
            out = f(torch.randn(4).as_subclass(cls))
            yield type(out).__name__, torch.tensor(out.tolist())


def case_numpy_in_place_methods_share_memory(compile):
    """In-place numpy work on a view of an intermediate, and on an array argument, reaches the
    tensors."""

    def body(x, table):
        y = x * 2
        y.numpy().sort()
        table += 1
        return y + torch.from_numpy(table)

    f = compile(body)
    for start in (0, 50):
        table = np.arange(start, start + 4, dtype=np.float32)
        yield from feed(f, 3, table)
        yield table.tolist()


def case_lstm_carries_state_between_layers(compile):
    """An LSTM between two linear layers follows carried state, a new length and edited weights."""

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Linear(3, 4)
            self.rnn = nn.LSTM(4, 5, num_layers=2, batch_first=True)
            self.head = nn.Linear(5, 2)

        def forward(self, x, state):
            y, state = self.rnn(self.embed(x).relu(), state)
            return self.head(y), state

    net = Tagger().eval()
    f = compile(net)
    state = (torch.zeros(2, 2, 5), torch.zeros(2, 2, 5))
    for step, length in enumerate((4, 4, 4, 6, 6, 6, 6, 6)):
        with torch.no_grad():
            if step == 6:
                net.rnn.weight_hh_l0.mul_(-3)
            y, state = f(torch.randn(2, length, 3), state)
        yield y, state


def case_two_threads_call_at_once(compile):
    """Two threads calling one function at the same time each get the results for their own
    inputs."""
    w = torch.randn(32, 32) / 6
    f = compile(lambda x: ((x @ w).tanh() @ w).softmax(-1) + x)
    yield from feed(f, 3, shape=(16, 32))
    work = [[torch.randn(rows, 32) for rows in (16,) * 8 + (last,) * 4] for last in (5, 9)]
    start = threading.Barrier(2)

    def run(inputs):
        start.wait(timeout=120)
        return [f(x) for x in inputs]

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, work))
    yield from results


def case_inner_compiled_state_reaches_outer(compile):
    """State read by an already warm compiled function is still watched when another one calls
    it."""
    gain = 2.0
    inner = compile(lambda x: x.sin() * gain)
    outer = compile(lambda x: inner(x + 1) - inner(x * 2))
    yield from feed(inner, 3)
    yield from feed(outer, 3)
    gain = -5.0
    yield from feed(outer, 3)
    yield from feed(inner, 2)


def case_default_dtype_changed_between_calls(compile):
    """A tensor built without a dtype takes the default dtype in force at the time of the call."""
    f = compile(lambda x: x * 2 + torch.linspace(0, 3, 4))
    saved = torch.get_default_dtype()
    for dtype in (torch.float32, torch.float64, torch.float32):
        inputs = [torch.randn(4, dtype=torch.float32) for _ in range(3)]
        torch.set_default_dtype(dtype)
        try:
            outs = [f(x) for x in inputs]
        finally:
            torch.set_default_dtype(saved)
        yield [(str(out.dtype), out) for out in outs]


def case_formatting_runs_the_factory_of_a_defaultdict(compile):
    """C code that looks up a missing key calls back into the program."""
    numbers = iter(range(99))

    @compile
    def f(x):
        fields = collections.defaultdict(numbers.__next__)
        return "{a}".format_map(fields), f"{fields['b']}", list(fields), x + 1

    for _ in range(3):
        yield f(torch.randn(4))


def case_except_takes_no_nested_tuple(compile):
    """Unlike `isinstance`, a clause looks only one level into its tuple."""

    @compile
    def f(x, classes):
        try:
            return {}[0]
        except classes:
            return x + 1

    for classes in [(KeyError, ValueError)] * 2 + [((KeyError,), ValueError)]:
        try:
            yield f(torch.randn(4), classes)
        except TypeError as error:
            yield str(error)
