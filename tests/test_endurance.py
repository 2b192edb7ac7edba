"""Running out of memory, being interrupted, and going on for a long time."""

import gc
import os
import resource
import signal
import sys
import threading

import pytest
import torch

import stator
from export_support import export_tied
from support import IS_SANITIZED, assert_compiles, assert_near, run_python, small_net

#: `make soak` fails every allocation, not a sample, and multiplies the lengths of the last tests.
SOAK = int(os.environ.get("SOAK", "1"))


def assert_each_allocation_may_fail(make, check, *held):
    """`make` gives a callable and `check` calls it. Whichever allocation fails, they succeed or say
    so, the next call works, and nothing is kept: neither memory, nor a reference to `held`."""

    def attempt(failing):
        stator._C.watch_memory(failing)
        try:
            made = None
            try:
                made = make()
                check(made), check(made)
            except (MemoryError, stator.exc.StatorError) as error:
                assert isinstance(error, MemoryError) or "memory" in str(error).lower(), failing
                check(made or make())
            del made
            stator.reset()
            gc.collect()
        finally:
            requests, leaked = stator._C.watch_memory(None)
        return requests, (leaked, [*map(sys.getrefcount, held)])

    gc.collect()
    gc.freeze()  # else each collection walks all of PyTorch
    try:
        with stator.config.patch(debug_dir=""):
            attempt(-1)
            count, clean = attempt(-1)
            assert count > 100 and clean[0] == 0
            for failing in range(0, count, 1 if SOAK > 1 else count // 150 + 1):
                assert attempt(failing)[1] == clean, failing
    finally:
        gc.unfreeze()


def test_each_allocation_of_a_compilation_and_a_run_may_fail():
    net, log = small_net(), []

    def program(x):
        log.append(len(log) % 1)
        y = net(x)
        stator.graph_break()
        return {"rows": [row * 2 for row in y[:2]]}["rows"][1]

    x = torch.randn(3, 8)
    want = program(x)
    assert_each_allocation_may_fail(
        lambda: stator.compile(program), lambda fast: assert_near(fast(x), want), x, net, log
    )


def test_each_allocation_of_a_backward_pass_may_fail():
    net, x = small_net(), torch.randn(3, 8, requires_grad=True)

    def gradient(model):
        return torch.autograd.grad(model(x).sum(), x)[0]

    want = gradient(net)
    assert_each_allocation_may_fail(
        lambda: stator.compile(net, dynamic=True), lambda fast: assert_near(gradient(fast), want), x
    )


def test_each_allocation_of_a_load_may_fail(tmp_path):
    model, program = export_tied()
    program.save(tmp_path / "m.stator")
    inputs = torch.randint(11, (2, 5)), torch.randn(5, 1)
    want = model(*inputs)["logits"].detach()
    assert_each_allocation_may_fail(
        lambda: stator.load(tmp_path / "m.stator").module(),
        lambda loaded: assert_near(loaded(*inputs)["logits"], want),
        *inputs,
    )


def test_interrupt_during_a_recording():
    def spin(x, is_endless):
        y = x.sin()
        while is_endless:
            pass
        return y + 1

    fast = stator.compile(spin)
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        fast(torch.ones(3), True)
    timer.join()
    assert_compiles(lambda x: fast(x, False), lambda x: spin(x, False), 3)


def test_interrupt_during_a_run_leaves_no_call_half_done():
    weight, first, second = torch.randn(256, 256) / 16, torch.zeros(1), torch.zeros(1)

    def step(x):
        first.add_(1)
        for _ in range(8):
            x = (x @ weight).tanh()
        second.add_(1)
        return x

    fast, x = stator.compile(step), torch.randn(256, 256)
    fast(x)
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        while True:
            fast(x)
    timer.join()
    assert first == second
    assert_compiles(fast, step, 256, 256)
    assert stator.counters["calls"]["recorded"] == 1


def test_data_loader_workers_call_a_warm_function(tmp_path):
    code = """
        import torch, stator
        from torch.utils.data import DataLoader
        weight = torch.randn(256, 256)
        def embed(rows):
            return (torch.stack(rows) @ weight).tanh()
        fast, rows = stator.compile(embed), list(torch.randn(256, 256))
        fast(rows[:64]), fast(rows[:64])
        loader = DataLoader(rows, 64, num_workers=2, collate_fn=fast,
                            multiprocessing_context="fork")
        torch.testing.assert_close(torch.cat(list(loader)), embed(rows), atol=1e-3, rtol=0)
    """
    done = run_python(tmp_path, code)
    assert done.returncode == 0, done.stderr


def footprint():
    stator._metrics.records.clear()  # they level off only after a thousand recordings
    gc.collect()
    with open("/proc/self/statm") as pages:
        return sys.getallocatedblocks(), int(pages.read().split()[1]) * resource.getpagesize()


def assert_flat(work, count, *held):
    work(count // 4)
    blocks, resident = footprint()
    references = [*map(sys.getrefcount, held)]
    work(count)
    later_blocks, later_resident = footprint()
    assert [*map(sys.getrefcount, held)] == references
    assert later_blocks - blocks < 400
    assert IS_SANITIZED or later_resident - resident < 4 << 20  # it holds back what is freed


def test_warm_calls_leave_memory_flat():
    net, x = small_net(), torch.randn(3, 8)
    fast = stator.compile(lambda x: {"y": [net(x)], "x": x})

    def work(count):
        for _ in range(count):
            fast(x)

    assert_flat(work, 40_000 * SOAK, x, net, *net.parameters())
    assert stator.counters["calls"]["compiled"] >= 40_000 * SOAK


def test_compiling_and_dropping_leaves_memory_flat():
    x = torch.randn(3, 8)

    def work(count):
        for _ in range(count):
            fast = stator.compile(small_net())
            fast(x), fast(x)

    assert_flat(work, 400 * SOAK, x, torch.nn.Linear, torch.nn.Linear.forward)
    assert stator.counters["calls"]["compiled"] >= 400 * SOAK
