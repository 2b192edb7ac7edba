"""Warnings, and the topics that `STATOR_LOGS` and `TORCH_LOGS` switch on.

Warnings go through `logging`, since a `warnings` filter could turn one into an exception that the
eager program would not have raised.
"""

import logging
import os
from collections.abc import Hashable

from stator._metrics import counters

_TOPICS = ("graph_breaks", "recompiles", "guards", "graph", "dynamic", "output_code", "minify")

_logger = logging.getLogger("stator")
topics = {name: _logger.getChild(name) for name in _TOPICS}
warned: set[Hashable] = set()


def is_on(topic: str) -> bool:
    return topics[topic].isEnabledFor(logging.INFO)


def warn_once(kind: str, message: str, key: Hashable = None) -> None:
    """Logs a warning and counts it under its kind, unless its key, or else its text, was seen."""
    identity = kind, message if key is None else key
    if identity not in warned:
        warned.add(identity)
        counters["warnings"][kind] += 1
        _logger.warning("%s", message)


def _named_in(variable: str) -> set[str]:
    """The topics in a list such as "+guards,graph"; as in PyTorch, "-guards" is not a request."""
    words = (word.strip().removeprefix("+") for word in os.environ.get(variable, "").split(","))
    return {word for word in words if word and not word.startswith("-")}


def _configure() -> None:
    ours = _named_in("STATOR_LOGS")
    wanted = set(_TOPICS) if "all" in ours else ours | _named_in("TORCH_LOGS")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("[%(name)s] %(message)s"))
    for name, logger in topics.items():
        if name in wanted:
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
            logger.propagate = False
        elif logger.level == logging.NOTSET:
            # A program that logs at INFO has not thereby asked for every graph.
            logger.setLevel(logging.WARNING)
    for name in sorted(ours - {"all", *_TOPICS}):
        warn_once("logs", f"STATOR_LOGS has no topic {name!r}; it has {', '.join(_TOPICS)}.")


_configure()
