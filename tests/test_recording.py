"""What the tape makes of calls into PyTorch, and what a program checks before it runs."""

import contextlib
import gc
import itertools
import sys
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stator
from observe import python_frames
from oracle import assert_call_matches, assert_like_eager, host_operators, randoms
from support import natively

aten = torch.ops.aten

SPELLINGS = {
    "gathered sizes": lambda x: (x.view(2, 12), x.permute(1, 0), x.repeat(1, 2), torch.ones(2, 3)),
    "count, not list": lambda x: (x.tensor_split(2), x.tensor_split([2]), x.hsplit(3)),
    "receiver in second place": lambda x: (x.where(x > 0, x * 2), x.exp().polygamma(1)),
    "keywords": lambda x: torch.add(input=x, other=x, alpha=2).sum(axis=0, keepdims=True),
    "dimension or flag": lambda x: (x.std(1), x.std(True), x.max(1), x.max(-x), x.squeeze(0)),
    "reflected operators": lambda x: (2 - x, 2 / x, 2**x, 3 * x, x // 0.5, x % 0.7, ~(x > 0)),
    "conversions": lambda x: (x.to("cpu", torch.double), x.type_as(x.long()), x.to(int)),
    "attributes": lambda x: (x.T * 2, x.mT * 2, x.H * 2, x.real * 2),
    "constructors": lambda x: (torch.Tensor([1, 2]), torch.LongTensor([[3]]), x.new_tensor([4])),
    "constant index": lambda x: x[torch.tensor(1)] * 2,
    "overloads": lambda x: aten.add.Tensor(aten.sin(x), aten.mul.Scalar(x, 2), alpha=3),
    "composites": lambda x: (torch.einsum("ij,kj->ik", x, x), torch.kron(x, x), x @ x[0]),
    "host operators": lambda x: (torch.fft.rfft(x).abs(), torch.linalg.svdvals(x), x.t().median()),
    "complex numbers": lambda x: (
        x * 1j,
        (x + 2j).pow(0.5j),
        torch.full((2,), 1 - 1j),
        x * 1j * 1j,
    ),
    "conjugates inside": lambda x: (torch.fft.hfft(x, n=4), torch.fft.hfft2(x)),
    "no gradient anyway": lambda x: (x.requires_grad_(False) + 1, (x * 2).detach_()),
    "comparison with nothing": lambda x: x * 2 if x == None else x * 3,  # noqa: E711
}


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name, mode):
    with mode():
        assert_like_eager(SPELLINGS[name], randoms((4, 6)))


READS_DATA = {
    "mask": lambda x, n: x[x > 0] * 2,
    "nonzero": lambda x, n: (x > 0).nonzero() + 1,
    "unique": lambda x, n: x.round().unique() + 1,
    "index": lambda x, n: x[n] * 2,
    "size": lambda x, n: torch.ones(n) * x.sum(),
    "scalar argument": lambda x, n: x.add(x, alpha=n),
    "equal": lambda x, n: x * torch.equal(n, torch.tensor(2)),
    "split points": lambda x, n: [part * 2 for part in x.tensor_split(n[None])],
    "list of tensors": lambda x, n: torch.tensor([n, n + 1]) * 2,
    "new tensor of tensors": lambda x, n: x.new_tensor([n]) * 2,
    "repeats": lambda x, n: x.repeat_interleave(n) * 2,
    "classes": lambda x, n: F.one_hot(n) * 2,
    "lengths": lambda x, n: nn.utils.rnn.pack_padded_sequence(x[:, None], n[None]).data * 2,
}


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("name", READS_DATA)
def test_data_that_a_call_reads_is_never_baked_in(name, mode):
    fast = stator.compile(READS_DATA[name])
    with mode():
        for seed, n in enumerate((2, 2, 2, 3, 1, 2)):
            assert_call_matches(
                fast, READS_DATA[name], lambda: (torch.randn(6), torch.tensor(n)), seed
            )


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x * n - n / (x + n),
        lambda x, n: (x > n, x != n, n - x),
        lambda x, n: x.add_(x * 2, alpha=n).addcmul_(x, x, value=n),
        lambda x, n: ((x * 4).int() * n, x[0] * n, x.half() + n),
        lambda x, n: torch.complex(x, x) * n,
    ],
)
@pytest.mark.parametrize("kind", [int, float])
@pytest.mark.parametrize("backend", ["stator", "eager"])
def test_changing_number_is_an_input(function, kind, backend):
    fast = stator.compile(function, backend=backend, fullgraph=True)
    for step in range(2, 14):
        assert_call_matches(fast, function, lambda: (torch.rand(5), kind(step * 1.5)), step, 2e-3)
    assert stator.counters["calls"]["recorded"] <= 3


