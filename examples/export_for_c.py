"""Exports a model of the Hugging Face Hub, or in a folder, for the programs in examples/c."""

import argparse

import torch
import transformers
from torch import nn
from torch.export import Dim

import stator


class Classifier(nn.Module):
    """Takes an image of any size as bytes, so that C has no preparing to do."""

    def __init__(self, model, side=224):
        super().__init__()
        self.model, self.side = model, side
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]))
        self.register_buffer("spread", torch.tensor([0.229, 0.224, 0.225]))

    def forward(self, image):
        pixels = ((image / 255 - self.mean) / self.spread).permute(2, 0, 1)[None]
        pixels = nn.functional.interpolate(pixels, (self.side, self.side), mode="bilinear")
        return {"logits": self.model(pixels).logits[0]}


class Decoder(nn.Module):
    """Takes and gives the cache as tensors: the keys and the values of each layer."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, cache):
        result = self.model(
            tokens, past_key_values=transformers.DynamicCache(cache), logits_to_keep=1
        )
        layers = result.past_key_values.layers
        return {
            "logits": result.logits[0, -1],
            "cache": [(each.keys, each.values) for each in layers],
        }


def export_classifier(model):
    image = torch.randint(256, (32, 48, 3), dtype=torch.uint8)
    sizes = {0: Dim("height", min=2), 1: Dim("width", min=2)}
    return stator.export(Classifier(model).eval(), (image,), dynamic_shapes=(sizes,))


def export_decoder(model):
    tokens = torch.ones(1, 3, dtype=torch.int64)
    with torch.no_grad():
        cache = [(each.keys, each.values) for each in model(tokens).past_key_values.layers]
    sizes = {"tokens": {1: Dim("length")}, "cache": [({2: Dim("past")},) * 2] * len(cache)}
    return stator.export(Decoder(model).eval(), (tokens, cache), dynamic_shapes=sizes)


KINDS = {
    "classifier": ("AutoModelForImageClassification", export_classifier),
    "decoder": ("AutoModelForCausalLM", export_decoder),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("name")
    parser.add_argument("path")
    arguments = parser.parse_args()
    loader, export = KINDS[arguments.kind]
    model = getattr(transformers, loader).from_pretrained(arguments.name, dtype=torch.float32)
    export(model).save(arguments.path)
