"""Times export against `torch.export`, and a first result from a file against ONNX Runtime.

An export is the faster of two in a process that has imported all it needs, which favours
`torch.export`: its first also imports TorchDynamo. A first result is the fastest of five new
processes, with the file in the page cache. ONNX Runtime is driven from Python, so its figures are
also given without the start of Python and its imports.
"""

import argparse
import json
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time

import numpy
import torch
from safetensors.torch import load_file

import observe
import stator
import workloads

EXPORTS, STARTS = 2, 5

# A child inherits its parent's peak memory, so a small process stands between.
LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
output = subprocess.check_output(sys.argv[1:])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
print(json.dumps([time.perf_counter() - start, peak, json.loads(output or "null")]))
"""

ONNX_RUNTIME = """
import json, resource, sys, time, numpy, onnxruntime
start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[1])
session = onnxruntime.InferenceSession(sys.argv[2], options)
feed = {each.name: numpy.load(path) for each, path in zip(session.get_inputs(), sys.argv[3:])}
session.run(None, feed)
after = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(json.dumps([time.perf_counter() - start, (after - before) / 1024]))
"""


def time_export(export, model, args):
    seconds = []
    for _ in range(EXPORTS):
        start = time.perf_counter()
        program = export(model, args)
        seconds.append(time.perf_counter() - start)
    return program, min(seconds)


def time_start(*words):
    """Seconds and peak megabytes of the whole process, and what it printed."""
    command = [sys.executable, "-S", "-c", LAUNCHER, *map(str, words)]
    return min(json.loads(subprocess.check_output(command)) for _ in range(STARTS))


def measure(name, folder):
    model, args = workloads.build(name)
    exported, theirs = time_export(torch.export.export, model, args)
    program, ours = time_export(stator.export, model, args)
    print(f"{name}\n  export: {ours:.3f} s; torch.export {theirs:.3f} s, {theirs / ours:.1f} times")

    program.save(folder / "model.stator")
    torch.onnx.export(exported, f=folder / "model.onnx", verbose=False)
    inputs = [folder / f"input{i}.npy" for i in range(len(args))]
    for path, tensor in zip(inputs, args, strict=True):
        numpy.save(path, tensor.numpy())
    threads, out = torch.get_num_threads(), folder / "out.safetensors"
    command = shutil.which("stator", path=os.path.dirname(sys.executable)) or "stator"
    run = time_start(command, "run", folder / "model.stator", *inputs, "-o", out, "-t", threads)
    if not observe.relative_error(load_file(out)["output0"], model(*args)) < 1e-3:
        raise AssertionError(f"{name} differs from eager")
    peer = time_start(sys.executable, "-c", ONNX_RUNTIME, threads, folder / "model.onnx", *inputs)
    for who, (seconds, megabytes, *_) in {
        "stator run": run,
        "ONNX Runtime": peer,
        "ONNX Runtime, less Python": peer[2],
    }.items():
        print(f"  first result, {who}: {seconds * 1e3:.0f} ms, {megabytes:.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["minilm", "bert_base"])
    print(observe.machine())
    for name in workloads.select(parser, parser.parse_args().names):
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            measure(name, pathlib.Path(folder))


if __name__ == "__main__":
    main()