def test_number_too_large_for_a_graph():
    fast, x = stator.compile(lambda x, n: x * n), torch.ones(2)
    for n in (2, 3, 4, 5, 6, 2**63 + 5):
        assert torch.equal(fast(x, n), x * n)
    with pytest.raises(OverflowError):
        fast(x, 2**70)


class TestRandom:
    @pytest.mark.parametrize("backend", ["stator", "eager"])
    def test_stream_is_eagers(self, backend):
        def noisy(x):
            torch.rand(3)
            drawn = torch.randn_like(x.t()), torch.randperm(5), x.sigmoid().bernoulli()
            x[0].normal_()
            return drawn, F.dropout(x, 0.5), F.rrelu(x, training=True), x.exp().multinomial(2)

        assert_like_eager(noisy, randoms((4, 6)), backend=backend)

    def test_side_exit_draws_once(self):
        def branch(x):
            noise = torch.rand(3)
            return noise + 1 if x.sum() > 0 else noise * torch.rand(3)

        fast = stator.compile(branch)
        for sign in (1, 1, 1, -1, -1, 1, -1):
            assert_call_matches(fast, branch, lambda: [torch.ones(2) * sign])

    def test_own_generator_advances(self):
        ours, theirs = (torch.Generator().manual_seed(5) for _ in range(2))
        fast = stator.compile(lambda: torch.rand(3, generator=ours) * 2)
        for _ in range(4):
            assert torch.equal(fast(), torch.rand(3, generator=theirs) * 2)


class TestGuards:
    def test_each_property_of_a_tensor(self):
        def double(x):
            return x * 2, x[1:]

        makers = [
            lambda: torch.randn(4, 4),
            lambda: torch.randn(4, 4).t(),
            lambda: torch.randn(4, 4, 1),
            lambda: torch.randn(4).expand(4, 4),
            lambda: torch.randn(4, 4).int(),
            lambda: torch.randn(4, 4).half(),
            lambda: torch.randn(4, 4).bfloat16(),
            lambda: torch.randn(4, 4)._neg_view(),
            lambda: torch.randn(4, 4, dtype=torch.cfloat),
            lambda: torch.randn(4, 4, dtype=torch.cfloat).conj(),
            lambda: torch.randn(4, 4, requires_grad=True),
            torch.inference_mode()(lambda: torch.randn(4, 4)),
        ]
        fast = stator.compile(double)
        for make in makers * 2:
            assert_call_matches(fast, double, lambda: [make()])

    @pytest.mark.parametrize(
        "convert",
        [
            lambda x: x.to("meta"),
            lambda x: x.to_sparse(),
            lambda x: x.to_mkldnn(),
            lambda x: x.view((1,) * 13 + (4,)),
        ],
    )
    def test_tensor_that_no_graph_can_take_or_make(self, convert):
        takes, makes = stator.compile(lambda x: x * 2), stator.compile(lambda x: convert(x + 1) * 2)
        for x in torch.randn(3, 4):
            takes(x)
            for got, want in (takes(convert(x)), convert(x) * 2), (makes(x), convert(x + 1) * 2):
                assert (got.device, got.layout, got.shape) == (want.device, want.layout, want.shape)
                assert got.is_meta or torch.equal(got.to_dense(), want.to_dense())

    def test_recompile_names_what_differs(self):
        fast = stator.compile(lambda x: x + 1)
        fast(torch.ones(2, 3)), fast(torch.ones(3, 2).t())
        assert "expected (3, 1), actual (1, 2)" in stator.metrics()[-1]["recompile_reason"]

    def test_transforms_run_eagerly(self):
        fast, x = stator.compile(torch.sin), torch.randn(3)
        fast(x), fast(x)
        torch.testing.assert_close(torch.vmap(fast)(x.expand(2, 3))[1], x.sin())
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(x, torch.ones(3))
            tangent = torch.autograd.forward_ad.unpack_dual(fast(dual)).tangent
        torch.testing.assert_close(tangent, x.cos())
        with torch.device("meta"):
            assert stator.compile(lambda: torch.ones(2))().is_meta


