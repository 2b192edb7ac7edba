"""Operators mean what they mean in eager, and run natively."""

import importlib.util
import pathlib
import re

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_map

import operator_programs
import pytorch_suite
import stator
from operator_cases import CASES
from oracle import assert_same, strides
from support import natively


def snapshot(tree):
    return tree_map(lambda leaf: leaf.detach().clone() if torch.is_tensor(leaf) else leaf, tree)


@pytest.mark.parametrize("name", CASES)
def test_case_is_native(name):
    function, make = CASES[name]
    fast = stator.compile(function, fullgraph=True)
    with torch.no_grad():
        fast(*make())
        for seed in (1, 2):
            torch.default_generator.manual_seed(seed)
            expected_arguments = make()
            want = function(*expected_arguments)
            torch.default_generator.manual_seed(seed)
            arguments = make()
            got = natively(fast, *arguments)
            assert_same((got, arguments), (want, expected_arguments))
            assert strides(got) == strides(want)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in vars(operator_programs) if "case_" in name])
def test_program_matches_eager(name):
    def observe(compile):
        torch.default_generator.manual_seed(1)
        return [snapshot(value) for value in getattr(operator_programs, name)(compile)]

    assert_same(observe(stator.compile), observe(lambda function: function))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fullgraph", [False, True])
@torch.no_grad()
def test_encoder_leaves_zeros_in_the_padding_as_eagers_nested_path_does(fullgraph):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2).eval()
    fast = stator.compile(encoder, fullgraph=fullgraph)

    def padding(*lengths):
        return {"src_key_padding_mask": torch.arange(5) >= torch.tensor(lengths)[:, None]}

    fast(torch.randn(3, 5, 16), **padding(5, 4, 1))
    x = torch.randn(3, 5, 16)
    x[0, 3:] = torch.nan
    assert_same(natively(fast, x, **padding(3, 0, 2)), encoder(x, **padding(3, 0, 2)))
    holes = {"src_key_padding_mask": torch.eye(3, 5, dtype=torch.bool)}
    for _ in range(2):
        assert_same(fast(x, **holes), encoder(x, **holes))


def test_part_that_no_longer_fits_its_slice_raises():
    fast = stator.compile(lambda x, part: x.slice_scatter(part, 0, 2), dynamic=True)
    fast(torch.randn(9), torch.randn(7))
    natively(fast, torch.randn(12), torch.randn(10))
    with pytest.raises(RuntimeError, match="size"):
        fast(torch.randn(12), torch.randn(7))


def test_tie_that_the_recording_never_saw_gets_eagers_places():
    def places(x):
        return x.topk(9).indices, x.argsort()

    fast = stator.compile(places)
    fast(torch.randn(40))
    natively(fast, torch.randn(40))
    x = torch.randint(3, (40,)).float()
    assert_same(fast(x), places(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("dtype", "form", "every"),
    [
        (torch.float32, "plain", 5),
        (torch.float32, "strided", 13),
        (torch.float32, "special", 11),
        (torch.float32, "in_place", 7),
        (torch.float64, "out", 17),
        (torch.bfloat16, "plain", 19),
        (torch.int64, "plain", 11),
        (torch.uint8, "in_place", 13),
        (torch.bool, "plain", 7),
    ],
    ids=str,
)
def test_sample_of_pytorchs_suite(dtype, form, every, subtests):
    verdicts = []
    for entry in pytorch_suite.entries(dtype)[::every]:
        with subtests.test(entry.full_name):
            verdicts.append(pytorch_suite.check_entry(entry, pytorch_suite.FORMS[form], dtype, 3))
    assert verdicts.count(True) > verdicts.count(False)


@pytest.mark.filterwarnings("ignore")
def test_sample_of_pytorchs_bad_calls(subtests):
    for entry in pytorch_suite.entries(torch.float32)[::5]:
        if entry.error_inputs_func:
            with subtests.test(entry.full_name):
                pytorch_suite.check_errors(entry)


@pytest.fixture(scope="module")
def table():
    path = pathlib.Path(__file__).parent.parent / "tools" / "operator_table.py"
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def test_docs_list_the_table(table):
    assert table.PAGE.read_text() == table.page(), "run tools/operator_table.py"


def test_core_aten_is_native(table):
    """All but FFT, random draws, and what asks about a tensor or changes its size."""
    elsewhere = "_fft_.*|rand.*|native_dropout|sym_.*|_local_scalar_dense|nonzero|resize_"
    rows = {name for _, name, _ in table.rows()}
    core = []
    for schema in torch._C._jit_get_all_schemas():
        namespace, name = schema.name.split("::")
        if namespace == "aten" and not schema.is_mutable and not re.fullmatch(elsewhere, name):
            *_, tags = torch._C._get_operation_overload(schema.name, schema.overload_name)
            if torch.Tag.core in tags:
                core.append(f"{name}.{schema.overload_name or 'default'}")
    assert len(core) > 150
    assert not set(core) - rows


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
