"""`stator.minify`: what is left of a graph, how little was asked, and the script that it writes."""

import operator
import os
import signal
import time

import pytest
import safetensors.torch
import torch
from torch import fx, nn
from torch._higher_order_ops import while_loop
from torch.fx.experimental.proxy_tensor import make_fx

import stator
from stator import exc
from support import hates_tanh, run_python, run_without_stator

aten = torch.ops.aten


def calls(graph_module):
    """The names of all operators, those in bodies too."""
    return [
        str(node.target)
        for module in graph_module.modules()
        if isinstance(module, fx.GraphModule)
        for node in module.graph.nodes
        if node.op.startswith("call") and node.target is not operator.getitem
    ]


def having(*names):
    return lambda graph_module, _: all(name in " ".join(calls(graph_module)) for name in names)


def minify(*args, **keywords):
    return stator.minify(*args, quiet=True, **keywords)


def deep(x, weight):
    for layer in range(30):
        x = torch.layer_norm(x @ weight, [12]) + x
        x = x.tanh() if layer == 17 else x.relu()
    return x.view(5, 3, 4).erf(), x.sum()


@pytest.fixture(scope="module")
def graph():
    inputs = [torch.randn(5, 12), torch.randn(12, 12)]
    return make_fx(deep)(*inputs), inputs


def rewriting(old, new):
    """A backend that computes one operator as another."""

    def backend(graph_module, _):
        for node in graph_module.graph.find_nodes(op="call_function", target=old):
            node.target = new
        graph_module.recompile()
        return graph_module

    return backend


@pytest.mark.parametrize(
    "names", [["tanh"], ["tanh", "erf"], ["layer_norm", "mm", "sum"], ["view"]], ids=" ".join
)
def test_only_what_is_needed_is_left(graph, names):
    asked = []

    def fails(graph_module, inputs):
        asked.append((graph_module.code, str([item.tolist() for item in inputs])))
        graph_module(*inputs)
        return having(*names)(graph_module, inputs)

    small = minify(*graph, fails)
    assert len(calls(small.graph_module)) == len(names) and small.is_minimal
    assert all(item.numel() == 1 for item in small.inputs)
    assert small.queries == len(asked) == len(set(asked)) <= 20 * len(names)


def test_size_and_value_that_matter_are_kept():
    x = torch.randn(40, 300)
    x[23, 170] = 1234.25

    def fails(graph_module, inputs):
        return inputs[0].size(0) >= 7 and any((item.frac() == 0.25).any() for item in inputs)

    small = minify(make_fx(lambda x: (x.abs() + 1).exp())(x), [x], fails)
    assert len(calls(small.graph_module)) == 1 and small.inputs[0].shape == (7, 1)
    [data] = small.repro_path.parent.glob("*.safetensors")
    assert torch.equal(safetensors.torch.load_file(data)["x0"], small.inputs[0])
    assert run_without_stator(small.repro_path).returncode == 0


def test_sizes_that_are_products_shrink_together():
    def heads(x, table, index):
        return (x + table[index]).view(6, 4, 8).transpose(0, 1)

    def fails(graph_module, inputs):
        return len(calls(graph_module)) == 4 and graph_module(*inputs).size(2) == 8

    inputs = [torch.randn(6, 32), torch.randn(50, 32), torch.randint(50, (6,))]
    small = minify(make_fx(heads)(*inputs), inputs, fails)
    assert [list(item.shape) for item in small.inputs] == [[1, 1], [1, 8], [1]]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.BatchNorm1d(6), nn.Linear(6, 6)
        self.scale = nn.Parameter(torch.randn(6))

    def forward(self, x, shift):
        x.mul_(2)
        top = self.linear(self.norm(x)).max(dim=1, keepdim=True)
        y = torch.cat([top.values, top[0] + shift], 1)[:, :1] * self.scale
        return {"y": nn.functional.gelu(y).reshape(x.shape[0], -1), "where": top.indices}


@pytest.mark.parametrize("names", [["linear", "gelu"], ["max", "cat"], ["reshape"]], ids=" ".join)
def test_any_fx_graph_shrinks_and_nothing_given_changes(names):
    model, x = Mixed(), torch.randn(4, 6)
    before, state = x.clone(), torch.get_rng_state()

    def fails(graph_module, inputs):
        graph_module(*inputs)
        return having(*names)(graph_module, inputs)

    graph_module = fx.symbolic_trace(model)
    graph_module.norm.eval()
    small = minify(graph_module, [x, 0.5], fails)
    assert len(calls(small.graph_module)) == len(names)
    assert torch.equal(x, before) and torch.equal(state, torch.get_rng_state())
    again = minify(small.repro_path, fails=lambda *_: True, seconds=0)
    torch.testing.assert_close(again.graph_module(*again.inputs), small.graph_module(*small.inputs))


