"""The kinds of line. A step gives an expression over a draft's tensors, and how it may round.

A step need not be careful: a line that eager refuses is dropped. It must avoid only what eager
leaves undefined, such as a cast of NaN to an integer or two writes to one element.
"""

import math

import torch

from fuzz.program import DTYPES, Draft, Rounding

EXACT, LOCAL, SUMMED, FUSED = Rounding
STEPS = []


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


def words(text):
    return text.split()


def random_program(seed):
    draft = Draft(seed)
    torch.default_generator.manual_seed(seed)
    # A few kinds meet each other more often than all kinds do.
    steps = draft.choices(STEPS, k=draft.choice([3, 6, 40]))
    for _ in range(draft.randint(2, 14)):
        draft.add(draft.choice(steps))
    return draft.finish()


def written(d, method, x, *arguments):
    """A call of a method, at times in place or with `out`."""
    form, listed = d.random(), ", ".join(map(str, arguments))
    if form < 0.25 and hasattr(torch.Tensor, f"{method}_"):
        return f"{x}.{method}_({listed})"
    if form > 0.9 and hasattr(torch, method):
        result = eval(f"{x}.{method}({listed})", {"torch": torch, "inf": math.inf}, d.tensors)
        dtype = d.choice([result.dtype] * 4 + [torch.float32, torch.float64])
        blank = f"torch.empty(0, dtype={dtype})" if d.random() < 0.2 else None
        out = blank or d.input(result.shape, dtype)
        return f"torch.{method}({', '.join(map(str, (x, *arguments)))}, out={out})"
    return f"{x}.{method}({listed})"


# Views and copies


@step(5)
def subscript(d):
    x = d.pick()

    def item(size):
        start, stop = (d.choice(["", "", d.randint(-size - 1, size + 1)]) for _ in range(2))
        sliced = f"{start}:{stop}:{d.choice([1, 1, 2, 3])}"
        return d.choice([":", ":", sliced, sliced, f"{d.randint(-size, size)}", "None, :"])

    return f"{x}[{', '.join(map(item, d[x].shape)) or '...'}]", EXACT


@step(8)
def view(d):
    x = d.pick()
    shape, a, b = list(d[x].shape), d.axis(x), d.axis(x)
    grown = [d.choice([2, 3]) if size == 1 else size for size in shape]
    calls = [
        f"permute({d.sample(range(len(shape)), len(shape))})",
        f"transpose({a}, {b})",
        f"reshape({d.sample(shape, len(shape))})",
        f"reshape(-1, {d.choice([1, 2, 3, 4])})",
        f"view({d.choice([1, 2, 3])}, -1)",
        f"flatten({a}, {b})",
        f"unflatten({a}, ({d.choice([1, 2, 3])}, -1))",
        f"unsqueeze({a})",
        f"squeeze({d.choice(['', a])})",
        f"expand({d.choice([[], [2]]) + grown})",
        f"diagonal({d.randint(-2, 2)}, {a}, {b})",
        f"unfold({a}, {d.randint(0, 3)}, {d.randint(1, 3)})",
        f"chunk({d.randint(1, 3)}, {a})[{d.choice([0, -1])}]",
        f"unbind({a})[{d.choice([0, -1])}]",
        f"narrow({a}, {d.randint(-2, 2)}, {d.randint(0, 3)})",
        "detach()",
        "contiguous()",
        "clone()",
    ]
    return f"{x}.{d.choice(calls)}", EXACT


@step(1)
def view_in_place(d):
    x = d.pick()
    a, b = d.axis(x), d.axis(x)
    calls = [f"unsqueeze_({a})", f"squeeze_({a})", "squeeze_()", "t_()", f"transpose_({a}, {b})"]
    return f"({x} * 1).{d.choice(calls)}", EXACT


@step(1)
def window(d):
    x = d.pick()
    sizes = [d.randint(0, 3) for _ in range(d.randint(0, 3))]
    where = f"{sizes}, {[d.randint(0, 4) for _ in sizes]}, {d.choice([None, 0, 1, 2])}"
    name = d.choice(["as_strided", "as_strided", "as_strided_copy"])
    # Only the tensor's own elements are defined.
    return f"torch.{name}({x}.flatten().clone(), {where})", EXACT


