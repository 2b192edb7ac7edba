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
from support import assert_compiles, assert_near, run_python, small_net

#: `make soak` fails every allocation, not a sample, and multiplies the lengths of the last tests.
SOAK = int(os.environ.get("SOAK", "1"))


def test_each_allocation_may_fail():
    net, log = small_net(), []

    def program(x):
        log.append(len(log) % 1)
        y = net(x)
        stator.graph_break()
        return {"rows": [row * 2 for row in y[:2]]}["rows"][1]

    x = torch.randn(3, 8)
    want = program(x)

    def attempt(failing):
        fast = stator.compile(program)
        stator._C.watch_memory(failing)
        try:
            for _ in range(2):
                assert_near(fast(x), want)
        except (MemoryError, stator.exc.StatorError) as error:
            assert isinstance(error, MemoryError) or "memory" in str(error).lower()
        finally:
            requests = stator._C.watch_memory(None)
        assert_near(fast(x), want)
        return requests

    with stator.config.patch(minify_seconds=0):
        attempt(-1)
        count = attempt(-1)
        assert count > 100
        for failing in range(0, count, 1 if SOAK > 1 else 7):
            attempt(failing)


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
    stator.reset()
    gc.collect()
    with open("/proc/self/statm") as pages:
        return sys.getallocatedblocks(), int(pages.read().split()[1]) * resource.getpagesize()


def assert_flat(work, count):
    work(count // 4)
    blocks, resident = footprint()
    work(count)
    later_blocks, later_resident = footprint()
    assert later_blocks - blocks < 400
    assert later_resident - resident < 4 << 20


def test_warm_calls_leave_memory_flat():
    net, x = small_net(), torch.randn(3, 8)
    fast = stator.compile(lambda x: {"y": [net(x)], "x": x})

    def work(count):
        for _ in range(count):
            fast(x)

    references = sys.getrefcount(x)
    assert_flat(work, 40_000 * SOAK)
    assert sys.getrefcount(x) == references


def test_compiling_and_dropping_leaves_memory_flat():
    x = torch.randn(3, 8)

    def work(count):
        for _ in range(count):
            fast = stator.compile(small_net())
            fast(x), fast(x)

    assert_flat(work, 400 * SOAK)
