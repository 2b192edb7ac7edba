"""Compiles small configurations of many `transformers` architectures, and tabulates the outcome."""

import argparse
import multiprocessing
import pathlib
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

import torch
import transformers

import architectures
import observe
import stator

TOLERANCE = 1e-3
CALLS = 4

INTRODUCTION = """\
# Models

`make sweep` writes this page. It compiles a small configuration of each `transformers` architecture
below, with random weights, and calls it {calls} times under `torch.no_grad()`, each time on new
inputs. Every tensor of every result must be within {tolerance:g} of eager's, by relative norm.

With transformers {transformers} and PyTorch {torch}: {summary}.

*Breaks* counts the different graph breaks. *Left to PyTorch* names the operators that its profiler
saw in the last call. *Traces* above one mean that a later call took another path, or met other
sizes, than the first, or that a custom function was compiled apart; the counts are the largest's.

| Architecture | Family | As eager | Operators | Kernels | Traces | Breaks | Left to PyTorch |
|---|---|---|--:|--:|--:|--:|---|
"""


class Outcome(NamedTuple):
    failure: str = ""
    operators: int = 0
    kernels: int = 0
    recordings: int = 0
    #: The reasons for graph breaks and for running eagerly.
    breaks: tuple = ()
    left_to_pytorch: tuple = ()
    #: Whether the last call needed no recording.
    is_warm: bool = False


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, transformers.Cache | transformers.CacheLayerMixin):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def require_same(got, want):
    if type(got) is not type(want):
        raise AssertionError(f"gives a {type(got).__name__} for a {type(want).__name__}")
    for ours, theirs in zip(tensors_in(got), tensors_in(want), strict=True):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            raise AssertionError(
                f"gives {ours.dtype} {ours.shape} for {theirs.dtype} {theirs.shape}"
            )
        if not torch.equal(ours, theirs) and not observe.relative_error(ours, theirs) < TOLERANCE:
            raise AssertionError(f"differs by {observe.relative_error(ours, theirs):.2g}")


@torch.no_grad()
def try_out(model_type):
    """Raises unless the compiled model matches eager."""
    model, draw = architectures.build(model_type)
    stator.reset()
    fast = stator.compile(model)
    for _ in range(CALLS - 1):
        inputs = draw()
        require_same(fast(**inputs), model(**inputs))
    inputs, compiled_calls = draw(), stator.counters["calls"]["compiled"]
    got, operators = observe.aten_arithmetic(lambda: fast(**inputs))
    require_same(got, model(**inputs))
    records = stator.metrics()
    largest = max(records, key=lambda record: record["graph_op_count"])
    return Outcome(
        operators=largest["graph_op_count"],
        kernels=largest["kernel_count"],
        recordings=len(records),
        breaks=(*stator.counters["graph_break"], *stator.counters["unimplemented"]),
        left_to_pytorch=tuple(sorted({name.removeprefix("aten::") for name in operators})),
        is_warm=stator.counters["calls"]["compiled"] > compiled_calls,
    )


def outcome_of(model_type):
    try:
        return try_out(model_type)
    except Exception as error:
        return Outcome(failure=" ".join(f"{type(error).__name__}: {error}".split())[:300])


def isolated_outcome_of(model_type):
    """A crash fails one row, and not the sweep."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        try:
            return child.submit(outcome_of, model_type).result()
        except BrokenProcessPool:
            return Outcome(failure="crashed")


def table_row(model_type, outcome):
    left = ", ".join(f"`{name}`" for name in outcome.left_to_pytorch) or "none"
    if not outcome.is_warm:
        left = "all: the last call was not served by compiled code alone"
    figures = [outcome.operators, outcome.kernels, outcome.recordings, len(outcome.breaks), left]
    cells = [f"no: {outcome.failure}", *[""] * 5] if outcome.failure else ["yes", *figures]
    family = architectures.ARCHITECTURES[model_type].family
    return f"| `{model_type}` | {family} | {' | '.join(map(str, cells))} |"


def summary(outcomes):
    matching = [each for each in outcomes if not each.failure]
    whole = [each for each in matching if not each.breaks]
    native = [each for each in whole if each.is_warm and not each.left_to_pytorch]
    return (
        f"{len(matching)} of {len(outcomes)} match eager, {len(whole)} have no graph break, "
        f"and {len(native)} leave no arithmetic to PyTorch"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="model types (default: all)")
    parser.add_argument("--write", type=pathlib.Path, help="write the page to this file")
    options = parser.parse_args()
    if set(options.names) - set(architectures.ARCHITECTURES):
        parser.error(f"the architectures are {', '.join(architectures.ARCHITECTURES)}")
    transformers.logging.set_verbosity_error()
    transformers.PreTrainedModel  # noqa: B018  (imports the common code once, not in each child)

    outcomes = {}
    for name in options.names or architectures.ARCHITECTURES:
        outcomes[name] = isolated_outcome_of(name)
        print(table_row(name, outcomes[name]), *outcomes[name].breaks, sep="\n    ", flush=True)
    print(verdict := summary(outcomes.values()))
    if options.write:
        versions = {"transformers": transformers.__version__, "torch": torch.__version__}
        page = INTRODUCTION.format(calls=CALLS, tolerance=TOLERANCE, summary=verdict, **versions)
        options.write.write_text(page + "".join(f"{table_row(*row)}\n" for row in outcomes.items()))
    return any(outcome.failure for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
