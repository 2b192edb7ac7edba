"""`stator.export`, and what can be done with its program."""

import collections
import dataclasses
import functools
import math
import pickle
import re
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.testing import assert_close

import stator
from export_support import ROOT, assert_runs_like, every_form, export_tied
from stator import exc
from stator.exc import UserErrorType
from support import line_of, small_net

ROWS = {0: Dim("rows")}
BOTH = {0: Dim("rows"), 1: Dim("columns")}
ANY = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}


def write_through_views(x):
    y = x.clone()
    first = y[0]
    y.t()[1:].mul_(2)
    y.view(-1)[::2] += 1
    y[:, -1] = first.sum()
    for part in y.split([1, y.shape[1] - 1], 1):
        part.neg_()
    y.unsqueeze_(0)
    return y, first


def write_input(x):
    x[1:] += x[:-1].clone()
    return x.sum(0)


def index_by_data(x):
    row = x[:, 0].argmax().item()
    y = x.clone()
    y[row, 1:] = 0
    return x[row], y, x[x[0].argmin() % 2], x * (row + 1), x[:row]


def size_from_data(x):
    count = (x > 0).sum().item()
    return x.new_ones(count, 2).cumsum(0), x[x > 0] * x.max().item(), x[x[:, 0] > 0], count


SIZE_CASES = {
    "heads": lambda x: x.repeat(1, 4).view(x.shape[0], -1, 2, 2).transpose(1, 2).flatten(1),
    "slices": lambda x: (x[1:, :-1], x[::2], x[-3:, :100], x[:, x.shape[1] // 2 :], x[-1]),
    "joins": lambda x: (torch.cat([x, x[:1]]), torch.stack([x, x], -1), F.pad(x, (1, 2))),
    "products": lambda x: (x @ x.t(), torch.einsum("ij,kj->ik", x, x), F.linear(x, x)),
    "reductions": lambda x: (x.sum(), x.mean(0), x.max(1), x.softmax(-1), x.var(0), x.topk(2)[0]),
    "factories": lambda x: (torch.arange(1, x.shape[0] * 2, 3), torch.eye(x.shape[1]).tril()),
    "floats": lambda x: (x * x.shape[1] ** -0.5, x / x.numel(), x + (x.shape[0] / 2 + 0.25)),
    "builtins": lambda x: (x[: min(x.shape[0], 3)] / math.sqrt(x.shape[1]), max(5, x.shape[1])),
    "choices": lambda x: (
        x[: torch.sym_ite(x.shape[0] > 4, 3, 1)] * torch.sym_ite(x.shape[1] < 7, 0.5, 2.5),
        torch.sym_ite(x.shape[0] < x.shape[1], x.shape[1] * 2, x.shape[0]),
        torch.sym_ite(x.shape[0] > 4, x.shape[1] > 3, x.shape[1] > 7),
    ),
    "linspace": lambda x: x * torch.linspace(-1, 2, x.shape[1]),
    "store_by_mask": lambda x: (x * 1).index_put_((x > 0,), x[x > 0].cumsum(0)),
    "numbers": lambda x: (x.shape[0] * 2, torch.tensor([x.shape[1], 3]), x.shape[0] > 4),
    "dtypes_of_items": lambda x: (
        torch.tensor([x.sum().double(), 1.0]),
        torch.tensor([[x.argmax().int()], [x.argmin().short()]]),
        torch.tensor([x.max().half(), x.shape[0]]),
    ),
    "shifts": lambda x: x[: x.shape[0] >> 1] * (x.shape[1] << 2) + x.nbytes,
    "sums": lambda x: x * torch.sym_sum(list(x.shape)) + (x.shape[0] / 2).is_integer(),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=True),
    "windows": lambda x: F.interpolate(
        F.max_pool2d(F.conv2d(x[None, None], torch.ones(2, 1, 3, 3), padding=1), 2, ceil_mode=True),
        scale_factor=2,
    ),
    "gathers": lambda x: (x[x.argsort(0)[:, 0]], x.gather(1, x.argmax(1, True)), x.flip(0)),
    "meta_kernel": lambda x: torch.diag_embed(x),
    "write_through_views": write_through_views,
    "write_input": write_input,
    "index_by_data": index_by_data,
    "size_from_data": size_from_data,
}


@pytest.mark.parametrize("name", SIZE_CASES)
def test_one_graph_serves_every_size(name, tmp_path):
    function = SIZE_CASES[name]
    program = stator.export(function, (torch.randn(4, 6),), dynamic_shapes=(ANY,))
    for each in every_form(program, tmp_path):
        for sizes in (4, 6), (7, 3), (2, 9):
            assert_runs_like(each, function, torch.randn(sizes))


def test_a_choice_between_other_things_than_numbers_is_a_branch():
    def function(x):
        return x.sum(torch.sym_ite(x.shape[0] > 4, (0,), (1,)))

    program = stator.export(function, (torch.randn(6, 3),), dynamic_shapes=[{0: Dim.DYNAMIC}])
    assert_runs_like(program, function, torch.randn(9, 3))
    with pytest.raises(ValueError):
        program.module()(torch.randn(4, 3))


def test_skipped_arithmetic_is_done_where_the_data_matters():
    identity = torch.eye(128)

    def function(x):
        count = (-F.linear(x, identity) @ identity @ identity < 0).sum().item()
        torch._check(count > 0)
        return x.new_ones(count)

    example = torch.ones(2, 128).index_fill(0, torch.tensor(0), -1)
    assert_runs_like(stator.export(function, (example,)), function, torch.rand(2, 128) + 1)


def test_a_tensor_that_outlives_an_export_is_right_or_refuses():
    layer, kept = nn.Linear(128, 128), collections.deque()
    folded = functools.cache(lambda: layer(layer(layer.weight)))

    def function(x):
        kept.append(layer(x))
        return kept[-1] @ folded()

    x = torch.randn(4, 128)
    stator.export(function, (x,))
    with pytest.raises(exc.IncorrectUsage, match="kept from an export"):
        kept[0].sum()
    assert_close(function(x), layer(x) @ layer(layer(layer.weight)))


def test_skipped_arithmetic_keeps_eagers_errors_and_aliases():
    def aliases(x):
        first = x.tanh()
        second = first.tanh()
        torch.positive(first).add_(1)
        torch.positive(second).mul_(2)
        return first, second, second.type_as(first).neg_()

    example = (torch.randn(128, 128),)
    assert_runs_like(stator.export(aliases, example), aliases, torch.randn(128, 128))
    with pytest.raises(RuntimeError, match=r"\(128x128 and 3x2\)"):
        stator.export(nn.Linear(3, 2), example)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.argmax(0),
        lambda x: x.amin(),
        lambda x: F.conv1d(x.t()[:, None], torch.ones(1, 1, 2)),
        lambda x: F.max_pool1d(x.t(), 2),
        lambda x: F.adaptive_avg_pool2d(x[None], 2),
    ],
)
def test_a_size_too_small_for_an_operator_is_refused(function):
    program = stator.export(function, (torch.randn(4, 3),), dynamic_shapes=(ROWS,))
    assert_runs_like(program, function, torch.randn(2, 3))
    with pytest.raises(ValueError, match="rows must be at least"):
        program.module()(torch.randn(0, 3))


