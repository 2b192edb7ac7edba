"""What `compile` does about a failure: `verify`, and the repro that comes with the error."""

import copy
import pathlib
import re
import runpy

import pytest
import torch
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch.fx.experimental.proxy_tensor import make_fx

import stator
from stator import exc
from stator._session import Session
from support import (
    assert_compiles,
    assert_near,
    hates_tanh,
    line_of,
    run_python,
    run_without_stator,
)


def net():
    layers = [each for _ in range(6) for each in (nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU())]
    layers[11] = nn.Tanh()
    return nn.Sequential(*layers).eval().requires_grad_(False)


def squash(x):
    y = (x * 2).exp()
    return (y - 3).tanh() + y


def error_of(function, *inputs, calls=1, **keywords):
    fast = stator.compile(function, **keywords)
    with pytest.raises(exc.StatorError) as caught:
        for _ in range(calls):
            fast(*inputs)
    assert len(str(caught.value).splitlines()) <= 25
    return caught.value


def operators_in(error):
    assert error.minifier_path in str(error)
    return re.findall(r"= aten\.(\w+)", pathlib.Path(error.minifier_path).read_text())


def run_repro(error):
    with stator.config.patch(verify=False, minify_seconds=10):  # which the script sets
        runpy.run_path(error.minifier_path, run_name="__main__")


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("lowering", exc.BackendCompilerFailed),
        ("internal", exc.InternalError),
        ("runtime", exc.InternalError),
        ("crash", exc.InternalError),
        ("wrong", exc.AccuracyError),
    ],
)
def test_repro_is_one_operator_and_fails_while_the_fault_is_there(kind, expected):
    with stator.config.patch(fault=f"tanh:{kind}", verify=True):
        error = error_of(net(), torch.randn(5, 8))
        assert type(error) is expected and operators_in(error) == ["tanh"]
        with pytest.raises(expected):
            run_repro(error)
    run_repro(error)
    assert stator.metrics()[0]["fail_type"] == expected.__name__


def test_hang_is_found_within_its_limit():
    with stator.config.patch(fault="tanh:hang", verify=True, hang_seconds=1.5):
        error = error_of(lambda x: x.tanh().exp(), torch.ones(1))
    assert "does not end" in str(error) and operators_in(error) == ["tanh"]


def test_failure_of_a_warm_call_is_shrunk_too():
    with stator.config.patch(fault="tanh:runtime"):
        error = error_of(squash, torch.randn(4), calls=2)
    assert operators_in(error) == ["tanh"]
    assert error.innermost_user_frame_summary.lineno == line_of(squash, 2)
    assert [record["fail_type"] for record in stator.metrics()] == [None, "InternalError"]


def test_suppressed_failure_of_a_warm_call_happens_once(caplog):
    ran = []
    fast = stator.compile(lambda x: (ran.append(1), squash(x))[1])
    with stator.config.patch(fault="tanh:runtime", suppress_errors=True):
        for _ in range(5):
            x = torch.randn(4)
            assert_near(fast(x), squash(x))
    assert len(ran) == 5 and caplog.text.count("WON'T CONVERT") == 1
    assert [record["fail_type"] for record in stator.metrics()] == [None, "InternalError"]


def test_backend_failure_names_its_operator_and_line():
    def model(x):
        y = squash(x.t())
        return y.sum()

    error = error_of(model, torch.randn(3, 5), backend=hates_tanh)
    assert error.operator == "aten.tanh.default(float32[5, 3]{1, 5})" and error.operator in str(
        error
    )
    assert error.innermost_user_frame_summary.lineno == line_of(squash, 2)
    assert operators_in(error) == ["tanh"]


