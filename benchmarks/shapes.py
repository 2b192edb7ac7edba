"""Times symbolic sizes against fixed ones, a loop against Python's, and decoding against memory.

shapes.py [sizes] [loop] [decode] [--inductor]
"""

import argparse
import statistics
import time

import torch
from torch._higher_order_ops import while_loop

import observe
import stator
import workloads

TOKENS = 24
DECODING_ROUNDS = 5


def best_of(calls, rounds):
    """The least time of each call. They take turns, so that noise strikes all alike."""
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for i, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def warm(*calls):
    for _ in range(2):
        best_of(calls, 3)
        stator.wait()


def sizes(_):
    for name in "minilm", "bert_base":
        model, args = workloads.build(name)
        fixed, symbolic = stator.compile(model, dynamic=False), stator.compile(model, dynamic=True)
        # The timed size is not the recorded one, except for a batch of 1, which is always fixed.
        batch, length = args[0].shape
        symbolic(*workloads.padded(batch + (batch > 1), length + 5))
        calls = lambda f=fixed, a=args: f(*a), lambda f=symbolic, a=args: f(*a)
        warm(*calls)
        one, other = best_of(calls, 12)
        print(
            f"{name}: fixed {one * 1e3:.2f} ms, symbolic {other * 1e3:.2f} ms ({other / one:.2f})"
        )


def running_total(loop, rows, start):
    def advance(step, done, total):
        i = step.item()
        torch._check(i >= 0)
        total = total + rows[i]
        done = done.clone()
        done[i] = total
        return step + 1, done, total

    first = torch.tensor(0), torch.zeros_like(rows), start
    return loop(lambda step, done, _: step < len(done), advance, first)[1]


def python_loop(test, body, carries):
    while test(*carries):
        carries = body(*carries)
    return carries


def loop(_):
    fast = stator.compile(lambda *args: running_total(while_loop, *args), dynamic=True)
    start, short, long = torch.randn(8), torch.randn(4096, 8), torch.randn(40960, 8)
    fast(short[:9], start)
    calls = lambda: fast(short, start), lambda: fast(long, start)
    warm(*calls)
    torch.testing.assert_close(calls[0](), running_total(python_loop, short, start))
    ours, longer = best_of(calls, 10)
    [eager] = best_of([lambda: running_total(python_loop, short, start)], 5)
    print(f"4,096 rows: {ours * 1e3:.2f} ms, eager {eager * 1e3:.1f} ms ({eager / ours:.0f} times)")
    print(f"40,960 rows: {longer * 1e3:.2f} ms ({longer / ours:.1f} times as long)")


def seconds_per_token(model, prompt):
    """The median time between two tokens of one `generate`, so the prompt does not count."""
    times = []

    def note(_, scores):
        times.append(time.perf_counter())
        return scores

    settings = {"max_new_tokens": TOKENS, "eos_token_id": None, "do_sample": False}
    model.generate(prompt, logits_processor=[note], **settings)
    return torch.tensor(times, dtype=torch.float64).diff().median().item()


def decode(options):
    model, prompt = workloads.small_llama(), workloads.tokens(1, 16)
    weight_bytes = sum(weight.nbytes for weight in model.parameters())
    stream = torch.ones(weight_bytes // 4)
    peers = {"Stator": stator.compile(model), "eager": model}
    if options.inductor:
        peers["Inductor"] = workloads.small_llama()
        peers["Inductor"].forward = torch.compile(peers["Inductor"].forward)
    for peer in peers.values():
        seconds_per_token(peer, prompt)
    stator.wait()
    # Memory is shared with the machine's other tenants, so its speed is taken in every round too.
    reads, times = [], {name: [] for name in peers}
    for _ in range(DECODING_ROUNDS):
        reads.append(statistics.median(best_of([stream.sum], 1)[0] for _ in range(TOKENS)))
        for name, peer in peers.items():
            times[name].append(seconds_per_token(peer, prompt))
    read = statistics.median(reads)
    print(f"{weight_bytes / 1e6:.0f} MB of weights, read at {weight_bytes / read / 1e9:.1f} GB/s")
    for name, each in times.items():
        seconds = statistics.median(each)
        print(f"{name}: {seconds * 1e3:.1f} ms a token ({read / seconds:.0%} of the limit)")


@torch.no_grad()
def main():
    parts = {part.__name__: part for part in (sizes, loop, decode)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--inductor", action="store_true", help="also decode with torch.compile")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {', '.join(unknown)}")
    print(observe.machine())
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