def test_a_branch_may_keep_an_empty_tensor_from_an_operator():
    def function(x):
        return torch.cond(x.shape[0] > 0, lambda t: t.amax(0) + t[0], lambda t: t.sum(0), (x,))

    program = stator.export(function, (torch.randn(4, 3),), dynamic_shapes=(ROWS,))
    assert_runs_like(program, lambda x: torch.zeros(3), torch.randn(0, 3))
    assert_runs_like(program, lambda x: x[0] * 2, torch.randn(1, 3))


def test_ties_need_no_pytorch():
    program = stator.export(lambda x: x.topk(2), (torch.randn(5),))
    values, places = program.module()(torch.tensor([1.0, 3, 3, 3, 0]))
    assert values.tolist() == [3, 3] and set(places.tolist()) < {1, 2, 3}


def test_example_with_a_batch_of_one():
    net = small_net()
    program = stator.export(net, (torch.randn(1, 8),), dynamic_shapes=(ROWS,))
    for rows in 0, 1, 5:
        assert_runs_like(program, net, torch.randn(rows, 8))


def test_derived_dimensions_are_solved_and_checked():
    def function(a, b):
        return a[1::2] + b[1:]

    n = Dim("n", max=20)
    shapes = {"a": {0: 2 * n}, "b": [n + 1]}
    program = stator.export(function, (torch.randn(6), torch.randn(4)), dynamic_shapes=shapes)
    assert_runs_like(program, function, torch.randn(10), torch.randn(6))
    assert program.range_constraints == {"n": (0, 20)}
    with pytest.raises(
        ValueError, match=r"input `b`: expected float32\[n \+ 1\], found float32\[5"
    ):
        program.module()(torch.randn(10), torch.randn(5))
    with pytest.raises(ValueError, match="n must be at most 20"):
        program.module()(torch.randn(42), torch.randn(22))


