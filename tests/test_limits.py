"""Past each limit of docs/limits.md: a clear refusal, or eager, within a cap on memory and time."""

import json
import resource
import struct
import subprocess
import zlib

import pytest
import torch

import stator
from export_support import built
from support import IS_SANITIZED, assert_compiles, assert_near, run_python

# The seconds are the processor's, so a crowded machine does not count. A sanitizer reserves
# terabytes of addresses.
SECONDS, BYTES = (120, resource.RLIM_INFINITY) if IS_SANITIZED else (20, 1 << 30)


def cap():
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    resource.setrlimit(resource.RLIMIT_AS, (BYTES, BYTES))
    resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, 1 << 20))


@pytest.fixture
def run(tmp_path):
    """Gives what the command says of a model and inputs with these contents; None if it ran."""

    def run(*files):
        for number, contents in enumerate(files):
            (tmp_path / str(number)).write_bytes(contents)
        words = [built("stator"), "run", *map(str, range(len(files))), "-o", "out"]
        environment = {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(
            words, cwd=tmp_path, env=environment, preexec_fn=cap, capture_output=True, text=True
        )
        assert done.returncode in (0, 1) and (tmp_path / "out").exists() != done.returncode
        (tmp_path / "out").unlink(missing_ok=True)
        return done.stderr if done.returncode else None

    return run


def safetensors(header):
    return struct.pack("<Q", len(header)) + header.encode()


def model(graph, inputs=0, extra=""):
    """A model file, whose output is the graph's `%y`."""
    graph += "\noutput %y\n"
    ports = [{"name": f"x{number}", "kind": "user"} for number in range(inputs)]
    signature = json.dumps({"inputs": ports, "outputs": [{"name": "y"}], "symbols": []})
    signature = signature[:-1] + extra + "}"
    metadata = {"version": "1", "graph": graph, "signature": signature}
    metadata["checksum"] = f"{zlib.crc32((graph + signature).encode()):08x}"
    named = {f"stator.{key}": value for key, value in metadata.items()}
    return safetensors(json.dumps({"__metadata__": named}))


def npy(header):
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header.encode() + bytes(4)


ONE = "%y: float32[] = fill(1.0)"


def of_rank(rank):
    ones = ", ".join("1" * rank)
    return model(f"%y: float32[{ones}]{{{ones}}} = fill(1.0)")


def nested_size(depth):
    return model(f"%y: float32[{'(' * depth}1{' * 1)' * depth}]{{1}} = fill(1.0)")


def nested_regions(depth):
    return model("for([], [], 1)\n" * depth + "end_for([], [])\n" * depth + ONE)


def nested_json(depth):
    return model(ONE, extra=f', "more": {"[" * (depth - 1)}{"]" * (depth - 1)}')


@pytest.mark.parametrize(
    ("make", "most", "words"),
    [
        (of_rank, 12, "at most 12 dimensions"),
        (nested_size, 500, "nest at most 500 deep"),
        (nested_regions, 100, "regions nest at most 100 deep"),
        (nested_json, 200, "more than 200 levels of nesting"),
    ],
)
def test_at_a_limit_and_past_it(run, make, most, words):
    assert run(make(most)) is None
    assert words in run(make(most + 1))
    assert words in run(make(100_000))


def test_nodes(run):
    graph = "%p: bool[] = fill(true)\n" + "check(%p)\n" * 2**21 + ONE
    assert "line 2097153" in (refusal := run(model(graph))) and "at most 2097152 nodes" in refusal


def test_values_of_json(run):
    assert "more than 4194304 values" in run(safetensors('{"a":[' + "0," * 2**22 + "0]}"))


def test_headers(run):
    assert "at most 100 MB" in run(struct.pack("<Q", 100_000_001) + b"{}")
    identity = model("%y: float32[] = input()", inputs=1)
    header = "{'descr': '<f4', 'fortran_order': False, 'shape': ()}"
    assert run(identity, npy(header.ljust(2**20))) is None
    assert "at most 1 MiB" in run(identity, npy(header.ljust(2**20 + 1)))
    assert "more than 12 dimensions" in run(identity, npy(header.replace("()", str((1,) * 13))))


def test_many_inputs_take_no_quadratic_time(run):
    count = 150_000
    graph = "".join(f"%{number}: float32[] = input()\n" for number in range(count)) + ONE
    assert "150000 inputs" in run(model(graph, inputs=count))


@pytest.mark.parametrize(
    "link", ["aten.view_as.default(%0, %{})", "aten.alias.default(%{})", "exp(%{})"]
)
def test_a_long_chain_takes_no_deep_recursion(run, link):
    count = 20_000
    graph = "%0: float32[] = input()\nfor([], [], 1)\nend_for([], [])\n"
    graph += "".join(f"%{n + 1}: float32[] = {link.format(n)}\n" for n in range(count))
    header = "{'descr': '<f4', 'fortran_order': False, 'shape': ()}"
    assert run(model(graph + f"%y: float32[] = exp(%{count})", inputs=1), npy(header)) is None


def scans(count, elements):
    """So many stored values of this length, all live at once."""
    kind = f"float64[{elements}]"
    graph = f"%0: {kind} = fill(1.0)\n"
    graph += "".join(f'%{n + 1}: {kind} = scan(%{n}, 0, "add")\n' for n in range(count))
    for n in range(count, 0, -1):
        rest = f"%sum{n + 1}" if n < count else "%0"
        graph += f"%pair{n}: {kind} = add(%{n}, {rest})\n"
        graph += f'%sum{n}: {kind} = scan(%pair{n}, 0, "add")\n'
    return model(graph + "%y: float64[1]{1} = reduce_sum(%sum1, [0])")


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (model(f"%y: float32[{2**56 + 1}]{{1}} = fill(1.0)"), "at most 2^56 elements"),
        (model(f"%y: float32[{2**38 + 1}]{{1}} = fill(1.0)"), "more than 1 TiB"),
        (scans(40, 2**33), "more than 1 TiB"),
        (scans(40, 2**56), "more than 1 TiB"),
    ],
    ids=["elements", "output", "arena", "overflow"],
)
def test_memory(run, contents, words):
    assert words in run(contents)


