"""Calls from many threads, calls within calls, and a child after `fork`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch

import stator
from support import assert_compiles, assert_near, run_python, small_net

THREADS = 8


def test_threads_record_and_run_at_once():
    net = small_net()
    fast, start = stator.compile(net), threading.Barrier(THREADS)
    work = [[torch.randn(rows, 8) for rows in (64, 3 + n) * 20] for n in range(THREADS)]

    def run(inputs):
        start.wait(timeout=60)
        return [fast(x) for x in inputs]

    with ThreadPoolExecutor(THREADS) as pool:
        for inputs, results in zip(work, pool.map(run, work), strict=True):
            for x, got in zip(inputs, results, strict=True):
                assert_near(got, net(x))
    assert stator.counters["calls"]["compiled"] >= THREADS * 30
    assert all(record["graph_count"] == 1 for record in stator.metrics())


def test_each_thread_has_its_own_grad_mode():
    weight = torch.randn(4, requires_grad=True)
    fast = stator.compile(lambda x: x * weight)
    with torch.no_grad(), ThreadPoolExecutor(1) as pool:
        for _ in range(3):
            assert not fast(torch.randn(4)).requires_grad
            assert pool.submit(fast, torch.randn(4)).result().requires_grad


def test_compiled_function_calls_itself():
    @stator.compile
    def power(x, n):
        return x if n == 1 else power(x, n - 1) * x

    assert_compiles(lambda x: power(x, 4), lambda x: x**4, 5)


def test_call_reenters_through_a_graph_break():
    @stator.compile
    def nest(x, depth):
        y = x.sin()
        return y + (outside(y, depth - 1) if depth else 1)

    outside = stator.disable(lambda x, depth: nest(x, depth))
    for _ in range(4):
        x = torch.randn(5)
        assert_near(nest(x, 2), x.sin() + x.sin().sin() + x.sin().sin().sin() + 1)
    assert stator.counters["calls"]["compiled"] >= 3


def test_child_after_fork_runs_and_records(tmp_path):
    code = """
        import os, signal, torch, stator
        torch.set_num_threads(2)
        weight = torch.randn(256, 256) / 16
        fast, x = stator.compile(lambda x: (x @ weight).tanh()), torch.randn(256, 256)
        fast(x)
        want = fast(x).numpy()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            torch.set_num_threads(1)  # as PyTorch's own forked workers must
            stator.counters.clear()
            same = abs(fast(x).numpy() - want).max() < 1e-5
            fast(x[:5])
            same &= abs(fast(x[:5]).numpy() - want[:5]).max() < 1e-4
            os._exit(0 if same and stator.counters["calls"]["compiled"] == 2 else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert (fast(x).numpy() == want).all()
    """
    done = run_python(tmp_path, code)
    assert done.returncode == 0, done.stderr
