"""A warm call remembers look-ups and reads tensors directly; neither may hide a change."""

import numpy
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import stator
from support import natively


def warmed(function, *args):
    fast = stator.compile(function)
    for _ in range(3):
        fast(*args)
    return fast


def test_a_change_after_many_calls_is_seen():
    class Base:
        gain = 2

    class Settings(Base):
        pass

    settings, table, x = Settings(), {"shift": 1}, torch.randn(5)

    def function(x):
        return x * settings.gain + table.get("extra", table["shift"])

    changes = [
        lambda: setattr(Base, "gain", 3),
        lambda: setattr(Settings, "gain", 4),
        lambda: setattr(settings, "gain", 5),
        lambda: table.update(shift=6),
        lambda: table.update(extra=7),
        lambda: delattr(settings, "gain"),
    ]
    fast = warmed(function, x)
    for change in changes:
        change()
        for _ in range(3):
            assert torch.equal(fast(x), function(x))


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(4, 9)[2:, 3::2],
        lambda: torch.randn(2, 1, 2, 1, 2, 3)[1:],
        lambda: torch.randint(9, (7,), dtype=torch.int16)[3:],
        lambda: torch.from_numpy(numpy.random.rand(6))[1:],
        lambda: torch.randn(3)[1],
    ],
)
def test_every_kind_of_storage_is_read_where_it_lies(make):
    fast, x = warmed(lambda x: x + x, make()), make()
    assert torch.equal(natively(fast, x), x + x)


def test_writing_to_a_lazy_clone_leaves_its_source_alone():
    fast, source = warmed(lambda x: x.add_(1), torch.zeros(4)), torch.zeros(4)
    assert fast(torch._lazy_clone(source)).tolist() == [1] * 4
    assert source.tolist() == [0] * 4


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.*")
def test_a_mode_that_begins_after_many_calls_is_seen():
    class Doubles(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls):
            return False

        def __torch_dispatch__(self, operator, types, args, kwargs=None):
            return operator(*args, **kwargs or {}) * 2

    x, y = torch.ones(2, 2), torch.randn(2, 2)
    fast = warmed(lambda x: x @ x, x)
    with Doubles():
        doubled = fast(x)
    assert torch.equal(doubled, 2 * x @ x)
    with torch.autocast("cpu", torch.bfloat16):
        assert fast(x).dtype == torch.bfloat16
    traced = torch.jit.trace(lambda x: fast(x), x, check_trace=False)
    torch.testing.assert_close(traced(y), y @ y)
    assert torch.equal(natively(fast, x), x @ x)
