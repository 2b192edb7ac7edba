"""`.stator` files, and the `stator` command."""

import json
import os
import struct
import subprocess
import zlib

import numpy
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

import stator
from export_support import ROOT, built, command, export_tied
from support import IS_SANITIZED

DATA = ROOT / "tests" / "data"


@pytest.fixture
def tied(tmp_path, monkeypatch):
    """Leaves m.stator, ids.npy and scale.npy in the working folder, and gives their result."""
    monkeypatch.chdir(tmp_path)
    model, program = export_tied()
    program.save("m.stator")
    ids, scale = torch.randint(11, (2, 5)), torch.randn(5, 1)
    numpy.save("ids", ids.numpy())
    numpy.save("scale", scale.numpy())
    return {"logits": model(ids, scale)["logits"].detach()}


def run(*inputs, model="m.stator"):
    return command("run", model, *inputs, "-o", "out.safetensors")


def assert_refused(done, *phrases):
    assert done.returncode == 1 and all(phrase in done.stderr for phrase in phrases), done.stderr
    assert not [name for name in os.listdir() if name.startswith(("out", ".")) or "partial" in name]


def edit_metadata(edit):
    with safe_open("m.stator", "pt") as file:
        metadata = file.metadata()
    edit(metadata)
    save_file(load_file("m.stator"), "bad.stator", metadata)


def test_version_1_still_runs(tmp_path):
    inputs, want = (
        load_file(DATA / "version1_in.safetensors"),
        load_file(DATA / "version1_out.safetensors"),
    )
    assert_close(dict(stator.load(DATA / "version1.stator").module()(**inputs)), want)
    out = tmp_path / "out.safetensors"
    command("run", DATA / "version1.stator", DATA / "version1_in.safetensors", "-o", out)
    assert_close(load_file(out), want)


def test_the_file_is_as_specified(tied):
    with safe_open("m.stator", "pt") as file:
        metadata, names = file.metadata(), file.keys()
    assert names == ["embed.weight"] and metadata["stator.version"] == "1"
    text = metadata["stator.graph"] + metadata["stator.signature"]
    assert metadata["stator.checksum"] == f"{zlib.crc32(text.encode()):08x}"
    signature = json.loads(metadata["stator.signature"])
    assert signature["inputs"][2] == {
        "name": "embed.weight",
        "kind": "parameter",
        "aliases": ["head.weight"],
    }
    assert signature["symbols"] == [{"name": "length", "min": 0, "max": 9}]


def test_saving_replaces_a_file_that_is_in_use(tied):
    loaded = stator.load("m.stator")
    loaded.save("m.stator")
    export_tied()[1].save("m.stator")
    inputs = (torch.from_numpy(numpy.load(f"{name}.npy")) for name in ("ids", "scale"))
    assert_close(loaded.module()(*inputs), tied)
    with pytest.raises(OSError, match="missing"):
        loaded.save("missing/m.stator")


def test_weights_of_any_layout(tmp_path):
    model = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    x = torch.randn(1, 3, 5, 5).to(memory_format=torch.channels_last)
    stator.export(model, (x,)).save(tmp_path / "m.stator")
    numpy.save(tmp_path / "x", x.contiguous().numpy())
    command("run", tmp_path / "m.stator", tmp_path / "x.npy", "-o", tmp_path / "out")
    assert_close(load_file(tmp_path / "out")["output0"], model(x))
    assert_close(stator.load(tmp_path / "m.stator").module()(x), model(x))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtypes", [("<i8", "<f4"), (">i8", ">f4"), (">i4", "<f8")])
def test_npy_as_people_save_it(tied, version, dtypes):
    for name, dtype in zip(("ids.npy", "scale.npy"), dtypes, strict=True):
        array = numpy.asfortranarray(numpy.load(name).astype(dtype))
        with open(name, "wb") as file:
            numpy.lib.format.write_array(file, array, version)
    done = run("ids.npy", "scale.npy")
    assert_close(load_file("out.safetensors"), tied)
    assert done.stderr.count("was converted") == (2 if dtypes[1] == "<f8" else 0)


