"""A random program: its inputs, and lines of Python that each name one tensor."""

import enum
import math
import random
from typing import NamedTuple

import torch
import torch.nn.functional as F

FLOATS = [torch.float32] * 5 + [torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64] * 3 + [torch.int32, torch.int16, torch.int8, torch.uint8]
DTYPES = FLOATS * 2 + INTEGERS + [torch.bool] * 2
# Around the widths of vectors and blocks, and mostly small.
SIZES = [0] + [1] * 6 + [2, 3, 4, 5] * 7 + [7, 8, 9, 16, 17, 33, 70, 300]
SPECIAL_VALUES = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5])
GLOBALS = {"torch": torch, "F": F, "inf": math.inf}


class Rounding(enum.Enum):
    """How far a line's result may be from eager's, given the same operands."""

    EXACT = enum.auto()
    LOCAL = enum.auto()  # by a share of the result
    SUMMED = enum.auto()  # by a share of the operands, which may cancel
    FUSED = enum.auto()  # the same, and in which of NaN and infinity an infinite operand gives


class Input(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    #: "normal", "whole" (many ties), "special", "wide", "index" or "distinct" (a permutation).
    values: str
    limit: int = 0  # of an index

    def make_memory(self):
        reach = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return self._elements(self.offset + (0 if 0 in self.shape else reach + 1))

    def view(self, memory):
        return memory.as_strided(self.shape, self.strides, self.offset)

    def resized(self, sizes):
        """The same kind of tensor, with each size looked up in `sizes`."""
        shape = tuple(sizes.get(size, size) for size in self.shape)
        strides, step, end = [0] * len(shape), 1, 1
        for axis in sorted(range(len(shape)), key=lambda d: (self.strides[d], self.shape[d])):
            if self.strides[axis]:
                strides[axis] = step + (self.strides[axis] > end)
                step = strides[axis] * max(shape[axis], 1)
                end = self.strides[axis] * max(self.shape[axis], 1)
        least = math.prod(shape) if self.values == "distinct" else 1
        limit = max(sizes.get(self.limit, self.limit), least)
        return self._replace(shape=shape, strides=tuple(strides), limit=limit)

    def _elements(self, count):
        if self.values == "distinct":
            return torch.randperm(self.limit)[:count].clone()
        if self.values == "index":
            indices = torch.randint(self.limit, (count,))
            if count and torch.rand(()) < 0.05:
                indices[-1] = (-1, self.limit, -self.limit - 1, 2**40)[torch.randint(4, ())]
            return indices
        if self.dtype == torch.bool:
            return torch.rand(count) < 0.5
        if self.values == "wide" and not self.dtype.is_floating_point:
            return (torch.randint(-(2**63), 2**63 - 1, (count,))).to(self.dtype)
        if self.values == "whole" or not self.dtype.is_floating_point:
            return torch.randint(-4, 9, (count,)).to(self.dtype)
        elements = torch.randn(count, dtype=torch.float64) * (30 if self.values == "wide" else 1)
        if self.values == "special":
            chosen = SPECIAL_VALUES[torch.randint(len(SPECIAL_VALUES), (count,))]
            elements = torch.where(torch.rand(count) < 0.2, chosen, elements)
        return elements.to(self.dtype)


class Line(NamedTuple):
    name: str
    expression: str
    rounding: Rounding
    operands: tuple[str, ...]


class Program(NamedTuple):
    inputs: dict[str, Input]
    lines: list[Line]
    results: list[str]

    def source(self, witnesses=False):
        """With `witnesses`, it returns a copy of each inexact result in place of its results."""
        body, copies = [], []
        for line in self.lines:
            body.append(f"{line.name} = {line.expression}")
            if witnesses and line.rounding is not Rounding.EXACT:
                body.append(f"w{line.name} = {line.name}.clone()")
                copies.append(f"w{line.name}")
        body.append(f"return [{', '.join(copies if witnesses else self.results)}]")
        return "\n    ".join([f"def program({', '.join(self.inputs)}):", *body])

    def function(self, witnesses=False):
        namespace = dict(GLOBALS)
        exec(self.source(witnesses), namespace)
        return namespace["program"]

    def __str__(self):
        inputs = [f"# {name}: {tuple(given)}" for name, given in self.inputs.items()]
        return "\n".join([*inputs, self.source()])


class Draft(random.Random):
    """A program in the making. Each line runs at once, so the next can fit its result."""

    def __init__(self, seed):
        super().__init__(seed)
        self.inputs, self.lines, self.tensors = {}, [], {}
        self.operands = []
        self._pool = []
        # Large tensors reach tiles and threads, but take most of the evaluator's time.
        self._most_elements = 50_000 if self.random() < 0.04 else 2_000
        self._usual_dtype = self.choice(DTYPES)

    def __getitem__(self, name):
        return self.tensors[name]

    def size(self):
        return self.choice(SIZES)

    def shape(self, rank=None):
        rank = self.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 5]) if rank is None else rank
        shape = [self.size() for _ in range(rank)]
        return shape if math.prod(shape) <= self._most_elements else self.shape(rank)

    def _layout(self, shape):
        if self.random() < 0.5:
            return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))), 0
        order = list(reversed(range(len(shape))))
        if self.random() < 0.6:
            self.shuffle(order)
        strides, step = [0] * len(shape), self.choice([1, 1, 1, 2])
        for axis in order:
            if self.random() > 0.08:
                strides[axis] = step
                step *= max(shape[axis], 1) + self.choice([0, 0, 0, 1])
        return tuple(strides), self.choice([0, 0, 1, 5])

    def input(self, shape, dtype=None, values=None, limit=0):
        if math.prod(shape) > self._most_elements:
            raise ValueError("too large")
        dtype = dtype or self.choice([self._usual_dtype] * 60 + DTYPES)
        values = values or self.choice(["normal"] * 3 + ["whole", "whole", "special", "wide"])
        layout = ((1,), 0) if values == "distinct" else self._layout(shape)
        name = f"x{len(self.tensors)}"
        given = self.inputs[name] = Input(tuple(shape), *layout, dtype, values, limit)
        self.tensors[name] = given.view(given.make_memory())
        self.operands.append(name)
        return name

    def index(self, shape, limit):
        return self.input(shape, torch.int64, "index", limit)

    def pick(self, fits=lambda _: True, make=None):
        """A tensor that fits, most likely a recent one; else what `make` gives, or any new one."""
        names = [name for name in self._pool if fits(self[name])]
        if names and self.random() < 0.9:
            name = names[-1] if self.random() < 0.6 else self.choice(names)
            self.operands.append(name)
            return name
        self._pool.append(make() if make else self.input(self.shape()))
        return self._pool[-1]

    def floating(self, *ranks):
        return self.pick(
            lambda t: t.is_floating_point() and (not ranks or t.dim() in ranks),
            lambda: self.input(self.shape(self.choice(ranks or [None])), self.choice(FLOATS)),
        )

    def partner(self, name, dtype=None):
        """A tensor that broadcasts to the named one."""
        shape = self[name].shape

        def fits(other):
            pairs = zip(reversed(other.shape), reversed(shape), strict=False)
            is_within = other.dim() <= len(shape) and all(a in (1, b) for a, b in pairs)
            return is_within and dtype in (None, other.dtype) and self.random() < 0.6

        kept = shape[self.choice([0, 0, self.randint(0, len(shape))]) :]
        return self.pick(fits, lambda: self.input([self.choice([n, n, n, 1]) for n in kept], dtype))

    def axis(self, name):
        rank = max(self[name].dim(), 1)
        return self.randrange(-rank, rank)

    def axes(self, name):
        return self.sample(range(self[name].dim()), self.randint(0, self[name].dim()))

    def flag(self):
        return self.random() < 0.5

    def number(self):
        return self.choice([0, 1, -1, 2, 3, -5, 300, 0.0, 1.0, 0.5, -0.25, 2.5, 0.1, True])

    def add(self, step):
        """Adds the line that a step writes, unless eager refuses it."""
        self.operands = []
        try:
            expression, rounding = step(self)
            result = eval(expression, GLOBALS, self.tensors)
        except (RuntimeError, ValueError, IndexError, TypeError, ZeroDivisionError, AssertionError):
            return
        name = f"v{len(self.tensors)}"
        self.tensors[name] = result
        if result.numel() > 4 * self._most_elements:
            return
        self.lines.append(Line(name, expression, rounding, tuple(self.operands)))
        if result.numel() <= self._most_elements and result.dim() <= 6:
            self._pool.append(name)

    def finish(self):
        used = {name for line in self.lines for name in line.operands}
        names = [line.name for line in self.lines]
        results = [name for name in names if self.random() < (0.15 if name in used else 0.9)]
        inputs = {name: given for name, given in self.inputs.items() if name in used}
        return Program(inputs, self.lines, results)
