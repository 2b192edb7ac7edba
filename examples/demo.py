"""Compiles a model, checks it against eager, and prints the time to the first result and the gain.

With no name it uses a built-in Transformer encoder, and needs no network.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

import stator

TOLERANCE = 1e-3
TIMING_ROUNDS = 5


class Task(NamedTuple):
    title: str
    model: nn.Module
    inputs: dict
    #: Of the same shapes. Compiled code is checked on these, which the recording never saw.
    other_inputs: dict
    #: Puts an output into words.
    describe: Callable[[torch.Tensor], str]


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        batch, length, _ = x.shape
        qkv = self.qkv(self.attention_norm(x)).view(batch, length, 3, self.heads, -1)
        mixed = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
        x = x + self.project(mixed.transpose(1, 2).reshape(x.shape))
        return x + self.mlp(self.mlp_norm(x))


class Encoder(nn.Module):
    def __init__(self, vocabulary, width=256, heads=8, depth=6):
        super().__init__()
        self.words, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(512, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))

    def forward(self, input_ids):
        x = self.words(input_ids) + self.positions(torch.arange(input_ids.shape[1]))
        return F.normalize(self.blocks(x).mean(1), dim=-1)


def describe_embedding(output):
    return "embedding " + " ".join(f"{value:+.4f}" for value in output.flatten()[:4]) + " ..."


def built_in_task():
    inputs, other = ({"input_ids": torch.randint(8000, (1, 32))} for _ in range(2))
    title = "a built-in Transformer encoder with random weights, on 32 tokens"
    return Task(title, Encoder(8000).eval(), inputs, other, describe_embedding)


def picture(size, stripes):
    """A striped test card, scaled as image models expect."""
    rows, columns = torch.meshgrid(*[torch.linspace(0, 1, size)] * 2, indexing="ij")
    waves = torch.sin(stripes * 6.28 * (columns + 0.2 * rows))
    return torch.stack([waves, waves * rows, rows - columns])[None]


def describe_class(config):
    return lambda logits: f"class {config.id2label[int(logits.flatten().argmax())]!r}"


def pretrained_task(name, text):
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(name)
    head = (config.architectures or [""])[0]
    is_causal = head.endswith(("ForCausalLM", "LMHeadModel"))
    is_classifier = head.endswith(("ForImageClassification", "ForSequenceClassification"))
    loader = getattr(transformers, head, None) if is_causal or is_classifier else None
    model = (loader or transformers.AutoModel).from_pretrained(name, dtype=torch.float32).eval()
    describe = describe_class(config) if is_classifier else describe_embedding

    if model.main_input_name == "pixel_values":
        inputs, other = ({"pixel_values": picture(224, stripes)} for stripes in (3, 12))
        return Task(f"{name}, on a 224 x 224 test card", model, inputs, other, describe)
    if model.main_input_name != "input_ids":
        sys.exit(f"The demo feeds text or images, and {name} takes {model.main_input_name}.")

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    other = dict(tokenizer(text, return_tensors="pt"))
    if config.is_encoder_decoder:
        other["decoder_input_ids"] = other["input_ids"].clone()
    if is_causal:

        def describe(logits):
            return f"next token {tokenizer.decode(logits[0, -1].argmax())!r}"

    inputs = other | {"input_ids": other["input_ids"].roll(1, -1)}
    return Task(f"{name}, on {text!r}", model, inputs, other, describe)


def main_output(result):
    return result if isinstance(result, torch.Tensor) else result[0]


def seconds_for(model, inputs):
    start = time.perf_counter()
    model(**inputs)
    return time.perf_counter() - start


def steady_seconds(models, inputs):
    """The median call of each. They take turns, so that a busy moment hits all alike."""
    samples = [[] for _ in models]
    for _ in range(TIMING_ROUNDS):
        for model, times in zip(models, samples, strict=True):
            end = time.perf_counter() + 0.2
            times.append(seconds_for(model, inputs))
            while time.perf_counter() < end:
                times.append(seconds_for(model, inputs))
    return [statistics.median(times) for times in samples]


@torch.no_grad()
def run(task):
    print(f"Model          {task.title}")
    want = main_output(task.model(**task.other_inputs))

    start = time.perf_counter()
    fast = stator.compile(task.model)
    fast(**task.inputs)
    print(f"First result   {time.perf_counter() - start:.3f} s, recording and compiling included")
    record = stator.metrics()[-1]
    print(
        f"Compiled       {record['graph_op_count']} operators to {record['kernel_count']} kernels"
    )

    fast(**task.inputs)
    stator.counters.clear()
    got = main_output(fast(**task.other_inputs))
    if not stator.counters["calls"]["compiled"]:
        sys.exit(f"This model did not stay compiled:\n{stator.explain(fast)(**task.inputs)}")
    error = float((got - want).norm() / want.norm())
    print(f"Eager says     {task.describe(want)}\nStator says    {task.describe(got)}")
    print(f"Difference     {error:.1e} (relative), on an input that the recording never saw")
    if not error < TOLERANCE:
        sys.exit("The compiled model differs from eager.")

    eager, compiled = steady_seconds([task.model, fast], task.other_inputs)
    print(f"Each call      eager {eager * 1e3:.2f} ms, Stator {compiled * 1e3:.2f} ms")
    print(f"Speed-up       {eager / compiled:.2f}x on {torch.get_num_threads()} threads")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--text", default="The quickest way to make a program fast is to")
    options = parser.parse_args()
    torch.manual_seed(0)
    try:
        task = pretrained_task(options.model, options.text) if options.model else built_in_task()
    except (OSError, ValueError, ImportError) as error:
        sys.exit(f"Cannot load {options.model}: {error}")
    run(task)


if __name__ == "__main__":
    main()
