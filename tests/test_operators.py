"""Operators mean what they mean in eager, and run natively."""

import importlib.util
import itertools
import pathlib
import re

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import operator_programs
import stator
from observe import aten_arithmetic
from operator_cases import CASES
from support import natively

TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def snapshot(tree):
    return tree_map(lambda leaf: leaf.detach().clone() if torch.is_tensor(leaf) else leaf, tree)


def assert_same(got, want):
    for one, other in zip(tree_leaves(got), tree_leaves(want), strict=True):
        if torch.is_tensor(other):
            limit = TOLERANCES.get(other.dtype, 0)
            torch.testing.assert_close(one, other, rtol=limit, atol=limit, equal_nan=True)
        else:
            assert one == other or (one != one and other != other)


def strides(tree):
    tensors = [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf) and leaf.numel()]
    return [
        [step for size, step in zip(t.shape, t.stride(), strict=True) if size > 1] for t in tensors
    ]


@pytest.mark.parametrize("name", CASES)
def test_case_is_native(name):
    function, make = CASES[name]
    fast = stator.compile(function, fullgraph=True)
    with torch.no_grad():
        fast(*make())
        for seed in (1, 2):
            torch.manual_seed(seed)
            expected_arguments = make()
            want = function(*expected_arguments)
            torch.manual_seed(seed)
            arguments = make()
            got = natively(fast, *arguments)
            assert_same((got, arguments), (want, expected_arguments))
            assert strides(got) == strides(want)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in vars(operator_programs) if "case_" in name])
def test_program_matches_eager(name):
    def observe(compile):
        torch.manual_seed(1)
        return [snapshot(value) for value in getattr(operator_programs, name)(compile)]

    assert_same(observe(stator.compile), observe(lambda function: function))


def test_tie_that_the_recording_never_saw_gets_eagers_places():
    def places(x):
        return x.topk(9).indices, x.argsort()

    fast = stator.compile(places)
    fast(torch.randn(40))
    natively(fast, torch.randn(40))
    x = torch.randint(3, (40,)).float()
    assert_same(fast(x), places(x))


def entry_samples(entry, dtype, seed):
    torch.manual_seed(seed)
    return itertools.islice(entry.sample_inputs("cpu", dtype, set_seed=False), 3)


def run_sample(function, sample):
    torch.manual_seed(0)
    return function(sample.input, *sample.args, **sample.kwargs)


def check_entry(entry, dtype):
    """Records each sample on one set of values and judges it on another. Returns whether all were
    native."""
    native = True
    sets = [list(entry_samples(entry, dtype, seed)) for seed in (1, 2, 2)]
    for recorded, judged, reference in zip(*sets, strict=True):
        fast = stator.compile(lambda *args, **kwargs: entry.op(*args, **kwargs))
        run_sample(fast, recorded)
        got, operators = aten_arithmetic(lambda: run_sample(fast, judged))
        assert_same(got, run_sample(entry.op, reference))
        native &= not operators
    return native


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("dtype", "every"), [(torch.float32, 7), (torch.int64, 17), (torch.bfloat16, 19)], ids=str
)
def test_sample_of_pytorchs_suite(dtype, every, subtests):
    from torch.testing._internal.common_methods_invocations import op_db

    native = []
    for entry in op_db[::every]:
        if entry.supports_dtype(dtype, "cpu") and not re.search("empty|resize|sparse", entry.name):
            with subtests.test(entry.full_name):
                native.append(check_entry(entry, dtype))
    assert sum(native) > len(native) / 2


@pytest.fixture(scope="module")
def table():
    path = pathlib.Path(__file__).parent.parent / "tools" / "operator_table.py"
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def test_docs_list_the_table(table):
    assert table.PAGE.read_text() == table.page(), "run tools/operator_table.py"


def test_rows_follow_pytorchs_schemas(table):
    letters = {"Tensor": "T", "int": "i", "bool": "b", "float": "f", "number": "n", "str": "s"}
    letters |= {"ScalarType": "d", "Device": "y", "Layout": "y", "MemoryFormat": "y"}

    def notation(kind):
        if isinstance(kind, torch.OptionalType):
            return notation(kind.getElementType())
        if isinstance(kind, torch.ListType):
            return f"[{notation(kind.getElementType())}]"
        return letters[str(kind)]

    assert table.rows()
    for _, name, signature in table.rows():
        operator, overload = name.split(".")
        schema = getattr(getattr(torch.ops.aten, operator), overload)._schema
        assert not schema.is_mutable, name
        wanted = [notation(argument.real_type) for argument in schema.arguments]
        assert signature.replace("?", "").split() == wanted, name
