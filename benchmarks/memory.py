"""Compares the peak resident memory of eager and compiled inference, each in a fresh process.

The peak is reset once the model is built. It then covers the weights, the recording, the compiler
and all that compiled code keeps between calls, its arena included. It needs Linux's /proc.
"""

import argparse
import ctypes
import gc
import multiprocessing
import pathlib
import re
from concurrent.futures import ProcessPoolExecutor

import torch

import observe
import workloads

CALLS = 5


def megabytes(field):
    status = pathlib.Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) / 1024


def reset_peak():
    pathlib.Path("/proc/self/clear_refs").write_text("5")


def measure(name, is_compiled):
    """Returns the resident megabytes before the first call, and at their peak."""
    function, args = workloads.build(name)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # else what building freed would hide later allocations
    reset_peak()
    before = megabytes("VmRSS")
    if is_compiled:
        import stator

        function = stator.compile(function)
    with torch.no_grad():
        for _ in range(CALLS):
            function(*args)
    if is_compiled and not stator.counters["calls"]["compiled"]:
        raise AssertionError(f"{name} did not run compiled")
    return before, megabytes("VmHWM")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["model"], help="workloads or groups")
    names = workloads.select(parser, parser.parse_args().names)
    print(f"{observe.machine()}\nPeak MB; in brackets, the part above the loaded model.")
    print(f"{'':16}{'eager':>16}{'Stator':>16}{'ratio':>8}")
    context = multiprocessing.get_context("spawn")
    for name in names:
        rows = []
        for is_compiled in (False, True):
            with ProcessPoolExecutor(1, context) as process:
                rows.append(process.submit(measure, name, is_compiled).result())
        cells = "".join(f"{f'{peak:.0f} ({peak - before:.0f})':>16}" for before, peak in rows)
        print(f"{name:16}{cells}{rows[1][1] / rows[0][1]:8.3f}", flush=True)


if __name__ == "__main__":
    main()
