"""Shows how the time and memory of compiling grow, from 2,000 operators to 20,000.

The tensors are tiny, so that the compiler is all that counts. Each program is compiled in a fresh
process; the time is that of its first two calls, and the memory is their resident peak above what
the process held before. Linear growth is a ratio of ten.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import torch
import torch.nn.functional as F

import memory
import observe
import stator

SIZES = (2_000, 20_000)
TRIES = 3


def chain(x, weights):
    for weight in weights:
        x = ((x * weight).sin() + x).tanh()
    return x


def layers(x, weights):
    for weight in weights:
        x = F.layer_norm(x + F.gelu(F.linear(x, weight)), (8,))
    return x


def all_alive(x, weights):
    return torch.stack([(x + weight).exp().sum(0).neg() for weight in weights])


def all_returned(x, weights):
    return [(x * weight + 1).softmax(0).relu() for weight in weights]


def writes(x, weights):
    x = x.clone()
    for step, weight in enumerate(weights):
        x[step % 8].add_(weight[0].cos())
    return x


def training(x, weights):
    layers(x.detach().requires_grad_(), weights).sum().backward()


# Each has four operators for a weight.
PROGRAMS = {
    each.__name__: each for each in (chain, layers, all_alive, all_returned, writes, training)
}


def measure(name, operators):
    """Returns seconds and megabytes."""
    x, weights = torch.randn(8, 8), [torch.randn(8, 8) for _ in range(operators // 4)]
    small = stator.compile(PROGRAMS[name])
    small(x, weights[:2]), small(x, weights[:2])  # brings in the code of both libraries
    stator.reset()
    compiled = stator.compile(PROGRAMS[name])
    memory.reset_peak()
    before, start = memory.megabytes("VmRSS"), time.thread_time()
    compiled(x, weights), compiled(x, weights)
    if not stator.counters["calls"]["compiled"]:
        raise AssertionError(f"{name} did not run compiled")
    return time.thread_time() - start, memory.megabytes("VmHWM") - before


def least(name, operators):
    tries = []
    for _ in range(TRIES):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            tries.append(process.submit(measure, name, operators).result())
    return [min(figures) for figures in zip(*tries, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(PROGRAMS)}")
    names = parser.parse_args().names
    if unknown := set(names) - set(PROGRAMS):
        parser.error(f"no program {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    print(f"{observe.machine()}\n{'':14}{'ms':>18}{'ratio':>7}{'MB':>18}{'ratio':>7}")
    for name in names or PROGRAMS:
        (short, little), (long, much) = (least(name, size) for size in SIZES)
        times = f"{short * 1e3:9.1f}{long * 1e3:9.1f}{long / short:7.1f}"
        print(f"{name:14}{times}{little:9.1f}{much:9.1f}{much / little:7.1f}", flush=True)


if __name__ == "__main__":
    main()
