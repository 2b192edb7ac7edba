"""Compares random programs in eager, the plain evaluator and the tuned path.

cd tests && python -m fuzz [--first SEED] [--count N] [--paths PATH ...]
"""

import argparse
import collections
import gc
import sys
import warnings

import stator
from fuzz.judge import PATHS, Mismatch, Trial
from fuzz.steps import random_program


def paths_for(seed):
    """Every program takes the evaluator and the tuned path, and one in so many each other path."""
    periods = {"evaluator": 1, "tuned": 1, "resized": 17, "gradients": 19, "fx": 41, "native": 499}
    return [path for path, period in periods.items() if seed % period == 0]


def passes(seed, paths=None):
    program = random_program(seed)
    usual = Trial(program)
    for path in paths or paths_for(seed):
        trial = Trial(program, resizes=True) if path == "resized" else usual
        try:
            trial.check(path)
        except (Mismatch, stator.exc.StatorError) as error:
            print(f"FAIL seed {seed}, {path}\n{trial.program}\n{error}", flush=True)
            if smallest := trial.minify(path):
                print(f"Minified to {smallest.repro_path}:{smallest.graph_module.code}")
            return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--paths", nargs="+", choices=PATHS, help="only these, for every seed")
    parser.add_argument("--verbose", action="store_true", help="print each seed before it runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    gc.freeze()  # else each full collection walks all of PyTorch
    failures, calls = 0, collections.Counter()
    for seed in range(options.first, options.first + options.count):
        if options.verbose:
            print(seed, flush=True)
        failures += not passes(seed, options.paths)
        calls += stator.counters["calls"]
        stator.reset()
    print(f"{failures} of {options.count} programs differ; calls: {dict(calls)}")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
