"""What the scheduler makes of whole programs: their kernels, their memory, and frozen weights."""

import copy
import logging
import math
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import stator
from support import assert_near, natively


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


class Plan(logging.Handler):
    """The steps of the last plan that a first call makes."""

    def __init__(self, fast, *args):
        super().__init__()
        logger = logging.getLogger("stator.output_code")
        level = logger.level
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self)
        try:
            fast(*args)
        finally:
            logger.removeHandler(self)
            logger.setLevel(level)

    def emit(self, record):
        text = record.getMessage()
        self.steps = re.findall(r"^ +\d+: (\w+ \w+)", text, re.MULTILINE)
        self.arena_bytes = int(re.search(r"(\d+) bytes of arena", text)[1])


def check(function, make_inputs, **options):
    """Compares compiled code with eager on values that it was not recorded on."""
    fast = stator.compile(function, options=options)
    plan = Plan(fast, *make_inputs())
    inputs = make_inputs()
    got = natively(fast, *[x.clone() for x in inputs])
    torch.testing.assert_close(got, function(*inputs), rtol=1e-4, atol=1e-5, equal_nan=True)
    return plan


def attention_inputs():
    keep = torch.rand(2, 1, 9, 11) < 0.7
    keep[0, 0, 3] = False
    q, k, v = torch.randn(2, 3, 9, 8), torch.randn(2, 3, 11, 8), torch.randn(2, 3, 11, 5)
    return q, k, v, keep, torch.randn(3, 9, 11)


LEAST = torch.finfo().min
SCORES = {
    "plain": lambda s, keep, bias: s,
    "divided": lambda s, keep, bias: s / math.sqrt(8),
    "biased": lambda s, keep, bias: bias + s * 0.3,
    "infinite bias": lambda s, keep, bias: s + bias + keep.float().log(),
    "least bias": lambda s, keep, bias: s + ~keep * LEAST,
    "filled": lambda s, keep, bias: (s * 0.3).masked_fill(~keep, -math.inf),
    "least fill": lambda s, keep, bias: (s + bias).masked_fill(keep == 0, LEAST),
    "least fill and bias": lambda s, keep, bias: (s + (bias < 1) * LEAST).masked_fill(~keep, LEAST),
    "chosen": lambda s, keep, bias: torch.where(keep, s, -1e9),
    "regrouped": lambda s, keep, bias: (s.view(6, 9, 11) * 2).view(1, 2, 3, 9, 11) + bias,
}
NOT_ATTENTION = {
    "mild fill": lambda s, keep, bias: s.masked_fill(keep, -2.0),
    "fill among the scores": lambda s, keep, bias: torch.where(keep, s * 1e4, -1e4),
    "fill above a bias": lambda s, keep, bias: (s + (bias < 1) * LEAST).masked_fill(~keep, -1e9),
    "scaled bias": lambda s, keep, bias: (s + bias) * 0.5,
    "negative scale": lambda s, keep, bias: s * -1.5,
    "bias after fill": lambda s, keep, bias: s.masked_fill(keep, -1e9) + bias,
    "capped": lambda s, keep, bias: s.tanh(),
}


class TestAttention:
    @pytest.mark.parametrize("form", SCORES | NOT_ATTENTION)
    def test_written_out(self, form):
        def attend(q, k, v, keep, bias):
            return (SCORES | NOT_ATTENTION)[form](q @ k.mT, keep, bias).softmax(-1) @ v

        steps = check(attend, attention_inputs).steps
        assert ("dense attention" in steps) == (form in SCORES)
        assert ("dense matmul" in steps) == (form in NOT_ATTENTION)

    @pytest.mark.parametrize("batch", [(), (4,)])
    def test_without_heads(self, batch):
        def attend(x):
            return (x @ x.mT).softmax(-1) @ x

        assert check(attend, lambda: [torch.randn(*batch, 7, 6)]).steps == ["dense attention"]

    def test_weights_that_are_returned_are_computed_once(self):
        def attend(x):
            weights = (x @ x.mT).softmax(-1)
            return weights @ x, weights

        assert "dense attention" not in check(attend, lambda: [torch.randn(7, 6)]).steps

    def test_softmax_down_the_columns(self):
        def attend(x, y):
            return (x @ y.mT).softmax(0) @ x

        assert "dense attention" not in check(attend, lambda: list(torch.randn(2, 6, 6))).steps