class TestModes:
    def test_inference_status_follows_the_mode_and_the_base(self):
        def mixed(x):
            x[0].mul_(2)
            return x + 1, x.t(), x.reshape(-1), x.narrow(0, 1, 2), x.detach(), (x + 1)[0]

        with torch.inference_mode():
            assert_like_eager(mixed, randoms((4, 3)))
            assert_like_eager(mixed, torch.inference_mode(False)(randoms((4, 3))))

    def test_inference_mode_inside_the_function(self):
        def function(x):
            y = x * 2
            with torch.inference_mode():
                inside = y + 1
            return inside, inside * y

        assert_like_eager(function, randoms(3))
        assert_like_eager(torch.inference_mode()(function), randoms(3))

    def test_switching_gradients_on_and_off_is_an_effect(self):
        fast = stator.compile(lambda x, flag: x.requires_grad_(flag))
        for before, flag in itertools.product([False, True], repeat=2):
            for _ in range(3):
                assert fast(torch.ones(2, requires_grad=before), flag).requires_grad == flag

    def test_autocast_inside_a_kernel(self):
        layer = nn.Bilinear(6, 6, 3)
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            assert_like_eager(
                lambda x: (layer(x, x), x.pinverse(), torch.linalg.pinv(x)),
                randoms((4, 6)),
                breaks=True,
            )

    def test_write_to_an_inference_tensor_raises(self):
        fast = stator.compile(lambda x: x.add_(1))
        fast(torch.ones(2)), fast(torch.ones(2))
        with pytest.raises(RuntimeError, match="inference tensor"):
            fast(torch.inference_mode()(torch.ones)(2))

    @pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
    def test_conjugates_inside_an_operator(self, mode):
        def function(z):
            return torch.linalg.vecdot(z, z * 2), torch.linalg.pinv(z), torch.fft.ifft(z.real)

        with mode():
            assert_like_eager(function, randoms((3, 3), dtype=torch.cdouble), breaks=True)

    @pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
    def test_autocast_of_the_caller(self, mode):
        layer = nn.Linear(6, 6)

        def forward(x):
            y = layer(layer(x))
            return y, torch.einsum("ij,kj->ik", x, x), torch.tensordot(x, x), F.mse_loss(y, x)

        with mode(), torch.autocast("cpu", torch.bfloat16):
            assert_like_eager(forward, randoms((4, 6)), tolerance=3e-2)

    def test_autocast_inside_the_function(self):
        def forward(x):
            with torch.autocast("cpu", torch.bfloat16):
                low = x @ x
            with torch.autocast("cpu", enabled=False):
                return low, torch.linalg.matrix_exp(x) @ x, torch.linalg.multi_dot([x, x, x])

        fast = assert_like_eager(forward, randoms((4, 4)), tolerance=3e-2)
        assert not torch.is_autocast_enabled("cpu")
        with torch.autocast("cpu", torch.float16):
            for seed in range(3):
                assert_call_matches(fast, forward, randoms((4, 4)), seed, 3e-2)
                assert torch.is_autocast_enabled("cpu")
                assert torch.get_autocast_dtype("cpu") == torch.float16

    @pytest.mark.parametrize(
        "function",
        [
            lambda x, w: x * w,
            lambda x, w: w.t(),
            lambda x, w: x.copy_(w),
            lambda x, w: (x.__setitem__(0, w[0]), x)[1],
            lambda x, w: torch.ones(2, 2, requires_grad=True) * w.detach(),
        ],
    )
    def test_history_is_never_lost(self, function):
        fast = stator.compile(function)
        for _ in range(3):
            assert fast(torch.ones(2, 2), torch.ones(2, 2, requires_grad=True)).grad_fn


