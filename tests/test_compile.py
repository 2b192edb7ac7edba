"""`compile` on functions: its arguments, what it returns, and the calls that limit it."""

import copy
import functools
import gc
import inspect
import pickle
import weakref

import pytest
import torch
from torch import nn

import stator
from observe import aten_arithmetic, python_frames
from support import assert_compiles, assert_near, natively, run_python, small_net


def wave(x, gain=2.0, *, shift=1):
    """A function with a name and a signature."""
    return x.sin() * gain + shift


@stator.compile
def decorated(x):
    return x.cos() * 3


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return x * self.factor

    @stator.compile(fullgraph=True)
    def shifted(self, x):
        return x + self.factor


CALLABLES = {
    "function": wave,
    "lambda": lambda x: x.exp() - 1,
    "partial": functools.partial(wave, gain=5.0),
    "object": Scaler(3),
    "bound method": Scaler(4).__call__,
    "builtin": torch.tanh,
    "method descriptor": torch.Tensor.sigmoid,
}


@pytest.mark.parametrize("kind", CALLABLES)
def test_any_callable_compiles(kind):
    assert_compiles(stator.compile(CALLABLES[kind]), CALLABLES[kind], 3, 5)


def test_first_call_records_and_the_second_is_compiled():
    fast = stator.compile(wave)
    assert not stator.metrics()
    fast(torch.randn(4))
    assert stator.counters["calls"] == {"recorded": 1}
    x = torch.randn(4)
    assert_near(natively(fast, x), wave(x))


def test_warm_call_enters_no_python():
    for model in (wave, small_net()):
        fast, x = stator.compile(model), torch.randn(2, 8)
        fast(x), fast(x)
        assert python_frames(fast, x) == []


def test_keywords_and_defaults_reach_the_function():
    fast = stator.compile(wave)
    for _ in range(3):
        x = torch.randn(4)
        assert_near(fast(x), wave(x))
        assert_near(fast(x, 3.0), wave(x, 3.0))
        assert_near(fast(shift=4, x=x), wave(x, shift=4))
    with pytest.raises(TypeError, match="unexpected keyword argument 'scale'"):
        fast(x, scale=2)
    with pytest.raises(TypeError, match="missing 1 required positional argument"):
        fast()


def test_keeps_name_documentation_and_signature():
    fast = stator.compile(wave)
    assert (fast.__name__, fast.__doc__, fast.__module__) == ("wave", wave.__doc__, __name__)
    assert inspect.signature(fast) == inspect.signature(wave)
    assert str(inspect.signature(stator.compile(Scaler(1)))) == "(x)"


def test_binds_as_a_method():
    assert str(inspect.signature(Scaler(1).shifted)) == "(x)"
    for factor in (2, 7):
        assert_compiles(Scaler(factor).shifted, lambda x: x + factor, 4)


def test_binds_only_if_its_target_would():
    class Holder:
        scale = stator.compile(Scaler(3))
        method = stator.compile(Scaler(3).__call__)
        builtin = stator.compile(torch.neg)
        static = stator.compile(staticmethod(lambda x: x * 5))
        disabled = stator.disable(staticmethod(lambda x: x * 7))

    def use(holder, x):
        names = "scale", "method", "builtin", "static", "disabled"
        return [float(getattr(holder, name)(x)[0]) for name in names]

    for call in use, stator.compile(use):
        assert call(Holder(), torch.ones(2)) == [3, 3, -1, 5, 7]


def test_compiling_again_takes_the_new_settings():
    def noisy(x):
        print(end="")
        return x + 1

    assert stator.compile(stator.compile(noisy, fullgraph=True))(torch.zeros(1)) == 1


def test_disable_keyword_returns_the_model():
    assert stator.compile(wave, disable=True) is wave
    assert stator.compile(disable=True)(wave) is wave


def test_copies_and_pickles_of_functions():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert copy.deepcopy(decorated) is decorated
    assert_compiles(pickle.loads(pickle.dumps(stator.compile(wave))), wave, 4)
    fast = stator.compile(Scaler(3))
    twin = copy.deepcopy(fast)
    twin.__wrapped__.factor = -1
    assert_compiles(twin, torch.neg, 4)
    assert_compiles(fast, Scaler(3), 4)