@step(4)
def movement(d):
    x = d.pick()
    rank, a = d[x].dim(), d.axis(x)
    edge = d.choice(words("reflect replicate circular"))
    amounts = [d.randint(-1, 3) for _ in range(2 * d.randint(1, 3))]
    calls = [
        f"{x}.flip({d.axes(x)})",
        f"{x}.roll({d.randint(-4, 4)}, {a})",
        f"{x}.repeat({[d.choice([1, 1, 2, 3]) for _ in range(rank + d.flag())]})",
        f"{x}.repeat_interleave({d.randint(1, 3)}, {a})",
        f"F.pad({x}, {amounts}, value={d.choice([0, 1, 2.5])})",
        f"F.pad({x}, {[abs(n) for n in amounts]}, {edge!r})",
        f"{x}.{d.choice(words('tril triu tril_ triu_'))}({d.randint(-2, 2)})",
    ]
    return d.choice(calls), EXACT


@step(3)
def join(d):
    x = d.pick()
    a, shape = d.axis(x), list(d[x].shape)
    if d.flag():
        return f"torch.stack([{x}, {d.partner(x)}.expand({shape})], {a})", EXACT
    shape[a] = d.size()
    parts = d.choices([x, d.pick(lambda t: list(t.shape) == shape, lambda: d.input(shape))], k=3)
    return f"torch.cat([{', '.join(parts[: d.randint(1, 3)])}], {a})", EXACT


def converted(d, x, dtype):
    """x, made safe to convert to the dtype."""
    if d[x].is_floating_point() and not dtype.is_floating_point and dtype != torch.bool:
        return f"{x}.nan_to_num().clamp(0, 100)"
    return x


@step(4)
def convert(d):
    x, dtype = d.pick(), d.choice(DTYPES)
    return f"{converted(d, x, dtype)}.to({dtype})", EXACT


@step(1)
def create(d):
    x, dtype, count = d.pick(), d.choice(DTYPES), d.size()
    calls = [
        f"torch.full_like({x}, {d.number()})",
        f"torch.zeros_like({x}, dtype={dtype})",
        f"{x}.new_ones({d.shape()})",
        f"torch.arange({count}, dtype={dtype}).flip(0)",
        f"torch.arange({d.randint(-3, 3)}, {count}, {d.choice([1, 2, 0.5])})",
        f"torch.eye({count % 20}, {d.size() % 20}, dtype={dtype})",
        f"torch.tensor({[d.randint(0, 5) for _ in range(count % 9)]}, dtype={dtype})",
        f"torch.rand({d.shape()})",
    ]
    return d.choice(calls), EXACT


# Writes


@step(6)
def overwrite(d):
    x = d.pick()
    form = d.randrange(4)
    if form == 0:
        return f"{x}.{d.choice([f'fill_({d.number()})', 'zero_()'])}", EXACT
    if form == 1:
        return written(d, "masked_fill", x, d.partner(x, torch.bool), d.number()), EXACT
    return f"{x}.copy_({converted(d, d.partner(x), d[x].dtype)})", EXACT


@step(2)
def write_part(d):
    x = d.pick()
    a, start = d.axis(x), d.randint(0, 2)
    name, where = d.choice(
        [("slice", f"{a}, {start}, None, {d.randint(1, 2)}"), ("select", f"{a}, {start}")]
    )
    part = eval(f"torch.{name}_copy({x}, {where})", {"torch": torch}, d.tensors)
    return f"{x}.clone().{name}_scatter({d.input(part.shape, part.dtype)}, {where})", EXACT


# Pointwise


@step(4)
def exact_unary(d):
    names = "neg abs relu sign floor ceil round trunc frac isnan isinf logical_not bitwise_not"
    return written(d, d.choice(words(f"{names} nan_to_num isfinite square")), d.pick()), EXACT


@step(4)
def function(d):
    names = "exp expm1 log log1p log2 sqrt rsqrt reciprocal tanh sigmoid erf sin cos atan asinh"
    return written(d, d.choice(words(names)), d.pick()), LOCAL


@step(2)
def activation(d):
    names = "gelu silu elu softplus mish hardswish hardsigmoid leaky_relu logsigmoid relu6 hardtanh"
    return f"F.{d.choice(words(names))}({d.floating()})", FUSED


