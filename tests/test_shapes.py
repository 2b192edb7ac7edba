"""Symbolic sizes: one recording for many sizes, and eager's behaviour at all of them."""

import logging
import random

import pytest
import torch
import transformers
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import stator
from operator_cases import CASES
from oracle import assert_same, observe, strides
from sized_programs import GENERAL, PARTICULAR
from support import assert_near, line_of, natively


def recordings():
    return len(stator.metrics())


def outcome(function, sizes, is_turned):
    a, b, c, d = sizes
    leaves = []

    def make_arguments():
        x = (
            torch.randn(c, a, b + 2)[..., 1:-1].permute(1, 2, 0)
            if is_turned
            else torch.randn(a, b, c)
        )
        return x, torch.randn(c, d)

    def call(*arguments):
        leaves.extend(tree_leaves(function(*arguments)))
        return leaves

    try:
        tensors, facts = observe(call, make_arguments, seed=sum(sizes))
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError) as error:
        return type(error), str(error)
    return facts, leaves + tensors


def assert_alike_at(fast, program, sizes, is_turned=False):
    got, want = outcome(fast, sizes, is_turned), outcome(program, sizes, is_turned)
    assert got[0] == want[0], sizes
    assert_same(got[1], want[1])


@pytest.mark.parametrize("name", GENERAL)
def test_one_recording_serves_every_size(name):
    fast = stator.compile(GENERAL[name], dynamic=True, fullgraph=True)
    for sizes in (5, 6, 7, 9), (4, 4, 4, 4), (9, 5, 12, 4), (6, 11, 5, 8):
        assert_alike_at(fast, GENERAL[name], sizes)
    assert stator.counters["calls"] == {"recorded": 1, "compiled": 3}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("is_turned", [False, True], ids=["dense", "turned"])
@pytest.mark.parametrize(
    "program", [*GENERAL.values(), *PARTICULAR.values()], ids=[*GENERAL, *PARTICULAR]
)
def test_is_eager_at_any_size(program, is_turned):
    choose = random.Random(0).choice
    fast = stator.compile(program, dynamic=True)
    for sizes in (5, 5, 5, 5), (4, 4, 4, 4):
        assert_alike_at(fast, program, sizes, is_turned)
    for _ in range(14):
        sizes = [choose([0, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7]) for _ in range(4)]
        assert_alike_at(fast, program, sizes, is_turned)


def resized(tree, old, new, only=None):
    """Repeats or cuts each dimension of size `old` to `new`, in all tensors or in one."""
    leaves, structure = tree_flatten(tree)
    for place, leaf in enumerate(leaves):
        for d in range(leaf.dim() if torch.is_tensor(leaf) and only in (None, place) else 0):
            if leaf.size(d) == old:
                leaves[place] = leaves[place].index_select(d, torch.arange(new) % old)
    return tree_unflatten(leaves, structure)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_operator_is_eager_at_other_sizes(name):
    function, make = CASES[name]

    def run(callee, change):
        torch.manual_seed(0)
        arguments = resized(make(), *change)
        try:
            result = callee(*arguments)
        except (RuntimeError, IndexError, ValueError, AssertionError) as error:
            return type(error).__name__
        return result, strides(result), arguments

    tensors = [leaf for leaf in tree_leaves(make()) if torch.is_tensor(leaf)]
    sizes = sorted({size for tensor in tensors for size in tensor.shape if size > 1})
    fast = stator.compile(function, dynamic=True)
    fast(*make())
    for size in sizes[:4]:
        for change in (size, size + 1), (size, size - 1, 0), (size, size + 2, 1):
            assert_same(run(fast, change), run(function, change), tolerance=1e-3)


def test_a_size_is_fixed_until_it_changes():
    fast = stator.compile(lambda x: x.sum(0) * len(x))
    for rows, columns, expected in (3, 4, 1), (3, 4, 1), (5, 4, 2), (9, 4, 2), (9, 6, 3), (2, 2, 3):
        x = torch.randn(rows, columns)
        assert_near(fast(x), x.sum(0) * rows)
        assert recordings() == expected


