"""A seeded generator of random Python programs, each run eagerly and compiled on twin states.

    python tests/python_programs.py FIRST_SEED COUNT

A program mixes control flow, containers and mutation with exact integer tensors. Its state is
changed between calls, often not at all, so that guards are both relied on and broken.
"""

import collections
import logging
import random
import re
import sys

import torch

import stator

CALLS = 9

WORLD = """
import collections, contextlib, contextvars, dataclasses, enum, functools, itertools, operator
import torch

class Base:
    shared = 2
    def step(self, v): return v + self.shared
class Node(Base):
    def __init__(self, value): self.value, self.items = value, [value]
    def step(self, v): return super().step(v) * 2
    @property
    def twice(self): return self.value * 2
    @twice.setter
    def twice(self, v): self.value = v // 2
    def __getitem__(self, i): return self.items[i % len(self.items)]
    def __iter__(self): yield from self.items[:4]
    def __add__(self, v): return self.value + v
    def __radd__(self, v): return v - self.value
    def __enter__(self): log.append('enter'); return self.value
    def __exit__(self, kind, *_): log.append(kind and kind.__name__); return kind is KeyError
class Other(Node):
    def step(self, v): return v - 1
    def __getattr__(self, name):
        if name == 'extra': return 7
        raise AttributeError(name)
class Slotted:
    __slots__ = 'a', 'b'
@dataclasses.dataclass
class Pair:
    left: int
    right: int = 3
class Mode(enum.IntEnum):
    LOW = 1
    HIGH = 4
Point = collections.namedtuple('Point', 'x y')

@contextlib.contextmanager
def raised(by):
    global number
    number += by
    try: yield by
    finally: number -= by
def counted(stop):
    for i in range(stop % 4):
        log.append(i)
        yield i + number
def helper(v, by=1, *rest, scale=2, **more): return v * scale + by + sum(rest) + len(more)
def make_cell(level):
    def read(): return level
    def write(v):
        nonlocal level
        level = v
    return read, write
def opaque(v):
    stator.graph_break()
    return v
@functools.lru_cache(maxsize=None)
def cached(v): return v + number

log, number, word = [], 3, 'a'
numbers, spare = [1, 2, 3], [5]
table, ordered, members = {'a': 1, 'b': 2}, collections.OrderedDict(a=4, c=5), {1, 4}
node, twin, slotted = Node(2), Node(5), Slotted()
slotted.a = 1
read, write = make_cell(4)
variable = contextvars.ContextVar('variable', default=6)
weight, total = torch.arange(4), torch.zeros(4, dtype=torch.int64)

def state():
    return (log, number, word, numbers, spare, table, ordered, sorted(members), vars(node),
            vars(twin), Base.shared, vars(Node).get('shared'), getattr(slotted, 'a', None),
            getattr(slotted, 'b', None), read(), variable.get(), weight, total)
"""

