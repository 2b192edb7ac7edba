"""Compares random programs in eager, the plain evaluator and the tuned path.

cd tests && python -m fuzz [--first SEED] [--count N]
"""

import argparse
import collections
import sys
import warnings

import stator
from fuzz.judge import Mismatch, check
from fuzz.steps import random_program


def paths_for(seed):
    """Building native code takes a hundred times as long as the rest, and FX ten times."""
    return ["evaluator", "tuned"] + ["fx"] * (seed % 10 == 0) + ["native"] * (seed % 200 == 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--verbose", action="store_true", help="print each seed before it runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    failures, calls = 0, collections.Counter()
    for seed in range(options.first, options.first + options.count):
        if options.verbose:
            print(seed, flush=True)
        program = random_program(seed)
        for path in paths_for(seed):
            try:
                check(program, path, seed)
            except (Mismatch, stator.exc.StatorError) as error:
                print(f"FAIL seed {seed}, {path}\n{program}\n{error}\n", flush=True)
                failures += 1
                break
        calls += stator.counters["calls"]
        stator.reset()
    print(f"{failures} of {options.count} programs differ; calls: {dict(calls)}")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
