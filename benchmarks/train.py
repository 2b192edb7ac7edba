"""Times a training step, side by side: forward, `backward()` and the optimizer's update.

Each contestant wraps the whole step, in a process of its own with empty caches, and the processes
take turns. `start` runs from wrapping the step to the end of its third call, by when the
optimizer has its state. Peak resident memory, which needs Linux's /proc, is taken in other
processes, whose allocator gives back what is freed: else it would mostly measure fragmentation.
"""

import argparse
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import torch

import memory
import observe
import race
import report
import workloads

CONTESTANTS = ("eager", "inductor", "stator")
FIRST_CALLS = 3
ROUNDS = 9


def minilm():
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    model = BertForSequenceClassification(config)
    tokens, mask = workloads.padded(8, 64)
    batch = {"input_ids": tokens, "attention_mask": mask, "labels": torch.randint(2, (8,))}
    return model, torch.optim.AdamW(model.parameters(), 1e-5), batch


def small_gpt():
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"n_layer": 4, "n_embd": 256, "n_head": 4, "n_positions": 128, "vocab_size": 256}
    config = GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)
    config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0.0
    model, text = GPT2LMHeadModel(config), torch.randint(256, (8, 128))
    batch = {"input_ids": text, "labels": text, "use_cache": False}
    return model, torch.optim.AdamW(model.parameters(), 1e-4), batch


def resnet18():
    from transformers import ResNetConfig, ResNetForImageClassification

    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    model = ResNetForImageClassification(ResNetConfig(layer_type="basic", **sizes))
    batch = {"pixel_values": torch.randn(8, 3, 224, 224), "labels": torch.randint(1000, (8,))}
    return model, torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9), batch


MODELS = {build.__name__: build for build in (minilm, small_gpt, resnet18)}


def build_step(name):
    torch.manual_seed(0)
    model, optimizer, batch = MODELS[name]()

    def step():
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def timed(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def contestant(who, name, pipe):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["STATOR_CACHE_DIR"] = scratch
        step = build_step(name)
        compile, wait = race.compiler_for(who, None, scratch)
        start = time.perf_counter()
        step = compile(step)
        losses = [step().item() for _ in range(FIRST_CALLS)]
        start = time.perf_counter() - start
        for _ in range(FIRST_CALLS):
            step(), wait()
        pipe.send({"start": start, "loss": losses[-1]})
        while pipe.recv():
            pipe.send(min(timed(step), timed(step)))


def peaks(who, name):
    """Peak megabytes in the first steps, of which Stator's record, and in the next ones."""
    with tempfile.TemporaryDirectory() as scratch:
        step = race.compiler_for(who, None, scratch)[0](build_step(name))
        found = []
        for _ in range(2):
            memory.reset_peak()
            for _ in range(FIRST_CALLS):
                step()
            found.append(memory.megabytes("VmHWM"))
        return found


@mock.patch.dict(os.environ, MALLOC_MMAP_THRESHOLD_="65536")
def measure_peaks(who, name):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(peaks, who, name).result()


# As race.py has it.
@mock.patch.dict(os.environ, MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(2**32))
def measure(name, contestants):
    context, results, running = multiprocessing.get_context("spawn"), {}, []
    for who in contestants:
        ours, theirs = context.Pipe()
        process = context.Process(target=contestant, args=(who, name, theirs))
        process.start()
        theirs.close()
        results[who] = ours.recv()
        running.append((who, process, ours, []))
    for _ in range(ROUNDS):
        for _, _, pipe, times in running:
            time.sleep(race.SETTLING_SECONDS)
            pipe.send(True)
            times.append(pipe.recv())
    for who, process, pipe, times in running:
        pipe.send(False)
        process.join()
        results[who]["steady"] = statistics.median(times)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(MODELS)}")
    parser.add_argument("--without-inductor", action="store_true", help="which takes minutes")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"no model {', '.join(sorted(unknown))}")
    peers = CONTESTANTS[: 1 if options.without_inductor else 2]
    rows, gains = [], []
    for name in options.names or MODELS:
        results = measure(name, (*peers, "stator"))
        eager, ours = results["eager"], results["stator"]
        if not math.isclose(ours["loss"], eager["loss"], rel_tol=1e-3):
            return f"{name}: the loss is {ours['loss']}, and in eager {eager['loss']}"
        gains.append(min(results[who]["steady"] for who in peers) / ours["steady"])
        for who, result in results.items():
            overhead = 0 if who == "eager" else result["start"] - FIRST_CALLS * eager["steady"]
            figures = map(report.figure, (result["steady"] * 1e3, max(overhead, 0)))
            sizes = ("", "") if who == "inductor" else map(report.figure, measure_peaks(who, name))
            rows.append([name, who, *figures, *sizes])
    header = [
        "Model",
        "Run by",
        "Step, ms",
        "Start-up overhead, s",
        "Peak at first, MB",
        "Peak later, MB",
    ]
    print(f"{observe.machine()}\n\n{report.markdown(header, rows, 2)}")
    print(f"{statistics.geometric_mean(gains):.2f} times the fastest peer (geometric mean)")
    return None


if __name__ == "__main__":
    sys.exit(main())
