"""The process-wide settings. Each starts from `STATOR_<NAME>` in the environment."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from stator import _C
from stator.exc import IncorrectUsage

_SWITCH_WORDS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}
_EXPECTED: dict[object, str] = {
    bool: "on or off (True or False, 1 or 0)",
    int: "a whole number, at least 0",
    float: "a number, at least 0",
    str: "a text or a path",
    str | None: "a text, a path or None",
}
_FAULTS = ("lowering", "internal", "wrong", "runtime", "crash", "hang")


def _default_debug_dir() -> str:
    return os.path.join(os.environ.get("TMPDIR") or "/tmp", f"stator-{os.getuid()}")


def _default_cache_dir() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(caches, "stator")


@dataclasses.dataclass
class Config:
    """The settings; docs/usage.md describes each. Assignments are checked."""

    suppress_errors: bool = False
    verbose: bool = False
    recompile_limit: int = 64
    error_on_recompile: bool = False
    verify: bool = False
    minify_seconds: float = 10
    hang_seconds: float = 300
    replay_record: bool = False
    debug_dir: str = dataclasses.field(default_factory=_default_debug_dir)
    cache_dir: str = dataclasses.field(default_factory=_default_cache_dir)
    trace: str | None = None
    break_on: str | None = None
    fault: str | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        kind = _kind_of(name)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if not _fits(value, kind):
            raise IncorrectUsage(f"stator.config.{name} must be {_EXPECTED[kind]}, not {value!r}.")
        if name == "fault" and value and not _is_fault(value):
            kinds = ", ".join(_FAULTS)
            raise IncorrectUsage(f"A fault is OPERATOR:KIND, with one of {kinds}; not {value!r}.")
        super().__setattr__(name, kind(value) if kind is bool else value)

    @contextlib.contextmanager
    def patch(self, changes: dict[str, Any] | None = None, /, **more: Any) -> Iterator[None]:
        """Changes settings, for every thread, during a `with` block or a decorated function."""
        changes = (changes or {}) | more
        before = dict(vars(self))
        try:
            for name, value in changes.items():
                setattr(self, name, value)
            yield
        finally:
            vars(self).update({name: before[name] for name in changes if name in before})


def expanded(folder: str) -> str:
    """The absolute path of a folder that a setting names, or "" for none."""
    return folder and os.path.abspath(os.path.expanduser(folder))


_KINDS: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(Config)}


def _kind_of(name: str) -> Any:
    if name not in _KINDS:
        raise IncorrectUsage(f"There is no setting {name!r}. The settings are {', '.join(_KINDS)}.")
    return _KINDS[name]


def _fits(value: Any, kind: Any) -> bool:
    if kind is bool:
        return isinstance(value, int) and value in (0, 1)
    if kind in (int, float):
        return type(value) in (int, kind) and value >= 0
    return isinstance(value, kind)


def _is_fault(text: str) -> bool:
    operator, _, kind = text.rpartition(":")
    return bool(operator) and kind in _FAULTS


def _parse(variable: str, text: str, kind: Any) -> Any:
    try:
        if kind is bool:
            return _SWITCH_WORDS[text.lower()]
        return kind(text) if kind in (int, float) else text
    except (KeyError, ValueError):
        raise IncorrectUsage(f"{variable} must be {_EXPECTED[kind]}, not {text!r}.") from None


def _from_environment() -> Config:
    settings = Config()
    for name, kind in _KINDS.items():
        variable = f"STATOR_{name.upper()}"
        if text := os.environ.get(variable):
            setattr(settings, name, _parse(variable, text, kind))
    return settings


config = _from_environment()
_C.watch_settings(vars(config))