def test_graph_that_raises_in_eager():
    def fails(graph_module, inputs):
        try:
            graph_module(*inputs)
        except IndexError:
            return True
        return False

    graph_module = fx.symbolic_trace(lambda x, at: (x.exp().index_select(0, at + 9) + 1).sum())
    small = minify(graph_module, [torch.randn(5), torch.arange(3)], fails)
    assert calls(small.graph_module) == ["index_select"]


def branching(x, flag):
    def count(step, y):
        return step + 1, torch.cond(y.sum() > 0, lambda: (y * x).erf().sin(), lambda: y.cos().exp())

    y = while_loop(lambda step, y: step < 3, count, (torch.tensor(0), x.abs()))[1]
    return torch.cond(flag, lambda z: (z + 1).tanh() * 2, lambda z: z.relu() - x, (y,))


@pytest.fixture(scope="module")
def branches():
    inputs = [torch.randn(8), torch.tensor(False)]
    return make_fx(branching)(*inputs), inputs


@pytest.mark.parametrize("name", ["tanh", "relu", "erf"])
def test_operator_is_taken_out_of_its_body(branches, name):
    small = minify(*branches, having(name))
    assert calls(small.graph_module) == [f"aten.{name}.default"]


@pytest.mark.parametrize(("owner", "name"), [("cond", "tanh"), ("while_loop", "exp")])
def test_body_shrinks_where_its_owner_is_needed(branches, owner, name):
    def fails(graph_module, inputs):
        graph_module(*inputs)
        return owner in calls(graph_module) and any(
            having(name)(body, inputs) for body in graph_module.children()
        )

    small = minify(*branches, fails)
    counting = ["aten.add.Tensor", "aten.lt.Scalar"] if owner == "while_loop" else []
    assert sorted(calls(small.graph_module)) == sorted([f"aten.{name}.default", owner, *counting])
    again = minify(small.repro_path, fails=fails, seconds=0)
    torch.testing.assert_close(again.graph_module(*again.inputs), small.graph_module(*small.inputs))


def test_candidates_mean_what_the_given_graph_does(branches):
    graph_module, inputs = branches
    same = minify(graph_module, inputs, lambda *_: True, seconds=0)
    assert not same.is_minimal and sorted(calls(same.graph_module)) == sorted(calls(graph_module))
    for flag in (True, False):
        arguments = torch.randn(8), torch.tensor(flag)
        assert torch.equal(same.graph_module(*arguments), graph_module(*arguments))


def _raise(x):
    raise ValueError(f"no kernel for {list(x.shape)}")


def _crash(_):
    os.kill(os.getpid(), signal.SIGSEGV)


@pytest.mark.parametrize(
    "backend",
    [
        hates_tanh,
        rewriting(aten.tanh.default, _raise),
        rewriting(aten.tanh.default, aten.sigmoid.default),
        rewriting(aten.tanh.default, _crash),
        rewriting(aten.tanh.default, lambda _: time.sleep(60)),
    ],
    ids=["compile", "run", "wrong", "crash", "hang"],
)
def test_each_way_that_a_backend_fails(graph, backend):
    with stator.config.patch(hang_seconds=1.5):
        small = minify(*graph, backend=backend)
    assert calls(small.graph_module) == ["aten.tanh.default"] and small.inputs[0].numel() == 1


def test_a_crash_ends_the_child_whatever_handler_its_parent_has(tmp_path):
    code = """
        import signal
        from stator._minify import child

        for name in "SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT":
            number = signal.Signals[name]
            signal.signal(number, lambda *_: None)
            ending = child.call(lambda: signal.raise_signal(number))
            assert ending and ending.description.startswith(f"signal {number.value},"), name
    """
    done = run_python(tmp_path, code)
    assert done.returncode == 0, done.stderr


def test_another_failure_does_not_lead_it_astray(graph):
    def fussy(graph_module, _):
        if having("mm", "erf")(graph_module, _):
            raise ValueError(f"the bug, among {len(graph_module.graph.nodes)} nodes")
        if having("relu")(graph_module, _):
            raise ValueError("another bug")
        return graph_module

    small = minify(*graph, backend=fussy)
    assert sorted(calls(small.graph_module)) == ["aten.erf.default", "aten.mm.default"]
    assert "Fill in the backend fussy" in small.repro_path.read_text()


def test_wrong_result_that_needs_two_operators_fused(graph):
    def backend(graph_module, _):
        for node in graph_module.graph.find_nodes(op="call_function", target=aten.erf.default):
            if node.args[0].target is aten.view.default and len(node.args[0].users) == 1:
                node.target = aten.erfc.default
        graph_module.recompile()
        return graph_module

    small = minify(*graph, backend=backend)
    assert calls(small.graph_module) == ["aten.view.default", "aten.erf.default"]


def test_rounding_is_no_failure():
    def reversed_sum(x):
        return x.flip(0).cumsum(0)[-1]

    def sensitive(x):
        total = x.sum()
        return total, (total * 1e7).sin(), torch.rand(3) + torch.empty(3).zero_()

    x = torch.randn(5000)
    x -= x.mean()
    with pytest.raises(exc.IncorrectUsage, match="agrees with eager"):
        minify(make_fx(sensitive)(x), [x], backend=rewriting(aten.sum.default, reversed_sum))