@step(10)
def arithmetic(d):
    x = d.pick()
    other = d.partner(x) if d.random() < 0.7 else d.number()
    name = d.choice(words("add add sub mul mul div eq ne lt le gt ge"))
    # Eager rounds a number to a half type in some of its loops, and not in others.
    is_exact = d[x].element_size() != 2 or not d[x].is_floating_point() or len(name) == 2
    return written(d, name, x, other), EXACT if is_exact and name != "div" else SUMMED


@step(3)
def binary(d):
    x = d.pick()
    names = "maximum minimum fmax fmin logical_and logical_or logical_xor clamp_min atan2 pow"
    name = d.choice(words(f"{names} fmod remainder"))
    return written(d, name, x, d.partner(x)), LOCAL


@step(2)
def integer_arithmetic(d):
    x = d.pick(lambda t: not t.is_floating_point(), lambda: d.input(d.shape(), torch.int64))
    other = d.partner(x, d[x].dtype) if d.flag() else d.randint(-3, 9)
    names = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
    return written(d, d.choice(words(f"{names} floor_divide remainder pow")), x, other), EXACT


@step(3)
def ternary(d):
    x = d.pick()
    y = d.partner(x)
    form = d.randrange(6)
    if form < 2:
        other = d.choice([y, d.number()])
        return f"torch.where({d.partner(x, torch.bool)}, {x}, {other})", EXACT
    if form == 2:
        return written(d, "clamp", x, d.number(), d.number()), LOCAL
    if form == 3:
        return written(d, "add", x, y, f"alpha={d.number()}"), SUMMED
    if form == 4:
        return written(d, "pow", x, d.choice([0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5])), LOCAL
    return written(d, d.choice(["addcmul", "lerp"]), x, y, d.partner(x)), FUSED


# Reductions and orders


@step(6)
def reduce(d):
    x = d.pick()
    name = d.choice(words("sum sum sum mean mean amax amin any all nansum logsumexp var std"))
    rounding = FUSED if name in ("var", "std", "logsumexp") else SUMMED
    return written(d, name, x, d.axes(x), f"keepdim={d.flag()}"), rounding


@step(3)
def order(d):
    x = d.pick()
    a, part = d.axis(x), d.randrange(2)
    calls = [
        f"{d.choice(['argmax', 'argmin'])}({d.choice([a, None])})",
        f"{d.choice(['max', 'min'])}({a}, {d.flag()})[{part}]",
        # Eager's median takes a stride of 0 for 1, and reads beyond the tensor.
        f"clone().median({a}, {d.flag()})[{part}]",
        f"{d.choice(['cummax', 'cummin'])}({a})[{part}]",
        f"sort(dim={a}, descending={d.flag()}, stable={d.flag()})[{part}]",
        f"topk({d.randint(0, 3)}, {a}, {d.flag()})[{part}]",
        f"count_nonzero({a})",
    ]
    return f"{x}.{d.choice(calls)}", LOCAL


@step(1)
def scan(d):
    x = d.pick()
    if d[x].is_floating_point() or d.flag():
        return written(d, "cumsum", x, d.axis(x)), SUMMED
    return written(d, d.choice(["cumprod", "prod"]), x, d.axis(x)), LOCAL


@step(3)
def normalize(d):
    x = d.floating()
    last = list(d[x].shape[-d.randint(1, 2) :])
    form = d.randrange(4)
    if form < 2:
        return f"{x}.{('softmax', 'log_softmax')[form]}({d.axis(x)})", FUSED
    name, weight = ("layer_norm", "rms_norm")[form - 2], d.input(last, d[x].dtype)
    return f"F.{name}({x}, {last}, {weight}, eps=0.1)", FUSED


# Indexing


@step(4)
def read_at(d):
    x = d.pick()
    a, shape = d.axis(x), list(d[x].shape)
    limit, form = shape[a], d.randrange(4)
    if form == 0:
        return written(d, "index_select", x, a, d.index([d.size()], limit)), EXACT
    if form == 1:
        shape[a] = d.size()
        return written(d, "gather", x, a, d.index(shape, limit)), EXACT
    if form == 2:
        return f"F.embedding({d.index(d.shape(d.randint(0, 2)), shape[0])}, {x})", EXACT
    count = d.size() % 9
    items = [d.index([d.choice([1, count])], n) if d.flag() else ":" for n in shape]
    return f"{x}[{', '.join(items)}]", EXACT