@pytest.mark.skipif(IS_SANITIZED, reason="there is no cap on memory")
def test_memory_within_the_limit_that_the_system_refuses(run):
    assert run(scans(2, 2**10)) is None
    assert "out of memory" in run(scans(2, 2**30))


def test_rank_under_compile_and_export():
    def program(x):
        return (x.unsqueeze(0) * 2).sum(0)

    assert_compiles(stator.compile(program), program, *[2] * 11)
    for rank in (12, 13):
        fast = stator.compile(program)
        for _ in range(3):
            x = torch.randn([2] * rank)
            assert_near(fast(x), program(x))
        with pytest.raises((stator.exc.StatorError, ValueError), match=r"at most 12|dimensions"):
            stator.export(program, (x,))


def test_nodes_under_compile(tmp_path):
    code = f"""
        import resource, torch, stator
        torch.set_num_threads(1)
        resource.setrlimit(resource.RLIMIT_CPU, ({3 * SECONDS}, {3 * SECONDS}))
        resource.setrlimit(resource.RLIMIT_DATA, ({3 * BYTES if BYTES > 0 else BYTES},) * 2)
        layer = torch.nn.LSTM(1, 1).requires_grad_(False)

        def program(x):  # each layer is unrolled over time
            for _ in range(60):
                x = layer(x)[0]
            return x

        fast = stator.compile(program)
        for _ in range(2):
            x = torch.randn(2048, 1, 1)
            assert torch.equal(fast(x), program(x))
    """
    done = run_python(tmp_path, code)
    assert done.returncode == 0 and done.stderr.count("at most 2097152 nodes") == 1, done.stderr