def test_empty_and_scalar_arrays_and_a_written_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example, shapes = (torch.ones(3), torch.tensor(2.0)), ({0: torch.export.Dim("n")}, None)
    stator.export(lambda x, y: x * y.add_(1), example, dynamic_shapes=shapes).save("m.stator")
    numpy.save("x", numpy.zeros(0, "f4"))
    numpy.save("y", numpy.float32(4))
    assert run("x.npy", "y.npy").returncode == 0
    assert_close(load_file("out.safetensors"), {"output0": torch.zeros(0), "y": torch.tensor(5.0)})


def test_safetensors_by_name_with_other_tensors(tied):
    tensors = {name: torch.from_numpy(numpy.load(f"{name}.npy")) for name in ("scale", "ids")}
    others = {"odd ☃": torch.ones(3, dtype=torch.uint16), "f8": torch.ones(1).to(torch.float8_e5m2)}
    save_file(tensors | others, "in.safetensors", {"note": "\n"})
    assert run("in.safetensors").returncode == 0
    assert_close(load_file("out.safetensors"), tied)
    os.remove("out.safetensors")
    save_file(others, "in.safetensors")
    assert_refused(run("in.safetensors"), "in.safetensors", "input `ids`", "`f8`")


@pytest.mark.parametrize(
    ("ids", "phrase"),
    [
        (numpy.zeros((2, 5), "f4"), "input `ids`: expected int64[2, length], found float32[2, 5]"),
        (
            numpy.zeros((2, 4), "i8"),
            "input `scale`: expected float32[length, 1], found float32[5, 1]",
        ),
        (numpy.zeros((2, 10), "i8"), "length must be at most 9"),
        (numpy.zeros((2, 5), "U1"), "for input `ids`: no model takes its dtype"),
        (numpy.full((2, 5), 11), "out of range"),
    ],
)
def test_a_wrong_input_is_named(tied, ids, phrase):
    numpy.save("ids", ids)
    assert_refused(run("ids.npy", "scale.npy"), phrase)


def test_the_output_replaces_neither_model_nor_input(tied):
    for output, phrase in (
        ("./m.stator", "replace the model"),
        ("ids.npy", "replace an input"),
        ("out.npy", "is a safetensors file"),
    ):
        assert_refused(command("run", "m.stator", "ids.npy", "scale.npy", "-o", output), phrase)
    assert run("ids.npy", "scale.npy").returncode == 0


def test_missing_and_truncated_inputs(tied):
    numpy.savez("both", ids=numpy.load("ids.npy"), scale=numpy.load("scale.npy"))
    assert_refused(run("both.npz"), "both.npz", "numpy.save")
    assert_refused(run("ids.npy"), "takes 2 inputs (`ids`, `scale`), and 1 was given")
    assert_refused(run("ids.npy", "none.npy"), "none.npy: cannot open")
    os.truncate("ids.npy", os.path.getsize("ids.npy") - 1)
    assert_refused(run("ids.npy", "scale.npy"), "ids.npy", "truncated")


@pytest.mark.parametrize(
    ("edit", "phrase"),
    [
        (lambda data: data.update({"stator.version": "2"}), "needs a newer Stator"),
        (
            lambda data: data.update(
                {"stator.graph": data["stator.graph"].replace("tanh", "sinh")}
            ),
            "checksum",
        ),
        (lambda data: data.pop("stator.signature"), "corrupt"),
        (lambda data: data.pop("stator.version"), "no model"),
    ],
)
def test_a_newer_or_corrupt_file_is_refused(tied, edit, phrase):
    edit_metadata(edit)
    assert_refused(run("ids.npy", "scale.npy", model="bad.stator"), "bad.stator", phrase)
    with pytest.raises(ValueError, match=phrase):
        stator.load("bad.stator")


