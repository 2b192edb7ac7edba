"""Native code: the same bits as the block executor, and what a user sees of its builds."""

import gc
import os
import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stator
from support import assert_near, natively, run_python


@pytest.fixture(autouse=True)
def no_earlier_plans(fresh):
    """`wait` builds every plan that is alive, and these tests count builds."""
    gc.collect()
    stator.wait()
    stator.counters.clear()


def stencil(u):
    p = F.pad(u, (1, 1, 1, 1))
    return u + 0.2 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u)


def pulls(points):
    gaps = points[None] - points[:, None]
    return (gaps * (gaps.square().sum(-1, keepdim=True) + 0.01).pow(-1.5)).sum(1)


def rotate_pairs(x):
    return torch.stack((-x[..., 1::2], x[..., ::2] * 2), -1).flatten(-2)


def look_up_rows(table):
    return F.layer_norm(table[table[:, 0].abs().mul(9).long() % len(table)], table.shape[1:])


def resample_twice(x):
    return F.interpolate(x, scale_factor=2) + F.interpolate(x, scale_factor=2, mode="bilinear")


KERNELS = {
    "stencil": (stencil, (131, 150)),
    "pairs of points": (pulls, (203, 3)),
    "pixels": (lambda x: (x - x[0, 0]) / (x[0, 1].abs() + 1), (37, 41, 3)),
    "quaternions": (lambda x: F.normalize(x, dim=-1), (1003, 4)),
    "interleaved": (rotate_pairs, (9, 202)),
    "reversed": (lambda x: x - x.flip(-1).exp(), (5, 77)),
    "softmax of channels": (lambda x: x.softmax(1), (2, 21, 90, 90)),
    "short softmax": (lambda x: x.softmax(-1), (333, 10)),
    "whole sum": (lambda x: x / x.square().sum(), (600, 300)),
    "statistics of columns": (lambda x: (x - x.mean(0)) / x.amax(0), (3000, 50)),
    "variance": (lambda x: x / x.std(-1, keepdim=True), (7, 2500)),
    "places and counts": (lambda x: x.argmax(-1) + (x > 0).sum(-1) * (x > 3).any(-1), (9, 1100)),
    "rows of a table": (look_up_rows, (40, 70)),
    "rows with gaps": (lambda x: x[(x[:, 0] > 0).long()][:, ::2] + 1, (6, 90)),
    "two resamplings": (resample_twice, (1, 2, 9, 40)),
    "antialiasing": (
        lambda x: F.interpolate(x, 20, mode="bilinear", antialias=True),
        (4, 32, 56, 56),
    ),
    "remainders": (lambda x: x % 0.7 + x // x.flip(0) + (x * 1e9).fmod(3), (5, 77)),
    "integer product": (lambda x: (x * 9).long() @ (x * 5).long().t(), (20, 33)),
    "elements of a table": (lambda x: x.gather(1, (x > 0).long() * 5).tanh(), (6, 45)),
    "bytes": (lambda x: (x * 9).char() * x + (x * 9).char().byte() * x, (3, 99)),
    "bfloat16": (lambda x: F.silu(x.bfloat16()).float(), (3, 99)),
}


def test_native_code_gives_the_bits_of_the_block_executor():
    def every_kernel(*inputs):
        return [kernel(x) for (kernel, _), x in zip(KERNELS.values(), inputs, strict=True)]

    fast = stator.compile(every_kernel, fullgraph=True)
    fast(*(torch.randn(shape) for _, shape in KERNELS.values()))
    inputs = [torch.randn(shape) for _, shape in KERNELS.values()]
    by_blocks = natively(fast, *inputs)
    assert not stator.counters["builds"]
    assert stator.wait() and stator.counters["builds"] == {"compiled": 1}
    results = zip(KERNELS, natively(fast, *inputs), by_blocks, every_kernel(*inputs), strict=True)
    for name, native, blocks, eager in results:
        assert torch.equal(native, blocks), name
        assert_near(native, eager, 1e-2 if name == "bfloat16" else 1e-5)


def test_native_code_checks_indices():
    fast = stator.compile(lambda table, rows: F.embedding(rows, table) * 2, mode="max-autotune")
    table, rows = torch.randn(5, 40), torch.tensor([4, 0, 2])
    fast(table, rows)
    assert stator.counters["builds"] == {"compiled": 1}
    assert torch.equal(natively(fast, table, rows.flip(0)), table[rows.flip(0)] * 2)
    with pytest.raises(IndexError):
        fast(table, rows + 1)


def test_a_hot_plan_is_built_unasked_and_then_found_in_the_cache():
    x = torch.randn(256, 256)
    fast, deadline = stator.compile(lambda x: x.erf() + 1), time.monotonic() + 120
    while not stator.counters["builds"] and time.monotonic() < deadline:
        fast(x)
    assert stator.counters["builds"] == {"compiled": 1}
    again = stator.compile(lambda y: y.erf() + 1, mode="max-autotune")
    again(x)
    assert stator.counters["builds"] == {"compiled": 1, "cached": 1}
    assert torch.equal(natively(again, x), fast(x))


@pytest.mark.parametrize("freezing", [False, True])
def test_tuning_keeps_its_choices(freezing):
    layers = nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.Flatten(2), nn.Linear(144, 50)
    model = nn.Sequential(*layers).requires_grad_(False)
    x, results, choices = torch.randn(2, 16, 12, 12), [], []
    for _ in range(2):
        stator.reset()
        fast = stator.compile(model, mode="max-autotune", options={"freezing": freezing})
        fast(torch.randn_like(x))
        results.append(natively(fast, x))
        with os.scandir(os.path.join(stator.config.cache_dir, "native")) as entries:
            choices.append({each.inode() for each in entries if each.name.endswith(".choice")})
    assert len(choices[0]) == 2 and choices[0] == choices[1]
    assert torch.equal(*results)
    assert_near(results[0], model(x))


@pytest.mark.parametrize(
    "compiler, reason",
    [("./absent", "there is no C compiler"), ("false", "exit status 1"), ("true", "cannot load")],
)
def test_a_missing_or_failing_compiler_costs_speed_only(compiler, reason, monkeypatch, caplog):
    monkeypatch.setenv("CC", compiler)
    fast, x = stator.compile(torch.nn.Softmax(-1)), torch.randn(4, 9)
    fast(torch.randn(4, 9))
    assert stator.wait() and stator.wait()
    assert stator.counters["builds"] == {"failed": 1}
    assert caplog.text.count(reason) == 1
    assert_near(natively(fast, x), x.softmax(-1))


def test_exit_does_not_wait_for_the_compiler(tmp_path):
    compiler = tmp_path / "slow"
    compiler.write_text(
        "#!/bin/sh\necho $$ > started.tmp; mv started.tmp started; exec sleep 600\n"
    )
    compiler.chmod(0o700)
    code = """
        import os, stator, torch
        fast = stator.compile(lambda x: x * 2)
        fast(torch.ones(3))
        while not os.path.exists("started"):
            assert not stator.wait(0.01)
    """
    done = run_python(tmp_path, code, CC=str(compiler), TMPDIR=str(tmp_path))
    assert done.returncode == 0, done.stderr
    assert not list(tmp_path.glob("stator-build-*"))
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "started").read_text()), 0)


def test_output_code_shows_the_source(tmp_path):
    code = "import stator, torch; stator.compile(lambda x: x.tanh() * 2)(torch.ones(40))"
    assert "vector_tanh(" in run_python(tmp_path, code, STATOR_LOGS="output_code").stderr


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1"])
def test_wait_refuses_a_bad_timeout(timeout):
    with pytest.raises(stator.exc.IncorrectUsage, match="timeout"):
        stator.wait(timeout)