def test_repro_imports_a_custom_operator(tmp_path, monkeypatch):
    (tmp_path / "own_operators.py").write_text(
        "import torch\n"
        "@torch.library.custom_op('own::tanh_twice', mutates_args=())\n"
        "def twice(x: torch.Tensor) -> torch.Tensor:\n"
        "    return x.tanh().tanh()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    twice = __import__("own_operators").twice
    error = error_of(lambda x: twice(x + 1) * 2, torch.ones(3), backend=hates_tanh)
    text = pathlib.Path(error.minifier_path).read_text()
    assert "import own_operators" in text and "torch.ops.own.tanh_twice.default(x0)" in text


def test_wrong_result_of_a_backend_shows_without_stator(tmp_path):
    (tmp_path / "sloppy.py").write_text(
        "import torch\n"
        "def compile(graph_module, _):\n"
        "    for node in graph_module.graph.nodes:\n"
        "        if 'remainder' in str(node.target):\n"
        "            node.target = lambda a, b: a - (a / b).floor() * b\n"
        "    return torch.fx.Interpreter(graph_module).run\n"
    )
    with pytest.MonkeyPatch.context() as patch, stator.config.patch(verify=True):
        patch.syspath_prepend(tmp_path)
        backend = __import__("sloppy").compile
        error = error_of(lambda x: (x.exp() * 1e12 % 3).sum(1), torch.randn(6, 7), backend=backend)
    assert "first operator that differs is aten.remainder" in str(error)
    assert operators_in(error) == ["remainder"]
    assert "not close" in run_without_stator(error.minifier_path).stderr


def test_no_time_to_shrink_saves_the_whole_graph():
    with stator.config.patch(fault="tanh:lowering", minify_seconds=0):
        error = error_of(squash, torch.randn(4))
        assert operators_in(error) == ["mul", "exp", "sub", "tanh", "add"]
        stator.minify(error.minifier_path, quiet=True)
    assert operators_in(error) == ["tanh"]


def test_unwritable_debug_folder_hides_nothing(tmp_path):
    (tmp_path / "file").touch()
    with stator.config.patch(debug_dir=tmp_path / "file" / "debug", verify=True):
        error = error_of(squash, torch.randn(4), backend=hates_tanh)
        assert "no tanh here" in str(error) and error.minifier_path is None
        assert_compiles(stator.compile(squash), squash, 4)


def test_verifying_changes_no_state_and_draws_nothing():
    def step(total, position, x):
        position.add_(1)
        total.index_add_(0, position - 1, torch.rand(1, 4) * x)
        return nn.functional.dropout(total, 0.5) + torch.empty(4).fill_(1)

    def observe(function):
        torch.manual_seed(3)
        arguments = torch.zeros(3, 4), torch.tensor([0]), torch.ones(4)
        return [function(*arguments) for _ in range(3)], arguments, torch.get_rng_state()

    with stator.config.patch(verify=True):
        torch.testing.assert_close(observe(stator.compile(step)), observe(step))
    assert stator.counters["calls"] == {"recorded": 1, "compiled": 2}


def test_verify_sees_an_input_as_it_was_before_it_was_written():
    def step(table, position):
        row = table[position].tanh()
        position.add_(5)
        return row

    with stator.config.patch(fault="tanh:wrong", verify=True):
        error = error_of(step, torch.randn(3, 4), torch.tensor([2]))
    assert isinstance(error, exc.AccuracyError) and operators_in(error) == ["tanh"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_verify_takes_rounding_for_what_it_is(dtype):
    def touchy(x, weight):
        for _ in range(12):
            x = (x @ weight).sin() * 3
        return x, x.argmax(1), x.sum(), (x > 0).sum()

    with stator.config.patch(verify=True):
        stator.compile(touchy)(torch.randn(16, 64, dtype=dtype), torch.randn(64, 64, dtype=dtype))
    assert stator.metrics()[-1]["fail_type"] is None


@pytest.mark.parametrize("kind", ["lowering", "runtime"])
def test_failure_in_a_call_that_needs_gradients(kind):
    with stator.config.patch(fault=f"tanh:{kind}"):
        error = error_of(squash, torch.randn(4, requires_grad=True), calls=2)
    assert operators_in(error) == ["tanh"]


def test_failure_of_a_backward_pass_is_raised_or_suppressed(caplog):
    def gradient(function):
        x = torch.linspace(-1, 1, 5, requires_grad=True)
        return torch.autograd.grad(function(x).sum(), x)[0]

    fast = stator.compile(squash)
    gradient(fast)
    with stator.config.patch(fault="backward:lowering"):
        with pytest.raises(exc.BackendCompilerFailed, match="from user code"):
            gradient(fast)
        with stator.config.patch(suppress_errors=True):
            for _ in range(3):
                assert_near(gradient(fast), gradient(squash))
    assert caplog.text.count("WON'T CONVERT") == 1
    assert [bool(record["fail_type"]) for record in stator.metrics()] == [False, True, True]


def test_failure_of_a_backward_pass_has_a_repro():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh())
    fast = stator.compile(model)
    fast(torch.randn(3, 4)).sum().backward()
    with stator.config.patch(fault="backward:internal"):
        with pytest.raises(exc.InternalError) as caught:
            fast(torch.randn(3, 4)).sum().backward()
        assert len(operators_in(caught.value)) == 1
        assert stator.minify(caught.value.minifier_path, quiet=True).is_minimal
        with pytest.raises(exc.InternalError, match="backward:internal"):
            run_repro(caught.value)
    run_repro(caught.value)


def test_suppressed_failure_saves_its_graph_once(caplog, tmp_path):
    fast = stator.compile(squash)
    with stator.config.patch(fault="tanh:lowering", debug_dir=tmp_path / "debug"):
        with stator.config.patch(suppress_errors=True):
            fast(torch.randn(4))
            fast(torch.randn(4).double())
        [path] = (tmp_path / "debug").glob("*/repro.py")
        assert str(path) in caplog.text
        stator.minify(path, quiet=True)
    assert re.findall(r"= aten\.(\w+)", path.read_text()) == ["tanh"]


def test_failure_at_a_new_size_is_shrunk_at_that_size():
    fast = stator.compile(lambda x: (x * 2).view(x.size(0), 2, 2).tanh(), dynamic=True)
    with stator.config.patch(fault="tanh:runtime"):
        fast(torch.randn(3, 4))
        with pytest.raises(exc.InternalError) as caught:
            fast(torch.randn(9, 4))
    assert caught.value.minifier_path and operators_in(caught.value) == ["tanh"]
    assert "'dynamic': True" in pathlib.Path(caught.value.minifier_path).read_text()


@pytest.mark.parametrize("name", ["t", "sum"])
def test_verify_names_a_view_and_what_decides_a_branch(name):
    def branchy(x):
        y = x.t() * 2
        return y.exp() if y.sum() > 2 else y

    with stator.config.patch(fault=f"{name}:wrong", verify=True):
        error = error_of(branchy, torch.rand(3, 2) + 1)
    assert f"first operator that differs is aten.{name}." in str(error)
    assert operators_in(error) == [name]
    with stator.config.patch(fault=f"{name}:wrong"), pytest.raises(exc.AccuracyError):
        run_repro(error)


def writes(x):
    x[1:].tanh_()


@pytest.mark.parametrize("function", [squash, writes])
def test_verify_compares_the_graph_with_the_recorded_call(function, monkeypatch):
    check = Session.verify_capture

    def with_another_operator(session, evidence, *rest):
        check(session, (evidence[0].replace("aten.tanh", "aten.cos"), evidence[1]), *rest)

    with stator.config.patch(verify=True):
        stator.compile(function)(torch.randn(4))
        monkeypatch.setattr(Session, "verify_capture", with_another_operator)
        error = error_of(function, torch.randn(4))
    assert isinstance(error, exc.AccuracyError) and "differs from its graph" in str(error)


def branching(x):
    return torch.cond(x.sum() > 0, lambda y: (y * 2).tanh(), lambda y: y.cos(), (x + 1,)) * 3


def looping(x):
    start = torch.tensor(0), x
    return while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, (y * 2).tanh()), start)[1]


