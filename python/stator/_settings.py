"""The arguments of one call of `compile`, checked."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from stator import _backends, _logs
from stator.exc import IncorrectUsage

# Each of PyTorch's modes, and whether it does anything here.
_MODES = {
    "default": True,
    "max-autotune": True,
    "max-autotune-no-cudagraphs": True,
    "reduce-overhead": False,
    "lite": False,
}
_OPTIONS = ("freezing", "evaluator")


@dataclasses.dataclass(frozen=True)
class Settings:
    """Holds a named backend by its name, so that a pickle finds it again in another process."""

    fullgraph: bool = False
    dynamic: bool | None = None
    backend: str | _backends.Backend = _backends.NATIVE
    mode: str = "default"
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    name: str | None = None
    recompile_limit: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.mode, str) or self.mode not in _MODES:
            raise IncorrectUsage(f"Unknown mode {self.mode!r}. The modes are {', '.join(_MODES)}.")
        if not isinstance(self.options, Mapping):
            raise IncorrectUsage(f"options must be a dict, not {self.options!r}.")
        limit = self.recompile_limit
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise IncorrectUsage(f"recompile_limit must be a whole number, not {limit!r}.")
        if _backends.look_up(self.backend) is None:
            self._warn_of_what_has_no_effect()

    def _warn_of_what_has_no_effect(self) -> None:
        if not _MODES[self.mode]:
            has_no_effect(f"mode={self.mode!r}")
        for option in self.options:
            if option not in _OPTIONS:
                has_no_effect(f"The option {option!r}")

    @property
    def builds_at_once(self) -> bool:
        return self.mode.startswith("max-autotune")

    def backend_keywords(self) -> dict[str, Any]:
        """What a backend other than ours is given besides the graph, as by `torch.compile`."""
        keywords = {"mode": self.mode != "default" and self.mode, "options": dict(self.options)}
        return {name: value for name, value in keywords.items() if value}


def has_no_effect(what: str, because: str = "") -> None:
    _logs.warn_once("no_effect", f"{what} has no effect in Stator{because and ': '}{because}.")
