"""Trains a small character-level GPT twice, eagerly and with its whole step compiled.

The text is a file of your choice, or else the language reference that comes with Python.
"""

import argparse
import pathlib
import time
from pydoc_data import topics

import torch
import torch.nn.functional as F
from torch import nn

import stator

BATCH, CONTEXT, WIDTH, HEADS, LAYERS = 16, 64, 128, 4, 3


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        hidden = nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        self.think = nn.Sequential(nn.LayerNorm(WIDTH), *hidden, nn.Dropout(0.1))

    def forward(self, x):
        q, k, v = self.project(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.think(x)


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters = nn.Embedding(256, WIDTH)
        self.places = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        blocks = (Block() for _ in range(LAYERS))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))

    def forward(self, text):
        return self.body(self.letters(text) + self.places)


def train(text, steps, compile):
    """Returns the loss of each step, and the seconds that all took."""
    torch.manual_seed(0)
    model = GPT()
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    @compile
    def step(rows):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    losses, start = [], time.perf_counter()
    for _ in range(steps):
        starts = torch.randint(len(text) - CONTEXT, (BATCH, 1))
        losses.append(step(text[starts + torch.arange(CONTEXT + 1)]).item())
        schedule.step()
    return losses, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=pathlib.Path)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    data = options.file.read_bytes() if options.file else "".join(topics.topics.values()).encode()
    if len(data) <= CONTEXT or options.steps < 1:
        parser.error(f"it needs more than {CONTEXT} bytes of text, and at least one step")
    text = torch.frombuffer(bytearray(data), dtype=torch.uint8).long()

    eager, eager_seconds = train(text, options.steps, lambda step: step)
    compiled, seconds = train(text, options.steps, stator.compile)
    print(f"{'step':>8}{'eager':>10}{'Stator':>10}")
    for at in sorted({*range(0, options.steps, max(options.steps // 10, 1)), options.steps - 1}):
        print(f"{at + 1:8}{eager[at]:10.4f}{compiled[at]:10.4f}")
    print(f"{'seconds':>8}{eager_seconds:10.1f}{seconds:10.1f}")
    gap = max(abs(a - b) for a, b in zip(eager, compiled, strict=True))
    print(f"The losses differ by at most {gap:.1e}; calls: {dict(stator.counters['calls'])}")


if __name__ == "__main__":
    main()