def test_automatic_dimensions_take_what_the_code_needs():
    def function(a, b, c):
        return (a + b + c).view(-1, 4)

    example = torch.randn(4, 3), torch.randn(4, 3), torch.randn(1, 3)
    program = stator.export(function, example, dynamic_shapes=[{0: Dim.AUTO}] * 3)
    assert_runs_like(program, function, torch.randn(8, 3), torch.randn(8, 3), torch.randn(1, 3))
    with pytest.raises(ValueError, match="the model needs"):
        program.module()(torch.randn(5, 3), torch.randn(5, 3), torch.randn(1, 3))


def test_an_int_can_vary(tmp_path):
    def function(x, count):
        return x.repeat(count) * count

    program = stator.export(function, (torch.randn(2), 3), dynamic_shapes=(None, Dim.DYNAMIC))
    for each in every_form(program, tmp_path):
        assert_runs_like(each, function, torch.randn(2), 5)


def test_a_size_of_one_stays_only_where_the_code_does_the_same():
    def same(x):
        return (x.expand(x.shape[0], -1) if x.shape[0] > 1 else x) * 2

    def different(x):
        return x * 2 if x.shape[0] > 1 else x + 1

    example = (torch.ones(3, 2),)
    assert_runs_like(stator.export(same, example, dynamic_shapes=(ROWS,)), same, torch.randn(1, 2))
    merged = stator.export(
        lambda a, b: same(a + b), example * 2, dynamic_shapes=[{0: Dim.AUTO}] * 2
    )
    assert list(merged.range_constraints.values()) == [(1, math.inf)]
    program = stator.export(different, example, dynamic_shapes=(ROWS,))
    with pytest.raises(ValueError, match="rows must be at least 2"):
        program.module()(torch.ones(1, 2))
    with pytest.raises(exc.UserError, match="rows = 1"):
        stator.export(different, (torch.ones(1, 2),), dynamic_shapes=(ROWS,))


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x + torch.ones(6, 4), "Only 6 works"),
        (lambda x: x if x.shape[0] < 10 else -x, r"Dim\('rows', max=9\)"),
        (lambda x: x if x.shape[0] > 3 else -x, r"Dim\('rows', min=4\)"),
        (lambda x: x.reshape(3, -1, 4), r"3 \* Dim\('rows'\)"),
        (lambda x: sum(row for row in x), "Only 6 works"),
        (lambda x: x * (x.shape[0] & 3), "Only 6 works"),
    ],
)
def test_a_pinned_dimension_is_refused_with_what_would_work(function, advice):
    with pytest.raises(exc.UserError, match=advice) as caught:
        stator.export(function, (torch.randn(6, 4),), dynamic_shapes=(ROWS,))
    assert caught.value.error_type is UserErrorType.CONSTRAINT_VIOLATION
    assert caught.value.innermost_user_frame_summary.lineno == line_of(function, 0)


