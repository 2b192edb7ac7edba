"""Programs that must run natively and as eager does, beyond what PyTorch's own samples reach.

A case is a function and a maker of its arguments, which gives new values on every call.
"""

import functools

import torch
import torch.nn.functional as F
from torch import nn

INF = float("inf")
NAN = float("nan")
CASES = {}


def case(name, function, make):
    assert name not in CASES
    CASES[name] = function, make


def floats(*shapes, dtype=torch.float32):
    return lambda: [torch.randn(shape).to(dtype) for shape in shapes]


def integers(low, high, *shapes, dtype=torch.int64):
    return lambda: [torch.randint(low, high, shape, dtype=dtype) for shape in shapes]


def joined(*makers):
    return lambda: [tensor for make in makers for tensor in make()]


def awkward(*shapes):
    """Floats among which are NaN, infinities, zeros of both signs and ties."""
    pool = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 2.5, -2.5, 0.3, 7.0])
    return lambda: [pool[torch.randint(len(pool), shape)] for shape in shapes]


def layer(make):
    """A function that calls a seeded module in evaluation mode."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = make().eval().requires_grad_(False)
    return lambda *args, **kwargs: module(*args, **kwargs)


# Views, and writes through them


def write_through(view):
    def function(x, y):
        x = x * 1
        part = view(x)
        part.mul_(y.sum()).add_(1)
        return x, view(x) * 2, part + 0

    return function


VIEWS = {
    "column": lambda x: x[:, :, 1],
    "stepped": lambda x: x[1:, ::2, 1::3],
    "permuted": lambda x: x.permute(2, 0, 1),
    "merged": lambda x: x.view(12, 5)[2:9],
    "regrouped": lambda x: x.view(6, 10).t()[3:],
    "diagonal": lambda x: x.diagonal(1, 1, 2),
    "flat_stretch": lambda x: x.view(-1)[7:44:3],
    "windows": lambda x: x.unfold(2, 2, 3),
    "nothing": lambda x: x[:, 4:],
    "element": lambda x: x[1, 2, 3],
}
for name, view in VIEWS.items():
    case(f"write_{name}", write_through(view), floats((3, 4, 5), (2,)))


def write_input(x, y):
    x[1:, 1] = y
    x.t()[0].neg_()
    return x.sum(0)


case("write_sliced_input", write_input, lambda: [torch.randn(9, 8)[1::2, 2:5], torch.randn(3)])
case("write_transposed_input", write_input, lambda: [torch.randn(3, 4).t(), torch.randn(3)])
case("overlapping_strides", lambda x: x.as_strided((4, 6), (2, 1), 3) * 2, floats((3, 5)))
case("copy_converts", lambda x, i: (x * 1).copy_(i), joined(floats((3, 4)), integers(0, 9, (4,))))
case(
    "copying_views", lambda x: [torch.slice_copy(x, 1, -3), *torch.split_copy(x, 2)], floats((5, 4))
)
case("empty_windows", lambda x: torch.unfold_copy(x, 1, 0, 7), floats((1, 0)))
case("repeat_high_rank", lambda x: x.repeat(2, 1, 2, 3, 1, 2, 2), floats((2, 1, 3, 2, 1, 2)))
case("fill", lambda x, y: ((x * 1).fill_(y), (x * 1).zero_()), floats((3, 4), ()))
for mode in ("constant", "reflect", "replicate", "circular"):
    case(f"pad_{mode}", functools.partial(F.pad, pad=(2, -1, -1, 3), mode=mode), floats((2, 6, 5)))

# Promotion and edges of arithmetic

case(
    "comparisons_promote",
    lambda i, x: (i < 0.5, i == x, i.to(torch.uint8) > i.to(torch.int8), x.half() <= x[0].double()),
    joined(integers(-3, 3, (40,)), floats((40,))),
)
case(
    "bitwise_numbers",
    lambda i: (
        i << 3,
        i >> 1,
        i & 6,
        5 | i,
        i ^ i[0],
        ~i,
        2 ** i.abs(),
        7 % (i.abs() + 1),
        i // -3,
    ),
    integers(-9, 9, (33,), dtype=torch.int32),
)
case(
    "powers",
    lambda x: [x**e for e in (0, 1, 2, 3, 4, 5, -1, -2, -3, 0.5, -0.5, 1.5, -1.5, 2.5, -2.5, 0.3)],
    awkward((200,)),
)
case(
    "division_rounds",
    lambda x, y: (x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x // 0.3),
    awkward((400,), (400,)),
)
case(
    "signs_of_zero",
    lambda x: [y.signbit() for y in (x.relu(), x.clamp(0, 6), x.abs(), -x, x + 0, x * 1, x // 2)],
    lambda: [torch.randint(-1, 2, (50,)) * torch.randint(0, 2, (50,)).float()],
)
case(
    "functions_of_infinities",
    lambda x, y: (x.hypot(y), x.logaddexp(y), x.xlogy(y), x.fmax(y), x.nan_to_num(), x.sign()),
    awkward((400,), (400,)),
)
case(
    "exact_logarithms",
    lambda i: [
        (b ** i.to(t)).log2().floor() for b in (2, 4) for t in (torch.float32, torch.float64)
    ],
    integers(-30, 30, (99,)),
)
case("half_times_number", lambda x: (x * 1e5 / 1e5, x * 1e-9 * 1e9), floats((9,), dtype=torch.half))
case(
    "where_numbers", lambda x: (torch.where(x > 0, 1, 2.5), torch.where(x > 0, x, 0)), floats((9,))
)

# Reductions and ordering

case(
    "extremes_with_nan",
    lambda x: (*x.max(1), *x.min(0), x.argmax(), *x.cummax(1), *x.sort(stable=True), *x.median(1)),
    awkward((9, 4)),
)
case("log_sums", lambda x: (x.logsumexp(1), x.logcumsumexp(1), x.softmax(1)), awkward((40, 3)))
case(
    "no_elements",
    lambda x: (x.sum(1), x.prod(1), x.mean(1), x.var(1), x.any(1), x.logsumexp(1), x @ x.mT),
    floats((2, 0)),
)
case("long_sort", lambda x: (*x.sort(descending=True), *x.topk(5), *x.kthvalue(9)), floats((2, 40)))
case(
    "search",
    lambda x, y: (
        torch.searchsorted(x.sort()[0], y, right=True),
        torch.bucketize(y, x[0].sort()[0]),
    ),
    awkward((3, 7), (3, 20)),
)

# Indexing


def put_under_mask(x, y):
    x = x * 1
    x[x > 0.5] = 2
    x[x[:, 0] < 0] = y
    return x


case("put_under_mask", put_under_mask, floats((6, 3), (3,)))
case(
    "subscripts",
    lambda x, i, j: (x[i], x[:, i, j], x[i, :, j], x[..., j, :], x[i, j, i]),
    joined(floats((4, 4, 4)), integers(-4, 4, (3, 1), (5,))),
)
for mode in ("sum", "mean", "max"):
    case(
        f"embedding_bag_{mode}",
        functools.partial(F.embedding_bag, mode=mode, padding_idx=2),
        lambda: [torch.randint(5, (9,)), torch.randn(5, 3), torch.tensor([0, 3, 3, 8])],
    )

# Convolution, pooling and resampling

case(
    "transposed_convolution",
    lambda x, w, b: (
        F.conv_transpose2d(x, w, b, 2, 1, groups=2),
        F.conv_transpose2d(x, w, b, (3, 1), (0, 2), (2, 1), 2, (1, 2)),
    ),
    floats((2, 4, 5, 6), (4, 3, 4, 3), (6,)),
)
case(
    "pool_places",
    lambda x: (
        *F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        *F.adaptive_max_pool2d(x, (3, 4), return_indices=True),
    ),
    awkward((2, 3, 8, 7)),
)
case("fold", lambda x: F.fold(F.unfold(x, 3, 2, 1, 2), (7, 8), 3, 2, 1, 2), floats((2, 3, 7, 8)))
for mode in ("nearest", "nearest-exact", "bilinear", "bicubic"):
    for size in (6, 70):
        case(
            f"{mode}_{size}",
            lambda x, mode=mode: [
                F.interpolate(x, scale_factor=factor, mode=mode)
                for factor in ((1.01, 1.7), (2.01, 3), (0.7, 2), (1.0, 0.5))
            ],
            floats((1, 2, size, size + 1)),
        )
for mode in ("bilinear", "bicubic"):
    case(
        f"{mode}_antialiased",
        lambda x, mode=mode: [
            F.interpolate(x, (5, 23), mode=mode, antialias=True, align_corners=aligned)
            for aligned in (False, True)
        ],
        floats((1, 2, 17, 9)),
    )
case(
    "spatial_transformer",
    lambda x, theta: F.grid_sample(
        x, F.affine_grid(theta, (2, 3, 4, 5), False), align_corners=False
    ),
    floats((2, 3, 6, 7), (2, 2, 3)),
)

# Layers

for name, make in {
    "lstm": lambda: nn.LSTM(5, 6, 2, bidirectional=True, batch_first=True),
    "lstm_projected": lambda: nn.LSTM(5, 6, 2, bias=False, proj_size=3),
    "gru": lambda: nn.GRU(5, 6, 2, bidirectional=True),
    "rnn": lambda: nn.RNN(5, 6, nonlinearity="relu"),
    "weight_norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(5, 3)),
    "instance_norm": lambda: nn.InstanceNorm1d(4, affine=True),
}.items():
    case(name, layer(make), floats((3, 4, 5)))


def padding_masks():
    return [torch.arange(5) >= torch.randint(1, 6, (3, 1))]


attention = layer(lambda: nn.MultiheadAttention(8, 2, batch_first=True))
case(
    "multi_head_attention",
    lambda x, mask: (
        *attention(x, x, x),
        attention(x, x, x, key_padding_mask=mask, need_weights=False)[0],
        *attention(x, x, x, attn_mask=torch.ones(5, 5).triu(1) > 0, average_attn_weights=False),
    ),
    joined(floats((3, 5, 8)), padding_masks),
)
for norm_first, activation in ((False, "relu"), (True, "gelu")):
    make = functools.partial(nn.TransformerEncoderLayer, 8, 2, 12, 0.1, activation)
    encoder = layer(functools.partial(make, batch_first=True, norm_first=norm_first))
    case(
        f"encoder_layer_{activation}",
        lambda x, mask, encoder=encoder: (encoder(x), encoder(x, src_key_padding_mask=mask)),
        joined(floats((3, 5, 8)), padding_masks),
    )
case(
    "grouped_attention",
    lambda q, k, v, mask: (
        F.scaled_dot_product_attention(q, k, v, mask > 0.5, enable_gqa=True),
        F.scaled_dot_product_attention(q, k, v, mask, scale=0.3, enable_gqa=True),
        F.scaled_dot_product_attention(q[0, 0], k[0], v[0], is_causal=True),
    ),
    floats((2, 4, 5, 8), (2, 2, 3, 8), (2, 2, 3, 8), (5, 3)),
)


def train_batch_norm(x, weight, mean, variance):
    variance.abs_()
    return F.batch_norm(x, mean, variance, weight, None, True, 0.3)


case("batch_norm_in_training", train_batch_norm, floats((4, 3, 5), (3,), (3,), (3,)))


def optimizer_step(*tensors):
    values, steps = tensors[:3], tensors[3:]
    squares = torch._foreach_add(torch._foreach_mul(steps, steps), 1e-3)
    roots = torch._foreach_div(torch._foreach_sqrt(squares), [0.5, 2.0, 3.0])
    moved = torch._foreach_addcdiv(values, torch._foreach_lerp(steps, values, 0.1), roots, -0.01)
    return *moved, *torch._foreach_norm(steps), *torch._foreach_maximum(values, steps)


case("foreach", optimizer_step, floats(*[(3, 4), (0,), ()] * 2))

# The gradient operators of Core ATen

aten = torch.ops.aten
ALL = [True, True, True]


def convolution_gradients(x, weight, transposed):
    window = (2, 1), (1, 2), (1, 2), transposed, (1, 0) if transposed else (0, 0), 2
    y = aten.convolution(x, weight, None, *window)
    return aten.convolution_backward(y.sin(), x, weight, [y.shape[1]], *window, ALL)


for transposed, shape in ((False, (6, 2, 3, 2)), (True, (4, 3, 3, 4))):
    case(
        f"convolution_gradients_{transposed}",
        functools.partial(convolution_gradients, transposed=transposed),
        floats((2, 4, 8, 5), shape),
    )


def norm_gradients(x, gradient, weight):
    _, *layer_statistics = aten.native_layer_norm(x, [6], weight, weight, 1e-5)
    _, *group_statistics = aten.native_group_norm(x, weight, weight, 2, 6, 6, 3, 1e-5)
    return (
        *aten.native_layer_norm_backward(gradient, x, [6], *layer_statistics, weight, weight, ALL),
        *aten.native_group_norm_backward(gradient, x, *group_statistics, weight, 2, 6, 6, 3, ALL),
    )


def pool_gradients(x):
    window = (3, 3), (2, 2), (1, 1)
    y, places = aten.max_pool2d_with_indices(x, *window, (1, 1), True)
    return (
        aten.max_pool2d_with_indices_backward(y, x, *window, (1, 1), True, places),
        aten.avg_pool2d_backward(y, x, *window, True, False, None),
        aten._adaptive_avg_pool2d_backward(y, x),
    )


case("norm_gradients", norm_gradients, floats((2, 6, 6), (2, 6, 6), (6,)))
case("pool_gradients", pool_gradients, floats((2, 3, 8, 7)))
case(
    "embedding_gradient",
    lambda gradient, i: aten.embedding_dense_backward(gradient, i, 5, 1, True),
    joined(floats((3, 4, 2)), integers(0, 5, (3, 4))),
)


# Positions, and forms that write


def positions(x, counts):
    return (
        torch.nonzero_static(x > 0, size=9),
        torch.nonzero_static(x[0] > 1, size=7, fill_value=3),
        x.repeat_interleave(counts, 0, output_size=6),
        F.one_hot(counts, 4),
        torch.tril_indices(3, 4, 1) + counts[0],
    )


def several_outs(x):
    values, places = x.new_empty(2, 4).t(), torch.empty(4, 2, dtype=torch.long)
    torch.topk(x, 2, out=(values, places))
    counts = torch.ge(x, 0, out=torch.empty(0, dtype=torch.int16))
    return (
        values,
        places,
        counts.clamp_(counts[0].clone(), None),
        torch.arange(6, out=x[0]),
        x[1:].eq_(x[0]),
    )


def reshaped_in_place(x):
    y, row = x + 1, x[1]
    before = y[0]
    y.unsqueeze_(0).transpose_(1, 2).squeeze_(0).mul_(2)
    return y, before, row.unsqueeze_(1).t_(), y.sum(0)


def window_copies(x):
    part = torch.as_strided_copy(x[1:], (2, 2), (5, 2))
    return part, x.as_strided_scatter(part, (2, 2), (1, 6), 3)


case("positions", positions, joined(floats((4, 6)), lambda: [torch.randperm(4)]))
case("several_outs", several_outs, floats((4, 6)))
case("reshaped_in_place", reshaped_in_place, floats((4, 6)))
case("window_copies", window_copies, floats((4, 6)))
