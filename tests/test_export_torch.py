"""Programs that come from PyTorch or from `transformers`."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch._export.db.examples import all_examples
from torch._higher_order_ops import utils as higher_order
from torch._higher_order_ops import while_loop
from torch.export import Dim
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import export_for_c
import stator
from export_support import assert_runs_like, command
from support import run_python


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted(all_examples()))
def test_export_db(name, tmp_path, monkeypatch):
    case = all_examples()[name]
    args, kwargs = copy.deepcopy((case.example_args, case.example_kwargs))
    stator.export(case.model, args, kwargs, case.dynamic_shapes).save(tmp_path / "case.stator")
    got = stator.load(tmp_path / "case.stator").module()(*copy.deepcopy(args), **kwargs)
    # Eager's control flow would compile its bodies first.
    monkeypatch.setattr(higher_order, "_hop_compile_and_call", lambda call, args: call(*args))
    with torch.no_grad():
        assert_close(tree_leaves(got), tree_leaves(case.model(*args, **kwargs)))


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, *, count):
        self.calls.add_(1)
        with torch.no_grad():
            y = self.linear(x) + torch.tensor([1.0, 2.0, 3.0])
        y = torch.cond(y.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (y,))
        (y,) = while_loop(lambda t: t.abs().sum() < 100, lambda t: (t * 3,), (y,))
        n = count.item()
        torch._check(n >= 1)
        torch._check(n <= 4)
        return {"y": y + self.calls, "ones": torch.ones(n) / x.shape[0]}


@pytest.mark.parametrize("form", ["object", "file", "decomposed", "no_example"])
def test_pytorchs_program(form, tmp_path):
    model, shapes = Everything(), {"x": {0: Dim("n", max=9)}, "count": None}
    exported = torch.export.export(
        model, (torch.randn(2, 3),), {"count": torch.tensor(2)}, dynamic_shapes=shapes
    )
    if form == "decomposed":
        exported = exported.run_decompositions()
    if form == "no_example":
        exported.example_inputs = None
    torch.export.save(exported, tmp_path / "model.pt2")
    program = (
        stator.from_exported(exported) if form == "object" else stator.load(tmp_path / "model.pt2")
    )
    assert "convert it in Python" in command("show", tmp_path / "model.pt2").stderr
    for rows, sign in (1, 1), (7, -1), (3, 1):
        assert_runs_like(program, model, torch.rand(rows, 3) * sign * 20, count=torch.tensor(3))
    with pytest.raises(RuntimeError, match="<= 4"):
        program.module()(torch.randn(2, 3), count=torch.tensor(5))
    with pytest.raises(ValueError, match="at most 9"):
        program.module()(torch.randn(10, 3), count=torch.tensor(1))


def test_transformers_model_in_a_fresh_process(tmp_path):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    model, ids = transformers.BertModel(config).eval(), torch.randint(50, (3, 7))
    shapes = ({0: Dim.AUTO, 1: Dim.AUTO},)
    exported = torch.export.export(model, (ids[:2, :4].clone(),), dynamic_shapes=shapes)
    torch.export.save(exported, tmp_path / "bert.pt2")
    torch.save((ids, model(ids).pooler_output), tmp_path / "case.pt")
    stator.from_exported(exported).save(tmp_path / "bert.stator")
    script = """
        import sys, stator, torch
        ids, want = torch.load("case.pt")
        for path, class_name in ("bert.stator", "Fields"), ("bert.pt2", "BaseModelOutput"):
            assert "transformers" not in sys.modules
            result = stator.load(path).module()(ids)
            assert type(result).__name__.startswith(class_name)
            torch.testing.assert_close(result.pooler_output, want)
    """
    done = run_python(tmp_path, script)
    assert done.returncode == 0, done.stderr


DECODERS = {
    "gpt2": lambda: transformers.GPT2Config(vocab_size=64, n_embd=16, n_layer=2, n_head=2),
    "llama": lambda: transformers.LlamaConfig(
        vocab_size=64, hidden_size=16, intermediate_size=24, num_hidden_layers=2,
        num_attention_heads=4, num_key_value_heads=2,
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", DECODERS)
def test_greedy_decoding_in_c(name, tmp_path):
    config = DECODERS[name]()
    config.initializer_range = 0.5
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    export_for_c.export_decoder(model).save(tmp_path / "decoder.stator")
    tokens = [5, 9, 33, 7]
    done = command(tmp_path / "decoder.stator", 12, *tokens, program="example_decode")
    for _ in range(12):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    assert done.stdout.split() == [str(token) for token in tokens[4:]], done.stderr
    assert len(set(tokens[4:])) > 2


def test_classifier_in_c(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=7)
    model = transformers.ResNetForImageClassification(config).eval()
    export_for_c.export_classifier(model).save(tmp_path / "classifier.stator")
    image = torch.randint(256, (21, 30, 3), dtype=torch.uint8)
    (tmp_path / "image.ppm").write_bytes(b"P6\n# edited\n30 21\n255\n" + image.numpy().tobytes())
    done = command(
        tmp_path / "classifier.stator", tmp_path / "image.ppm", program="example_classify"
    )
    chance, best = export_for_c.Classifier(model)(image)["logits"].softmax(0).max(0)
    words = done.stdout.split()
    assert words[:2] == ["class", f"{best}:"], done.stderr
    assert float(words[2]) == pytest.approx(chance.item(), abs=1e-3)