@pytest.mark.parametrize(
    ("shapes", "kind"),
    [
        (({2: Dim("n")},), UserErrorType.DYNAMIC_DIM),
        (({0: "n"},), UserErrorType.DYNAMIC_DIM),
        ({"y": None}, UserErrorType.DYNAMIC_DIM),
        (({0: Dim("n", max=3)},), UserErrorType.CONSTRAINT_VIOLATION),
        ((dict.fromkeys((0, 1), Dim("n")),), UserErrorType.CONSTRAINT_VIOLATION),
    ],
)
def test_wrong_dynamic_shapes(shapes, kind):
    with pytest.raises(exc.UserError) as caught:
        stator.export(lambda x: x * 2, (torch.randn(6, 4),), dynamic_shapes=shapes)
    assert caught.value.error_type is kind


# ---- Control flow ----


def running_total(rows):
    def advance(step, done, carry):
        i = step.item()
        torch._check(i < rows.size(0))
        carry = carry + rows[i]
        done = done.clone()
        done[i] = carry
        return step + 1, done, carry

    first = torch.tensor(0), torch.zeros_like(rows), rows.new_zeros(rows.shape[1])
    return while_loop(lambda step, done, _: step < done.size(0), advance, first)[1]


def nested(x):
    def halve(count, value):
        smaller = torch.cond(value.sum() > 0, lambda t: t / 2, lambda t: t / 4, (value,))
        return count + 1, smaller

    return while_loop(lambda _, value: value.abs().max() > 0.1, halve, (0, x))


def halve_eagerly(x):
    count = 0
    while x.abs().max() > 0.1:
        count, x = count + 1, x / (2 if x.sum() > 0 else 4)
    return count, x


def guarded_index(x):
    index = (x.sum() * 0).long() + x.shape[0] * (x[0, 0] > 0)
    return torch.cond(index < x.shape[0], lambda: x[index] * 1, lambda: x[0] * 0)


CONTROL_CASES = {
    "running_total": (running_total, lambda x: x.cumsum(0)),
    "nested": (nested, halve_eagerly),
    "guarded_index": (guarded_index, lambda x: x[0] * (x[0, 0] <= 0)),
    "by_size": (
        lambda x: torch.cond(x.shape[0] > 4, lambda t: t.sin(), lambda t: t.cos(), (x,)),
        lambda x: x.sin() if len(x) > 4 else x.cos(),
    ),
    "map": (
        lambda x: map_rows(lambda row, extra: row.cumsum(0) + extra, x, x[0]),
        lambda x: x.cumsum(1) + x[0],
    ),
    "scan": (
        lambda x: scan(lambda total, row: (total + row, total * 2), x[0] * 0, x),
        lambda x: (x.sum(0), (x.cumsum(0) - x) * 2),
    ),
}


@pytest.mark.parametrize("name", CONTROL_CASES)
def test_control_flow_keeps_every_path(name, tmp_path):
    function, reference = CONTROL_CASES[name]
    program = stator.export(function, (torch.rand(3, 4) + 1,), dynamic_shapes=(ANY,), strict=True)
    for each in every_form(program, tmp_path):
        for x in torch.rand(6, 2) + 1, -torch.rand(2, 5), torch.rand(3, 4) / 100:
            assert_runs_like(each, reference, x)


def test_a_body_may_not_write_outside_itself_or_change_its_carry():
    def writes(x):
        return torch.cond(x.sum() > 0, lambda t: t.add_(1) * 1, lambda t: t * 1, (x,))

    def grows(x):
        return while_loop(lambda t: t.sum() < 9, lambda t: (torch.cat([t, t]),), (x,))

    for function in writes, grows:
        with pytest.raises(exc.UncapturedHigherOrderOpError):
            stator.export(function, (torch.ones(2),))


def test_checks_run_with_the_program():
    def function(x):
        count = x.item()
        torch._check(count <= 5)
        return torch.ones(count)

    run = stator.export(function, (torch.tensor(3),)).run_decompositions().module()
    assert run(torch.tensor(5)).shape == (5,)
    with pytest.raises(RuntimeError, match=rf":{line_of(function, 2)}: .*u0 <= 5"):
        run(torch.tensor(6))


