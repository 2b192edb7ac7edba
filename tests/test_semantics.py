"""Compiled Python does what eager Python does."""

import copy
import random

import numpy as np
import pytest
import torch

import corner_programs
import effect_programs
import guard_programs
import language_programs
import python_programs
import stator
from oracle import assert_same

CASES = {
    name.removeprefix("case_"): case
    for module in (guard_programs, effect_programs, language_programs, corner_programs)
    for name, case in vars(module).items()
    if name.startswith("case_")
}


def snapshot(value):
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if isinstance(value, dict):
        return {key: snapshot(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [snapshot(item) for item in value]
    return copy.deepcopy(value)


def observe(case, compile):
    torch.manual_seed(1)
    random.seed(1)
    np.random.seed(1)
    return [snapshot(value) for value in case(compile)]


@pytest.mark.parametrize("name", CASES)
def test_case_matches_eager(name):
    assert_same(observe(CASES[name], stator.compile), observe(CASES[name], lambda f: f))
    assert stator.counters["calls"]["compiled"] or stator.counters["unimplemented"]


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("first", range(0, 400, 100))
def test_random_programs_match_eager(first):
    for seed in range(first, first + 100):
        assert python_programs.find_difference(seed) is None
    calls = stator.counters["calls"]
    assert calls["compiled"] > 100 * python_programs.CALLS / 3
