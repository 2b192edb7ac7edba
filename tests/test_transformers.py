"""Unmodified `transformers` models, small and with random weights."""

import peft
import pytest
import tokenizers
import torch
import transformers

import architectures
import stator
import sweep
from observe import aten_arithmetic, python_frames
from support import assert_near, natively

# Those of the benchmarks, which must leave nothing to Python or to PyTorch.
BENCHMARKED = ["bert", "gpt2", "llama", "t5", "vit", "resnet", "mobilenet_v2", "convnext"]
GREEDY = {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False}


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("model_type", architectures.ARCHITECTURES)
def test_architecture_matches_eager(model_type):
    assert sweep.try_out(model_type).operators > 0


@pytest.mark.parametrize("model_type", BENCHMARKED)
def test_warm_call_leaves_python_and_aten_behind(model_type):
    model, draw = architectures.build(model_type)
    fast = stator.compile(model)
    fast(**draw()), fast(**draw())
    inputs = draw()
    sweep.require_same(natively(fast, **inputs), model(**inputs))
    assert len(python_frames(fast, **inputs)) <= 2
    assert not stator.counters["graph_break"]


def test_follows_the_mask_the_shape_and_the_model():
    model, draw = architectures.build("bert")
    fast = stator.compile(model)

    def check(**inputs):
        sweep.require_same(fast(**inputs), model(**inputs))
        fast(**inputs)
        sweep.require_same(natively(fast, **inputs), model(**inputs))

    padded = draw()
    check(**padded | {"attention_mask": torch.ones_like(padded["attention_mask"])})
    check(**padded)
    check(input_ids=architectures.tokens(7))
    check(**padded, output_hidden_states=True)
    model.encoder.layer[1].output.LayerNorm.eps = 0.5
    check(**padded)


BAD_INPUTS = {
    "token id": lambda ids: {"input_ids": ids + 10**6},
    "negative token id": lambda ids: {"input_ids": -ids},
    "dtype": lambda ids: {"input_ids": ids.float()},
    "rank": lambda ids: {"input_ids": ids[0, 0]},
    "length": lambda ids: {"input_ids": ids.repeat(1, 9), "attention_mask": None},
    "nothing": lambda ids: {"input_ids": None},
}


@pytest.mark.parametrize("fault", BAD_INPUTS)
def test_bad_input_raises_as_eager_and_the_next_call_works(fault):
    model, draw = architectures.build("bert")
    fast, good = stator.compile(model), draw()
    fast(**good), fast(**good)
    bad = good | BAD_INPUTS[fault](good["input_ids"])
    with pytest.raises((IndexError, RuntimeError, ValueError)) as eager:
        model(**bad)
    for _ in range(2):
        with pytest.raises(eager.type) as compiled:
            fast(**bad)
        assert compiled.type is eager.type and str(compiled.value) == str(eager.value)
    good = draw()
    sweep.require_same(natively(fast, **good), model(**good))


@pytest.mark.parametrize("model_type", ["gpt2", "llama"])
def test_generate_runs_compiled(model_type):
    model, _ = architectures.build(model_type)
    fast = stator.compile(model)
    settings = GREEDY | {"output_logits": True, "return_dict_in_generate": True}
    for _ in range(2):
        fast.generate(architectures.tokens(5), **settings)
    prompt = architectures.tokens(5)
    got, operators = aten_arithmetic(lambda: fast.generate(prompt, **settings))
    want = model.generate(prompt, **settings)
    assert torch.equal(got.sequences, want.sequences)
    assert_near(torch.stack(got.logits), torch.stack(want.logits))
    assert not {"aten::mm", "aten::addmm", "aten::linear", "aten::rsqrt"} & set(operators)


def test_save_pretrained_writes_what_the_original_would(tmp_path):
    model, _ = architectures.build("gpt2")
    stator.compile(model).save_pretrained(tmp_path / "compiled")
    model.save_pretrained(tmp_path / "eager")
    for name in ("config.json", "model.safetensors"):
        assert (tmp_path / "compiled" / name).read_bytes() == (
            tmp_path / "eager" / name
        ).read_bytes()


def test_pipeline_runs_compiled():
    words = ["<unk>", "<pad>", "<end>", "good", "bad", "film", "book"]
    vocabulary = {word: index for index, word in enumerate(words)}
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="<pad>")
    model = transformers.BertForSequenceClassification(architectures.build("bert")[0].config).eval()
    eager, fast = (
        transformers.pipeline("text-classification", each, tokenizer=tokenizer, device="cpu")
        for each in (model, stator.compile(model))
    )
    fast("good film"), fast("good book")
    [got], operators = aten_arithmetic(lambda: fast("bad book"))
    [want] = eager("bad book")
    assert got == want | {"score": pytest.approx(want["score"], abs=1e-5)}
    assert stator.counters["calls"]["compiled"] and "aten::linear" not in operators


def test_lora_adapters_switched_between_calls():
    base, draw = architectures.build("llama")
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(base, config, adapter_name="one")
    model.add_adapter("two", config)
    fast, inputs = stator.compile(model.eval()), draw()

    def logits():
        assert_near(fast(**inputs).logits, model(**inputs).logits)
        fast(**draw())
        got = natively(fast, **inputs).logits
        assert_near(got, model(**inputs).logits)
        return got

    one = logits()
    fast.set_adapter("two")
    two = logits()
    with fast.disable_adapter():
        neither = logits()
    fast.set_adapter("one")
    assert_near(logits(), one)
    fast.merge_adapter()
    assert_near(logits(), one)
    assert not any(torch.allclose(a, b, atol=1e-4) for a, b in [(one, two), (one, neither)])


@pytest.mark.parametrize("wrapper", ["lora", "encoder-decoder"])
def test_generate_compiles_the_submodules_that_it_calls(wrapper):
    model, _ = architectures.build("llama" if wrapper == "lora" else "t5")
    if wrapper == "lora":
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=4, init_lora_weights=False)
        model = peft.get_peft_model(model, config).eval()
    else:
        model.config.decoder_start_token_id = 0
        model = transformers.T5ForConditionalGeneration(model.config).eval()
    fast, modules = stator.compile(model), list(model.modules())
    settings = GREEDY | {"output_logits": True, "return_dict_in_generate": True}
    for _ in range(3):
        fast.generate(input_ids=architectures.tokens(5), **settings)
    prompt = architectures.tokens(5)
    got, operators = aten_arithmetic(lambda: fast.generate(input_ids=prompt, **settings))
    assert not {"aten::mm", "aten::addmm", "aten::linear"} & set(operators)
    calls = stator.counters["calls"]
    want = model.generate(input_ids=prompt, **settings)
    assert_near(torch.stack(got.logits), torch.stack(want.logits))
    assert stator.counters["calls"] == calls and list(fast.modules())[1:] == modules[1:]
