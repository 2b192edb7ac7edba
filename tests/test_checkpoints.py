"""`torch.utils.checkpoint` inside a compiled call."""

import copy
import functools

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils import checkpoint as checkpoints

import stator
from observe import aten_arithmetic

checkpoint = functools.partial(checkpoints.checkpoint, use_reentrant=False)
reentrant = functools.partial(checkpoints.checkpoint, use_reentrant=True)
WEIGHT = torch.randn(3, 3, requires_grad=True)


def layer(x, gain=2):
    return F.dropout((x @ WEIGHT).sin(), 0.4).softmax(-1) * gain + F.dropout(x, 0.2)


def two_results(x):
    y = (x @ WEIGHT).tanh()
    return y, (y * F.dropout(x, 0.5)).sum()


def written_afterwards(x):
    y = checkpoint(layer, x)
    y += x
    return y.sin()


PROGRAMS = {
    "keywords": lambda x: checkpoint(layer, x * 2, gain=3, early_stop=False).sin(),
    "chain": lambda x: checkpoints.checkpoint_sequential([layer] * 4, 3, x, use_reentrant=False),
    "nested": lambda x: checkpoint(lambda y: checkpoint(layer, y.cos()) @ WEIGHT, x),
    "closure": lambda x: checkpoint(lambda: layer(x)),
    "two_results": lambda x: torch.mul(*checkpoint(two_results, x)),
    "written_afterwards": written_afterwards,
    "residual": lambda x: functools.reduce(lambda y, _: y + checkpoint(layer, y), range(3), x),
    "reentrant": lambda x: reentrant(layer, reentrant(layer, x * 2, 3)).sin(),
}


def train(function, rows):
    """Gives all that a step leaves, and the operators that PyTorch ran in its backward pass."""
    torch.manual_seed(rows)
    WEIGHT.grad = None
    x = torch.randn(rows, 3, requires_grad=True)
    y = function(x)
    seed = torch.randn(y.shape)
    _, operators = aten_arithmetic(lambda: y.backward(seed))
    return (y, x.grad, WEIGHT.grad, torch.rand(1)), set(operators)


def compare(function, **options):
    fast = stator.compile(function, **options)
    for rows in 4, 5, 6, 7:
        got, operators = train(fast, rows)
        assert_close(got, train(function, rows)[0], rtol=1e-4, atol=1e-5)
    return operators


@pytest.mark.parametrize("name", PROGRAMS)
def test_is_compiled_and_draws_the_same_numbers_again(name):
    operators = compare(PROGRAMS[name], fullgraph=True)
    assert "aten::bernoulli_" in operators
    assert not {"aten::mm", "aten::mul", "aten::sin", "aten::_softmax"} & operators


def test_only_the_inputs_are_saved():
    def deep(x):
        for _ in range(4):
            x = F.dropout(x @ WEIGHT, 0.1).tanh()
        return x

    def saved_bytes(function):
        fast = stator.compile(function)
        for _ in range(2):
            y = fast(torch.randn(10_000, 3))
        return sum(each.nbytes for each in y.grad_fn.saved_tensors) / y.nbytes

    assert saved_bytes(deep) > 4
    assert saved_bytes(lambda x: checkpoint(deep, x)) < 1.5


def test_gradient_of_a_gradient():
    def penalty(function, seed):
        torch.manual_seed(seed)
        x = torch.randn(4, 3, requires_grad=True)
        [first] = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), (x, WEIGHT))

    fast = stator.compile(PROGRAMS["nested"], fullgraph=True)
    for seed in range(3):
        assert_close(penalty(fast, seed), penalty(PROGRAMS["nested"], seed), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", [checkpoint, reentrant], ids=["hooks", "reentrant"])
def test_effects_happen_twice(kind):
    def effects(compile, norm):
        calls = []

        def noted(x):
            calls.append(1)
            return layer(x)

        function = compile(lambda x: kind(noted, kind(norm, x)))
        return [train(function, 4)[0] for _ in range(4)], len(calls), norm.state_dict()

    norm = nn.Sequential(nn.BatchNorm1d(3), nn.Tanh())
    got = effects(stator.compile, copy.deepcopy(norm))
    assert_close(got, effects(lambda function: function, norm), rtol=1e-4, atol=1e-5)
    assert got[1] == 8


def test_a_state_that_is_not_preserved_gives_other_numbers():
    compare(lambda x: checkpoint(layer, x, preserve_rng_state=False))
    assert "draws other numbers" in "".join(stator.counters["graph_break"])


def test_asking_for_gradients_that_a_tensor_has_is_no_break():
    compare(lambda x: checkpoint(layer, x.sin().requires_grad_()), fullgraph=True)
