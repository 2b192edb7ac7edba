"""Programs whose side effects must happen once and in order.

Each `case_*` generator takes a function that compiles, or that does nothing, and yields what it
observes, which must be the same for both.
"""

import contextlib
import io
import itertools
import logging
import math
import random
import warnings

import numpy as np
import torch
from torch import nn

from support import feed


def case_append_attribute_and_counter_effects(compile):
    """Appends to a class-level list, attribute stores and a counter happen once per call, in
    order."""

    class Probe(nn.Module):
        history = []

        def __init__(self):
            super().__init__()
            self.calls = 0

        def forward(self, x):
            Probe.history.append("in")
            self.last = x.square()
            Probe.history.append(self.last.sum())
            self.calls += 1
            return self.last + 1

    net = Probe()
    f = compile(net)
    for step in range(7):
        if step == 4:
            Probe.history = []
            net.calls = 100
        yield f(torch.randn(4)), net.last, net.calls, Probe.history


def case_prints_keep_order_and_values(compile):
    """Prints appear on each call, in order, with the values of that moment, on the current
    stdout."""

    def body(x):
        print("start", end=":")
        y = x * 2
        print(y)
        y.add_(1)
        print(y, "done", sep="|")
        return y - x

    f = compile(body)
    for _ in range(2):
        sink = io.StringIO()
        with contextlib.redirect_stdout(sink):
            outs = [f(torch.randint(0, 50, (3,))) for _ in range(3)]
        yield outs, sink.getvalue()


def case_warning_follows_current_filter(compile):
    """A warning is emitted by every call, and turns into an exception when the filter says so."""

    class Notice(UserWarning):
        pass

    def body(x):
        y = x.exp()
        warnings.warn("old layout", Notice, stacklevel=1)
        return y + 1

    f = compile(body)
    for action in ("always", "error", "ignore", "always"):
        outs = []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter(action, Notice)
            for _ in range(3):
                try:
                    outs.append(f(torch.randn(4)))
                except Notice as e:
                    outs.append(type(e).__name__)
        yield outs, [str(w.message) for w in caught if w.category is Notice]


def case_logging_follows_current_level(compile):
    """Log records are emitted on each call according to the logger's level at that time."""
    lines = []

    class Collect(logging.Handler):
        def emit(self, record):
            lines.append(f"{record.levelname} {record.getMessage()}")

    log = logging.getLogger("python_semantics.levels")
    handler, saved = Collect(), (log.level, log.propagate)

    def body(x):
        log.debug("width %d", x.shape[0])
        y = x.relu() * 2
        log.warning("scaled")
        return y

    f = compile(body)
    log.addHandler(handler)
    log.propagate = False
    try:
        for level in (logging.ERROR, logging.DEBUG, logging.WARNING):
            log.setLevel(level)
            yield from feed(f, 3)
            yield lines
    finally:
        log.removeHandler(handler)
        log.setLevel(saved[0])
        log.propagate = saved[1]


def case_bad_index_reaches_inner_handler(compile):
    """An out-of-range index value sends the call through its own except and finally clauses."""
    trail = []

    def body(x, where):
        try:
            y = (x * 2).index_select(0, where)
        except IndexError:
            trail.append("except")
            y = x[:2] - 100
        else:
            trail.append("else")
        finally:
            trail.append("finally")
        return y + 1

    f = compile(body)
    for where in ([0, 1], [3, 2], [1, 1], [2, 0], [0, 9], [40, 1], [2, 3], [3, 0]):
        yield f(torch.randn(4), torch.tensor(where))
    yield trail


def case_effects_before_a_raise_happen_once(compile):
    """When a call raises midway, earlier effects have happened exactly once and later ones not at
    all."""
    trail, total = [], torch.zeros(4)

    def body(x):
        trail.append("before")
        total.add_(x)
        if x.min() < 0:
            raise ValueError("negative entry")
        total.mul_(0.5)
        trail.append("after")
        return x.sqrt() + total

    f = compile(body)
    for sign in (1, 1, 1, 1, -1, -1, 1, 1):
        try:
            yield f((torch.rand(4) + 1) * sign)
        except ValueError as e:
            yield type(e).__name__
        yield trail, total


def case_python_random_draws_each_call(compile):
    """Shuffles and scalar draws advance the global Python generator exactly as in eager."""

    def mix(x):
        order = list(range(4))
        random.shuffle(order)
        return x[order] * 2

    state = random.getstate()
    try:
        for f in (compile(mix), compile(lambda x: x * random.uniform(1, 9))):
            yield from feed(f, 4)
            random.seed(11)
            yield from feed(f, 3)
            yield random.random()
    finally:
        random.setstate(state)


def case_counter_and_cycle_advance(compile):
    """Iterators that outlive a call move one step per call, also when the caller advances them
    too."""
    ticket, sign = itertools.count(3, 2), itertools.cycle([1, 1, 1, 1, -1])
    f = compile(lambda x: x.sin() + next(ticket))
    g = compile(lambda x: x.cos() * next(sign))
    for fn, source in ((f, ticket), (g, sign)):
        yield from feed(fn, 6)
        yield next(source)
        yield from feed(fn, 4)
        yield next(source)


def case_numpy_random_draws_each_call(compile):
    """Draws from numpy's global stream and from a Generator are new on each call and leave the same
    state."""
    rng = np.random.default_rng(5)
    f = compile(lambda x: x + torch.from_numpy(np.random.normal(size=4)).float())
    g = compile(lambda x: x * float(rng.uniform(1, 9)))
    for fn in (f, g):
        for _ in range(2):
            yield from feed(fn, 3)
            yield float(np.random.random()), float(rng.random())


def case_branch_and_trip_count_follow_data(compile):
    """A tensor-valued if and a tensor-valued while take the path the present data asks for."""

    def branch(x):
        y = x * 2
        if y.sum() > 0:
            return y.sqrt()
        return y - 1

    f = compile(branch)
    for sign in (1, 1, 1, -1, -1, 1, -1):
        yield f((torch.rand(4) + 1) * sign)

    def shrink(x):
        rounds = 0
        while x.max() > 1:
            x = x / 2
            rounds += 1
        return x + 1, rounds

    g = compile(shrink)
    for size in (4, 4, 4, 32, 32, 0.25, 0.25, 4):
        yield g((torch.rand(4) / 2 + 1.25) * size)


def case_item_and_tolist_values_are_fresh(compile):
    """Numbers pulled out by item and tolist come from this call, even after repeating for a
    while."""

    def rescale(x, k):
        value = (k * 2).item()
        return x * value + math.log(value), value

    f = compile(rescale)
    for k in (1.5, 1.5, 1.5, 1.5, 4.0, 0.25):
        yield f(torch.randn(4), torch.tensor(k))

    g = compile(lambda x, sizes: [part.sum() * 2 for part in x.split(sizes.tolist())])
    for sizes in ([2, 2, 2], [2, 2, 2], [2, 2, 2], [1, 4, 1], [3, 0, 3], [2, 2, 2]):
        yield g(torch.randn(6), torch.tensor(sizes))
