"""What `try_installs` asks of each installation. Leaves a classifier in the given folder."""

import pathlib
import platform
import re
import subprocess
import sys

import numpy
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import stator


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.head = nn.Conv2d(3, 8, 3, padding=1), nn.Linear(8, 5)

    def forward(self, image):
        pixels = (image / 255).permute(2, 0, 1)[None]
        return self.head(self.features(pixels).relu().mean((2, 3)))[0]


def new_image(height=12):
    return torch.randint(256, (height, 16, 3), dtype=torch.uint8)


def try_compiling(model):
    for fast in (
        stator.compile(model, fullgraph=True),
        stator.compile(model, fullgraph=True, mode="max-autotune"),
        torch.compile(model, backend="stator"),
    ):
        for image in new_image(), new_image():
            assert_close(fast(image), model(image))
    assert stator.counters["calls"]["compiled"] >= 2 and not stator.counters["host_ops"]
    assert stator.counters["builds"]["compiled"] + stator.counters["builds"]["cached"]


def try_threads():
    """Whichever compiler built the extension, it must share PyTorch's pool."""
    torch.set_num_threads(2)
    layer = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.LayerNorm(256))
    fast = stator.compile(layer, fullgraph=True)
    for x in torch.randn(3, 512, 256):
        assert_close(fast(x), layer(x), rtol=1e-4, atol=1e-4)
    maps = pathlib.Path("/proc/self/maps").read_text()
    libraries = set(re.findall(r"/\S*/lib[gi]?omp\S*", maps))
    assert len(libraries) == 1, f"OpenMP is loaded more than once: {libraries}"


def try_exporting(model, folder):
    path, image = folder / "classifier.stator", new_image(20)
    stator.export(model, (new_image(),), dynamic_shapes=({0: Dim("height", min=2)},)).save(path)
    assert_close(stator.load(path).module()(image), model(image))
    numpy.save("image.npy", image.numpy())
    command = pathlib.Path(sys.executable).with_name("stator")
    subprocess.run([command, "run", path, "image.npy", "-o", "out.safetensors"], env={}, check=True)
    last_bytes = bytearray(pathlib.Path("out.safetensors").read_bytes()[-5 * 4 :])
    assert_close(torch.frombuffer(last_bytes, dtype=torch.float32), model(image))
    (folder / "image.ppm").write_bytes(b"P6\n16 20\n255\n" + image.numpy().tobytes())
    (folder / "class.txt").write_text(str(model(image).argmax().item()))


def try_training(model):
    image, weights = new_image(), list(model.parameters())
    fast = stator.compile(model, fullgraph=True)
    fast(new_image()).sum().backward()
    assert_close(*(torch.autograd.grad(each(image).sum(), weights) for each in (fast, model)))


if __name__ == "__main__":
    package = pathlib.Path(stator.__file__).parent
    assert package.is_relative_to(sys.prefix), f"{package} is not the installed one"
    assert (package / "py.typed").exists() and (package / "_C.pyi").exists()
    classifier = Classifier()
    with torch.no_grad():
        try_compiling(classifier)
        try_threads()
        try_exporting(classifier, pathlib.Path(sys.argv[1]))
    try_training(classifier)
    print(f"works on Python {platform.python_version()} with PyTorch {torch.__version__}")