def bottleneck():
    layers = [nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()]
    layers += [nn.Conv2d(16, 8, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU6()]
    model = nn.Sequential(*layers)
    model(torch.randn(4, 8, 12, 12))
    return model.eval()


def image():
    return [torch.randn(1, 8, 12, 12)]


class TestFusion:
    def test_a_weight_that_must_be_copied_leaves_the_image_as_it_lies(self):
        plan = check(
            lambda x, weight: F.conv2d(x.permute(0, 3, 1, 2), weight.permute(1, 0, 3, 2)),
            lambda: (torch.randn(2, 9, 9, 8), torch.randn(8, 4, 3, 3)),
        )
        assert plan.steps.index("dense convolution") == 1

    def test_bias_activation_and_residual_join_their_products(self):
        up, down = nn.Linear(16, 64), nn.Linear(64, 16)
        plan = check(lambda x: x + down(F.gelu(up(x))), lambda: [torch.randn(10, 16)])
        assert plan.steps == ["dense matmul"] * 2

    def test_an_activation_joins_its_product_past_another(self):
        def gradients(g, weight, x):
            inner, of_weight = g @ weight, g.T @ x
            return inner * x.cos(), of_weight

        steps = check(gradients, lambda: list(torch.randn(3, 12, 12))).steps
        assert steps == ["dense matmul"] * 2

    def test_gates_that_are_changed_in_place_are_one_kernel(self):
        def gates(x):
            first, second, third = (x + 1).unsafe_chunk(3, 1)
            return first.sigmoid_() * second.tanh_() + third.relu_()

        assert len(check(gates, lambda: [torch.randn(4, 48)]).steps) == 1

    def test_an_optimizer_step_is_one_pass(self):
        def step(weight, mean, spread, gradient):
            mean.lerp_(gradient, 0.1)
            spread.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
            return weight.addcdiv_(mean, spread.sqrt() + 1e-8, value=-0.1), mean, spread

        plan = check(step, lambda: [torch.rand(40, 30) for _ in range(4)])
        assert (len(plan.steps), plan.arena_bytes) == (1, 0)

    def test_two_sums_over_one_tensor_are_one_pass(self):
        plan = check(lambda g, x: (g.sum(0), (g * x).sum(0)), lambda: list(torch.randn(2, 50, 24)))
        assert len(plan.steps) == 1

    def test_a_cross_entropy_stores_no_probabilities(self):
        plan = check(F.cross_entropy, lambda: [torch.randn(16, 500), torch.randint(500, (16,))])
        assert plan.arena_bytes < 16 * 500

    def test_memory_is_reused(self):
        layers = nn.Sequential(*[nn.Linear(64, 64) for _ in range(12)])
        assert check(layers, lambda: [torch.randn(32, 64)]).arena_bytes == 2 * 32 * 64 * 4

    @pytest.mark.parametrize("by_index", [False, True])
    def test_a_cache_is_written_in_place(self, by_index):
        def step(cache, row, position):
            cache[position if by_index else slice(5, 6)] = row
            return cache, (cache @ row.T).softmax(0)

        plan = check(step, lambda: [torch.randn(256, 64), torch.randn(1, 64), torch.tensor([9])])
        assert plan.arena_bytes < 256 * 64


class Decoder(nn.Module):
    """Keeps one cache for all layers, and is told the position as a number."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(16, 16) for _ in range(6))
        self.words = nn.Embedding(5, 16)
        self.register_buffer("cache", torch.zeros(6, 64, 16))
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x, position, word):
        self.count += 1
        for cache, layer in zip(self.cache, self.layers, strict=True):
            cache[position : position + 1] = x
            x = cache[: position + 1].mean(0, keepdim=True)
            for _ in range(4):
                x = x + layer(x).tanh()
        return x + self.words(word)


def test_a_cache_at_a_changing_position():
    model = Decoder()
    eager, fast = copy.deepcopy(model), stator.compile(model)
    for position in range(12):
        inputs = torch.randn(1, 16), position, torch.tensor(2)
        assert_near(natively(fast, *inputs) if position > 4 else fast(*inputs), eager(*inputs))
    inputs = torch.randn(1, 16), 12, torch.tensor(5)
    for function in (fast, eager):
        with pytest.raises(IndexError):
            function(*inputs)
    assert_near(model.cache, eager.cache)
    assert model.count == eager.count == 13


def test_threads_share_the_plans_of_many_sizes():
    """More sizes than are kept, so a plan is dropped while another thread may be running it."""
    weight = torch.randn(64, 64)
    fast = stator.compile(lambda x: (x @ weight).softmax(0), dynamic=True)
    fast(torch.randn(300, 64))

    def work(first):
        with torch.no_grad():
            for rows in range(first, first + 150):
                x = torch.randn(rows, 64)
                assert_near(fast(x), (x @ weight).softmax(0))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, (200, 210, 400)))
    assert stator.counters["calls"]["compiled"] == 450


class TestFreezing:
    def test_batch_norms_cost_no_kernel(self):
        assert check(bottleneck(), image, freezing=True).steps == ["dense convolution"] * 2

    def test_a_normalised_weight_is_computed_once(self):
        layer = nn.utils.parametrizations.weight_norm(nn.Linear(16, 8))
        assert check(layer, lambda: [torch.randn(5, 16)], freezing=True).steps == ["dense matmul"]

    def test_a_bumped_version_counter_is_noticed_every_time(self):
        model = bottleneck()
        fast = stator.compile(model, options={"freezing": True})
        fast(*image())
        for changed in [model[1].running_mean, model[0].weight, model[4].bias] * 3:
            changed.view(-1)[1:-1].add_(0.25)  # its ends, which are compared too, stay
            (x,) = image()
            assert_near(fast(x), model(x))
            assert_near(natively(fast, x), model(x))

    def test_a_replaced_weight_is_noticed(self):
        model = bottleneck()
        fast = stator.compile(model, options={"freezing": True})
        (x,) = image()
        fast(x)
        model[1].weight = nn.Parameter(torch.randn(16))
        assert_near(fast(x), model(x))
        model[4].weight.data = torch.randn(8)
        assert_near(fast(x), model(x))
        assert_near(natively(fast, x), model(x))

    @pytest.mark.parametrize("change", ["fused optimizer", "statistics", "inference mode"])
    def test_a_write_that_pytorch_does_not_count_is_noticed(self, change):
        with torch.inference_mode(change == "inference mode"), torch.no_grad():
            model, (x,) = bottleneck(), image()
            fast = stator.compile(model, options={"freezing": True})
            fast(x)
            before = natively(fast, x)
            if change == "fused optimizer":
                model[1].weight.grad = torch.ones(16)
                torch.optim.Adam([model[1].weight], 0.1, fused=True).step()
            elif change == "statistics":
                model.train()(x * 3)
                model.eval()
            else:
                model[1].weight.mul_(2)
            assert not torch.equal(fast(x), before)
            assert_near(natively(fast, x), model(x))

    @pytest.mark.parametrize(
        "make",
        [
            lambda: torch.tensor(2.0),
            lambda: torch.ones(1).expand(300, 300),
            lambda: torch.ones(50, dtype=torch.float16)[7::3],
            lambda: torch.ones(4, 5, dtype=torch.int8).t(),
        ],
        ids=["no dimensions", "expanded", "sliced", "transposed"],
    )
    def test_the_last_element_is_found_in_any_layout(self, make):
        weight, x = nn.Parameter(make(), requires_grad=False), torch.ones(2)
        fast = stator.compile(lambda x: x + (weight * 2).sum(), options={"freezing": True})
        fast(x)
        before = natively(fast, x)
        weight.data[(-1,) * weight.dim()] = 5
        assert not torch.equal(fast(x), before)
        assert_near(natively(fast, x), x + (weight * 2).sum())

    def test_an_argument_is_no_weight(self):
        fast = stator.compile(torch.exp, options={"freezing": True})
        x = torch.randn(4)
        fast(x)
        x.numpy()[:] = 0
        assert torch.equal(natively(fast, x), torch.ones(4))

    def test_a_buffer_that_the_model_writes_is_not_frozen(self):
        model = nn.BatchNorm1d(3)
        fast = stator.compile(model, options={"freezing": True})
        for _ in range(4):
            fast(torch.ones(5, 3))
        assert model.num_batches_tracked == 4 and stator.counters["calls"]["compiled"] == 3
        assert_near(model.running_mean, torch.full((3,), 1 - 0.9**4))


@pytest.mark.parametrize(
    "steps, products",
    [
        (lambda xs: xs, 1),
        (lambda xs: [xs[:, i] for i in reversed(range(6))], 1),
        (lambda xs: [xs[i] for i in (0, 1, 2, 3, 5, 4)], 3),
    ],
)
def test_the_inputs_of_a_recurrent_cell_are_multiplied_at_once(steps, products):
    def cell(xs, weight):
        state = 0
        for x in steps(xs):
            state = torch.tanh(F.linear(x, weight) + state)
        return state

    plan = check(cell, lambda: (torch.randn(6, 6, 5), torch.randn(7, 5)))
    assert plan.steps.count("dense matmul") == products
