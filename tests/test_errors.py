"""Each error by a real path, what it says, and what is left after it."""

import pathlib
import pickle
import re
import traceback

import pytest
import torch

import stator
from stator import _obstacles, exc
from support import assert_compiles, assert_near, hates_tanh, line_of

ERRORS_PAGE = pathlib.Path(__file__).parents[1] / "docs" / "errors.md"
# Each section with two blocks of Python: the first raises, and the second is its fix.
EXAMPLES = {
    section.split()[0]: blocks
    for section in ERRORS_PAGE.read_text().split("\n### ")[1:]
    if len(blocks := re.findall(r"```python\n(.*?)```", section.split("\n## ")[0], re.S)) == 2
}


def model(x):
    return (x * 2).tanh() + 1


def inner(x):
    print("here")
    return x


def outer(x):
    return inner(x + 1) * 2


def error_of(kind, function, **keywords):
    with pytest.raises(kind) as caught:
        stator.compile(function, **keywords)(torch.ones(3))
    assert isinstance(caught.value, exc.StatorError) and isinstance(caught.value, RuntimeError)
    assert stator.config.verbose or len(str(caught.value).splitlines()) <= 25
    return caught.value


def test_fullgraph_names_the_line_and_stops_before_it(capsys):
    error = error_of(exc.Unsupported, outer, fullgraph=True)
    assert re.search(r'(?s)print.*from user code:.*inner\(x \+ 1\).*print\("here"\)', str(error))
    assert [frame.name for frame in error.real_stack] == ["outer", "inner"]
    assert error.innermost_user_frame_summary.lineno == line_of(inner, 1)
    assert not capsys.readouterr().out
    [record] = stator.metrics()
    assert record["fail_type"] == "Unsupported" and record["fail_user_frame_filename"] == __file__
    assert record["fail_user_frame_lineno"] == line_of(inner, 1)
    assert "Traceback" in record["exception_stack_trace"][0]


def test_fullgraph_error_is_not_the_programs_to_catch():
    def careful(x):
        try:
            return inner(x)
        except RuntimeError:
            return -x

    error_of(exc.Unsupported, careful, fullgraph=True)


def test_deep_stack_is_cut_unless_verbose():
    def dive(x, depth=30):
        return surface(x, depth - 1) if depth else inner(x)

    def surface(x, depth):
        return dive(x, depth)

    assert "called from:" not in str(error_of(exc.Unsupported, dive, fullgraph=True))
    with stator.config.patch(verbose=True):
        text = str(error_of(exc.Unsupported, dive, fullgraph=True))
    assert text.count("in surface") == 30
    assert re.search(r"(?s)called from:.*in test_deep_stack_is_cut_unless_verbose", text)


def test_break_on_raises_only_for_its_reason():
    with stator.config.patch(break_on="no such reason"):
        stator.compile(outer)(torch.ones(3))
    with stator.config.patch(break_on="print"):
        with pytest.raises(exc.Unsupported, match=r"(?s)in inner.*called from:.*break_on"):
            stator.compile(outer)(torch.ones(3))


def test_every_case_has_an_example():
    cases = {row.case_name for row in _obstacles._OBSTACLES.values()}
    assert cases - set(EXAMPLES) == {"active_mode"}  # which never raises


@pytest.mark.parametrize("case_name", EXAMPLES)
def test_documented_example_fails_and_its_fix_works(case_name):
    broken, fixed = EXAMPLES[case_name]
    names = {"torch": torch, "stator": stator, "x": torch.randn(4)}
    with pytest.raises(exc.Unsupported) as caught:
        exec(broken, names)
    assert caught.value.case_name == case_name
    assert f"| [`{case_name}`](#{case_name}) | `{caught.type.__name__}`" in ERRORS_PAGE.read_text()
    stator.reset()
    exec(fixed, names)
    assert stator.metrics()[-1]["graph_count"] == 1 and not stator.counters["unimplemented"]


def test_loop_whose_function_does_not_take_its_carries():
    def count(x):
        return torch.while_loop(lambda i, y: i < 3, lambda y: (y * 2,), (torch.tensor(0), x))

    error = error_of(exc.ArgsMismatchError, count)
    assert error.innermost_user_frame_summary.lineno == line_of(count, 1)


def test_user_error_has_a_type():
    error = error_of(exc.UserError, lambda x: stator.graph_break(), fullgraph=True)
    assert error.error_type is exc.UserErrorType.ANTI_PATTERN