# In a template, each capital letter stands for a random piece of that kind.
PIECES = {
    "I": """
        C ; C ; V ; V ; V ; n ; number ; read() ; O.value ; O.twice ; O.shared ; slotted.a
        slotted.b ; variable.get() ; Mode.HIGH + 0 ; Mode(1).value ; len(L) ; len(D) ; len(log)
        x.shape[0] ; (I + I) ; (I - I) ; (I * I % 11) ; (I // I) ; (I % 5) ; (-I) ; abs(I) ; (I & I)
        min(I, I) ; (I if B else I) ; (I or I) ; (I and I) ; int(B) ; L[I % 3] ; L[-1] ; L[0] ; D[K]
        D.get(K, I) ; D.setdefault(K, I % 9) ; D.pop(K, C) ; L.pop() ; L.count(I) ; sum(S)
        max(S, default=C) ; max(S, key=lambda v: -v % 3, default=0) ; next(iter(S), C) ; O[I]
        (O + I) ; (I + O) ; O.step(I) ; Base.step(O, I) ; getattr(O, 'extra', I) ; helper(I)
        helper(I, I, *S) ; helper(I, scale=I) ; helper(I, **D)
        functools.partial(helper, scale=I)(I) ; opaque(I) ; (lambda v, w=I: v + w + V)(I)
        cached(I % 3) ; Pair(I).right ; Point(I, I).y ; Point(I, I)[0]
        dataclasses.replace(Pair(I), right=I).right ; int(T.sum()) ; T[I % 4].item() ; len(str(I))
        functools.reduce(operator.add, S, C) ; sum(T.tolist()) ; int(I / 2) ; len(f'{V}:{word!r}')
        divmod(I, 3)[1] ; {K: I, K: I}.get(K, C) ; len(set(S) | members) ; Node(I).step(I)
    """,
    "B": """
        (I < I) ; (I == I) ; (I != C) ; (I >= C) ; (not I) ; (B and B) ; (B or B) ; (I in L)
        (K in D) ; (I in members) ; (O is O) ; (L is L) ; (L == L) ; bool(L) ; (not D)
        isinstance(O, Other) ; hasattr(O, 'extra') ; hasattr(slotted, 'b') ; any(v > I for v in S)
        all(map(bool, S)) ; bool(T.sum() > I) ; bool((T > C).any()) ; (K == K) ; (T is x)
        ((I, I) < (I, I)) ; (Pair(I) == Pair(I)) ; (type(O) is Node) ; K.startswith('a')
    """,
    "S": """
        L ; L ; range(I % 4) ; (I, I) ; D.values() ; counted(I) ; O ; L[:2] ; L[::-1] ; L[I % 3:]
        reversed(L) ; sorted(S) ; sorted(S, key=lambda v: v % 3, reverse=B) ; sorted(members)
        [v + I for v in S] ; (v * 2 for v in S if B) ; map(O.step, S) ; filter(None, S)
        [i + v for i, v in enumerate(S)] ; [v - w for v, w in zip(S, S)] ; [*S, I] ; (L + L)
        [len(k) + v for k, v in D.items()] ; itertools.chain(S, S) ; itertools.islice(S, 2)
        itertools.accumulate(S) ; {v % 3: v for v in S}.values() ; tuple(S) ; ([I] * 2)
    """,
    "T": """
        x ; x ; y ; y ; weight ; total ; (T + T) ; (T * (I % 5)) ; (T - I % 7) ; (C - T) ; T.flip(0)
        T.clone() ; (T % 7) ; torch.where(T > C, T, T) ; T.roll(I % 3) ; (T if B else T) ; opaque(T)
        torch.stack([T, T]).sum(0) ; T.view(2, 2).t().reshape(4) ; torch.full((4,), I % 9) ; T[:]
    """,
    "L": "numbers ; numbers ; spare ; bag ; fresh ; fresh ; O.items",
    "D": "table ; table ; ordered ; local",
    "O": "node ; node ; twin ; made",
    "K": "'a' ; 'b' ; 'c' ; word ; 'dd'",
    "V": "a ; b ; c",
    "C": "0 ; 1 ; 2 ; 3 ; 5 ; 12",
}

# `|` starts another line, and a line that ends in `:` gets a random block.
STATEMENTS = """
    V = I % 101 ; V = I % 101 ; V += I % 7 ; V, V = I % 13, I % 17 ; V, *fresh = C, *list(S)[:3]
    y = T % 97 ; y = T % 97 ; y = y.clone() | y += T % 5 ; total.add_(T % 3)
    y = T.clone() | y[I % 4] = I % 9 ; number = I % 19 ; word = K ; write(I % 23) ; O.value = I % 29
    O.twice = I % 31 ; O.extra = C ; slotted.b = I % 7 ; del slotted.b ; Base.shared = I % 5
    Node.shared = C ; variable.set(I % 9)
    token = variable.set(I % 9) | V = I % 9 | variable.reset(token) ; log.append(I % 37)
    log.append(T % 5) ; L.append(I % 11) ; L.extend(list(S)[:2]) ; L.insert(I, C) ; L[I % 2] = I % 9
    del L[0] ; L[1:] = [I % 9] ; L.reverse() ; L.sort() ; del L[3:] ; D[K] = I % 41 ; del D[K]
    D.update({K: C}, b=I % 9) ; D[K] += 1 ; ordered.move_to_end(K) ; D.popitem()
    members.add(I % 6) ; members.discard(I % 6) ; fresh = L ; fresh = list(S)[:5] ; local = dict(D)
    local = {**D, K: I % 9} ; made = O ; made = Other(I % 9) ; stator.graph_break() ; if B: ; if B:
    if B:|else: ; if T.sum() % 2:|else: ; for V in list(S)[:3]: ; for V in range(I % 3):|else:
    for V in counted(I): ; for V in itertools.islice(S, 3): ; for key, V in list(D.items()):
    for index, V in enumerate(tuple(S)[:2]):
    for _ in range(2):|    if B: continue|    if B: break|    V += 1 ; while next(fuel, 0) and B:
    try:|except (KeyError, IndexError, AttributeError):|else: ; try:|finally:
    try:|except Exception as error:|    log.append(type(error).__name__)
    try:|except ZeroDivisionError:|    raise KeyError(I) ; with O as V: ; with raised(I % 5) as V:
    with torch.no_grad(): ; with contextlib.suppress(LookupError): ; if B: raise KeyError(K)
    if B: return y, V, fresh ; assert B or B or B
    match I % 4:|    case 0 | 1: V = C|    case other: V = other
    match L:|    case [first, *rest] if B: V = first + len(rest)|    case _: pass
    match O:|    case Other(value=found): V = found|    case Node(): V = C
    def inner(v):|    nonlocal a|    a = v % 9|    return a + b|V = inner(I)
"""

