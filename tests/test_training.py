"""A compiled region is an ordinary node of autograd."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import stator
from observe import aten_arithmetic
from support import natively


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def same_as_eager(scenario, function, **options):
    """Plays `scenario` four times on `function`, compiled and not; the last call is compiled."""
    fast = stator.compile(function, **options)
    for seed in range(4):
        torch.manual_seed(seed)
        want = scenario(function), torch.rand(1)
        torch.manual_seed(seed)
        before = stator.counters["calls"]
        assert_close((scenario(fast), torch.rand(1)), want, rtol=1e-4, atol=1e-5)
    assert set(stator.counters["calls"] - before) == {"compiled"}


def train_both(model, batch, steps=4, **tolerances):
    """Returns the operators that PyTorch ran in the last compiled forward and backward pass."""
    twin = copy.deepcopy(model)
    for network, runner in (model, model), (twin, stator.compile(twin, fullgraph=True)):
        optimizer = torch.optim.SGD(network.parameters(), lr=0.05)
        torch.manual_seed(1)
        for _ in range(steps):
            optimizer.zero_grad()
            x = batch()
            y, forward = aten_arithmetic(lambda: runner(x))
            seed = torch.randn(y.shape).to(y.dtype)
            _, backward = aten_arithmetic(lambda: y.backward(seed))
            optimizer.step()
    assert_close(twin.state_dict(), model.state_dict(), **{"rtol": 1e-3, "atol": 1e-4} | tolerances)
    return set(forward + backward)


def test_gradients_accumulate_over_several_forward_calls():
    def scenario(function):
        x, w = leaf(3), leaf(3)
        (function(x, w) * function(2 * x, w)).sum().backward()
        function(x, w).sum().backward()
        return x.grad, w.grad

    same_as_eager(scenario, lambda x, w: (x * w).tanh())


def test_unused_frozen_and_tied_parameters():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = nn.Embedding(7, 4), nn.Linear(4, 7)
            self.frozen, self.unused = nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 4)
            self.head.weight = self.table.weight

        def forward(self, x):
            x = self.table(x)
            self.unused(x)
            return self.head(self.frozen(x).type_as(self.unused.weight))

    assert not train_both(Net(), lambda: torch.randint(7, (5,)))
    net = Net()
    fast = stator.compile(net)
    for _ in range(3):
        fast(torch.tensor([1])).sum().backward()
    assert net.unused.weight.grad is None and net.frozen.weight.grad is None


def test_an_output_that_feeds_another_receives_its_gradient():
    def function(x):
        hidden = x.sin()
        return hidden, (hidden * x).sum()

    def scenario(function):
        x, seen = leaf(4), []
        hidden, total = function(x)
        [partial] = torch.autograd.grad(total, hidden, retain_graph=True)
        hidden.retain_grad()
        hidden.register_hook(lambda gradient: seen.append(gradient) or gradient * 3)
        total.backward()
        return partial, hidden.grad, x.grad, seen

    same_as_eager(scenario, function)


def test_unrelated_outputs_go_back_separately():
    def scenario(function):
        x, y = leaf(3), leaf(3)
        first, second = function(x.exp(), y.exp())
        first.sum().backward()
        assert y.grad is None
        second.sum().backward()
        return x.grad, y.grad

    same_as_eager(scenario, lambda x, y: (x.sin(), y.cos()))


def test_outputs_that_are_views_or_need_no_gradient():
    def function(x):
        y = x * 2
        with torch.no_grad():
            quiet = y + 1
        return y, y[1:], y.detach(), x.t(), quiet, y.argmax(), (x + 1).detach()

    def scenario(function):
        x = leaf(3, 2)
        results = function(x)
        results[1].mul_(3)
        (results[0].sum() + results[3][0].sum()).backward()
        return results, x.grad, [result.requires_grad for result in results]

    same_as_eager(scenario, function)


def test_the_graph_is_freed_unless_retained():
    fast = stator.compile(lambda x: (x * x).sin().sum())
    for _ in range(3):
        x = leaf(3)
        total = fast(x)
        total.backward(retain_graph=True)
        total.backward()
        assert_close(x.grad, 4 * x * (x * x).cos())
        with pytest.raises(RuntimeError, match="a second time"):
            total.backward()


def test_changing_a_saved_tensor_is_an_error_where_it_is_in_eager():
    def changes(function, which):
        x = leaf(3) * 1
        y = function(x)
        (x, y)[which].add_(1)
        try:
            y.sum().backward()
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)
            return True
        return False

    functions = torch.sin, torch.exp, lambda x: x.clone().sin(), lambda x: (x * 2).cos() + 1
    for function in *functions, lambda x: x.exp().add_(1):
        fast = stator.compile(function)
        for which in 0, 1, 0, 1, 0, 1:
            assert changes(fast, which) == changes(function, which)


def test_a_write_to_the_callers_tensor_gives_it_a_history():
    def function(x, w):
        x += w.sin()
        return x * w

    def scenario(function):
        x, w = torch.randn(3), leaf(3)
        (function(x, w) + x).sum().backward()
        return x, w.grad

    same_as_eager(scenario, function)


def test_a_parameter_that_is_changed_and_then_used():
    def function(w):
        with torch.no_grad():
            w.clamp_(-0.5, 0.5)
        return (w * w).sin()

    def scenario(function):
        w = leaf(5)
        function(w).sum().backward()
        return w, w.grad

    same_as_eager(scenario, function)


def test_batch_norm_statistics_and_a_residual_block():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(True), nn.MaxPool2d(3, 2))
            self.body = nn.Sequential(nn.Conv2d(8, 8, 3, 1, 1), nn.BatchNorm2d(8))

        def forward(self, x):
            x = self.stem(x)
            y = self.body(x)
            y += x
            return y.relu_().mean((2, 3))

    assert not train_both(Block(), lambda: torch.randn(4, 3, 16, 16))
    assert not train_both(Block().eval(), lambda: torch.randn(4, 3, 16, 16))


def test_dropout_follows_the_seeded_stream():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.3, batch_first=True)
    assert train_both(layer, lambda: torch.randn(2, 5, 16)) <= {"aten::bernoulli_"}


def test_gradient_of_a_gradient_sees_the_same_dropout():
    def scenario(function):
        x = leaf(32)
        [first] = torch.autograd.grad(function(x), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)

    same_as_eager(scenario, lambda x: F.dropout(x.sin(), 0.5).square().sum())


def test_autocast():
    class Net(nn.Sequential):
        def forward(self, x):
            with torch.autocast("cpu"):
                return super().forward(x)

    net = Net(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4))
    assert not train_both(net, lambda: torch.randn(6, 8), rtol=0.05, atol=0.02)


def test_sparse_gradients_stay_sparse():
    table = nn.Embedding(9, 3, sparse=True)
    fast = stator.compile(lambda x: table(x).sin().sum())
    for _ in range(3):
        table.zero_grad()
        fast(torch.tensor([1, 4])).backward()
        assert table.weight.grad.is_sparse


def test_a_gradient_that_is_none_stays_none():
    def scenario(function):
        x, y, tau = leaf(3), leaf(3, 3), leaf(0)
        return torch.autograd.grad(function(x, y, tau), (x, y), allow_unused=True)

    def function(x, y, tau):
        return x.norm(0) + torch.linalg.householder_product(y, tau).sum()

    same_as_eager(scenario, function)


def test_a_gradient_that_is_not_finite_crosses_a_strided_convolution():
    def scenario(function):
        x = leaf(1, 1, 8, 8)
        y = function(x, torch.ones(1, 1, 3, 3))
        y.backward(torch.ones_like(y).index_fill(2, torch.tensor(1), torch.inf))
        return x.grad

    same_as_eager(scenario, lambda x, w: F.conv2d(x, w, stride=2))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpoint_around_compiled_code(use_reentrant):
    def function(x):
        return (x * x).sin().exp()

    fast = stator.compile(function)
    for _ in range(4):
        x = leaf(4)
        checkpoint(fast, x, use_reentrant=use_reentrant).sum().backward()
        assert_close(x.grad, torch.autograd.grad(function(x).sum(), x)[0])


class Reverse(torch.autograd.Function):
    gain = 1.0

    @staticmethod
    def forward(ctx, x, power):
        ctx.save_for_backward(x)
        ctx.power = power
        return x**power

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return -Reverse.gain * gradient * x ** (ctx.power - 1) if ctx.needs_input_grad[
            0
        ] else None, None


def test_both_halves_of_a_custom_function_are_compiled(monkeypatch):
    fast = stator.compile(lambda x: Reverse.apply(x.sin(), 3).exp(), fullgraph=True)
    for gain in range(5):
        x, seed = leaf(4), torch.randn(4)
        y, forward = aten_arithmetic(lambda: fast(x))
        monkeypatch.setattr(Reverse, "gain", float(gain))
        _, backward = aten_arithmetic(lambda: y.backward(seed))
        assert_close(x.grad, -gain * seed * y * x.sin() ** 2 * x.cos())
    assert not forward + backward and not stator.counters["graph_break"]


def test_a_custom_function_with_a_separate_context_and_defaults():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(x, factor=3):
            return x * factor, x.argmax()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.factor = inputs[1]
            ctx.mark_non_differentiable(output[1])

        @staticmethod
        def backward(ctx, gradient, _):
            return gradient / ctx.factor, None

    def scenario(function):
        x = leaf(4)
        y, place = function(x)
        assert y.grad_fn.name() == "ScaleBackward"
        y.sum().backward()
        return y, place, x.grad

    same_as_eager(scenario, lambda x: Scale.apply(x.cos()))


def test_a_print_in_backward_is_a_graph_break(capsys):
    class Loud(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x

        @staticmethod
        def backward(ctx, gradient):
            print("back")
            return gradient * 2

    fast = stator.compile(lambda x: Loud.apply(x).sum())
    for _ in range(3):
        x = leaf(2)
        fast(x).backward()
        assert x.grad.tolist() == [2, 2] and capsys.readouterr().out == "back\n"
    total = stator.compile(fast, fullgraph=True)(leaf(2))
    with pytest.raises(stator.exc.Unsupported, match="print"):
        total.backward()
    assert "Traceback" in "".join(stator.metrics()[-1]["exception_stack_trace"])
    assert not capsys.readouterr().out


def test_another_backend_gets_the_forward_graph_and_autograd_follows_it():
    graphs = []

    def backend(graph_module, _):
        graphs.append(graph_module)
        return graph_module

    def function(x):
        with torch.no_grad():
            quiet = x.exp()
        return (x.sin() * quiet).t(), quiet, x.clone()

    def scenario(function):
        x = leaf(2, 3)
        results = function(x)
        (results[0].sum() + results[2].square().sum()).backward()
        return results, x.grad, [result.requires_grad for result in results]

    same_as_eager(scenario, function, backend=backend)
    assert len(graphs) == 1


def test_a_node_outlives_its_program_and_then_frees_its_inputs():
    fast = stator.compile(lambda x: x.sin().sin())
    for _ in range(2):
        source = leaf(3)
        x = source * 1
        y = natively(fast, x) if _ else fast(x)
    watched = weakref.ref(x)
    del fast, x
    stator.reset()
    gc.collect()
    y.sum().backward()
    assert_close(source.grad, source.cos() * source.sin().cos())
    assert watched() is None


def test_operand_that_eager_does_not_save_may_be_overwritten():
    def attend(queries, keys, values):
        return torch.nn.functional.scaled_dot_product_attention(queries, keys, values).sum()

    def gradient(function, queries, keys, values):
        queries, values = queries.clone(), values.clone().requires_grad_()
        loss = function(queries, keys, values)
        queries.zero_()
        return torch.autograd.grad(loss, values)[0]

    fast = stator.compile(attend)
    for _ in range(3):
        # Eager spells this out, and saves copies. From 2.14 on it would fuse a batch of them.
        operands = torch.randn(3, 5, 4)
        torch.testing.assert_close(gradient(fast, *operands), gradient(attend, *operands))
    assert stator.counters["calls"]["compiled"] == 2


def slice_and_use(x):
    pooled = x.sin()[:, 0]
    return pooled, pooled.exp()


def view_of_a_view(x):
    rows = x.sin()[1:]
    return rows, rows[0], rows[0] * rows


def view_of_all(x):
    y = x.sin()
    same = y.view(y.shape)
    return same, same.cos() * y


def view_of_an_input(x):
    same = x.view_as(x)
    return same, same.exp() * x


def parts(x):
    first, second = x.exp().chunk(2)
    return first, first * second


def written_view(x):
    y = x * 2
    row = y[0].mul_(3)
    return y, row, row.sin()


@pytest.mark.parametrize(
    "function", [slice_and_use, view_of_a_view, view_of_all, view_of_an_input, parts, written_view]
)
def test_a_view_receives_the_gradient_of_all_that_was_computed_from_it(function):
    def scenario(function):
        x = leaf(4, 3)
        results = function(x)
        return [
            torch.autograd.grad(y.square().sum(), (x, *results), None, True, allow_unused=True)
            for y in results
        ]

    same_as_eager(scenario, function)


def test_a_hook_on_a_view_that_has_been_used_already():
    def function(x):
        y = x.sin()
        row = y[0]
        used = row.exp()
        row.register_hook(lambda gradient: gradient * 5)
        return (used + y).sum()

    def scenario(function):
        x = leaf(4, 3)
        return torch.autograd.grad(function(x), x)

    same_as_eager(scenario, function)


def test_a_graph_that_saves_nothing_goes_back_twice():
    def scenario(function):
        x = leaf(3)
        y = function(x)
        y.sum().backward()
        y.sum().backward()
        return x.grad

    same_as_eager(scenario, lambda x: torch.cat([x + 1, -x]))


def test_each_write_to_an_input_counts_as_a_version():
    def scenario(function):
        x = torch.randn(3)
        function(x)
        return x, x._version

    same_as_eager(scenario, lambda x: x.mul_(2)[1:].add_(1).sum())


def test_one_recording_serves_every_length():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.2, batch_first=True)
    table = nn.Embedding(11, 16)
    weights = [*layer.parameters(), table.weight]

    def function(tokens):
        hidden = layer(table(tokens))
        first = hidden[:, 0]
        logits = hidden[:, :-1] @ table.weight.t()
        return first, F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()) + first.mean()

    def gradients(function, tokens):
        torch.manual_seed(0)
        first, loss = function(tokens)
        return loss, torch.autograd.grad(loss, [first, *weights]), torch.rand(1)

    fast = stator.compile(function, fullgraph=True)
    for shape in (3, 5), (4, 7), *((3 + length % 4, length) for length in range(8, 20)):
        tokens = torch.randint(11, shape)
        got, operators = aten_arithmetic(lambda: gradients(fast, tokens))
        assert_close(got, gradients(function, tokens), rtol=1e-4, atol=1e-5)
    assert stator.counters["calls"] == {"recorded": 2, "compiled": 12}
    assert not {"aten::mm", "aten::bmm", "aten::addmm", "aten::mul"} & set(operators)


def test_nodes_of_many_sizes_outlive_the_plans_that_are_kept():
    fast = stator.compile(lambda x: x.sin().mean(), dynamic=True)
    inputs = [leaf(length) for length in range(2, 140)]
    total = sum(map(fast, inputs))
    assert stator.counters["calls"] == {"recorded": 1, "compiled": len(inputs) - 1}
    del fast
    stator.reset()
    gc.collect()
    assert_close(torch.autograd.grad(total, inputs), [x.cos() / len(x) for x in inputs])
