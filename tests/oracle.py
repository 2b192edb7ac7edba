"""Compares all that a caller can observe of a compiled call with the eager call."""

import torch
from torch.utils._pytree import tree_leaves

import stator

TOLERANCES = {torch.float64: 1e-9, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def assert_same(got, want, tolerance=1e-4):
    """Equal up to the rounding of each floating type; `tolerance` is that of float32."""
    got, want = tree_leaves(got), tree_leaves(want)
    assert len(got) == len(want), f"{got} is not {want}"
    for one, other in zip(got, want, strict=True):
        assert type(one) is type(other), f"{one!r} is not {other!r}"
        if torch.is_tensor(other):
            is_exact = not other.is_floating_point() and not other.is_complex()
            limit = 0 if is_exact else TOLERANCES.get(other.dtype, tolerance)
            torch.testing.assert_close(one, other, rtol=limit, atol=limit / 4, equal_nan=True)
        else:
            assert one == other or (one != one and other != other), f"{one!r} is not {other!r}"


def strides(tree):
    tensors = [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]
    return [tensor.stride() for tensor in tensors if tensor.layout == torch.strided]


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def observe(function, make_arguments, seed):
    """Returns the results and then the arguments, with every fact about them but their values."""
    torch.default_generator.manual_seed(seed)
    arguments = make_arguments()
    given = tensors_in(arguments)
    versions = [None if tensor.is_inference() else tensor._version for tensor in given]
    tensors = tensors_in(function(*arguments)) + given
    storages = [tensor.untyped_storage() for tensor in tensors]
    facts = {
        "type": [type(tensor) for tensor in tensors],
        "stride": [tensor.stride() for tensor in tensors],
        "offset": [tensor.storage_offset() for tensor in tensors],
        "requires_grad": [tensor.requires_grad for tensor in tensors],
        "is_inference": [tensor.is_inference() for tensor in tensors],
        "same object": [[a is b for b in tensors] for a in tensors],
        "same storage": [[a is b for b in storages] for a in storages],
        "version changed": [
            version is not None and tensor._version != version
            for tensor, version in zip(given, versions, strict=True)
        ],
        "next random number": torch.rand(()).item(),
    }
    return tensors, facts


def assert_call_matches(fast, function, make_arguments, seed=0, tolerance=1e-4):
    got, got_facts = observe(fast, make_arguments, seed)
    want, want_facts = observe(function, make_arguments, seed)
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
    assert got_facts == want_facts


def assert_like_eager(function, make_arguments, *, breaks=False, tolerance=1e-4, **settings):
    """Checks the recording call and later ones, each on new values. Returns the compiled function.

    Unless `breaks`, the function must be one graph.
    """
    fast = stator.compile(function, fullgraph=not breaks, **settings)
    for seed in range(4):
        before = stator.counters["calls"]
        assert_call_matches(fast, function, make_arguments, seed, tolerance)
    assert set(stator.counters["calls"] - before) == {"compiled"}
    return fast


def randoms(*shapes, dtype=torch.float32):
    """A `make_arguments` that gives one random tensor for each shape."""
    return lambda: [torch.randn(shape, dtype=dtype) for shape in shapes]


def host_operators():
    return set(stator.counters["host_ops"])
