"""Checks and models that many tests share."""

import os
import pathlib
import subprocess
import sys
import textwrap

import torch
from torch import nn

import stator
from observe import aten_arithmetic, relative_error

IS_SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")


def assert_near(got, want, limit=1e-4):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert torch.equal(got, want) or relative_error(got, want) <= limit


def natively(function, /, *args, **kwargs):
    """Calls a compiled function, and fails unless its compiled code did all the arithmetic."""
    before = stator.counters["calls"]
    result, operators = aten_arithmetic(lambda: function(*args, **kwargs))
    assert not operators, f"PyTorch ran {sorted(set(operators))}"
    assert set(stator.counters["calls"] - before) == {"compiled"}
    return result


def assert_compiles(fast, eager, *shape):
    """Warms `fast` up, then compares its compiled code with `eager` on new values."""
    for _ in range(2):
        fast(torch.randn(shape))
    x = torch.randn(shape)
    assert_near(natively(fast, x), eager(x))


def small_net():
    """Takes rows of 8."""
    layers = nn.Linear(8, 16), nn.LayerNorm(16), nn.Tanh(), nn.Linear(16, 4)
    return nn.Sequential(*layers).eval().requires_grad_(False)


def child_environment(**added):
    # The parent may have found Stator through a relative path.
    paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | added


def run_python(folder, code, **environment):
    """Runs a script in a process of its own, in `folder`."""
    script = pathlib.Path(folder, "script.py")
    script.write_text(textwrap.dedent(code))
    return subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env=child_environment(**environment),
        capture_output=True,
        text=True,
        timeout=240,
    )


def run_without_stator(script):
    """Runs a script in a process where importing Stator is an error."""
    code = "import runpy, sys; sys.modules['stator'] = None\n"
    code += "runpy.run_path(sys.argv[1], run_name='__main__')"
    command = [sys.executable, "-c", code, script]
    return subprocess.run(command, capture_output=True, text=True, timeout=240)


def line_of(function, offset):
    return function.__code__.co_firstlineno + offset


def hates_tanh(graph_module, _):
    """A backend with a fault."""
    if any("tanh" in str(node.target) for node in graph_module.graph.nodes):
        raise AssertionError("no tanh here")
    return graph_module


def feed(f, count, *rest, shape=(4,)):
    """Call f count times on a fresh random tensor followed by rest, yielding each result."""
    for _ in range(count):
        out = f(torch.randn(shape), *rest)
        yield out.detach() if isinstance(out, torch.Tensor) else out
