"""A compiled module stands in for the original."""

import abc
import copy
import inspect
import io
import pickle
import weakref

import pytest
import torch
from torch import nn

import stator
from observe import aten_arithmetic
from support import assert_compiles, assert_near, natively, small_net


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8).requires_grad_(False)
        self.register_buffer("offset", torch.ones(8))
        self.gain = 2.0

    def forward(self, x, flip=False):
        y = self.linear(x) * self.gain + self.offset
        return -y if flip or self.training else y

    def twice(self, x):
        return self(self.forward(x))


def test_looks_like_the_original():
    net = small_net()
    fast = stator.compile(net)
    assert isinstance(fast, nn.Sequential) and fast.__class__ is nn.Sequential
    assert type(fast).__name__ == "Sequential" and repr(fast) == repr(net)
    assert len(fast) == 4 and fast[0] is net[0] and list(fast) == list(net)
    assert list(fast.state_dict()) == list(net.state_dict())
    assert all(a is b for a, b in zip(fast.parameters(), net.parameters(), strict=True))
    assert type(fast[:2]) is nn.Sequential and type(type(fast)(nn.ReLU())) is nn.Sequential
    assert fast._orig_mod is net and not hasattr(fast, "missing")


def test_signatures_are_the_originals():
    net = Gated()
    fast = stator.compile(net)
    assert inspect.signature(fast.forward) == inspect.signature(net.forward)
    assert inspect.signature(fast) == inspect.signature(net)
    assert type(fast).forward is Gated.forward


def test_the_original_stays_eager():
    net, x = small_net(), torch.randn(2, 8)
    keys = set(vars(net))
    assert_compiles(stator.compile(net), net, 2, 8)
    assert aten_arithmetic(lambda: net(x))[1] and set(vars(net)) == keys


def test_changes_through_either_reach_both():
    net = Gated()
    fast = stator.compile(net)
    changes = [
        lambda: fast.eval(),
        lambda: setattr(fast, "gain", -3.0),
        lambda: setattr(net, "gain", 0.5),
        lambda: setattr(fast, "offset", torch.randn(8)),
        lambda: setattr(fast, "linear", nn.Linear(8, 8).requires_grad_(False)),
        lambda: fast.load_state_dict(Gated().state_dict()),
        lambda: net.linear.weight.numpy().fill(0.25),
    ]
    x = torch.randn(2, 8)
    for change in changes:
        before = fast(x)
        change()
        assert not torch.allclose(net(x), before)
        assert_compiles(fast, net, 2, 8)
    del fast.gain
    assert not hasattr(net, "gain")
    assert fast.double() is fast
    assert_near(fast.linear(x.double()), net.linear(x.double()))


def test_its_own_methods_run_compiled():
    net = Gated()
    assert_compiles(stator.compile(net).twice, net.twice, 2, 8)


def test_hooks_see_what_they_do_in_eager():
    net, seen = Gated(), []
    fast = stator.compile(net)
    assert_compiles(fast, net, 2, 8)

    def hook(module, args, output):
        seen.append(module)
        return output * 10

    x = torch.randn(2, 8)
    with fast.register_forward_hook(hook):
        for _ in range(3):
            assert_near(fast(x), net.forward(x) * 10)
        assert_near(fast.forward(x), net.forward(x))
    assert_near(natively(fast, x), net(x))
    assert len(seen) == 3 and all(module is net for module in seen)


def test_forward_follows_a_replacement():
    net = Gated()
    fast, plain = stator.compile(net), net.forward
    inner = fast.forward
    assert fast.forward is inner
    fast.forward = lambda x: inner(x) + 5
    for each in (fast, fast.forward):
        assert_compiles(each, lambda x: plain(x) + 5, 2, 8)
    del net.forward
    assert_compiles(fast.forward, plain, 2, 8)


def test_works_inside_another_compiled_module():
    inner = small_net()
    outer = nn.Sequential(stator.compile(inner), nn.ReLU())
    assert list(outer.state_dict()) == [f"0.{key}" for key in inner.state_dict()]
    assert_compiles(stator.compile(outer), lambda x: inner(x).relu(), 2, 8)


def patched(net):
    net.forward = stator.compile(net.forward)
    return net


def through_torch_save(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("compile", [stator.compile, patched], ids=["stand-in", "patched"])
@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), through_torch_save],
    ids=["deepcopy", "pickle", "torch.save"],
)
def test_copy_is_compiled_and_has_its_own_weights(compile, duplicate):
    plain = small_net()
    fast = compile(copy.deepcopy(plain))
    assert_compiles(fast, plain, 2, 8)
    twin = duplicate(fast)
    twin[3].weight.neg_(), twin[3].bias.neg_()
    assert isinstance(twin, nn.Sequential)
    assert_compiles(twin, lambda x: -plain(x), 2, 8)
    assert_compiles(fast, plain, 2, 8)


def test_copies_keep_settings_and_sharing():
    net = small_net()
    fast = stator.compile(net, name="kept")
    for twin, original in (copy.deepcopy([fast, net]), pickle.loads(pickle.dumps([fast, net]))):
        assert twin._orig_mod is original is not net
        twin(torch.randn(2, 8))
        assert stator.metrics()[-1]["co_name"] == "kept"
    assert copy.copy(fast)[0] is net[0]


def test_model_is_freed_without_waiting_for_the_collector():
    fast = stator.compile(small_net())
    fast(torch.randn(2, 8))
    weight = weakref.ref(fast[0].weight)
    del fast
    assert weight() is None


def test_classes_that_watch_their_subclasses_see_none():
    registry = []

    class Base(nn.Module, abc.ABC):
        def __init_subclass__(cls, *, tag):
            registry.append(tag)

    class Leaf(Base, tag="leaf"):
        __slots__ = ("scale",)

        def forward(self, x):
            return x * self.scale

    fast = stator.compile(Leaf())
    fast.scale = 3
    assert_compiles(fast, lambda x: x * 3, 4)
    assert registry == ["leaf"] and fast.scale == 3


def test_parametrization_added_afterwards():
    net = nn.Linear(8, 8).requires_grad_(False)
    fast = stator.compile(net)
    assert_compiles(fast, net, 2, 8)
    nn.utils.parametrize.register_parametrization(fast, "weight", nn.Tanh())
    assert_near(fast.weight, net.parametrizations.weight.original.tanh())
    assert_compiles(fast, net, 2, 8)


@torch.no_grad()
def test_lazy_module_takes_its_shape_on_the_first_call():
    net = nn.LazyLinear(3)
    fast = stator.compile(net)
    fast(torch.randn(2, 8))
    assert_compiles(fast, net, 2, 8)
    assert fast.in_features == 8 and fast.__class__ is nn.Linear