def test_keeps_no_model_or_input_alive():
    net, x = small_net(), torch.randn(2, 8)
    net.forward = stator.compile(net.forward)
    net(x), net(x)
    given = weakref.ref(x)
    del x
    assert given() is None
    weight = weakref.ref(net[0].weight)
    del net
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize(
    "keywords",
    [
        {"mode": "reduce-overhead"},
        {"options": {"triton.cudagraphs": True}},
        {"shapes_spec": {}},
    ],
    ids=str,
)
def test_keyword_without_effect_says_so_once(keywords, caplog):
    for _ in range(2):
        assert_compiles(stator.compile(wave, **keywords), wave, 4)
    assert caplog.text.count("has no effect") == 1
    assert stator.counters["warnings"] == {"no_effect": 1}


def test_takes_every_keyword_of_torch_compile(caplog):
    theirs = inspect.signature(torch.compile).parameters
    assert_compiles(stator.compile(**{n: p.default for n, p in theirs.items()})(wave), wave, 4)
    assert not caplog.text


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: stator.compile(3), "not an object of type 'int'"),
        (lambda: stator.compile(wave, mode="fastest"), "max-autotune"),
        (lambda: stator.compile(wave, options=["freezing"]), "must be a dict"),
        (lambda: stator.compile(wave, backend=3), "a name or a callable"),
        (lambda: stator.compile(wave, recompile_limit=-1), "whole number"),
        (lambda: stator.disable("wave"), "not an object of type 'str'"),
        (lambda: stator.disable(dict), "not callable"),
        (lambda: stator.explain(None), "not an object of type 'NoneType'"),
        (lambda: stator.set_stance("lazy"), "force_eager"),
        (lambda: stator.register_backend(wave, name="eager"), "built in"),
    ],
)
def test_incorrect_usage(call, words):
    with pytest.raises(stator.exc.IncorrectUsage, match=words):
        call()


def test_graph_break_splits_the_graph():
    def split(x):
        x = x.sin()
        stator.graph_break()
        return x.cos()

    assert_compiles(stator.compile(split), split, 4)
    assert stator.metrics()[0]["graph_count"] == 2


def make_disabled(kind, seen):
    class Logged(nn.Module):
        def forward(self, x):
            seen.append(1)
            return x.erf()

    makers = {
        "function": lambda: stator.disable(Logged().forward),
        "decorator": lambda: stator.disable(reason="it is a test")(Logged().forward),
        "module": lambda: stator.disable(Logged()),
        "class": lambda: stator.disable(Logged)(),
    }
    return makers[kind]()


@pytest.mark.parametrize("kind", ["function", "decorator", "module", "class"])
def test_disabled_code_runs_eagerly_between_compiled_code(kind):
    seen = []
    inner = make_disabled(kind, seen)
    fast = stator.compile(lambda x: inner(x.sin()).cos())
    fast(torch.randn(4)), fast(torch.randn(4))
    x = torch.randn(4)
    got, operators = aten_arithmetic(lambda: fast(x))
    assert_near(got, x.sin().erf().cos())
    assert operators == ["aten::erf"] and len(seen) == 3


def test_force_eager_as_block_decorator_and_call():
    fast, x = stator.compile(wave), torch.randn(4)
    fast(x)

    def is_eager():
        return bool(aten_arithmetic(lambda: fast(x))[1])

    with stator.set_stance("force_eager"):
        assert is_eager()
    decorated_check = stator.set_stance("force_eager")(is_eager)
    assert not is_eager() and decorated_check() and decorated_check() and not is_eager()
    stator.set_stance("force_eager")
    try:
        assert is_eager()
    finally:
        stator.set_stance("default")
    assert not is_eager()


def test_eager_on_recompile_keeps_what_is_compiled():
    fast, x = stator.compile(wave), torch.randn(5)
    fast(torch.randn(4))
    with stator.set_stance("eager_on_recompile"):
        assert_near(fast(x), wave(x))
        natively(fast, torch.randn(4))
    assert len(stator.metrics()) == 1
    assert_compiles(fast, wave, 5)


