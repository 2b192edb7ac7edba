"""Pretrained models, loaded by name, give eager's answers from compiled code."""

import pytest
import torch
import torch.nn.functional as F
import transformers

import demo
import stator
from support import assert_near, natively

pytestmark = pytest.mark.pretrained


def load(loader, name):
    try:
        return loader.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {str(error).splitlines()[0]}")


def warmed(model, **inputs):
    fast = stator.compile(model)
    fast(**inputs), fast(**inputs)
    return fast


@torch.no_grad()
def test_minilm_gives_eagers_embeddings():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = load(transformers.AutoTokenizer, name), load(transformers.AutoModel, name)

    def encode(*sentences):
        return tokenizer(list(sentences), padding="max_length", max_length=16, return_tensors="pt")

    fast = warmed(model, **encode("It rains.", "The train is late again.", "Bread and butter"))
    batch = encode("A cat sleeps on the sofa.", "The kitten naps on a couch.", "Taxes are due.")

    def embed(output):
        return F.normalize((output[0] * batch["attention_mask"][..., None]).sum(1))

    got = embed(natively(fast, **batch))
    assert_near(got, embed(model(**batch)))
    assert got[0] @ got[1] > got[0] @ got[2] + 0.3


@torch.no_grad()
def test_distilgpt2_gives_eagers_next_tokens():
    name = "distilbert/distilgpt2"
    tokenizer = load(transformers.AutoTokenizer, name)
    model = load(transformers.AutoModelForCausalLM, name)
    first, second = (
        tokenizer(text, return_tensors="pt")
        for text in ("The old man walked to the", "She opened the door and saw")
    )
    fast = warmed(model, **first)
    got, want = natively(fast, **second).logits, model(**second).logits
    assert_near(got, want)
    assert torch.equal(got.argmax(-1), want.argmax(-1))
    settings = {"max_new_tokens": 8, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
    for prompt in (first, second):
        assert torch.equal(
            fast.generate(**prompt, **settings), model.generate(**prompt, **settings)
        )


@torch.no_grad()
def test_resnet_gives_eagers_classes():
    model = load(transformers.AutoModelForImageClassification, "microsoft/resnet-50")
    fast, image = warmed(model, pixel_values=demo.picture(224, 3)), demo.picture(224, 12)
    got, want = natively(fast, pixel_values=image).logits, model(pixel_values=image).logits
    assert_near(got, want)
    assert torch.equal(got.topk(5).indices, want.topk(5).indices)
