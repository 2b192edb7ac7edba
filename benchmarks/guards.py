"""Compares what a warm call of BERT-base costs before and after its graph, here and in TorchDynamo.

Both get a backend whose compiled graph returns stored results at once, so a call is all overhead:
checking guards, gathering the inputs and rebuilding the result. TorchDynamo's guards are also timed
alone, by calling its guard manager directly. Hooks are guarded on both sides.
"""

import timeit

import torch

import observe
import stator
import workloads


def remembering_backend(graph_module, example_inputs):
    results = graph_module(*example_inputs)
    return lambda *_: results


def microseconds(call):
    return min(timeit.repeat(call, number=200, repeat=15)) / 200 * 1e6


def time_calls(compile, model, args):
    compiled = compile(model, backend=remembering_backend)
    for _ in range(3):
        compiled(*args)
    return microseconds(lambda: compiled(*args))


def time_dynamo_guards(model, args):
    from torch._dynamo.eval_frame import _debug_get_cache_entry_list

    [entry] = _debug_get_cache_entry_list(type(model).forward.__code__)
    frame_locals = {"self": model, "args": args}
    if not entry.guard_manager.check(frame_locals):
        raise AssertionError("TorchDynamo's guards do not hold, so their time would mean nothing")
    return microseconds(lambda: entry.guard_manager.check(frame_locals))


@torch.no_grad()
def main():
    model, args = workloads.build("bert_base")
    model(*args)  # transformers installs hooks on the first call
    ours = time_calls(stator.compile, model, args)
    if stator.counters["calls"]["eager"] or len(stator.metrics()) > 2:
        raise AssertionError(f"BERT did not stay compiled: {stator.counters}")
    with torch._dynamo.config.patch(skip_nnmodule_hook_guards=False):
        theirs = time_calls(torch.compile, model, args)
        their_guards = time_dynamo_guards(model, args)
    print(observe.machine())
    print(
        f"Stator, a whole call       {ours:8.1f} us  ({stator.metrics()[-1]['guard_count']} guards)"
    )
    print(f"TorchDynamo, a whole call  {theirs:8.1f} us  (Stator's is {ours / theirs:.2f} of it)")
    print(f"TorchDynamo, guards alone  {their_guards:8.1f} us  ({ours / their_guards:.2f} of it)")


if __name__ == "__main__":
    main()