def scanning(x):
    def step(carry, row):
        return (carry + row * torch.tensor([1.0, 2.0, 3.0])).tanh(), carry * 2

    return scan(step, torch.zeros(3), x.view(3, 3))


def counting(x):
    return (x * x.max().item()).tanh()[: (x > 0.5).sum().item()]


@pytest.mark.parametrize("kind", ["lowering", "wrong"])
@pytest.mark.parametrize("function", [branching, looping, scanning, counting])
def test_failure_among_control_flow(function, kind, caplog):
    def call_often():
        fast = stator.compile(function)
        for _ in range(3):
            fast(torch.rand(9))

    with stator.config.patch(verify=True):
        call_often()
        with stator.config.patch(fault=f"tanh:{kind}"), pytest.raises(exc.StatorError) as caught:
            call_often()
    assert operators_in(caught.value) == ["tanh"] and "aten.tanh" in str(caught.value)
    assert not caplog.text


def test_message_stays_a_comment_in_the_repro():
    def backend(*_):
        raise ValueError("bad encoding: none\0\x0craise SystemExit\x85raise SystemExit")

    error = error_of(squash, torch.ones(1), backend=backend)
    assert callable(runpy.run_path(error.minifier_path)["forward"])


def test_fault_must_be_of_a_known_kind():
    with pytest.raises(exc.IncorrectUsage, match="lowering, internal"):
        stator.config.fault = "tanh:slow"