CHANGES = """
    number = C ; number += 1 ; word = K ; write(C) ; node.value = C ; twin.value += 1 ; twin = node
    twin = Other(C) ; node.__class__ = Other ; node.extra = C ; Base.shared = C ; Node.shared = C
    numbers.append(C) ; numbers.reverse() ; numbers = [C, C] ; spare = numbers ; spare.clear()
    table[K] = C ; table.pop(K, 0) ; table = {K: C, K: C} ; ordered[K] = C ; members ^= {C}
    slotted.b = C ; variable.set(C) ; weight += C ; weight = weight.flip(0) ; total = weight
    helper.__defaults__ = (C,) ; helper.__kwdefaults__['scale'] = C ; cached.cache_clear()
    Node.step = lambda self, v: v + C ; node.items = numbers ; log.clear() ; abs = lambda v: C
    n = C ; n += 1 ; bag = numbers ; bag = [C] ; max = min
"""


def choices(text):
    return [
        each.strip() for line in text.splitlines() for each in line.split(" ; ") if each.strip()
    ]


KINDS = {kind: choices(text) for kind, text in PIECES.items()}
HOLE = re.compile(r"\b[IBSTLDOKVC]\b")
# What is left once the depth is spent: the pieces that cannot nest any further.
LEAVES = {
    kind: [e for e in all_ if not re.search(r"\b[IBST]\b", e)] for kind, all_ in KINDS.items()
}


def fill(random_, template, depth):
    def piece(hole):
        is_last = depth == 0 or random_.random() < 0.3
        chosen = random_.choice((LEAVES if is_last else KINDS)[hole.group()])
        return fill(random_, chosen, max(depth - 1, 0))

    return HOLE.sub(piece, template)


def block(random_, depth, count):
    lines = []
    for _ in range(count):
        template = random_.choice(choices(STATEMENTS))
        while depth == 0 and re.search(r":(\||$)", template):
            template = random_.choice(choices(STATEMENTS))
        parts = re.split(r" \| (?!1)|(?<! )\|", template)
        for part in parts:
            lines.append(fill(random_, part, 2))
            is_fixed = part.startswith(("match", "def"))
            if part.endswith(":") and not is_fixed:
                lines += [
                    "    " + line for line in block(random_, depth - 1, random_.randint(1, 2))
                ]
    return lines


def source_of(random_):
    head = ["global number, word", "a, b, c, y = n, 1, 2, x + 1", "fresh, local = [n, 2], {'a': n}"]
    tail = ["return y, a, b, c, fresh, local, vars(made), fresh is numbers, made is node"]
    body = [
        *head,
        "made, fuel = Node(n), iter((1, 1, 1))",
        *block(random_, 2, random_.randint(2, 7)),
        *tail,
    ]
    return "def program(x, n, bag):\n" + "".join(f"    {line}\n" for line in body)


def frozen(value):
    """A comparable copy, which keeps types and order."""
    if isinstance(value, torch.Tensor):
        return "tensor", value.tolist()
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return type(value).__name__, [frozen(item) for item in value]
    return type(value).__name__, value


WORLD_CODE = compile(WORLD, "<world>", "exec")


def history(code, changes, inputs, wrap):
    world = {"__name__": "world", "stator": stator, "n": 2, "bag": [4, 1]}
    exec(WORLD_CODE, world)
    exec(code, world)
    program, seen = wrap(world["program"]), []
    for change, values in zip(changes, inputs, strict=True):
        exec(change, world)
        x = torch.tensor(values)
        try:
            outcome = program(x, world["n"], world["bag"])
        except Exception as error:
            outcome = type(error).__name__
        seen.append(frozen((outcome, x, world["bag"], world["state"]())))
    return seen


def find_difference(seed):
    """A report of the first call that differs from eager, or None."""
    random_ = random.Random(seed)
    source = source_of(random_)
    changes = [
        fill(random_, random_.choice(choices(CHANGES)), 0) if random_.random() < 0.45 else "pass"
        for _ in range(CALLS)
    ]
    inputs = [[random_.randint(-3, 9) for _ in range(4)] for _ in range(CALLS)]
    code = compile(source, f"<program {seed}>", "exec")
    want = history(code, changes, inputs, lambda function: function)
    got = history(code, changes, inputs, stator.compile)
    for call, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        if ours != theirs:
            return (
                f"seed {seed}:\n{source}after {changes[: call + 1]}\n{ours}\ninstead of\n{theirs}"
            )
    return None


def main(first, count):
    logging.disable(logging.WARNING)
    calls, failures = collections.Counter(), 0
    for seed in range(first, first + count):
        stator.reset()
        if report := find_difference(seed):
            failures += 1
            print(report, flush=True)
        calls += stator.counters["calls"]
    print(f"{failures} of {count} programs differ from eager; calls: {dict(calls)}")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
