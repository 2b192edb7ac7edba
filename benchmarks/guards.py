"""Compares what a warm call of BERT-base costs before and after its graph, here and in TorchDynamo.

Both get a backend whose compiled graph returns stored results at once, so a call is all overhead:
checking guards, gathering the inputs and rebuilding the result. The guards are also timed alone,
by calling each side's checker directly. Hooks are guarded on both sides.
"""

import timeit

import torch

import observe
import stator
import workloads


def remembering_backend(graph_module, example_inputs):
    results = graph_module(*example_inputs)
    return lambda *_: results


def microseconds(*calls):
    """The least time of each. They take turns, so that noise strikes all alike."""
    rounds = [[timeit.timeit(call, number=20) for call in calls] for _ in range(300)]
    return [min(times) / 20 * 1e6 for times in zip(*rounds, strict=True)]


def whole_call(compile, model, args):
    compiled = compile(model, backend=remembering_backend)
    for _ in range(3):
        compiled(*args)
    return lambda: compiled(*args)


def our_guards_of(model, args):
    compiled = stator.compile(model.__call__)
    compiled(*args)
    if reason := compiled._stator_check(*args):
        raise AssertionError(f"a guard fails, so their time would mean nothing: {reason}")
    return lambda: compiled._stator_check(*args)


def dynamo_guards_of(model, args):
    from torch._dynamo.eval_frame import _debug_get_cache_entry_list

    [entry] = _debug_get_cache_entry_list(type(model).forward.__code__)
    frame_locals = {"self": model, "args": args}
    if not entry.guard_manager.check(frame_locals):
        raise AssertionError("TorchDynamo's guards do not hold, so their time would mean nothing")
    return lambda: entry.guard_manager.check(frame_locals)


@torch.no_grad()
def main():
    model, args = workloads.build("bert_base")
    model(*args)  # transformers installs hooks on the first call
    ours = whole_call(stator.compile, model, args)
    if stator.counters["calls"]["eager"] or len(stator.metrics()) > 2:
        raise AssertionError(f"BERT did not stay compiled: {stator.counters}")
    with torch._dynamo.config.patch(skip_nnmodule_hook_guards=False):
        theirs = whole_call(torch.compile, model, args)
        their_guards = dynamo_guards_of(model, args)
        guards = microseconds(our_guards_of(model, args), their_guards)
        calls = microseconds(ours, theirs)
    print(f"{observe.machine()}; {stator.metrics()[-1]['guard_count']} guards")
    for title, (us, them) in (("guards", guards), ("a whole call", calls)):
        print(f"{title:13} Stator {us:6.1f} us, TorchDynamo {them:6.1f} us: {us / them:.2f} of it")


if __name__ == "__main__":
    main()
