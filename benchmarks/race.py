"""Times compilers side by side on the workloads, after checking each against eager.

Each contestant has a process of its own, with empty caches. The processes take turns for several
rounds, so that drift in the machine's speed hits all alike. `start` runs from wrapping the model to
the end of its second call; `steady` is the median call once it is warm.
"""

import argparse
import json
import logging
import multiprocessing
import os
import statistics
import sys
import tempfile
import time

import torch

import observe
import report
import workloads

CONTESTANTS = tuple(report.TITLES)
ROUNDS = 5
ROUND_SECONDS = 0.4
SETTLING_SECONDS = 0.3  # lets another process's threads stop spinning


class AsModule(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def run_in_onnxruntime(function, args, scratch):
    import onnxruntime

    path = os.path.join(scratch, "model.onnx")
    torch.onnx.export(AsModule(function).eval(), args, path, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    feed = {each.name: arg.numpy() for each, arg in zip(session.get_inputs(), args, strict=True)}
    return lambda *_: session.run(None, feed)[0]


def compiler_for(who, args, scratch):
    """Returns what wraps a model, and what waits until the result is as fast as it will be."""
    if who == "onnxruntime":
        return lambda model: run_in_onnxruntime(model, args, scratch), lambda: None
    if not who.startswith("stator"):
        return torch.compile if who.startswith("inductor") else lambda model: model, lambda: None
    import stator

    options = {"freezing": who == "stator-frozen"}
    return lambda model: stator.compile(model, options=options), stator.wait


def warm_up(who, name, scratch):
    """Returns the compiled workload, its arguments and its start-up time."""
    function, args = workloads.build(name)
    want, (compile, wait) = function(*args), compiler_for(who, args, scratch)
    start = time.perf_counter()
    run = compile(function)
    run(*args), run(*args)
    start = time.perf_counter() - start
    wait()
    observe.median_call(run, args, ROUND_SECONDS)
    if not (error := observe.relative_error(torch.as_tensor(run(*args)), want)) < 1e-3:
        raise AssertionError(f"differs from eager by {error:.2g}")
    return run, args, start


def contestant(who, name, pipe):
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["STATOR_CACHE_DIR"] = scratch
        os.environ["TORCHINDUCTOR_FREEZING"] = str(int(who == "inductor-frozen"))
        if who == "stator-blocks":
            os.environ["CC"] = os.path.join(scratch, "absent")
            logging.disable(logging.WARNING)
        try:
            run, args, start = warm_up(who, name, scratch)
        except Exception as error:
            pipe.send({"failed": f"{type(error).__name__}: {error}".splitlines()[0][:100]})
            return
        pipe.send({"start": start})
        while pipe.recv():
            pipe.send(observe.median_call(run, args, ROUND_SECONDS))


def race(name, contestants):
    """Returns {contestant: {"start": seconds, "steady": seconds} or {"failed": why}}."""
    context, results, running = multiprocessing.get_context("spawn"), {}, {}
    for who in contestants:
        ours, theirs = context.Pipe()
        process = context.Process(target=contestant, args=(who, name, theirs))
        process.start()
        theirs.close()
        try:
            results[who] = ours.recv()
        except EOFError:
            results[who] = {"failed": "its process died"}
        if "start" in results[who]:
            running[who] = process, ours, []
    for _ in range(ROUNDS):
        for _, pipe, times in running.values():
            time.sleep(SETTLING_SECONDS)
            pipe.send(True)
            times.append(pipe.recv())
    for who, (process, pipe, times) in running.items():
        pipe.send(False)
        process.join()
        results[who]["steady"] = statistics.median(times)
    return results


def speed_up(results, who):
    if "steady" in results[who] and "steady" in results.get("eager", ()):
        return results["eager"]["steady"] / results[who]["steady"]
    return None


def print_rows(name, results):
    for who, result in results.items():
        figures = result.get("failed") or f"{result['start']:9.3f}{result['steady'] * 1e3:13.4f}"
        gain = speed_up(results, who)
        print(f"{name:16}{who:17}{figures}{f'{gain:9.2f}x' if gain else ''}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads or groups (default: all)")
    parser.add_argument("--who", default=",".join(CONTESTANTS), help="default: %(default)s")
    parser.add_argument("--write", action="store_true", help="rewrite docs/performance.md")
    parser.add_argument("--json", help="also write the results to this file")
    options = parser.parse_args()
    names, contestants = workloads.select(parser, options.names), options.who.split(",")
    if set(contestants) - set(CONTESTANTS):
        parser.error(f"the contestants are {', '.join(CONTESTANTS)}")
    # Everyone keeps freed memory, as PyTorch's tuning guide advises; else page faults decide.
    os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(2**32))

    print(f"{observe.machine()}\n{'':33}{'start, s':>9}{'steady, ms':>13}{'speed-up':>10}")
    table = {}
    for name in names:
        table[name] = race(name, contestants)
        print_rows(name, table[name])
        if options.json:
            with open(options.json, "w") as file:
                json.dump(table, file, indent=1)
    print(f"\n{report.summary(table)}")
    if options.write:
        report.write(table)
    ours = [who for who in contestants if who.startswith("stator")]
    return any("failed" in results[who] for results in table.values() for who in ours)


if __name__ == "__main__":
    sys.exit(main())