@pytest.fixture(scope="module")
def custom():
    """Operators whose Python reads `state`, and so must run on every call."""
    state = {"gain": 1.0, "calls": 0}

    def count(_):
        state["calls"] += 1

    def bump(target, amounts):
        target.add_(sum(amounts))
        return target * 2, None

    def strict(x):
        if x.min() < 0:
            raise ValueError("negative")
        return x.sqrt()

    library = torch.library.Library("stator_test", "DEF")
    for schema, kernel, key in [
        (
            "scale(Tensor x, float by=2.0) -> Tensor",
            lambda x, by=2.0: x * by * state["gain"],
            "CPU",
        ),
        ("opened(Tensor x) -> Tensor", lambda x: x * state["gain"], "CompositeImplicitAutograd"),
        ("count(Tensor x) -> ()", count, "CPU"),
        ("bump(Tensor(a!) target, Tensor[] amounts) -> (Tensor, Tensor?)", bump, "CPU"),
        ("positives(Tensor x) -> Tensor", lambda x: x[x > 0], "CPU"),
        ("strict(Tensor x) -> Tensor", strict, "CPU"),
        ("same(Tensor(a) x) -> Tensor(a)", lambda x: x[int(state["gain"]) :], "CPU"),
    ]:
        library.impl(library.define(schema), kernel, key)
    yield torch.ops.stator_test, state
    library._destroy()


class TestCustomOperators:
    def test_are_host_operators_in_one_graph(self, custom):
        operators, state = custom

        def function(x):
            doubled, _ = operators.bump(x[1:], [x[0] * 2, x[0] * 3])
            return operators.scale(x.sin(), by=3) + operators.opened.default(x), doubled

        fast = assert_like_eager(function, randoms(5))
        assert host_operators() == {
            f"stator_test.{name}.default" for name in ("bump", "scale", "opened")
        }
        state["gain"] += 1
        assert_call_matches(fast, function, randoms(5))

    def test_of_the_decorator(self):
        @torch.library.custom_op("stator_test_decorated::spread", mutates_args=["parts"])
        def spread(x: torch.Tensor, parts: list[torch.Tensor], how: str = "add") -> None:
            for part in parts:
                getattr(part, f"{how}_")(x)

        def function(x, y):
            kept = y * 2
            spread(x.cos(), [y[0], kept], how="mul")
            return kept + y

        assert_like_eager(function, randoms(3, (2, 3)))
        assert host_operators() == {"stator_test_decorated.spread.default"}

    def test_effect_happens_once_per_call(self, custom):
        operators, state = custom
        fast, before = stator.compile(lambda x: (operators.count(x + 1), x * 2)), state["calls"]
        for _ in range(4):
            fast(torch.ones(2))
        assert state["calls"] == before + 4

    def test_sizes_and_aliases_may_change(self, custom):
        operators, state = custom

        def function(x):
            return operators.positives(x) * 2, operators.same(x)

        fast = stator.compile(function)
        for seed in range(8):
            state["gain"] = seed // 3
            assert_call_matches(fast, function, randoms(9), seed)

    def test_its_exception_is_the_callers(self, custom):
        fast = stator.compile(lambda x: custom[0].strict(x * 4) + 1)
        for _ in range(3):
            assert fast(torch.ones(1)).item() == 3
        with pytest.raises(ValueError, match="negative"):
            fast(-torch.ones(1))


def busy(x, total):
    total[1:] += x.sum()
    return torch.fft.rfft(x * 2).abs() + torch.rand(1), x[1:], x.view(torch.int32), total.data


class TestResources:
    def test_host_operators_and_views_enter_no_python(self):
        fast = assert_like_eager(busy, randoms(8, 3))
        assert not python_frames(fast, torch.randn(8), torch.randn(3))

    def test_views_and_writes_run_no_arithmetic_in_pytorch(self):
        fast = assert_like_eager(lambda x: (x.add_(1)[1:], x.detach(), x.data), randoms(8))
        natively(fast, torch.randn(8))

    def test_no_tensor_outlives_its_use(self):
        fast = stator.compile(busy)
        for _ in range(3):
            arguments = torch.randn(8), torch.randn(3)
            references = [weakref.ref(tensor) for tensor in (*arguments, *fast(*arguments))]
            del arguments
            assert not any(reference() is not None for reference in references)

    @pytest.mark.parametrize("records", [False, True])
    def test_calls_leak_no_object(self, records):
        fast, arguments = stator.compile(busy), (torch.randn(8), torch.randn(3))

        def blocks_after(count):
            for _ in range(count):
                if records:
                    stator.reset()
                fast(*arguments)
            gc.collect()
            sys._clear_type_cache()  # it keeps the names that were looked up
            return sys.getallocatedblocks()

        before = blocks_after(20)
        assert blocks_after(200) - before < 100
