"""Whole steps, optimizers, several processes, and other people's training loops."""

import copy
import functools
import operator
import pathlib
import runpy
import subprocess
import sys
import textwrap

import numpy
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import stator
from observe import aten_arithmetic
from support import child_environment, natively

EXAMPLES = pathlib.Path(__file__).parent.parent / "examples"
OPTIMIZERS = {
    "sgd": functools.partial(torch.optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1),
    "adam": functools.partial(torch.optim.Adam, amsgrad=True, weight_decay=0.1),
    "damped": functools.partial(torch.optim.SGD, momentum=0.9, dampening=0.3, maximize=True),
    "adamw": functools.partial(torch.optim.AdamW, maximize=True),
}


@pytest.mark.parametrize("form", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_whole_step_is_compiled_once_for_every_learning_rate(name, form):
    def train(model, compile):
        torch.manual_seed(1)
        optimizer = OPTIMIZERS[name](model.parameters(), lr=0.01, **form)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, 12)  # and every momentum

        @compile
        def step(x):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=bool(form))
            optimizer.step()

        for _ in range(10):
            _, operators = aten_arithmetic(functools.partial(step, torch.randn(5, 4)))
            schedule.step()
        gradients = [each.grad for each in model.parameters()]
        return (model.state_dict(), optimizer.state_dict()["state"], gradients), operators

    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
    want, _ = train(copy.deepcopy(model), lambda step: step)
    got, operators = train(model, stator.compile)
    assert_close(got, want, rtol=1e-4, atol=1e-6)
    assert set(operators) <= {"aten::fill_", "aten::ones_like"}  # where `backward()` starts
    assert stator.counters["calls"]["compiled"] >= 7


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("damped", torch.float32), ("adam", torch.float32), ("adam", torch.bfloat16)],
)
def test_a_fused_update_under_a_scaler_with_a_rate_from_numpy(name, dtype):
    torch.compile(torch.sin, backend="eager")  # which wraps the fused optimizers for good

    def train(compile):
        torch.manual_seed(1)
        weight = torch.randn(37, dtype=dtype, requires_grad=True)
        optimizer = OPTIMIZERS[name]([weight], fused=True)
        step, states = compile(optimizer.step), []
        for at in range(12):
            weight.grad = torch.randn_like(weight) * 2**at
            optimizer.param_groups[0]["lr"] = numpy.cos(at / 10) / 10
            optimizer.grad_scale = torch.tensor(2.0**at)
            optimizer.found_inf = torch.tensor(float(at in (3, 9)))
            _, operators = aten_arithmetic(step)
            states.append(copy.deepcopy((weight, weight.grad, optimizer.state[weight])))
        return states, operators

    (got, operators), (want, _) = train(stator.compile), train(lambda step: step)
    assert_close(got, want)
    assert not operators and stator.counters["calls"]["compiled"] >= 7


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_fused_descent_in_16_bits_is_pytorchs_own(dtype):
    def train(compile):
        torch.manual_seed(1)
        weight = torch.randn(37, dtype=dtype, requires_grad=True)
        step = compile(OPTIMIZERS["sgd"]([weight], lr=0.1, fused=True).step)
        for _ in range(4):
            weight.grad = torch.randn_like(weight)
            step()
        return weight

    assert torch.equal(train(stator.compile), train(lambda step: step))
    assert stator.counters["calls"]["compiled"] > 0


@pytest.mark.parametrize("apply", [operator.mul, operator.imul, operator.add, operator.sub])
def test_a_changing_float_from_numpy_may_be_the_left_operand(apply):
    fast = stator.compile(lambda rate, x: apply(rate, x))
    rates = numpy.linspace(0.1, 0.9, 5)
    for rate in rates[:2]:
        fast(rate, torch.randn(3))
    for rate in rates[2:]:
        x = torch.randn(3)
        assert_close(natively(fast, rate, x), apply(rate, x))


def test_a_changing_float_from_numpy_keeps_its_dtype_where_that_counts():
    def program(x, rate):
        return x * rate, x > rate, torch.tensor(rate), torch.full((2,), rate)

    fast = stator.compile(program)
    for rate in numpy.linspace(0.1, 0.9, 4):
        x = torch.arange(3)
        assert_close(fast(x, rate), program(x, rate))


