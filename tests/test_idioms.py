"""Everyday Python is captured whole: no graph break, and nothing left to PyTorch."""

import abc
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import inspect
import itertools
import logging
import math
import operator
import os
import re
import sys
import threading
import types
import typing
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils import _pytree as pytree

import stator
from oracle import assert_same
from support import natively, small_net


class Color(enum.Enum):
    RED = 1
    BLUE = 2


class Kind(enum.StrEnum):
    MEAN = "mean"


class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...


class Square(Shape):
    def __init__(self, side):
        self.side = side

    def area(self):
        return self.side * self.side

    @functools.cached_property
    def half(self):
        return self.side / 2

    @classmethod
    def of(cls, side):
        return cls(side)

    @staticmethod
    def corners():
        return 4

    def __repr__(self):
        return "Square()"


@dataclasses.dataclass(frozen=True)
class Options:
    scale: float = 2.0
    tags: tuple = ()


@dataclasses.dataclass(slots=True)
class Batch:
    x: torch.Tensor
    extras: list = dataclasses.field(default_factory=list)


class Output(typing.NamedTuple):
    value: torch.Tensor
    count: int = 1


class Evens(collections.abc.Sequence):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return range(0, 6, 2)[index]


T = typing.TypeVar("T")


class Box(typing.Generic[T]):
    def __init__(self, item):
        self.item = item


@functools.singledispatch
def doubled(value):
    return value * 2


@doubled.register
def _(value: list):
    return [doubled(item) for item in value]


NET, SQUARE, OPTIONS = small_net(), Square(3), Options()
assert SQUARE.half
LOCAL = threading.local()
LOCAL.gain = 3
WEAK = weakref.WeakKeyDictionary({SQUARE: 2})
LOG = logging.getLogger("idioms")
TABLE = nn.ModuleDict({"a": nn.Tanh(), "b": nn.ReLU()})
WEIGHTS = nn.ParameterList([torch.randn(8), torch.randn(8)]).requires_grad_(False)