@step(3)
def write_at(d):
    x = d.pick()
    a, shape, dtype = d.axis(x), list(d[x].shape), d[x].dtype
    limit, form = shape[a], d.randrange(5)
    shape[a] = d.randint(0, limit)
    source = d.input(shape, dtype)
    if form == 0:
        return written(d, "index_add", x, a, d.index([shape[a]], limit), source), SUMMED
    if form == 1:
        return written(d, "scatter_add", x, a, d.index(shape, limit), source), SUMMED
    if form == 2:
        how = repr(d.choice(["amax", "amin", "sum"]))
        return written(d, "scatter_reduce", x, a, d.index(shape, limit), source, how), SUMMED
    if form == 3:
        return written(d, "scatter", x, a, d.index(shape, limit), d.number()), EXACT
    places = d.input([shape[a]], torch.int64, "distinct", limit)
    return written(d, "index_copy", x, a, places, source), EXACT


# Dense


@step(4)
def product(d):
    x = d.pick(lambda t: t.dim() > 0, lambda: d.input(d.shape(2)))
    shape, dtype, width = list(d[x].shape), d[x].dtype, d.size()
    form = d.randrange(4)
    if form == 0:
        return f"{x} @ {d.input([*shape[:-2], shape[-1], width], dtype)}", SUMMED
    if form == 1:
        d.operands.append(x)
        return d.choice([f"{x}.mT @ {x}", f"{x} @ {x}.mT"]), SUMMED
    bias = d.input([width], dtype) if d.flag() else None
    return f"F.linear({x}, {d.input([width, shape[-1]], dtype)}, {bias})", SUMMED


@step(2)
def convolve(d):
    x = d.floating(3, 4, 4, 5)
    rank, channels, dtype = d[x].dim() - 2, d[x].shape[1], d[x].dtype
    groups, window = d.choice([1, 1, 2, channels]), [d.randint(1, 3) for _ in range(rank)]
    outputs, is_transposed = d.choice([1, 2, 3, 17]), d.random() < 0.25
    sides = [channels, outputs] if is_transposed else [outputs * groups, channels // groups]
    weight = d.input(sides + window, dtype, "normal")
    bias = d.input([outputs * groups], dtype) if d.flag() else None
    how = f"{d.randint(1, 2)}, {d.randint(0, 2)}, dilation={d.randint(1, 2)}, groups={groups}"
    return f"F.conv{'_transpose' * is_transposed}{rank}d({x}, {weight}, {bias}, {how})", FUSED


@step(2)
def pool(d):
    x = d.floating(3, 4, 4, 5)
    rank = d[x].dim() - 2
    how = f"{d.randint(1, 3)}, {d.randint(1, 3)}, {d.randint(0, 1)}, ceil_mode={d.flag()}"
    sizes = [d.randint(1, 6) for _ in range(rank)]
    mode = d.choice(["nearest", "nearest-exact", ("linear", "bilinear", "trilinear")[rank - 1]])
    calls = [
        f"F.max_pool{rank}d({x}, {how})",
        f"F.max_pool{rank}d({x}, {how}, return_indices=True)[1]",
        f"F.avg_pool{rank}d({x}, {how}, count_include_pad={d.flag()})",
        f"F.adaptive_{d.choice(['avg', 'max'])}_pool{rank}d({x}, {sizes})",
        f"F.interpolate({x}, {sizes}, mode={mode!r})",
    ]
    return d.choice(calls), FUSED


@step(1)
def attend(d):
    query = d.floating(3, 4)
    *batch, rows, depth = d[query].shape
    columns, dtype = d.size(), d[query].dtype
    key, value = (d.input([*batch, columns, depth], dtype, "normal") for _ in range(2))
    how = f"is_causal={d.flag()}"
    if d.flag():
        how = d.input([rows, columns], d.choice([torch.bool, dtype]), "normal")
    return f"F.scaled_dot_product_attention({query}, {key}, {value}, {how})", FUSED