def test_pytorchs_stances_hold_too():
    fast, x = stator.compile(wave), torch.randn(4)
    with torch.compiler.set_stance("force_eager"):
        fast(x)
    assert stator.counters["calls"] == {"eager": 1}
    assert_compiles(fast, wave, 4)
    with torch.compiler.set_stance("fail_on_recompile"), pytest.raises(stator.exc.RecompileError):
        fast(x.double())


def test_pytorchs_markers_break_no_graph():
    asked = []

    @torch.compiler.assume_constant_result
    def gains():
        asked.append(print)
        return 2, 3.0

    @torch.compiler.allow_in_graph
    def allowed(x):
        return x.sin()

    def marked(x):
        torch._dynamo.mark_static(x, 0)
        torch._dynamo.mark_static_address(x)
        return allowed(x) * gains()[1]

    assert_compiles(stator.compile(marked, fullgraph=True), lambda x: x.sin() * 3, 4)
    assert len(asked) == 1


@pytest.mark.parametrize("where", ["config", "keyword"])
def test_past_the_recompile_limit_new_variants_run_eagerly(where, caplog):
    fast = stator.compile(wave, dynamic=False, recompile_limit=2 if where == "keyword" else None)
    with stator.config.patch(recompile_limit=2 if where == "config" else 64):
        for length in range(1, 9):
            x = torch.randn(length)
            assert_near(fast(x), wave(x))
        natively(fast, torch.randn(2))
    assert caplog.text.count("recompile limit of 2") == 1
    assert sum(record["graph_count"] for record in stator.metrics()) == 2
    assert len(stator.metrics()) == 3 and stator.counters["warnings"] == {"limit": 1}


def test_reset_forgets_traces_counters_and_metrics():
    fast = stator.compile(wave)
    fast(torch.randn(4)), fast(torch.randn(5))
    stator.reset()
    assert not stator.metrics() and not any(stator.counters.values())
    fast(torch.randn(4))
    assert stator.counters["calls"] == {"recorded": 1}


def test_complex_gradients_run_eagerly_and_say_so_once(caplog):
    fast = stator.compile(wave)
    for _ in range(4):
        x = torch.randn(4, dtype=torch.complex64, requires_grad=True)
        fast(x).sum().real.backward()
        torch.testing.assert_close(x.grad, (x.detach().cos() * 2).conj())
    assert caplog.text.count("torch.no_grad()") == 1
    assert stator.counters["unimplemented"] and stator.counters["warnings"] == {"autograd": 1}
    with torch.no_grad():
        assert_compiles(fast, wave, 4)


def test_active_mode_runs_eagerly_even_under_fullgraph():
    seen = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            return function(*args, **kwargs or {})

    fast, x = stator.compile(wave, fullgraph=True), torch.randn(4)
    fast(x)
    with Watch():
        for _ in range(5):
            fast(x)
    assert seen == ["sin", "mul", "add"] * 5
    assert len(stator.metrics()) == 2


def test_unknown_python_warns_once_and_runs_eagerly(monkeypatch, caplog):
    monkeypatch.setattr(stator._C, "supports_this_python", lambda: False)
    assert stator.compile(wave) is wave and stator.compile(abs) is abs
    assert caplog.text.count("runs eagerly") == 1


def test_needs_no_toolchain_and_no_dynamo(tmp_path):
    code = """
        import sys, torch, stator
        net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()).requires_grad_(False)
        fast = stator.compile(net, fullgraph=True)
        for _ in range(3):
            x = torch.randn(3, 8)
            assert torch.allclose(fast(x), net(x), atol=1e-5)
        assert stator.counters["calls"]["compiled"] == 2
        heavy = {"torch._dynamo", "torch._inductor.compile_fx", "sympy"} & set(sys.modules)
        assert not heavy, heavy
    """
    done = run_python(tmp_path, code, PATH="", CC="/no/such/cc")
    assert done.returncode == 0, done.stderr
