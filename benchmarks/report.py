"""Rewrites the figures and the chart of docs/performance.md from the results of a race.

Run it on the machine that raced, since it measures that machine's FMA peak.
"""

import argparse
import json
import math
import os
import pathlib
import shlex
import statistics
import subprocess
import tempfile

import torch
from torch.utils.flop_counter import FlopCounterMode

import chart
import observe
import workloads

HERE = pathlib.Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
BEGIN, END = "<!-- Written by make bench. -->\n", "<!-- End of what make bench writes. -->\n"

TITLES = {
    "eager": "Eager",
    "inductor": "Inductor",
    "inductor-frozen": "Inductor, frozen",
    "onnxruntime": "ONNX Runtime",
    "stator": "Stator",
    "stator-frozen": "Stator, frozen",
    "stator-blocks": "Stator, no compiler",
}
# Who is compared, with the fastest of whom.
COMPARISONS = {
    "Stator against eager and Inductor": ("stator", ("eager", "inductor")),
    "Stator, frozen, against the fastest peer": (
        "stator-frozen",
        ("eager", "inductor", "inductor-frozen", "onnxruntime"),
    ),
    "Without a C compiler, against with one": ("stator-blocks", ("stator",)),
}
START_UP = "Inductor's start-up overhead over Stator's"


def fma_peak():
    """Float32 operations per second, on as many threads as PyTorch uses."""
    with tempfile.TemporaryDirectory() as folder:
        program = os.path.join(folder, "peak")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-o", program]
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, *flags, HERE / "fma_peak.c"], check=True)
        environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        return float(subprocess.check_output([program], env=environment))


def attention_operations(queries, keys, values, *_, **__):
    return 2 * math.prod(queries[:-1]) * keys[-2] * (keys[-1] + values[-1])


def operations(name):
    """Those of a workload's products, convolutions and attention, as eager does them."""
    function, args = workloads.build(name)
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    counter = FlopCounterMode(display=False, custom_mapping={attention: attention_operations})
    with torch.no_grad(), counter:
        function(*args)
    return counter.get_total_flops()


def steady_times(results):
    return {who: results[who]["steady"] for who in TITLES if "steady" in results.get(who, ())}


def ratios(results):
    """For one workload, from each comparison that was raced to its ratio: more is better."""
    steady, found = steady_times(results), {}
    for title, (ours, peers) in COMPARISONS.items():
        if ours in steady and set(peers[:2]) <= set(steady):
            found[title] = min(steady[who] for who in peers if who in steady) / steady[ours]
    if {"eager", "inductor", "stator"} <= set(steady):
        overhead = {who: results[who]["start"] - 2 * steady["eager"] for who in steady}
        found[START_UP] = overhead["inductor"] / max(overhead["stator"], 0.001)
    return found


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def markdown(header, rows, left_columns=1):
    rule = ["---"] * left_columns + ["--:"] * (len(header) - left_columns)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def summary(table):
    groups = {}
    for name, results in table.items():
        for title, ratio in ratios(results).items():
            groups.setdefault((workloads.WORKLOADS[name][0], title), {})[name] = ratio
    rows = []
    for (group, title), each in groups.items():
        worst = min(each, key=each.get)
        mean = statistics.geometric_mean(each.values())
        rows.append([f"`{group}`", title, figure(mean), f"{figure(each[worst])} (`{worst}`)"])
    return markdown(["Group", "Ratio", "Geometric mean", "Worst"], rows, left_columns=2)


def times(table, peak):
    raced = [who for who in TITLES if any(who in results for results in table.values())]
    rows = []
    for name, results in table.items():
        steady = steady_times(results)
        absent = {who: "failed" if who in results else "-" for who in raced}
        row = [figure(steady[who] * 1e3) if who in steady else absent[who] for who in raced]
        is_dense = workloads.WORKLOADS[name][0] == "model" and "stator" in steady
        share = f"{operations(name) / steady['stator'] / peak:.0%}" if is_dense else ""
        starts = [results.get(who, {}).get("start") for who in ("inductor", "stator")]
        rows.append([f"`{name}`", *row, share, " / ".join(figure(s) if s else "-" for s in starts)])
    header = ["Call, ms", *(TITLES[who] for who in raced), "Stator's share of the peak"]
    return markdown([*header, "Start, s: Inductor / Stator"], rows)


def losses(table):
    lost = []
    for name, results in table.items():
        steady = steady_times(results)
        peers = {who: time for who, time in steady.items() if not who.startswith("stator")}
        ours = [time for who, time in steady.items() if who not in peers]
        if peers and ours and min(peers.values()) < min(ours):
            lost.append(f"`{name}` ({TITLES[min(peers, key=peers.get)]})")
    if not lost:
        return "No peer beats Stator's faster setting on any workload.\n"
    return f"A peer beats Stator's faster setting on {', '.join(lost)}.\n"


def speed_ups(table):
    gains = {}
    for name, results in table.items():
        steady = {TITLES[who]: time for who, time in steady_times(results).items()}
        if "Eager" in steady:
            gains[name] = {w: steady["Eager"] / steady[w] for w in chart.COLOURS if w in steady}
    return gains


def write(table, page=PAGE):
    """`table` is {workload: what `race.race` returns}."""
    before, rest = page.read_text().split(BEGIN)
    peak, picture = fma_peak(), page.with_suffix(".svg")
    picture.write_text(chart.draw("Speed-up over eager PyTorch", speed_ups(table)))
    parts = [
        f"{observe.machine()}. FMA peak: {peak / 1e9:.0f} GFLOP/s.\n",
        f"![Speed-up over eager PyTorch on each workload]({picture.name})\n",
        summary(table),
        times(table, peak),
        losses(table),
    ]
    page.write_text(before + "\n".join([BEGIN, *parts, END]) + rest.split(END)[1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=pathlib.Path, help="what `race.py --json` wrote")
    write(json.loads(parser.parse_args().results.read_text()))
