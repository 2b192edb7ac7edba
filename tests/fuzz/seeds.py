"""Writes the files from which the fuzzers of the parsers start.

cd tests && python -m fuzz.seeds FOLDER

The graphs are the C tests' own, and exports of the operator cases and of PyTorch's samples, so
that a mutation starts from a node that some rule decomposes.
"""

import contextlib
import hashlib
import io
import itertools
import pathlib
import sys
import warnings

import numpy
import safetensors.torch
import torch
from safetensors import safe_open
from torch.utils._pytree import tree_flatten, tree_unflatten

import pytorch_suite
import stator
from operator_cases import CASES

TESTS = pathlib.Path(__file__).parents[1]
MOST_BYTES = 8192
SAMPLES_EACH = 3


class Call(torch.nn.Module):
    """A call whose tensors are its inputs, or all but the first its weights."""

    def __init__(self, function, args, kwargs, has_weights):
        super().__init__()
        self.function = function
        self.leaves, self.structure = tree_flatten((args, kwargs))
        places = [at for at, leaf in enumerate(self.leaves) if torch.is_tensor(leaf)]
        self.places = places[:1] if has_weights else places
        self.example = tuple(self.leaves[at] for at in self.places)

    def forward(self, *tensors):
        given = dict(zip(self.places, tensors, strict=True))
        leaves = [given.get(at, leaf) for at, leaf in enumerate(self.leaves)]
        args, kwargs = tree_unflatten(leaves, self.structure)
        return self.function(*args, **kwargs)


def calls():
    for function, make in CASES.values():
        yield function, make(), {}
    for entry in pytorch_suite.entries(torch.float32):
        samples = pytorch_suite.calls(entry, pytorch_suite.plain, torch.float32, 0, 12)
        yield from list(filter(None, samples))[::-4][:SAMPLES_EACH]


def model_files(scratch):
    yield TESTS / "data" / "version1.stator"
    for number, call in enumerate(calls()):
        module = Call(*call, has_weights=number % 2)
        varying = [dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO) for x in module.example]
        shapes = {"tensors": tuple(varying)} if number % 3 == 0 else None
        # Much of what PyTorch can do has no export.
        with contextlib.suppress(Exception):
            stator.export(module, module.example, dynamic_shapes=shapes).save(scratch)
            yield scratch


def arrays():
    dtypes = ["?", "u1", "i1", "<i2", ">i4", "<i8", "<f2", "<f4", ">f8", "<c8", ">c16"]
    for dtype, shape in itertools.product(dtypes, [(), (0, 2), (3,), (2, 1, 3)]):
        yield numpy.ones(shape, dtype, order="F" if len(dtype) > 2 else "C")


def seeds(scratch):
    """Pairs of a format and a file's contents."""
    for path in TESTS.glob("c/*/*.graph"):
        yield "graph", path.read_bytes().partition(b"\n---\n")[0]
    for path in model_files(scratch):
        with safe_open(path, "pt") as file:
            lines = file.metadata()["stator.graph"].splitlines(keepends=True)
        yield "graph", "".join(line for line in lines if not line.startswith("at ")).encode()
        yield "model", path.read_bytes()
    for path in (TESTS / "data").iterdir():
        yield "safetensors", path.read_bytes()
    for array, version in zip(arrays(), itertools.cycle([(1, 0), (2, 0), (3, 0)])):
        numpy.lib.format.write_array(file := io.BytesIO(), array, version)
        yield "npy", file.getvalue()
        tensor = torch.ones(array.shape, dtype=[torch.bool, torch.half][array.itemsize % 2])
        yield (
            "safetensors",
            safetensors.torch.save({"é\n": tensor, "b": ~torch.arange(2)}, {"a": ""}),
        )


def main(folder):
    warnings.simplefilter("ignore")
    folder.mkdir(parents=True, exist_ok=True)
    for kind, contents in seeds(folder / "scratch"):
        if len(contents) <= MOST_BYTES:
            (folder / kind).mkdir(exist_ok=True)
            (folder / kind / hashlib.sha1(contents).hexdigest()).write_bytes(contents)
    (folder / "scratch").unlink()


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
