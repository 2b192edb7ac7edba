"""Export: a model becomes one graph with a signature, which can be saved and run from C."""

from stator._export.api import export, from_exported, load
from stator._export.program import ExportedProgram

__all__ = ["ExportedProgram", "export", "from_exported", "load"]
