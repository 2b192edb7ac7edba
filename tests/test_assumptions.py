"""What Stator assumes of CPython, DLPack, PyTorch and safetensors, held against their own sources.

A new release of one of them could break each of these in silence. What would fail the build or the
import is not repeated here.
"""

import dis
import functools
import importlib
import inspect
import json
import opcode
import operator
import os
import pathlib
import re
import struct
import subprocess
import sys
import sysconfig
import tomllib

import pytest
import safetensors
import safetensors.torch
import torch
from torch.testing import assert_close

import stator
from export_support import ROOT, command
from stator import _fx, _pytorch
from support import assert_near, natively

TORCH = pathlib.Path(torch.__file__).parent


def source(path):
    return (ROOT / "src" / "capture" / path).read_text()


def assert_in_c(tmp_path, prelude, claims):
    """Has the C compiler judge each claim."""
    lines = [prelude, *(f"_Static_assert({claim}, {json.dumps(claim)});" for claim in claims)]
    (tmp_path / "claims.c").write_text("\n".join(lines))
    folders = ROOT / "src", ROOT / "include", TORCH / "include", sysconfig.get_path("include")
    folders += (pathlib.Path(sys.base_prefix, "include"),)  # where conda keeps PyTorch's headers
    words = [os.environ.get("CC", "cc"), "-fsyntax-only", *(f"-I{each}" for each in folders)]
    done = subprocess.run([*words, tmp_path / "claims.c"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


# CPython


def test_every_opcode_is_decoded_or_known_to_be_left_to_cpython():
    left = """
        INSTRUMENTED_.* RESERVED ENTER_EXECUTOR INTERPRETER_EXIT EXIT_INIT_CHECK
        .*_NAME LOAD_LOCALS LOAD_CLASSDEREF LOAD_FROM_DICT_OR_.* SETUP_ANNOTATIONS IMPORT_STAR
        PRINT_EXPR .*ASYNC.* GET_AITER GET_ANEXT GET_AWAITABLE CHECK_EG_MATCH PREP_RERAISE_STAR
        CALL_INTRINSIC_2 BUILD_TEMPLATE BUILD_INTERPOLATION
    """
    known = {*re.findall(r"\w+", source("cpython/bytecode.c"))}
    real = {name for name, number in dis.opmap.items() if number < 256}
    assert not [name for name in real - known if not re.fullmatch("|".join(left.split()), name)]


def test_arguments_of_opcodes_mean_what_the_decoder_takes_them_to():
    symbols = [symbol for _, symbol in opcode._nb_ops]
    assert symbols[13:26] == [symbol + "=" for symbol in symbols[:13]]
    assert symbols[26:] == ["[]"] * (sys.version_info >= (3, 14))
    assert dis.cmp_op == ("<", "<=", "==", "!=", ">", ">=")
    parts = getattr(dis, "FUNCTION_ATTR_FLAGS", None) or dis.MAKE_FUNCTION_FLAGS
    assert parts == ("defaults", "kwdefaults", "annotations", "closure", "annotate")[: len(parts)]
    if sys.version_info >= (3, 12):
        used = [opcode._intrinsic_1_descs[at].removeprefix("INTRINSIC_") for at in (3, 5, 6)]
        assert used == ["STOPITERATION_ERROR", "UNARY_POSITIVE", "LIST_TO_TUPLE"]
    if sys.version_info >= (3, 14):
        assert opcode._common_constants[:5] == [
            AssertionError,
            NotImplementedError,
            tuple,
            all,
            any,
        ]
        assert opcode._special_method_names[:2] == ["__enter__", "__exit__"]


def test_bytecode_that_has_run_hot_is_still_read_plain_with_zeroed_caches():
    def spin(items):
        return sum([len(items) + item.real for item in items])

    cold = spin.__code__.replace().co_code
    for _ in range(100):
        spin([1, 2])
    hot = spin.__code__
    assert hot._co_code_adaptive != cold and hot.co_code == cold
    offsets = {each.offset for each in dis.get_instructions(hot)}
    assert {cold[at] for at in range(0, len(cold), 2) if at not in offsets} == {dis.opmap["CACHE"]}


def test_numbers_in_cpythons_headers(tmp_path):
    claims = ["Py_TPFLAGS_SEQUENCE == 1 << 5", "Py_TPFLAGS_MAPPING == 1 << 6"]
    claims += ["Py_LT == 0 && Py_LE == 1 && Py_EQ == 2 && Py_NE == 3 && Py_GT == 4 && Py_GE == 5"]
    claims += ["FVC_STR == 1 && FVC_REPR == 2 && FVC_ASCII == 3", "NB_INPLACE_ADD == 13"]
    assert_in_c(tmp_path, "#include <Python.h>\n#include <opcode.h>", claims)


def test_a_class_that_is_changed_without_end_is_still_guarded():
    """From 3.13 on a class gets only so many version tags."""

    class Settings:
        scale = 0.0

    fast, x = stator.compile(lambda x: x * Settings.scale), torch.ones(2)
    for number in range(1100):
        Settings.scale = float(number % 2)
        assert fast(x)[0] == number % 2
    assert stator.counters["calls"]["compiled"] > 1000


# DLPack


def test_our_declarations_of_dlpack_match_the_header_that_pytorch_ships(tmp_path):
    prelude = """
        #include <stddef.h>
        #include <stator.h>
        #include "capture/torch/dlpack.h"
        enum { OUR_MAJOR_VERSION = DLPACK_MAJOR_VERSION };
        #include <ATen/dlpack.h>
        #define SAME(A, a, B, b) \\
          (offsetof(A, a) == offsetof(B, b) && sizeof ((A *)0)->a == sizeof ((B *)0)->b)
    """
    fields = {"data": "data", "device_type": "device.device_type", "rank": "ndim"}
    fields |= {"device_index": "device.device_id", "sizes": "shape", "strides": "strides"}
    fields |= {name: f"dtype.{name}" for name in ("code", "bits", "lanes")}
    fields |= {"byte_offset": "byte_offset"}
    claims = [f"SAME(DLPackTensor, {ours}, DLTensor, {it})" for ours, it in fields.items()]
    claims += [f"SAME(StatorTensor, {it}, DLTensor, {it})" for it in fields.values()]
    claims += [f"sizeof({ours}) == sizeof(DLTensor)" for ours in ("DLPackTensor", "StatorTensor")]
    table = {"major_version": "header.version.major", "older": "header.prev_api"}
    table |= {"describe": "dltensor_from_py_object_no_sync"}
    claims += [f"SAME(DLPackExchange, {a}, DLPackExchangeAPI, {b})" for a, b in table.items()]
    codes = "Int", "UInt", "Float", "Bfloat", "Complex", "Bool", "CPU"
    claims += [f"(int)DLPACK_{code.upper()} == (int)kDL{code}" for code in codes]
    # From 1.2 on, strides are never NULL.
    claims += ["OUR_MAJOR_VERSION == DLPACK_MAJOR_VERSION && DLPACK_MINOR_VERSION >= 2"]
    assert_in_c(tmp_path, prelude, claims)


DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
DTYPES = [getattr(torch, name) for name in DTYPES.split()]


@pytest.mark.parametrize("rank", [2, 7], ids=["read in place", "read through DLPack"])
def test_a_view_of_each_dtype_is_read_as_pytorch_describes_it(rank):
    fast = stator.compile(lambda x: x.double() + 1)
    for dtype in DTYPES:
        x, other = (torch.randint(2, [3] * rank).to(dtype)[1:].mT for _ in range(2))
        fast(other)
        assert torch.equal(natively(fast, x), x.double() + 1)


# PyTorch


def test_a_pytorch_below_the_declared_minimum_is_refused(monkeypatch):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["dependencies"] == ["torch>={}.{}".format(*_pytorch.OLDEST)]
    for version in ("2.13.0a0+git1234567", "2.100.1+cpu", "3.0.0"):
        monkeypatch.setattr(torch, "__version__", version)
        importlib.reload(_pytorch)
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    with pytest.raises(ImportError, match=r"needs PyTorch 2\.13 or later, and this is 2\.9\.1"):
        importlib.reload(_pytorch)


def test_the_shortcuts_into_pytorch_are_all_open():
    """Without one, each call is right but slower."""
    assert stator._C.knows_tensor_layout()
    made = torch._C._dynamo.guards._empty_strided_cpu((2, 3), (1, 2), torch.int16)
    assert (made.shape, made.stride(), made.dtype) == ((2, 3), (1, 2), torch.int16)
    assert made.resize_(100).numel() == 100


def test_the_functions_that_the_interpreter_knows_by_name_still_have_those_names():
    rows = re.findall(r'\{"(torch[\w.]*)", "([^"<]+)", rule_', source("model/library.c"))
    assert len(rows) > 8
    for module, names in rows:
        for name in names.split():
            found = operator.attrgetter(name)(importlib.import_module(module))
            if inspect.ismodule(found):
                found = getattr(found, name)
            if name == "Function.apply" and inspect.isbuiltin(found):  # from 2.14 on
                assert vars(torch.autograd.Function)["apply"].__objclass__ is torch._C._FunctionBase
                continue
            found = inspect.unwrap(getattr(found, "__func__", found))
            assert inspect.isfunction(found), f"{module}.{name}"
            assert found.__code__.co_qualname == name
            assert found.__globals__["__name__"].startswith(module)


def test_the_queries_and_setters_that_are_classified_by_name_still_exist():
    table = re.search(r"other_roles\[\] = \{(.*?)\n\};", source("torch/classify.c"), re.S)[1]
    paths = " ".join(re.findall(r'"(.*?)"', table)).split()
    missing = [
        path
        for path in paths
        if not functools.reduce(lambda at, name: getattr(at, name, None), path.split("."), torch._C)
    ]
    assert len(paths) > 40 and set(missing) <= {"_cuda_getDeviceCount"}


def test_torch_compile_finds_backends_in_the_group_that_we_declare():
    from torch._dynamo.backends import registry

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ((group, entries),) = project["entry-points"].items()
    assert f'"{group}"' in inspect.getsource(registry)
    assert entries == {"stator": f"{_fx.__name__}:{_fx.torch_compile_backend.__name__}"}


def test_torch_compile_calls_a_backend_as_ours_expects():
    """With `mode` as a keyword, sizes and weights as inputs, and writes left in the graph."""
    layer, given = torch.nn.Linear(4, 4).requires_grad_(False), []

    def program(x, total):
        total += x.sum()
        return layer(x).view(x.shape[0] * 2, 2), x.shape[0] + 1

    def backend(graph_module, inputs, **keywords):
        given.append(keywords)
        return _fx.torch_compile_backend(graph_module, inputs, **keywords)

    fast = torch.compile(program, backend=backend, dynamic=True, mode="reduce-overhead")
    for rows in (3, 5, 7, 9):
        x, total = torch.randn(rows, 4), torch.zeros(1)
        y, count = fast(x, total)
        assert_near(y, layer(x).view(-1, 2))
        assert_near(total, x.sum()[None])
        assert count == rows + 1
    assert given == [{"mode": "reduce-overhead"}] and stator.counters["calls"]["compiled"] >= 2


# safetensors


@pytest.fixture
def echo(tmp_path):
    """Passes a file through a model that copies its tensors; gives the result, or None."""

    def echo(example, contents):
        stator.export(lambda x: {"x": x.clone()}, (example,)).save(tmp_path / "m.stator")
        (tmp_path / "in.safetensors").write_bytes(contents)
        out = tmp_path / "out.safetensors"
        done = command("run", tmp_path / "m.stator", tmp_path / "in.safetensors", "-o", out)
        assert done.returncode in (0, 1), done.stderr
        return None if done.returncode else safetensors.torch.load(out.read_bytes())["x"]

    return echo


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_dtype_is_spelled_as_the_reference_spells_it(echo, dtype):
    x = torch.randint(2, (2, 3)).to(dtype)
    assert_close(echo(x, safetensors.torch.save({"x": x})), x)


def entry(name="x", dtype="U8", shape=(2,), offsets=(0, 2)):
    return f'"{name}":' + json.dumps({"dtype": dtype, "shape": shape, "data_offsets": offsets})


@pytest.mark.parametrize(
    ("header", "length"),
    [
        (f"{{{entry()}}}   ", 2),
        (f" {{{entry()}}}", 2),
        (f"{{{entry()}}}\0", 2),
        (f"{{{entry()}}}", 1),
        (f"{{{entry()}}}", 3),
        (f"{{{entry(offsets=(1, 3))}}}", 3),
        (f"{{{entry(shape=(2.0,))}}}", 2),
        (f"{{{entry()},{entry('y')}}}", 2),
        (f"{{{entry(offsets=(2, 4))},{entry('y')}}}", 4),
        (f"{{{entry()},{entry('y', shape=(0, 5), offsets=(2, 2))}}}", 2),
        (f"{{{entry()},{entry('y', shape=(), offsets=(2, 3))}}}", 3),
        (f"{{{entry()},{entry('y', 'F8_E4M3', offsets=(2, 4))}}}", 4),
        (f"{{{entry()},{entry('y', 'F32', (2**62,), (2, 2))}}}", 2),
        (f'{{{entry()[:-1]},"more":1}}}}', 2),
        (f'{{{entry()},"__metadata__":{{"a":"b"}}}}', 2),
        (f'{{{entry()},"__metadata__":{{"a":1}}}}', 2),
        (f'{{{entry()},"__metadata__":null}}', 2),
    ],
    ids=range(17),
)
def test_a_header_is_accepted_if_the_reference_accepts_it(echo, header, length):
    contents = struct.pack("<Q", len(header)) + header.encode() + bytes(range(length))
    try:
        want = bytes(dict(safetensors.deserialize(contents))["x"]["data"])
    except safetensors.SafetensorError:
        want = None
    got = echo(torch.zeros(2, dtype=torch.uint8), contents)
    assert want == (got if got is None else bytes(got.tolist()))


def test_the_reference_has_our_limit_on_a_header():
    for length, words in ((100_000_000, "invalid header length"), (100_000_001, "too large")):
        with pytest.raises(safetensors.SafetensorError, match=words):
            safetensors.deserialize(struct.pack("<Q", length) + b"{}")
