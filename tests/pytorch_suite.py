"""Runs PyTorch's own operator samples (`op_db`) compiled and eagerly.

    python tests/pytorch_suite.py [--dtype float32 ...] [--form plain ...] [--every N] [-k TEXT]

A sample is recorded on one set of values and judged on another, in several forms.
"""

import argparse
import contextlib
import copy
import functools
import itertools
import math
import random
import re
import sys
import warnings

import numpy
import torch
from torch.utils._pytree import tree_leaves, tree_map

import stator
from oracle import assert_same, strides

# Their results are not initialised.
UNDEFINED = re.compile("empty|resize")
USUAL_COUNT = 8
SPECIAL_VALUES = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0])


def entries(dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    return [op for op in op_db if op.supports_dtype(dtype, "cpu") and not UNDEFINED.search(op.name)]


def is_dense(leaf):
    return torch.is_tensor(leaf) and leaf.layout == torch.strided


# A form turns an entry and a sample's arguments into a call, or into None if it does not apply.


def plain(entry, args, kwargs):
    return entry.op, args, kwargs


def strided(entry, args, kwargs):
    def scatter(leaf):
        if not is_dense(leaf) or not leaf.is_contiguous():
            return leaf
        backwards = list(reversed(range(leaf.dim())))
        gapped = leaf.new_zeros(*reversed(leaf.shape), 2)[..., 1]
        return gapped.permute(backwards).copy_(leaf)

    return entry.op, *tree_map(scatter, (args, kwargs))


def special(entry, args, kwargs):
    x = args[0]
    # LAPACK may loop for ever, or write out of bounds, on these values.
    if not is_dense(x) or not x.is_floating_point() or re.search("linalg|svd|lu|qr", entry.name):
        return None
    chosen = SPECIAL_VALUES[torch.randint(len(SPECIAL_VALUES), x.shape)].to(x.dtype)
    return entry.op, (torch.where(torch.rand(x.shape) < 0.2, chosen, x), *args[1:]), kwargs


def in_place(entry, args, kwargs):
    return entry.inplace_variant and (entry.inplace_variant, args, kwargs)


def out(entry, args, kwargs):
    if not entry.supports_out or "out" in kwargs:
        return None
    result = entry.op(*args, **kwargs)
    if not all(map(is_dense, tree_leaves(result))):
        return None
    blanks = [torch.zeros_like(leaf) for leaf in tree_leaves(result)]
    return entry.op, args, kwargs | {"out": blanks[0] if is_dense(result) else tuple(blanks)}


FORMS = {form.__name__: form for form in (plain, strided, special, in_place, out)}
MODES = {
    "default": contextlib.nullcontext,
    "inference": torch.inference_mode,
    "autocast": functools.partial(torch.autocast, "cpu", torch.bfloat16),
}


def calls(entry, form, dtype, seed, count):
    for reseed in (torch.default_generator.manual_seed, random.seed, numpy.random.seed):
        reseed(seed)
    # The reference inputs begin with the ordinary samples, and go on to larger and stranger ones.
    source = (count > USUAL_COUNT and entry.reference_inputs_func) or entry.sample_inputs_func
    for sample in itertools.islice(source(entry, "cpu", dtype, False), count):
        try:
            yield form(entry, (sample.input, *sample.args), sample.kwargs)
        except Exception:
            yield None


def outcome(function, args, kwargs):
    """The result and the arguments after a call on copies, or the type of what it raised."""
    args, kwargs = tree_map(
        lambda leaf: copy.deepcopy(leaf) if is_dense(leaf) else leaf, (args, kwargs)
    )
    torch.default_generator.manual_seed(0)
    try:
        result = function(*args, **kwargs)
    except Exception as error:
        return type(error)
    return [result, [leaf for leaf in tree_leaves((args, kwargs)) if is_dense(leaf)]]


def assert_same_outcome(got, want):
    assert_same(got, want, tolerance=1e-3)
    assert strides(got) == strides(want), "the strides differ"


def repeats_itself(function, args, kwargs, want):
    try:
        assert_same_outcome(outcome(function, args, kwargs), want)
    except AssertionError:
        return False
    return True


def check_entry(entry, form, dtype, count, mode=contextlib.nullcontext):
    """Raises at the first mismatch. Returns whether all samples were native; None if none ran."""
    verdicts = []
    sets = [list(calls(entry, form, dtype, seed, count)) for seed in (1, 2)]
    for index, (recorded, judged) in enumerate(zip(*sets, strict=False)):
        if not recorded or not judged:
            continue
        function, *arguments = judged
        stator.reset()
        fast = stator.compile(lambda *args, **kwargs: function(*args, **kwargs))
        with mode():
            outcome(fast, *recorded[1:])
            got, want = outcome(fast, *arguments), outcome(function, *arguments)
            try:
                assert_same_outcome(got, want)
            except AssertionError as error:
                if repeats_itself(function, *arguments, want):
                    raise AssertionError(f"sample {index}: {error}") from error
        if isinstance(want, list):
            verdicts.append(is_native())
    return all(verdicts) if verdicts else None


def is_native():
    counters = stator.counters
    return counters["calls"]["compiled"] and not counters["host_ops"] + counters["graph_break"]


def check_errors(entry):
    """Each of the entry's bad calls must raise what it raises in eager, every time."""
    for index, case in enumerate(entry.error_inputs_func(entry, "cpu")):
        sample = case.sample_input
        arguments = (sample.input, *sample.args), sample.kwargs
        fast = stator.compile(lambda *args, **kwargs: entry.op(*args, **kwargs))
        for _ in range(2):
            got, want = outcome(fast, *arguments), outcome(entry.op, *arguments)
            assert isinstance(want, list) or got is want, f"error input {index}: {got}, not {want}"


def report(title, chosen, check):
    """Prints each failure and a summary. Returns how many entries failed."""
    verdicts, failures = [], 0
    for entry in chosen:
        try:
            verdicts.append(check(entry))
        except AssertionError as error:
            print(f"FAIL {title} {entry.full_name}: {' '.join(str(error).split())[:200]}")
            failures += 1
    native = sum(map(bool, verdicts))
    print(f"{title}: {failures} of {len(chosen)} entries differ; {native} are native", flush=True)
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dtype", nargs="+", default=["float32"])
    parser.add_argument("--form", nargs="+", default=FORMS, choices=[*FORMS, "errors"])
    parser.add_argument("--mode", default="default", choices=MODES)
    parser.add_argument("--samples", type=int, default=USUAL_COUNT, help="samples of each entry")
    parser.add_argument("--every", type=int, default=1, help="take every Nth entry")
    parser.add_argument("-k", default="", help="only entries whose name matches this pattern")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    failures = 0
    for name, form in itertools.product(options.dtype, options.form):
        dtype = getattr(torch, name)
        chosen = [op for op in entries(dtype) if re.search(options.k, op.full_name)]
        chosen = chosen[:: options.every]
        if form == "errors":
            failures += report(form, [op for op in chosen if op.error_inputs_func], check_errors)
            continue
        settings = {"dtype": dtype, "count": options.samples, "mode": MODES[options.mode]}
        check = functools.partial(check_entry, form=FORMS[form], **settings)
        failures += report(f"{name} {form}", chosen, check)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