def test_dynamic_false_records_each_size():
    fast = stator.compile(torch.sin, dynamic=False)
    for length in 3, 4, 5, 4:
        fast(torch.randn(length))
    assert recordings() == 3


def test_marks_choose_the_first_recording():
    fast = stator.compile(torch.sin)
    x = torch.randn(3, 4)
    stator.mark_dynamic(x, -1)
    fast(x)
    natively(fast, torch.randn(3, 9))

    fast = stator.compile(torch.cos, dynamic=True)
    stator.mark_static(x, 0)
    fast(x)
    natively(fast, torch.randn(3, 9))
    fast(torch.randn(5, 9))
    assert recordings() == 3


@pytest.mark.parametrize("arguments", [{"index": 2}, {"index": "0"}, {"index": 0, "min": 4}])
def test_a_bad_mark_is_refused(arguments):
    with pytest.raises(stator.exc.IncorrectUsage):
        stator.mark_dynamic(torch.randn(3, 4), **arguments)


def test_a_changing_integer_becomes_a_size():
    def window(x, start, shape):
        return x[start : start + 3].sum(0), torch.ones(shape)

    fast, x = stator.compile(window), torch.randn(20, 2)
    for start in range(1, 9):
        assert_same(fast(x, start, (start + 1, 2)), window(x, start, (start + 1, 2)))
    assert recordings() == 2


def test_gradients_are_right_at_each_size():
    weight = torch.randn(3, requires_grad=True)

    def program(x):
        with torch.no_grad():
            total = torch.zeros(x.shape)
        return total.add_(weight * x)[1:].sum() / len(x)

    fast = stator.compile(program, dynamic=True)
    for length in 4, 5, 6, 5:
        x = torch.randn(length, 3)
        assert_same(*(torch.autograd.grad(f(x), weight) for f in (fast, program)))


@torch.no_grad()
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_stops_recording(cache):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=99, num_hidden_layers=2, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    fast = stator.compile(model)
    settings = {"max_new_tokens": 6, "min_new_tokens": 6, "cache_implementation": cache}
    for length in 5, 7, 12, 3:
        before, prompt = recordings(), torch.randint(3, 99, (2, length))
        assert torch.equal(fast.generate(prompt, **settings), model.generate(prompt, **settings))
    assert recordings() == before <= 4


def test_a_pin_is_logged_with_its_line(caplog):
    def program(x):
        unused = f"the shape is {x.shape}"  # noqa: F841
        return [x * i for i in range(x.size(1))]

    with caplog.at_level(logging.INFO, "stator.dynamic"):
        stator.compile(program, dynamic=True)(torch.randn(3, 4))
    pins = [message for message in caplog.messages if "pinned" in message]
    assert pins == [
        f"args[0].size(1) is pinned to 4 by {__file__}:{line_of(program, 2)} in program"
    ]


def test_a_pinned_product_is_logged(caplog):
    with caplog.at_level(logging.INFO, "stator.dynamic"):
        stator.compile(lambda x: torch.fft.rfft(x.flatten()), dynamic=True)(torch.randn(3, 4))
    assert "is pinned to 12 by" in caplog.text


def test_a_broken_assumption_is_named():
    fast = stator.compile(lambda x: x + 1 if len(x) > 4 else x, dynamic=True)
    fast(torch.randn(6))
    with stator.config.patch(error_on_recompile=True):
        with pytest.raises(stator.exc.RecompileError, match=r"args\[0\].size\(0\) > 4"):
            fast(torch.randn(3))


def test_sizes_that_keep_being_pinned_leave_one_operator_to_eager():
    def program(x):
        return torch.kron(x.sin(), x).cos()

    fast = stator.compile(program)
    for length in range(2, 30):
        x = torch.randn(length)
        assert_near(fast(x), program(x))
    assert recordings() <= 12