def test_a_truncated_file_is_refused(tied):
    with open("m.stator", "rb") as file:
        (header_bytes,) = struct.unpack("<Q", file.read(8))
    for length in os.path.getsize("m.stator") - 1, header_bytes, 0:
        os.truncate("m.stator", length)
        assert_refused(run("ids.npy", "scale.npy"), "m.stator: it is truncated")
        assert_refused(command("emit-c", "m.stator", "-o", "out"), "m.stator: it is truncated")


def test_a_host_operator_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match=r"aten\.digamma"):
        stator.export(torch.digamma, (torch.ones(2),)).save("m.stator")
    assert_refused(run("x.npy"), "needs PyTorch to run aten.digamma.default")
    assert "needs PyTorch" in command("show", "m.stator").stdout


def test_command_line(tied):
    assert command("--version").stdout.startswith("stator 0.")
    assert "emit-c" in command("--help").stdout and "--profile" in command("bench", "-h").stdout
    wrong = (
        [],
        ["walk"],
        ["run", "m.stator"],
        ["show", "m.stator", "--what"],
        ["bench", "m.stator", "-t", "x"],
    )
    assert [command(*words).returncode for words in wrong] == [2] * len(wrong)
    assert "output logits" in command("show", "m.stator").stdout
    assert "dense matmul" in command("show", "m.stator", "--plan").stdout
    report = command(
        "bench", "m.stator", "ids.npy", "scale.npy", "--profile", "--seconds=0.01"
    ).stdout
    assert "ms median" in report and "dense matmul float32[2, 5, 6]" in report
    assert "made up" in command("bench", "m.stator", "--seconds", "0.01").stdout


def test_minify_a_model_and_a_text(tied):
    with open("graph", "w") as file:
        file.write(command("show", "m.stator").stdout)
    for subject in "m.stator", "graph":
        done = command("minify", subject, "--test", "/bin/grep -q aten.tanh")
        assert f"{subject}.min: 1 operator" in done.stdout, done.stderr
    assert run(model="m.stator.min").returncode == 0
    assert command("minify", "graph", "--test", "/bin/false").returncode == 1


def test_emitted_c_runs_and_keeps_names_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, model = '*/ "odd" \\\n#error &lt;', nn.Module()
    model.register_buffer(name, torch.randn(4, 4))
    model.forward = lambda x: (x @ getattr(model, name)).softmax(-1) + 1
    shapes = ({0: torch.export.Dim("n")},)
    stator.export(model, (torch.randn(3, 4),), dynamic_shapes=shapes).save("m.stator")
    dot = command("show", "m.stator", "--dot").stdout
    assert r'label="*/ \"odd\" \\\\x0a#error &amp;lt;\nfloat32[4, 4]"' in dot
    for _ in range(2):
        assert command("emit-c", "m.stator", "-o", "c").returncode == 0
    os.mkdir("build")
    assert "already has a `build`" in command("emit-c", "m.stator", "-o", ".").stderr
    if IS_SANITIZED:
        pytest.skip("the rest is a long build of a program that has no sanitizer")
    subprocess.run(["make", "-C", "c", "CFLAGS=-O1", "OPENMP="], check=True, capture_output=True)
    for rows in 3, 7:
        x = torch.randn(rows, 4)
        numpy.save("x", x.numpy())
        subprocess.run(["c/run", "x.npy", "-o", "c.safetensors"], check=True)
        assert_close(load_file("c.safetensors")["output0"], model(x))


@pytest.mark.skipif(IS_SANITIZED, reason="the sanitizers bring libraries of their own")
def test_the_command_needs_neither_python_nor_pytorch():
    linked = subprocess.check_output(["ldd", built("stator")], text=True)
    assert "libc." in linked and not any(
        name in linked for name in ("libpython", "libtorch", "stdc++")
    )