@pytest.mark.parametrize(
    "forbid",
    [
        lambda: stator.config.patch(error_on_recompile=True),
        lambda: stator.set_stance("fail_on_recompile"),
    ],
    ids=["config", "stance"],
)
def test_recompile_error_gives_the_old_and_the_new_value(forbid):
    fast = stator.compile(model)
    fast(torch.ones(13))
    with forbid():
        fast(torch.ones(13))
        with pytest.raises(
            exc.RecompileError, match=r"(?s)guards failed.*from user code"
        ) as caught:
            fast(torch.ones(57))
    assert {"13", "57"} <= set(re.findall(r"\d+", stator.metrics()[-1]["recompile_reason"]))
    assert stator.metrics()[-1]["recompile_reason"] in str(caught.value)
    assert_compiles(fast, model, 57)


def test_invalid_backend_lists_the_known_ones():
    with pytest.raises(exc.InvalidBackend, match=r"'statr'.*eager.*inductor.*stator"):
        stator.compile(model, backend="statr")


def test_backend_failure_is_short_and_points_at_user_code():
    error = error_of(exc.BackendCompilerFailed, model, backend=hates_tanh)
    assert str(error).startswith("backend='hates_tanh' raised:\nAssertionError: no tanh here")
    assert error.backend_name == "hates_tanh" and isinstance(error.inner_exception, AssertionError)
    assert "(x * 2).tanh() + 1" in str(error) and "suppress_errors" in str(error)
    assert "in hates_tanh" in "".join(stator.metrics()[-1]["exception_stack_trace"])


def test_long_backend_message_is_cut():
    def wordy(*_):
        raise ValueError("\n".join(f"line {index}" for index in range(100)))

    assert "line 99" not in str(error_of(exc.BackendCompilerFailed, model, backend=wordy))
    with stator.config.patch(verbose=True):
        assert "line 99" in str(error_of(exc.BackendCompilerFailed, model, backend=wordy))


def test_backend_must_return_a_callable():
    error = error_of(exc.BackendCompilerFailed, model, backend=lambda *_: None)
    assert "must return a callable" in str(error)


def test_interrupt_in_a_backend_is_never_wrapped_or_suppressed():
    def interrupted(*_):
        raise KeyboardInterrupt

    with stator.config.patch(suppress_errors=True), pytest.raises(KeyboardInterrupt):
        stator.compile(model, backend=interrupted)(torch.ones(3))


def test_suppressed_failure_warns_once_and_repeats_no_effect(caplog):
    ran = []

    def counted(x):
        ran.append(1)
        return x.tanh()

    with stator.config.patch(suppress_errors=True):
        fast = stator.compile(counted, backend=hates_tanh)
        for _ in range(3):
            x = torch.randn(3)
            assert_near(fast(x), x.tanh())
    assert len(ran) == 3
    assert caplog.text.count(f"WON'T CONVERT counted {__file__} line {line_of(counted, 0)}") == 1
    [record] = stator.metrics()
    assert "no tanh here" in "".join(record["exception_stack_trace"])


def test_lowering_failure_names_the_operator():
    with stator.config.patch(fault="tanh:lowering"):
        error = error_of(exc.BackendCompilerFailed, model)
    assert isinstance(error.inner_exception, exc.LoweringException)
    assert re.search(r"target: \S*tanh.*\n +args\[0\]: .*float32", str(error))
    assert error.innermost_user_frame_summary.lineno == line_of(model, 1)


def test_internal_error_gives_its_stages():
    with stator.config.patch(fault="tanh:internal", verbose=True):
        error = error_of(exc.InternalError, model)
    assert re.search(r"in the compiler.*\n.*\.c:\d+ in ", str(error))
    assert re.search(r"\.c:\d+", stator.metrics()[-1]["exception_stack_trace"][-1])


def test_accuracy_error_names_the_operator():
    with stator.config.patch(fault="tanh:wrong", verify=True):
        assert "tanh" in error_of(exc.AccuracyError, model).message


def test_errors_survive_pickling():
    errors = [
        error_of(exc.BackendCompilerFailed, model, backend=hates_tanh),
        error_of(exc.UserError, lambda x: stator.graph_break(), fullgraph=True),
    ]
    for error in errors:
        twin = pickle.loads(pickle.dumps(error))
        assert type(twin) is type(error) and str(twin) == str(error)


def test_the_programs_own_error_is_not_wrapped():
    def product(a, b):
        return (a + 1) @ b

    fast, a = stator.compile(product, fullgraph=True), torch.randn(2, 3)
    fast(a, torch.randn(3, 4))
    for bad in (torch.randn(5, 4), torch.randn(3, 4).double()):
        with pytest.raises(RuntimeError) as eager:
            product(a, bad)
        with pytest.raises(RuntimeError) as compiled:
            fast(a, bad)
        assert compiled.type is RuntimeError and str(compiled.value) == str(eager.value)
        last = traceback.extract_tb(compiled.tb)[-1]
        assert (last.filename, last.lineno) == (__file__, line_of(product, 1))
    assert_compiles(lambda b: fast(a, b), lambda b: product(a, b), 3, 4)
