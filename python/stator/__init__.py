"""A compiler for PyTorch: `fast = stator.compile(model)`."""

# PyTorch comes first, so that the extension shares its OpenMP library and with it its threads.
from stator import _pytorch  # noqa: F401

# isort: split
from stator import exc
from stator._backends import list_backends, register_backend
from stator._builds import wait
from stator._C import __version__, graph_break
from stator._compile import compile, disable, reset
from stator._config import config
from stator._explain import explain
from stator._export import ExportedProgram, export, from_exported, load
from stator._marks import mark_dynamic, mark_static
from stator._metrics import counters, metrics
from stator._minify import minify
from stator._replay import replay
from stator._stance import set_stance

__all__ = [
    "ExportedProgram",
    "__version__",
    "compile",
    "config",
    "counters",
    "disable",
    "exc",
    "explain",
    "export",
    "from_exported",
    "graph_break",
    "list_backends",
    "load",
    "mark_dynamic",
    "mark_static",
    "metrics",
    "minify",
    "register_backend",
    "replay",
    "reset",
    "set_stance",
    "wait",
]