def test_a_refusal_stands_though_the_model_catches_it():
    def function(x):
        try:
            return x if x.sum() > 0 else -x
        except Exception:
            return x

    with pytest.raises(exc.UserError, match=r"torch\.cond") as caught:
        stator.export(function, (torch.ones(2),))
    assert caught.value.error_type is UserErrorType.DYNAMIC_CONTROL_FLOW


def test_another_thread_cannot_bake_in_the_example():
    def add_up(x):
        with pytest.raises(exc.UserError):
            x.sum()

    def function(x):
        thread = threading.Thread(target=add_up, args=(x,))
        thread.start()
        thread.join()
        return x

    with pytest.raises(exc.UserError, match="another thread"):
        stator.export(function, (torch.ones(2),))


PAGE = (ROOT / "docs" / "export.md").read_text()
EXAMPLES = {
    section.split()[0]: blocks
    for section in PAGE.split("\n### ")[1:]
    if len(blocks := re.findall(r"```python\n(.*?)```", section.split("\n## ")[0], re.S)) == 2
}


@pytest.mark.parametrize("case_name", EXAMPLES)
def test_documented_example_fails_and_its_fix_works(case_name):
    broken, fixed = EXAMPLES[case_name]
    names = {"torch": torch, "stator": stator, "Dim": Dim, "x": torch.randn(4)}
    with pytest.raises(exc.Unsupported) as caught:
        exec(broken, names)
    assert caught.value.case_name == case_name and len(str(caught.value).splitlines()) <= 25
    assert f"`{caught.type.__name__}`" in PAGE.split(f"### {case_name}")[1].split("```")[0]
    exec(fixed, names)


# ---- State and signatures ----


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("total", torch.zeros(3))
        self.offset, self.last = torch.randn(3), None

    def forward(self, x):
        self.total = self.total + x.sum(0)
        self.last = x * 2
        return self.norm(x) + self.total + self.offset


def test_buffers_are_the_programs_own(tmp_path):
    model = Stateful()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    program = stator.export(model, (torch.randn(4, 3),))
    assert_close(model.state_dict(), before)
    assert model.last is None
    signature = program.graph_signature
    assert (
        set(signature.buffers_to_mutate.values())
        == set(signature.buffers)
        == {"total", "norm.running_mean", "norm.running_var", "norm.num_batches_tracked"}
    )
    assert signature.lifted_tensor_constants == ("offset",) and signature.user_inputs == ("x",)
    for each in every_form(program, tmp_path):
        model.load_state_dict(before)
        for _ in range(2):
            assert_runs_like(each, model, torch.randn(4, 3))
        assert_close(each.state_dict, dict(model.state_dict()))
    with pytest.raises(exc.AttributeMutationError, match=r"self\.last"):
        stator.export(model, (torch.randn(4, 3),), strict=True)


