"""A short run of the fuzzer, and proof that it finds a fault."""

import pytest

import stator
from fuzz.__main__ import passes
from fuzz.judge import Mismatch, Trial
from fuzz.steps import random_program

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_random_programs_match_eager(first):
    assert all([passes(seed) for seed in range(first, first + 250)])
    calls = stator.counters["calls"]
    assert calls["compiled"] > 450


def test_planted_fault_is_found_and_minified():
    def shows_tanh(program):
        last = program.lines[-1] if len(program.lines) > 5 else None
        return last and last.expression.endswith(".tanh()") and last.name in program.results

    trial = Trial(next(filter(shows_tanh, map(random_program, range(5000)))))
    trial.check("tuned")
    with stator.config.patch(fault="tanh:wrong"):
        with pytest.raises(Mismatch):
            trial.check("tuned")
        smallest = trial.minify("tuned").graph_module.graph
    operators = [str(node.target) for node in smallest.nodes if node.op == "call_function"]
    assert operators == ["aten.tanh.default"]
