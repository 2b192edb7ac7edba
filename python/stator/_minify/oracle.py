"""Answers the minifier's questions about an FX graph, and keeps the best repro on disk."""

import contextlib
import dataclasses
import math
import pathlib
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from stator import _C, _debug_dir, _logs
from stator._minify import candidates, tensor_file
from stator._minify.candidates import Candidate
from stator._minify.script import Check, write_script
from stator._minify.steps import Steps, copied, is_dense_tensor

Predicate = Callable[[fx.GraphModule, list[Any]], object]

# To save a large model's weights at every gain would take longer than the search.
_CHECKPOINT_BYTES, _RESULT_BYTES = 1 << 27, 1 << 30


@dataclasses.dataclass
class Minified:
    """The smallest graph that was seen to fail, with its inputs."""

    graph_module: fx.GraphModule
    inputs: list[Any]
    queries: int = 0
    #: A script that shows the failure, unless it could not be written.
    repro_path: pathlib.Path | None = None
    #: Whether the search came to its end, so that without any one operator the failure goes.
    is_minimal: bool = False


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Lets operators run without a trace in the random stream, in autograd or among warnings."""
    with (
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


class Oracle:
    """Implements `_C.Oracle` for one search."""

    def __init__(
        self,
        result: Minified,
        fails: Predicate,
        check: Check,
        *,
        out_dir: pathlib.Path | None,
        show: Callable[[str], None],
    ) -> None:
        self.result = result
        self._fails, self._check, self._out_dir, self._show = fails, check, out_dir, show
        with unobserved():
            self._steps = Steps(result.graph_module, result.inputs)
        self._start = time.monotonic()

    def search(self, seconds: float | None, suspect: str | None = None) -> None:
        """`suspect` is the name of a node. An interrupt leaves the result and the script whole."""
        steps = self._steps
        places = (at for at, step in enumerate(steps.steps) if step.node.name == suspect)
        limit = math.inf if seconds is None else seconds
        try:
            self.result.is_minimal = _C.minify(
                steps.text, tuple(self.result.inputs), steps.owners(), self, next(places, -1), limit
            )
        except KeyboardInterrupt as interrupt:
            if self.result.repro_path:
                interrupt.add_note(f"The smallest repro so far is {self.result.repro_path}")
            raise
        finally:
            tensors = filter(is_dense_tensor, self.result.inputs)
            if self.result.repro_path and sum(each.nbytes for each in tensors) > _CHECKPOINT_BYTES:
                self._save(_RESULT_BYTES)

    def _try(self, candidate: Candidate) -> candidates.Run | None:
        with unobserved(), contextlib.suppress(Exception):
            return candidates.Run(self._steps, candidate)
        return None

    def run(self, candidate: Candidate) -> list[Any] | None:
        run = self._try(candidate)
        return run.outputs if run and run.is_whole else None

    def infer(self, candidate: Candidate) -> list[tuple[int, ...] | None] | None:
        run = self._try(candidate)
        return run.sizes if run else None

    def derive(self, tensor: Any, sizes: list[int], from_end: bool, filler: str) -> Any:
        part = tensor.detach()
        for dimension, size in enumerate(sizes):
            part = part.narrow(dimension, part.size(dimension) - size if from_end else 0, size)
        if part.is_contiguous():  # whatever the strides of its dimensions of size 1
            part = part.flatten().view(sizes)
        make = {
            "kept": torch.clone,
            "rounded": torch.round,
            "zeros": torch.zeros_like,
            "ones": torch.ones_like,
        }[filler]
        with contextlib.suppress(RuntimeError):  # not every dtype can be rounded
            return make(part).requires_grad_(tensor.requires_grad)  # type: ignore[operator]
        return None

    def digest(self, item: Any) -> int:
        if not is_dense_tensor(item):
            return hash(repr(item))
        return hash((item.dtype, bytes(tensor_file.bytes_of(item))))

    def fails(self, candidate: Candidate) -> bool:
        graph_module, inputs = candidates.to_fx(self._steps, candidate)
        self.result.queries += 1
        # An error of the predicate's own is another failure than the one that it looks for.
        with contextlib.suppress(Exception):
            return bool(self._fails(graph_module, self.protected(inputs)))
        return False

    def protected(self, inputs: Sequence[Any]) -> list[Any]:
        if not self._steps.may_write:
            return list(inputs)
        return [
            copied(item).requires_grad_(item.requires_grad) if is_dense_tensor(item) else item
            for item in inputs
        ]

    def checkpoint(self, candidate: Candidate, progress: str) -> None:
        # Built anew, since a backend may have changed the graph that it was asked about.
        result = self.result
        result.graph_module, result.inputs = candidates.to_fx(self._steps, candidate)
        self._save(_CHECKPOINT_BYTES)
        self._show(f"{time.monotonic() - self._start:5.1f} s  {progress}")

    def _save(self, most_bytes: int) -> None:
        result = self.result
        try:
            self._out_dir = self._out_dir or _debug_dir.create_folder("repro")
            result.repro_path = write_script(
                self._out_dir, result.graph_module, result.inputs, self._check, most_bytes
            )
        except OSError as error:
            _logs.warn_once("repro", f"Cannot write a repro: {error}", error.errno)