class Delay(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("held", torch.arange(3.0))

    def forward(self, x):
        earlier, self.held = self.held, x
        return earlier, {"tail": earlier[1:]}


def test_what_a_buffer_held_before_it_was_assigned_can_be_returned(tmp_path):
    for each in every_form(stator.export(Delay(), (torch.randn(3),)), tmp_path):
        model = Delay()
        for _ in range(2):
            assert_runs_like(each, model, torch.randn(3))


def write_through_numpy(x):
    shift = torch.zeros(4)
    shift.numpy()[0] = 5
    return x + shift


@pytest.mark.parametrize(
    ("function", "phrase"),
    [
        (write_through_numpy, "written through NumPy"),
        (lambda x: x.as_strided([2], [1], x[1:].storage_offset()), "where it lies"),
    ],
)
def test_memory_is_not_reached_behind_the_graph(function, phrase):
    with pytest.raises(exc.UserError, match=phrase):
        stator.export(function, (torch.randn(4),))


@pytest.mark.parametrize("shapes", [None, ({"ids": ROWS},)])
def test_a_mapping_that_pytorch_does_not_know_is_refused_with_the_way_out(shapes):
    batch = collections.UserDict(ids=torch.ones(3))  # as a tokenizer's result is
    with pytest.raises(exc.UserError, match=r"(?s)batch is a UserDict.*Pass dict\(\)"):
        stator.export(lambda batch: batch["ids"] * 2, (batch,), dynamic_shapes=shapes)


def test_a_weight_cannot_be_given_traced_data():
    def assigns(x):
        y = x * 1
        y.data = x.t() * 2
        return y + 1

    assert_runs_like(stator.export(assigns, (torch.ones(2, 3),)), assigns, torch.randn(2, 3))
    lazy = nn.LazyLinear(2)
    with pytest.raises(exc.AttributeMutationError, match="call it once first"):
        stator.export(lazy, (torch.ones(2, 3),))
    assert lazy(torch.ones(2, 3)).shape == (2, 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("function", "phrase"),
    [
        (lambda x: torch.autograd.grad(x.requires_grad_().sum(), x), "takes gradients"),
        (lambda x: x * (x.data_ptr() == x.sin().data_ptr()), "address"),
        (None, "TorchScript"),
    ],
)
def test_what_a_graph_cannot_tell_is_refused(function, phrase):
    with pytest.raises(exc.Unsupported, match=phrase):
        stator.export(function or torch.jit.script(nn.Tanh()), (torch.ones(2),))


@pytest.mark.parametrize(
    "wrap",
    [
        stator.compile,
        lambda net: torch.compile(net, backend="eager"),
        lambda net: stator.export(net, (torch.ones(2, 8),), dynamic_shapes=(ROWS,)).module(),
    ],
    ids=["stator", "dynamo", "program"],
)
def test_a_model_that_is_compiled_already(wrap, caplog):
    net = nn.Sequential(nn.Linear(8, 4), nn.GELU()).eval()
    wrapped = wrap(net)
    program = stator.export(lambda x: wrapped(x) + 1, (torch.ones(3, 8),), dynamic_shapes=(ROWS,))
    assert_runs_like(program, lambda x: net(x) + 1, torch.randn(5, 8))
    assert not caplog.text


def test_random_operators_draw_as_in_eager(tmp_path):
    def function(x):
        return F.dropout(x, 0.5) + torch.rand(x.shape[0], 1)

    x, state = torch.ones(5, 3), torch.get_rng_state()
    program = stator.export(function, (torch.ones(2, 3),), dynamic_shapes=(ROWS,))
    assert torch.equal(torch.get_rng_state(), state)
    got = program.module()(x)
    torch.set_rng_state(state)
    assert_close(got, function(x))
    with pytest.warns(UserWarning, match=r"aten\.rand"):
        program.save(tmp_path / "random.stator")


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Scores:
    best: torch.Tensor
    note: str


torch.export.register_dataclass(Scores, serialized_type_name="test_export.Scores")


def test_containers_and_keywords(tmp_path):
    def function(pair, table, *, power=2, shift=None):
        best = (pair.first + table["b"][0]) ** power + shift
        return {"scores": Scores(best, "fine"), "rest": [pair.second * 2, None, 1.5]}

    def arguments():
        return Pair(torch.randn(2), torch.randn(3)), {"a": None, "b": [torch.randn(2)]}

    program = stator.export(function, arguments(), {"shift": torch.randn(2), "power": 3})
    for each in (*every_form(program, tmp_path), pickle.loads(pickle.dumps(program))):
        assert_runs_like(each, function, *arguments(), power=3, shift=torch.randn(2))
        result = each.module()(*arguments(), power=3, shift=torch.randn(2))
        assert type(result["scores"]) is Scores and result["scores"].note == "fine"
    assert "output scores_best" in str(program) and "input table_b_0" in str(program)
    with pytest.raises(ValueError, match="`power`: expected 3, found 2"):
        program.module()(*arguments(), power=2, shift=torch.randn(2))
    with pytest.raises(TypeError, match="shift"):
        program.module()(*arguments(), power=3)
    with pytest.raises(exc.UserError) as caught:
        stator.export(function, (object(), {}))
    assert caught.value.error_type is UserErrorType.INVALID_INPUT


def test_print_and_fx():
    model, program = export_tied()
    text = str(program)
    assert "input ids (%0): int64[2, length]" in text
    assert f'export_support.py":{line_of(type(model).forward, 1)} in "forward"' in text
    ids, scale = torch.randint(11, (2, 5)), torch.randn(5, 1)
    (got,) = program.graph_module(model.embed.weight, ids, scale)
    assert_close(got, model(ids, scale)["logits"])
    assert program.graph_signature.parameters == ("embed.weight",)


def test_inputs_may_have_any_strides():
    program = stator.export(write_input, (torch.randn(3, 4),))
    x = torch.randn(4, 6).t()[::2]
    want = x.clone()
    assert_close((program.module()(x), x), (write_input(want), want))


def test_an_error_of_the_model_is_eagers():
    with pytest.raises(RuntimeError, match="must match the size") as caught:
        stator.export(lambda x: x + torch.ones(3), (torch.ones(2),))
    assert not isinstance(caught.value, exc.StatorError) and not torch.compiler.is_compiling()


# ---- Decompositions ----


@torch.library.custom_op("test_export::doublings", mutates_args=())
def doublings(x: torch.Tensor, limit: float) -> torch.Tensor:
    while x.sum() < limit:
        x = x * 2
    return x.clone()


@doublings.register_fake
def _(x, limit):
    return torch.empty_like(x)


def test_a_table_rewrites_a_custom_operator_inside_a_branch():
    def function(x):
        return torch.cond(x[0] > 0, lambda t: doublings(t, 50.0), lambda t: F.silu(t), (x,))

    def as_loop(x, limit):
        return while_loop(lambda t: t.sum() < limit, lambda t: (t * 2,), (x,))[0]

    program = stator.export(function, (torch.ones(3),), dynamic_shapes=(ROWS,))
    assert program.host_ops == ["test_export.doublings.default"]
    x = torch.rand(5) + 0.1
    assert_close(program.module()(x), doublings(x, 50.0))
    lowered = program.run_decompositions({torch.ops.test_export.doublings.default: as_loop})
    assert not lowered.host_ops and "while_loop" in str(lowered) and "silu" not in str(lowered)
    assert_runs_like(lowered, lambda x: doublings(x, 50.0), x)


@torch.library.custom_op("test_export::positive_rows", mutates_args=())
def positive_rows(x: torch.Tensor) -> torch.Tensor:
    assert x[-1, 0] > 0 > x[0, 0]
    return x[x[:, 0] > 0]


@positive_rows.register_fake
def _(x):
    return x.new_empty(torch.library.get_ctx().new_dynamic_size(), x.shape[1])


@pytest.mark.parametrize("shapes", [None, (ROWS,)])
def test_a_custom_operator_sees_real_data_and_may_size_by_it(shapes):
    def function(x):
        return positive_rows(F.linear(x, torch.eye(128))) + x[0]

    def rising(last):
        return torch.linspace(-1, last, 9)[:, None].repeat(1, 128)

    program = stator.export(function, (rising(1),), dynamic_shapes=shapes)
    assert_close(program.module()(rising(5)), function(rising(5)))


def test_decompositions_fix_no_size():
    layer = nn.LSTM(3, 2).eval()
    program = stator.export(layer, (torch.randn(4, 2, 3),), dynamic_shapes=(BOTH,))
    assert_runs_like(program.run_decompositions(), layer, torch.randn(6, 3, 3))
    with pytest.raises(exc.IncorrectUsage, match="maps operators"):
        program.run_decompositions({"lstm": torch.lstm})


def test_decompositions_give_core_aten():
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True).eval()
    program = stator.export(layer, (torch.randn(2, 3, 8),), dynamic_shapes=(BOTH,))
    lowered = program.run_decompositions()
    operators = {node.target for node in lowered.graph.nodes if hasattr(node.target, "tags")}
    assert {each for each in operators if torch.Tag.core not in each.tags} <= {
        torch.ops.aten._assert_scalar.default
    }
    assert_runs_like(lowered, layer, torch.randn(3, 5, 8))
