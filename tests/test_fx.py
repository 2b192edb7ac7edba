"""Graphs as FX, for other backends; and Stator as a backend of torch.compile."""

import operator

import pytest
import torch

import stator
from oracle import assert_call_matches, assert_like_eager, randoms
from stator import _C, _fx
from support import assert_near, natively, small_net


def tangled(x, table):
    y = x.t().clone()
    y[1:].masked_fill_(y[1:] > 0, 2.0)
    table[0] += y.sum()
    values, order = y.sort(0)
    return values.unbind(1), y * 2j, order + torch.tensor([1, 2, 3]), y.t().view(-1) * 2


def test_backend_gets_aten_operators_with_their_lines():
    seen = []

    def backend(graph_module, example_inputs):
        seen.append(graph_module)
        graph_module.graph.lint()
        before = [tensor.clone() for tensor in example_inputs]
        graph_module(*example_inputs)
        assert all(map(torch.equal, example_inputs, before))
        return graph_module

    assert_like_eager(tangled, randoms((3, 4), 2), backend=backend)
    [graph_module] = seen
    for node in graph_module.graph.nodes:
        if node.op == "call_function":
            assert node.target is operator.getitem or node.target.namespace == "aten"
            assert node.meta["source"][::2] == (__file__, "tangled")


def test_what_the_backend_returns_is_what_runs():
    fast = stator.compile(torch.sin, backend=lambda *_: lambda x: [x.cos()])
    x = torch.randn(3)
    fast(x)
    assert torch.equal(fast(x), x.cos())


def test_backend_may_choose_layouts_and_return_its_input():
    def backend(*_):
        return lambda x: (x, x.t().contiguous().t() * 2)

    assert_like_eager(lambda x: (x.clone(), x * 2), randoms((3, 4)), backend=backend)


def test_branches_and_bad_data_go_back_to_eager():
    def pick(x, index):
        return x[index] + torch.rand(1) if x.sum() > 0 else -x

    fast = stator.compile(pick, backend="eager")
    for sign in (1, 1, 1, -1, -1, 1):
        assert_call_matches(fast, pick, lambda: (torch.rand(3) * sign, torch.tensor([2])))
    with pytest.raises(IndexError):
        fast(torch.rand(3), torch.tensor([3]))


@pytest.mark.parametrize(
    ("compiled", "words"), [(lambda x: 1 / 0, "division"), (lambda x: [x[1:]], "sizes")]
)
def test_fault_in_a_backends_code_is_not_hidden(compiled, words):
    fast = stator.compile(torch.sin, backend=lambda *_: compiled)
    fast(torch.ones(3))
    with pytest.raises(Exception, match=words):
        fast(torch.ones(3))


@pytest.mark.parametrize("describe", [_C.describe_graph, _C.describe_symbolically])
def test_what_is_no_graph_is_refused(describe):
    with pytest.raises(ValueError, match="1"):
        describe("%0 = what")


def test_as_a_backend_of_torch_compile():
    net = small_net()
    fast = torch.compile(net, backend=_fx.torch_compile_backend)
    for rows in (5, 7):
        fast(torch.randn(rows, 8))
        x = torch.randn(rows, 8)
        assert_near(natively(fast, x), net(x))


uneven = torch.library.Library("test_fx", "DEF")
for signature, kernel in {
    "list_first(Tensor x) -> (Tensor[], Tensor)": lambda x: ([x + 1, x + 2], x * 3),
    "two_lists(Tensor x) -> (Tensor[], Tensor[])": lambda x: ([x + 1, x + 2], [x * 3]),
    "none_first(Tensor x) -> (Tensor?, Tensor)": lambda x: (None, x * 3),
}.items():
    uneven.impl(uneven.define(signature), kernel, "CompositeExplicitAutograd")


def only_the_bias(x):
    mask = [False, False, True]
    statistics = torch.zeros(1), torch.ones(1)
    return torch.ops.aten.native_layer_norm_backward(x, x, [4], *statistics, x, x, mask)


@pytest.mark.parametrize("name", ["list_first", "two_lists", "none_first", "only_the_bias"])
def test_each_result_is_found_among_lists_and_nones(name):
    function = globals().get(name) or getattr(torch.ops.test_fx, name)

    class Model(torch.nn.Module):
        def forward(self, x):
            leaves = torch.utils._pytree.tree_leaves(function(x))
            return tuple(leaf - 1 for leaf in leaves if leaf is not None)

    forms = [stator.export(Model(), (torch.randn(4),)).graph_module]
    stator.compile(Model(), backend=lambda form, _: forms.append(form) or form)(torch.randn(4))
    assert len(forms) == 2
    x = torch.randn(4)
    for form in forms:
        torch.testing.assert_close(form(x), Model()(x))