class Named(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        raise TypeError(function.__name__)


LISTS = {
    "numbers": lambda x, y: torch._foreach_div(x, [2, 0.5]),
    "lists": lambda x, y: torch._foreach_sub_(x, y, alpha=2),
    "tensor": lambda x, y: torch._foreach_mul_(x, torch.tensor(3.0)),
    "factors": lambda x, y: torch._foreach_addcmul(x, y, y, [1, 2.5]),
    "weights": lambda x, y: torch._foreach_lerp_(x, y, y),
    "groups": lambda x, y: torch._C._group_tensors_by_device_and_dtype([x, y], True),
    "one group": lambda x, y: torch._C._group_tensors_by_device_and_dtype([x[:1], []], True),
    "too few": lambda x, y: torch._foreach_add_(x, y[:1]),
    "none": lambda x, y: torch._foreach_mul([], 2),
    "no alpha": lambda x, y: torch._foreach_add(x, 2, alpha=2),
    "bad alpha": lambda x, y: torch._foreach_add(x, y, alpha="2"),
    "a sum reads a tensor once": lambda x, y: torch._foreach_add_(x, x[0][0]),
    "a sum keeps its dtype": lambda x, y: torch._foreach_add([x[0][0]], y[1][0, 0]),
    "tensors and numbers": lambda x, y: torch._foreach_add_(x, [y[0], 2]),
    "a bad last operand": lambda x, y: torch._foreach_mul_(x, [2, None]),
    "tensors as factors": lambda x, y: torch._foreach_addcmul(x, y, y, [y[0][0]] * 2),
    "factors by name": lambda x, y: torch._foreach_addcmul(x, y, y, value=[1, 2]),
    "weights by name": lambda x, y: torch._foreach_lerp(x, y, weight=y),
    "a subclass": lambda x, y: torch._foreach_add([x[0].as_subclass(Named)], 1),
    "a bad group": lambda x, y: torch._C._group_tensors_by_device_and_dtype([[1], None], True),
}


@pytest.mark.parametrize("name", LISTS)
@torch.no_grad()
def test_an_operator_on_lists_gives_and_raises_what_eager_does(name):
    def outcome(function, seed):
        torch.manual_seed(seed)
        x, y = ([torch.randn(3), torch.randn(2, 2).double()] for _ in range(2))
        try:
            result = function(x, y)
        except (RuntimeError, TypeError) as error:
            return (type(error), str(error)), x
        return (type(result), result is x), (x, result)

    fast = stator.compile(LISTS[name])
    for seed in range(3):
        got, want = outcome(fast, seed), outcome(LISTS[name], seed)
        assert got[0] == want[0]
        assert_close(got[1], want[1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("multiply", "factors"),
    [
        (lambda x, factor: torch._foreach_mul_([x], factor), [0.9, 0.8, 0.7, 0.3, 1e6, 0.999]),
        (lambda x, factor: torch._foreach_mul_([x], [factor]), [2049] * 3),
        (lambda x, factor: torch.ops.aten._foreach_mul_.Scalar([x], factor), [0.9] * 3),
        (torch.ops.aten.mul_.Scalar, [0.9] * 3),
        (torch.Tensor.mul_, [0.9] * 3),
    ],
)
@torch.no_grad()
def test_a_factor_is_rounded_to_sixteen_bits_where_eager_rounds_it(multiply, factors, dtype):
    fast = stator.compile(lambda x, factor: multiply(x, factor), fullgraph=True)
    for factor in factors:
        got = torch.randn(999).to(dtype)
        want = got.clone()
        _, operators = aten_arithmetic(functools.partial(fast, got, factor))
        multiply(want, factor)
        assert torch.equal(got, want)
    assert not operators


def test_the_example_follows_eager():
    example = runpy.run_path(str(EXAMPLES / "train_gpt.py"))
    text = torch.tensor(list((EXAMPLES / "train_gpt.py").read_bytes()))
    want, _ = example["train"](text, 6, lambda step: step)
    got, _ = example["train"](text, 6, stator.compile)
    assert got == pytest.approx(want, rel=1e-4) and got[-1] < got[0]
    assert stator.counters["calls"]["compiled"] >= 3


def test_fine_tuning_under_the_trainer_follows_eager(tmp_path):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    rows = [{"input_ids": torch.randint(50, (12,)), "labels": at % 2} for at in range(32)]

    def losses(compile):
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
        config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
        model = compile(transformers.BertForSequenceClassification(config))
        settings = {"logging_steps": 1, "save_strategy": "no", "disable_tqdm": True}
        arguments = transformers.TrainingArguments(
            tmp_path, num_train_epochs=2, learning_rate=0.01, use_cpu=True, **settings
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        trainer.train()
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    assert losses(stator.compile) == pytest.approx(losses(lambda model: model), rel=1e-3)
    assert stator.counters["calls"]["compiled"] >= 5


RANK = """
    import copy, os, torch, stator
    from torch import distributed, nn
    from torch.nn.parallel import DistributedDataParallel as Parallel

    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2))

    def train(wrap):
        own = copy.deepcopy(model)
        parallel, optimizer = wrap(own), torch.optim.SGD(own.parameters(), 0.1)
        torch.manual_seed(distributed.get_rank())
        stator.reset()
        for _ in range(8):
            optimizer.zero_grad()
            parallel(torch.randn(6, 4)).square().mean().backward()
            optimizer.step()
        return own.state_dict()

    want = train(Parallel)
    for wrap in lambda m: Parallel(stator.compile(m)), lambda m: stator.compile(Parallel(m)):
        torch.testing.assert_close(train(wrap), want)
        assert stator.counters["calls"]["compiled"] >= 4, stator.counters
        assert any(record["graph_op_count"] for record in stator.metrics())
    distributed.destroy_process_group()
"""


def test_inside_and_around_distributed_data_parallel(tmp_path):
    script = tmp_path / "rank.py"
    script.write_text(textwrap.dedent(RANK))
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    environment = child_environment(
        GLOO_SOCKET_IFNAME="lo", STATOR_TRACE=str(tmp_path / "logs"), STATOR_CACHE_DIR=str(tmp_path)
    )
    command = [sys.executable, *launcher, *rendezvous, script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert len(list((tmp_path / "logs").iterdir())) == 2