@pytest.mark.parametrize(
    "name", ["tahn", "tan.h", "sin", "aten.sin", "sin.default", "aten.add.Tensor", "backward"]
)
def test_a_fault_in_an_unknown_operator_is_warned_of(name, caplog):
    with stator.config.patch(fault=f"{name}:lowering"):
        assert_compiles(stator.compile(torch.tanh), torch.tanh, 3)
    assert caplog.text.count(f"there is no operator {name!r}") == (name in ("tahn", "tan.h"))


GUIDE = (pathlib.Path(__file__).parents[1] / "docs" / "troubleshooting.md").read_text()


@pytest.mark.parametrize(
    "session",
    re.findall(r"```console\n\$ (.*?)```", GUIDE, re.S),
    ids=lambda session: session.partition(" python")[0],
)
def test_guide_shows_real_output(session, tmp_path):
    def plain(text):
        text = text.replace(str(tmp_path / "script.py"), "model.py")
        return re.sub(r"\S+/repro\.py| +\d+\.\d s ", "", text)

    command, shown = session.split("\n", 1)
    settings = dict(word.split("=") for word in command.split() if "=" in word)
    program = re.search(r"```python\n(.*?)```", GUIDE, re.S)[1]
    done = run_python(tmp_path, program, STATOR_DEBUG_DIR=str(tmp_path), **settings)
    assert plain(shown) in plain(done.stderr)


REPRO, MISCOMPILE, FOREIGN_REPRO, BY_HAND = re.findall(r"```py\n(.*?)```", GUIDE, re.S)


def test_guide_shows_a_real_repro_and_shrinks_by_hand(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with stator.config.patch(fault="tanh:lowering"):
        with pytest.raises(exc.BackendCompilerFailed) as caught:
            exec(re.search(r"```python\n(.*?)```", GUIDE, re.S)[1], {})
        path = caught.value.minifier_path
        assert pathlib.Path(path).read_text() == REPRO
        graph_module = make_fx(squash)(torch.ones(2))
        names = {"stator": stator, "graph_module": graph_module, "inputs": [torch.ones(2)]}
        calls = re.sub(r"/tmp/\S+\.py", str(path), BY_HAND).replace('"inductor"', '"stator"')
        for call in calls.replace("...", "'tanh' in graph_module.code").splitlines():
            assert eval(call, names).is_minimal


def test_guide_shows_a_real_repro_of_another_backend():
    """A backend with Inductor's fault stands in for it, since Inductor takes seconds a question."""

    def backend(graph_module, _):
        wrong = copy.deepcopy(graph_module)
        for node in wrong.graph.find_nodes(
            op="call_function", target=torch.ops.aten.remainder.Scalar
        ):
            node.target = torch.ops.aten.add.Scalar
        wrong.recompile()
        return wrong

    names = {"torch": torch, "stator": stator, "backend": backend}
    with pytest.raises(exc.AccuracyError) as caught:
        exec(MISCOMPILE.replace('"inductor"', "backend"), names)
    script = pathlib.Path(caught.value.minifier_path).read_text()
    for part in FOREIGN_REPRO.split("\n\n"):
        assert part.strip().startswith("inputs") or part.strip() in script
