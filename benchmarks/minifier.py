"""Times the way from a planted fault in a Llama to a repro, and counts the minifier's queries.

The time is that of the whole failing call: recording, verifying, shrinking and writing. The
queries are those for the same failures in FX graphs, beside PyTorch's minifier's.
"""

import argparse
import contextlib
import io
import operator
import os
import tempfile

import torch
import transformers
from torch._functorch.fx_minifier import minifier
from torch.fx.experimental.proxy_tensor import make_fx

import stator
import workloads

KINDS = ("lowering", "internal", "runtime", "crash", "wrong")
LAYER_COUNT = 41  # for a little over 2,000 operators


def operators(graph_module, name=""):
    calls = (node for node in graph_module.graph.nodes if node.op == "call_function")
    return [n for n in calls if n.target is not operator.getitem and name in str(n.target)]


def feeding(producer, consumer):
    return lambda graph: any(
        consumer in str(user.target) for node in operators(graph, producer) for user in node.users
    )


def having(*names):
    return lambda graph: all(operators(graph, name) for name in names)


FAILURES = {
    "one operator": ("minilm", having("aten.gelu")),
    "two neighbours": ("minilm", feeding("aten.add.", "layer_norm")),
    "two far apart": ("minilm", having("embedding", "gelu")),
    "two neighbours in a Llama": ("llama_prefill", feeding("aten.silu", "aten.mul")),
}


def processor_seconds():
    """Of this process and its children. On one thread, that is the time on an idle machine."""
    return sum(os.times()[:4])


def time_faults(name):
    torch.set_num_threads(1)
    config = workloads.small_llama().config.to_dict() | {"num_hidden_layers": LAYER_COUNT}
    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**config))
    model, args = (
        workloads.First(llama, "input_ids", use_cache=False).eval(),
        [workloads.tokens(1, 32)],
    )
    print(f"{stator.explain(model)(*args).op_count} operators\n")
    print("| Fault | Error | Operators left | Seconds |\n|---|---|---|---|")
    for kind in KINDS:
        start = processor_seconds()
        try:
            with stator.config.patch(fault=f"{name}:{kind}", verify=True, minify_seconds=600):
                stator.compile(model)(*args)
        except stator.exc.StatorError as error:
            seconds = processor_seconds() - start
            left = stator.minify(error.minifier_path, fails=lambda *_: True, seconds=0, quiet=True)
            count = len(operators(left.graph_module))
            print(f"| {kind} | {type(error).__name__} | {count} | {seconds:.1f} |", flush=True)


def graph_of(name):
    model, args = workloads.build(name)
    state = dict(model.named_parameters()) | dict(model.named_buffers())

    def call(*tensors):
        weights = dict(zip(state, tensors, strict=False))
        return (torch.func.functional_call(model, weights, tensors[len(state) :]),)

    inputs = [tensor.detach() for tensor in (*state.values(), *args)]
    return make_fx(call, _error_on_data_dependent_ops=False)(*inputs), inputs


def with_stator(graph_module, inputs, fails):
    return stator.minify(graph_module, inputs, fails, quiet=True).graph_module


def with_pytorch(graph_module, inputs, fails):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return minifier(graph_module, inputs, fails, dump_state=lambda *_: None)[0]


def count_queries(shrink, name, failure):
    answers = []

    def fails(graph_module, _):
        answers.append(failure(graph_module))
        return answers[-1]

    small = shrink(*graph_of(name), fails)
    return f"{len(answers)} | {len(operators(small))}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["faults", "queries"])
    parser.add_argument("--operator", default="silu", help="where the faults are planted")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, stator.config.patch(debug_dir=folder):
        if options.what == "faults":
            time_faults(options.operator)
            return
        print("| Failure | Queries | Operators left | PyTorch's queries | Its operators left |")
        print("|---|---|---|---|---|")
        for title, case in FAILURES.items():
            columns = [count_queries(shrink, *case) for shrink in (with_stator, with_pytorch)]
            print(f"| {title} | {' | '.join(columns)} |", flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        main()
