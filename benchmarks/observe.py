"""Ways to see what a call really did, without asking the compiler. The tests use them too."""

import os
import platform
import statistics
import sys
import time

import torch

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # else each profile prints two lines

# Operators that only allocate or describe memory, which compiled code may still call.
BOOKKEEPING = {
    f"aten::{name}"
    for names in (
        "empty empty_like empty_strided set_ resize_ lift_fresh resolve_conj resolve_neg",
        "as_strided view _unsafe_view alias detach _reshape_alias reshape select slice",
        "t transpose permute expand squeeze unsqueeze",
    )
    for name in names.split()
}


def aten_arithmetic(call):
    """Runs `call()`; returns its result and the names of the computing operators PyTorch ran."""
    with torch.autograd.profiler.profile() as profile:
        result = call()
    names = (event.name for event in profile.function_events)
    return result, [name for name in names if name.startswith("aten::") and name not in BOOKKEEPING]


def python_frames(function, *args, **kwargs):
    """Calls the function; returns the name of each Python frame that was entered."""
    names = []

    def note(frame, event, _):
        if event == "call":
            names.append(frame.f_code.co_qualname)

    sys.setprofile(note)
    try:
        function(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return names


def relative_error(got, want):
    return float((got.double() - want.double()).norm() / want.double().norm())


def median_call(function, args, seconds):
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def machine():
    """What a figure was measured on."""
    processor = platform.machine()
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo") as rows:
            names = (row.split(":")[1].strip() for row in rows if row.startswith("model name"))
            processor = next(names, processor)
    return f"{processor}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}"
