"""The surroundings of the minifier in `src/minify`: FX graphs in, repro scripts out.

No other module of this package is imported until something has to be verified or shrunk.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch import fx

from stator._backends import Backend
from stator.exc import IncorrectUsage

if TYPE_CHECKING:
    from stator._minify.oracle import Minified, Predicate


def minify(
    graph_module: fx.GraphModule | str | os.PathLike[str],
    inputs: Sequence[Any] | None = None,
    fails: "Predicate | None" = None,
    *,
    backend: str | Backend | None = None,
    out_dir: str | os.PathLike[str] | None = None,
    seconds: float | None = None,
    quiet: bool = False,
) -> "Minified":
    """Shrinks an FX graph and its inputs for as long as it fails, and writes a repro at each gain.

    Args:
        graph_module: Any FX graph, or the path of a `repro.py` to go on from. That script is run.
        inputs: One for each placeholder. A repro has its own.
        fails: `fails(graph_module, inputs)` tells whether a graph shows the failure. It is called
            in this process. If it raises for a smaller graph, that graph does not.
        backend: In place of `fails`: the failure is whatever this backend does wrong with the
            graph, be that an error, a wrong result, a crash or a hang. A repro names its own.
        out_dir: Where `repro.py` goes. By default a new folder in `config.debug_dir`, or that of
            the given repro.
        seconds: When to stop with the best so far.
        quiet: Print no progress on standard error.

    Returns:
        An object with `graph_module`, `inputs`, `queries`, `repro_path` and `is_minimal`.
    """
    if not isinstance(graph_module, fx.GraphModule | str | os.PathLike):
        kind = type(graph_module).__name__
        raise IncorrectUsage(f"stator.minify takes a GraphModule or a repro's path, not a {kind}.")
    if fails is not None and not callable(fails):
        raise IncorrectUsage(f"fails must be callable, and {fails!r} is not.")
    if seconds is not None and not (isinstance(seconds, int | float) and seconds >= 0):
        raise IncorrectUsage(f"seconds must be None or a number, at least 0, not {seconds!r}.")
    from stator._minify import api

    return api.run(graph_module, inputs, fails, backend, out_dir, seconds, quiet)