IDIOMS = {
    "enum": lambda x: x * Color["BLUE"].value + len(list(Color)) + (Color(1) is Color.RED),
    "string_enum": lambda x: getattr(x, Kind.MEAN.value)() + (Kind("mean") == "mean"),
    "enum_key": lambda x: {Color.RED: x, Color.BLUE: -x}[Color.BLUE],
    "abstract": lambda x: x * Square.of(2).area() * isinstance(SQUARE, Shape) + Square.corners(),
    "cached_property": lambda x: x * SQUARE.half,
    "collection_abcs": lambda x: x + isinstance([], collections.abc.Sequence),
    "union": lambda x: x + isinstance(x, int | torch.Tensor) + isinstance(1, (str, (int,))),
    "frozen_dataclass": lambda x: x * Options(3.0).scale * (Options() == OPTIONS),
    "slotted_dataclass": lambda x: Batch(x + 1).x,
    "dataclass_helpers": lambda x: x * dataclasses.asdict(OPTIONS)["scale"],
    "named_tuple": lambda x: Output(x + 1)._replace(count=2)._asdict(),
    "generic": lambda x: Box[int](x).item + Box(x).item,
    "cast": lambda x: typing.cast(typing.Optional[list[int]], x) + 1,  # noqa: UP045
    "single_dispatch": lambda x: doubled([x, x + 1]),
    "namespace": lambda x: types.SimpleNamespace(y=x + 1).y,
    "counter": lambda x: x * collections.Counter("abca")["a"],
    "default_dict": lambda x: x + len(collections.defaultdict(list)["a"]),
    "chain_map": lambda x: x * collections.ChainMap({"a": 1}, {"b": 2})["b"],
    "user_dict": lambda x: collections.UserDict(a=x)["a"] + 1,
    "deque": lambda x: collections.deque([x, x + 1], maxlen=2).pop() * 2,
    "sequence_mixin": lambda x: [x * a for a, _ in zip((1, 2), Evens(), strict=False)],
    "shallow_copy": lambda x: x * copy.copy(SQUARE).side,
    "deep_copy": lambda x: x * copy.deepcopy({"a": [SQUARE]})["a"][0].side,
    "signature": lambda x: x * len(inspect.signature(Square.of).parameters),
    "formatting": lambda x: x * len(f"{x.shape} {x.dtype} {1.5:.2f} {SQUARE} {[1, 2]}" + "%d" % 3),  # noqa: UP031
    "strings": lambda x: x * len("-".join(part.upper() for part in "a.b".split("."))),
    "regular_expression": lambda x: x * int(re.match(r"layer(\d+)", "layer3").group(1)),
    "math": lambda x: x * math.sqrt(x.size(-1)) / math.prod(x.shape) + math.pi,
    "numpy_numbers": lambda x: x * np.sqrt(x.shape[0]) * np.prod(x.shape) * np.float64(2),
    "sets": lambda x: x * len({1, 2, 3} - {2} | set("ab")) * ({"a": 1}.keys() <= {"a"}),
    "getters": lambda x: operator.attrgetter("T")(operator.itemgetter(1)([0, x])) + 1,
    "method_caller": lambda x: operator.methodcaller("sum", 0)(x),
    "sorted_pairs": lambda x: [v + 1 for _, v in sorted({"b": x, "a": -x}.items())],
    "product": lambda x: sum(x * i * j for i, j in itertools.product((1, 2), repeat=2)),
    "zip_longest": lambda x: [a + b for a, b in itertools.zip_longest([x], [1, 2], fillvalue=x)],
    "pairwise": lambda x: [b - a for a, b in itertools.pairwise(x)],
    "combinations": lambda x: [a * b for a, b in itertools.combinations(x[:3], 2)],
    "thread_local": lambda x: x * LOCAL.gain * getattr(LOCAL, "absent", 2),
    "weak_dictionary": lambda x: x * WEAK[SQUARE],
    "environment": lambda x: x * len(os.environ.get("NO_SUCH_VARIABLE", "ab")),
    "version": lambda x: x * (sys.version_info >= (3, 11)),
    "quiet_logging": lambda x: LOG.debug("shape %s", x.shape) or x + 1,
    "pytree": lambda x: pytree.tree_map(torch.sin, {"a": [x], "b": (x, Output(x, x))}),
    "parameters": lambda x: x.to(next(NET.parameters()).dtype) + len(list(NET.named_modules())),
    "state_dict": lambda x: x @ NET.state_dict()["0.weight"].T,
    "module_dict": lambda x: [layer(x) for layer in TABLE.values()],
    "parameter_list": lambda x: [x * weight for weight in WEIGHTS],
    "module_slice": lambda x: NET[:2](x),
    "new_module": lambda x: nn.Softmax(dim=-1)(x) + nn.MSELoss()(x, -x),
    "no_grad": torch.no_grad()(lambda x: x + 1),
    "autocast": torch.autocast("cpu", enabled=False)(lambda x: x @ x.T),
    "sizes": lambda x: x.view(x.shape[:-1] + (2, -1)).expand(torch.Size([2]) + (-1,) * 3) + 1,
    "size_arithmetic": lambda x: x * x.shape.numel() * (x.shape == (4, 8)) * x.shape[::-1][0],
    "named_results": lambda x: x.max(0).values + x.sort()[0],
    "finfo": lambda x: x.clamp(max=torch.finfo(x.dtype).max) + (x.device.type == "cpu"),
    "devices": lambda x: x.to(torch.device("cpu")) + torch.cuda.is_available(),
    "reflected": lambda x: 2**x + 1 / x - (3 - x) + (x // 2),
    "membership": lambda x: x + (1e9 in x),
    "tensor_attribute": lambda x: (setattr(y := x + 1, "tag", 2), y * y.tag)[1],
    "is_tensor": lambda x: x + torch.is_tensor(x) + isinstance(x, nn.Parameter),
    "scripting": lambda x: x + torch.jit.is_scripting() + torch.jit.is_tracing(),
    "einsum": lambda x: torch.einsum("ij,kj->ik", x, x) + F.normalize(x).norm(),
    "distribution": lambda x: torch.distributions.Normal(x, 1.0).log_prob(x * 2),
    "assertion": lambda x: torch._assert(x.dim() == 2, "rank") or x + 1,
}


def idiom(function):
    IDIOMS[function.__name__] = function


@idiom
def caught_exceptions(x):
    try:
        try:
            raise ValueError("bad", 3)
        except ValueError as error:
            raise KeyError(str(error)) from error
    except KeyError as error:
        return x * len(error.args) * len(repr(error))


@idiom
def exit_stack(x):
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        return x + stack.enter_context(contextlib.nullcontext(2))


@idiom
def delegation(x):
    def inner():
        got = yield x
        return got * 2

    def outer():
        yield (yield from inner())

    generator = outer()
    return generator.send(next(generator) + 1)


@idiom
def decorator_made_inside(x):
    @functools.wraps(torch.nn.functional.relu)
    def wrapper(*args):
        return wrapper.__wrapped__(*args)

    return wrapper(x)


@idiom
def import_inside(x):
    import os.path
    from math import tau

    return x * tau * len(os.path.join("a", "b"))


@idiom
def queue(x):
    window = collections.deque(maxlen=2)
    for row in x:
        window.append(row * 2)
    window.appendleft(window.popleft())
    return torch.stack(list(window)) + window[0] + len(window)


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom_is_captured_whole(name):
    fast = stator.compile(IDIOMS[name])
    fast(torch.randn(4, 8))
    assert not stator.counters["graph_break"] and not stator.counters["unimplemented"]
    x = torch.randn(4, 8)
    assert_same(natively(fast, x), IDIOMS[name](x))
    assert [record["graph_count"] for record in stator.metrics()] == [1]
