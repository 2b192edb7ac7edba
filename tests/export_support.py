"""What the tests of export share."""

import os
import pathlib
import shutil
import subprocess
import sys

import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

import stator
from observe import aten_arithmetic

ROOT = pathlib.Path(__file__).parents[1]
NUMBERS_IN_AND_OUT = {"aten::item", "aten::_local_scalar_dense", "aten::to", "aten::detach_"}


def built(name):
    """A program of the C build, or the installed command."""
    installed = shutil.which(name, path=os.path.dirname(sys.executable))
    found = installed or max(ROOT.glob(f"build/*/{name}"), key=os.path.getmtime, default=None)
    assert found, f"{name} is not built: use make test"
    return found


def command(*words, program="stator"):
    words = [built(program), *map(str, words)]
    return subprocess.run(words, env={}, capture_output=True, text=True, timeout=120)


def copies(tree):
    return tree_map_only(torch.Tensor, torch.clone, tree)


def assert_runs_like(program, eager, *args, **kwargs):
    """The program gives eager's results and writes, and PyTorch does none of the arithmetic."""
    ours, theirs = copies((args, kwargs)), copies((args, kwargs))
    got, operators = aten_arithmetic(lambda: program.module()(*ours[0], **ours[1]))
    assert set(operators) <= NUMBERS_IN_AND_OUT, f"PyTorch ran {sorted(set(operators))}"
    with torch.no_grad():
        want = eager(*theirs[0], **theirs[1])
    got, want = (
        [each for each in tree_leaves(tree) if not isinstance(each, str)]
        for tree in ((got, ours), (want, theirs))
    )
    assert_close(got, want, rtol=1e-4, atol=1e-4)


def every_form(program, folder):
    """The program as it is, after a file, and after its decompositions."""
    program.save(folder / "form.stator")
    loaded = stator.load(folder / "form.stator")
    return program, loaded, program.run_decompositions(), loaded.run_decompositions()


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(11, 6), nn.Linear(6, 11, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids, scale):
        return {"logits": self.head(self.embed(ids).tanh() * scale)}


def export_tied():
    model, length = Tied(), torch.export.Dim("length", max=9)
    example = torch.randint(11, (2, 3)), torch.randn(3, 1)
    return model, stator.export(model, example, dynamic_shapes=({1: length}, {0: length}))
