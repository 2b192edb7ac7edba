"""Dropout's masks are eager's to the bit, and leave the generator where eager does."""

import pytest
import torch
from torch.nn import functional as F

import stator
from observe import aten_arithmetic


def draws_are_plain():
    """Some builds of PyTorch draw through MKL instead, and then keep the work."""
    first, second = (torch.Generator().manual_seed(0) for _ in range(2))
    uniform = torch.rand(2048, dtype=torch.float64, generator=first)
    return torch.equal(torch.empty(2048).bernoulli_(0.5, generator=second).bool(), uniform < 0.5)


@pytest.mark.parametrize("count", [1024, 1025, 312 * 7, 40_001])
@pytest.mark.parametrize("probability", [0.1, 0.5, 1e-9, 1 - 1e-9])
def test_dropout_follows_the_seeded_stream(count, probability):
    def function(x):
        return F.dropout(x, probability), torch.randn(3), F.dropout(x.view(1, -1), 0.3)

    fast, x = stator.compile(function, fullgraph=True), torch.rand(count) + 1
    for words_used in 0, 0, 1, 623, 624, 625:
        runs = []
        for run in function, fast:
            torch.manual_seed(words_used)
            torch.rand(words_used)
            results, operators = aten_arithmetic(lambda: run(x))
            runs.append((results, torch.get_rng_state()))
        torch.testing.assert_close(*runs)
    assert ("aten::bernoulli_" not in operators) == draws_are_plain()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_other_layouts_and_dtypes_follow_it_too(dtype):
    def function(x):
        return F.dropout(x.t(), 0.4), F.dropout(x[::2], 0.4)

    fast, x = stator.compile(function, fullgraph=True), torch.rand(80, 50, dtype=dtype) + 1
    for seed in range(3):
        runs = []
        for run in function, fast:
            torch.manual_seed(seed)
            runs.append((run(x), torch.get_rng_state()))
        torch.testing.assert_close(*runs)
