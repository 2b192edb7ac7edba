"""Checks that a captured graph, run by PyTorch, gives what the recorded call left behind."""

import contextlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from stator import _C, _fx
from stator._config import config
from stator._failures import Evidence
from stator._minify import captured, child
from stator._minify.accuracy import Judge, undefined_values
from stator._minify.steps import copied, leaves_of
from stator.exc import AccuracyError

_ADVICE = (
    "This is a bug in Stator's capture; please report it, with the record that "
    f"STATOR_REPLAY_RECORD=1 saves. {AccuracyError.advice}"
)


def _is_repeatable(node: fx.Node) -> bool:
    """A custom operator may have state, and the generator has moved on."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return True
    arguments = zip(node.target._schema.arguments, node.args, strict=False)
    is_off = any(
        each.name in ("train", "p", "dropout_p") and not given for each, given in arguments
    )
    draws = torch.Tag.nondeterministic_seeded in node.target.tags and not is_off
    return node.target.namespace == "aten" and not draws


def _mismatch(evidence: Evidence, recorded: Mapping[int, Any]) -> str | None:
    child.allow(config.hang_seconds)
    torch.set_grad_enabled(False)
    graph_module, inputs = captured.to_fx(evidence[0]), _fx.as_tensors(evidence[1])
    bodies = (each for each in graph_module.modules() if isinstance(each, fx.GraphModule))
    if not all(_is_repeatable(node) for body in bodies for node in body.graph.nodes):
        return None
    judge = Judge(graph_module, lambda: list(map(copied, inputs)))
    undefined = undefined_values(graph_module.graph)
    for at, node in enumerate(leaves_of(graph_module.graph.output_node().args)):
        is_known = recorded.get(at) is not None and node not in undefined
        if is_known and (text := judge.mismatch_at(at, recorded[at].detach())):
            return f"in output {at} of the graph: {text.replace('eager has', 'the graph has')}"
    return None


def verify(evidence: Evidence, recorded: Mapping[int, Any]) -> None:
    """`recorded` has tensors by the number of their output.

    An input that was written is among them only if its first contents were kept.
    """
    outputs = _C.describe_graph(evidence[0])[1]
    if any(into >= 0 and at not in recorded for at, (_, into) in enumerate(outputs)):
        return
    mismatch = None
    with contextlib.suppress(OSError):  # verifying the compiled graph has warned of the same
        mismatch = child.call(lambda: _mismatch(evidence, recorded))
    if isinstance(mismatch, str):
        raise AccuracyError(f"The recorded call differs from its graph {mismatch}", advice=_ADVICE)
