"""The manual's examples run. Those that must fail are tested beside their errors."""

import pathlib
import re
import types

import pytest
import torch
from torch import nn

import stator
from stator import _backends, _fx

ROOT = pathlib.Path(__file__).parents[1]
TESTED_ELSEWHERE = {"errors.md", "troubleshooting.md", "development.md"}


def examples_in(page):
    text = re.sub(r"(?s)\n## What cannot be exported.*?\n## ", "", page.read_text())
    return re.findall(r"(?s)```python\n(.*?)```", text)


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [page for page in PAGES if page.name not in TESTED_ELSEWHERE and examples_in(page)]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(4, 4)

    def forward(self, x):
        return self.encoder(x).tanh()


class WithLoss(Model):
    def forward(self, x):
        return types.SimpleNamespace(loss=super().forward(x).square().mean())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_backends, "_registered", dict(_backends._registered))
    if "stator" not in torch.compiler.list_backends():  # the package is not installed
        torch._dynamo.register_backend(_fx.torch_compile_backend, "stator")
    model, x = WithLoss() if page.name == "training.md" else Model(), torch.randn(3, 4)
    names = {"torch": torch, "stator": stator, "model": model, "x": x, "batch": x, "rows": x}
    names["optimizer"] = torch.optim.SGD(model.parameters(), 0.1)
    with stator.config.patch(suppress_errors=False):
        for example in examples_in(page):
            exec(example, names)
        if "advance" in names:
            first = torch.tensor(0), torch.zeros_like(x), torch.zeros(4)
            loop = stator.compile(torch.while_loop, fullgraph=True)
            for _ in range(2):
                done = loop(lambda step, *_: step < 3, names["advance"], first)[1]
                torch.testing.assert_close(done, x.cumsum(0))
        if page.name == "training.md":
            losses = [names["step"](x) for _ in range(4)]
            assert losses == sorted(losses, reverse=True)
    assert not any(record["fail_type"] for record in stator.metrics())