def test_repro_imports_a_backend_and_needs_no_stator(graph, tmp_path, monkeypatch):
    source = "def compile(gm, _):\n    assert 'tanh' not in gm.code, 'no tanh'\n    return gm\n"
    (tmp_path / "picky.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    small = minify(*graph, backend=__import__("picky").compile, out_dir=tmp_path / "out")
    assert len(small.repro_path.read_text().splitlines()) <= 30
    assert os.listdir(tmp_path / "out") == ["repro.py"]
    assert "AssertionError: no tanh" in run_without_stator(small.repro_path).stderr


def test_interrupt_leaves_a_repro_to_go_on_from(graph, tmp_path):
    def impatient(graph_module, inputs):
        if len(calls(graph_module)) < 6:
            raise KeyboardInterrupt
        return having("tanh")(graph_module, inputs)

    with pytest.raises(KeyboardInterrupt) as caught:
        minify(*graph, impatient, out_dir=tmp_path)
    assert str(tmp_path / "repro.py") in caught.value.__notes__[0]
    so_far = minify(tmp_path / "repro.py", fails=having("tanh"), seconds=0)
    assert 6 <= len(calls(so_far.graph_module)) < 40
    small = minify(tmp_path / "repro.py", fails=having("tanh"))
    assert (
        calls(small.graph_module) == ["aten.tanh.default"]
        and "mm" not in (tmp_path / "repro.py").read_text()
    )


def test_kill_leaves_a_whole_repro(tmp_path):
    code = """
        import os, torch, stator
        def chain(x):
            for _ in range(64):
                x = x.sin()
            return x
        def fails(graph_module, inputs):
            count = len(graph_module.graph.nodes) - 2
            return count > 8 or (count == 8 and os.kill(os.getpid(), 9))
        stator.minify(torch.fx.symbolic_trace(chain), [torch.randn(9)], fails, out_dir=".")
    """
    killed = run_python(tmp_path, code)
    assert killed.returncode == -signal.SIGKILL
    assert "truncate suffix, granularity 16: 16 operators, 1 inputs" in killed.stderr
    so_far = minify(tmp_path / "repro.py", fails=lambda *_: True, seconds=0)
    assert calls(so_far.graph_module) == ["sin"] * 16


def test_inputs_come_back_as_they_were(tmp_path):
    base = torch.randn(4, 6)
    inputs = [
        base.t(),
        base[1:, ::2].bfloat16()[:, 1:],
        base[0].expand(3, 6),
        base > 0,
        torch.complex(base, -base),
        torch.tensor(-0.0),
        torch.ones(2, 3, dtype=torch.int32).t(),
        torch.empty(0, 3),
        torch.tensor([float("nan"), float("inf")]).requires_grad_(),
    ]
    graph_module = make_fx(lambda *items: [item.clone() for item in items])(*inputs)
    path = minify(graph_module, inputs, lambda *_: True, seconds=0).repro_path
    for got, want in zip(
        minify(path, fails=lambda *_: True, seconds=0).inputs, inputs, strict=True
    ):
        torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True, check_stride=True)
        assert got.requires_grad == want.requires_grad and str(got.data) == str(want.data)


def test_large_inputs_are_saved_once_the_search_ends(tmp_path, monkeypatch):
    def fails(graph_module, inputs):
        texts.extend(path.read_text() for path in tmp_path.glob("repro.py"))
        return len(texts) == 0

    texts = []
    monkeypatch.setattr("stator._minify.oracle._CHECKPOINT_BYTES", 8)
    small = minify(fx.symbolic_trace(lambda x: x.sin()), [torch.randn(4)], fails, out_dir=tmp_path)
    assert "torch.randn" in texts[0] and "torch.randn" not in small.repro_path.read_text()


def test_unwritable_folder_costs_only_the_script(graph, tmp_path, caplog):
    (tmp_path / "file").touch()
    small = minify(*graph, having("tanh"), out_dir=tmp_path / "file" / "folder")
    assert small.repro_path is None and len(calls(small.graph_module)) == 1
    assert caplog.text.count("Cannot write a repro") == 1


def test_wrong_arguments(graph):
    graph_module, inputs = graph
    for arguments, keywords, words in [
        ((deep, inputs, having("tanh")), {}, "GraphModule"),
        ((graph_module, inputs[:1], having("tanh")), {}, "2 placeholders"),
        ((graph_module, inputs), {}, "either fails or backend"),
        ((graph_module, inputs, having("gelu")), {}, "nothing to shrink"),
        ((graph_module, inputs, having("tanh")), {"seconds": -1}, "seconds"),
        ((os.__file__,), {}, "not a repro"),
    ]:
        with pytest.raises(exc.IncorrectUsage, match=words):
            minify(*arguments, **keywords)
