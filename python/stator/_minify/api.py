"""Carries out `stator.minify`."""

import functools
import os
import pathlib
import sys
from collections.abc import Sequence
from typing import Any

from torch import fx

from stator import _backends
from stator._minify import diagnosis
from stator._minify.oracle import Minified, Oracle, Predicate
from stator._minify.resume import read_repro
from stator._minify.script import Check
from stator._minify.steps import copy_of_graph
from stator._minify.trial import Failure, Trial
from stator._settings import Settings
from stator.exc import IncorrectUsage


def _show(is_quiet: bool, progress: str) -> None:
    if not is_quiet:
        print(f"[stator.minify] {progress}", file=sys.stderr)


def run(
    graph: fx.GraphModule | str | os.PathLike[str],
    inputs: Sequence[Any] | None,
    fails: Predicate | None,
    backend: str | _backends.Backend | None,
    out_dir: str | os.PathLike[str] | None,
    seconds: float | None,
    quiet: bool,
) -> Minified:
    folder = None if out_dir is None else pathlib.Path(out_dir).absolute()
    keywords, wanted = {}, None
    if not isinstance(graph, fx.GraphModule):
        folder = folder or pathlib.Path(graph).absolute().parent
        graph, saved, names = read_repro(graph)
        inputs = saved if inputs is None else inputs
        if fails is None and backend is None:
            backend = _backends.NATIVE if "stator" in names else names.get("backend")
            keywords = names.get("keywords", {})
            wanted = Failure("backward", "", "") if "backward" in names else None
    count = len(graph.graph.find_nodes(op="placeholder"))
    if not isinstance(inputs, list | tuple) or len(inputs) != count:
        raise IncorrectUsage(
            f"inputs must be a list with one item for each of {count} placeholders."
        )
    if (fails is None) == (backend is None):
        raise IncorrectUsage("stator.minify takes either fails or backend.")
    result = Minified(graph, list(inputs), queries=1)
    show = functools.partial(_show, quiet)
    if fails is not None:
        oracle = Oracle(result, fails, Check(), out_dir=folder, show=show)
        if not fails(copy_of_graph(graph), oracle.protected(inputs)):
            raise IncorrectUsage("fails is false for the given graph: there is nothing to shrink.")
        oracle.search(seconds)
        return result
    settings = Settings(backend=backend or _backends.NATIVE, **keywords)
    try:
        failure = Trial(settings, wanted).run(graph, inputs)
    except ChildProcessError as error:
        raise IncorrectUsage(f"The graph cannot be checked against eager: {error}") from None
    if failure is None:
        name = _backends.name_of(settings.backend)
        raise IncorrectUsage(f"backend={name!r} agrees with eager: there is nothing to shrink.")
    if failure.kind not in ("crash", "hang") and settings.backend != _backends.NATIVE:
        diagnosis.warm_up(settings, graph, inputs)
    diagnosis.shrink(result, failure, settings, seconds=seconds, out_dir=folder, show=show)
    return result
