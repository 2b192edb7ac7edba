"""The file that holds a failing call: a header, then a `torch.save` of the call."""

import io
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from stator import _debug_dir, _logs
from stator._config import config
from stator._settings import Settings
from stator.exc import IncorrectUsage

_MAGIC = b"stator replay record 1"
# A record holds bytecode, which only the same version of Python can run.
_HEADER = _MAGIC + f" {sys.implementation.cache_tag}\n".encode()
# The settings without which some failures do not happen.
_KEPT_SETTINGS = ("verify", "break_on")


class Call(NamedTuple):
    target: Callable[..., Any]
    settings: Settings
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    config: dict[str, Any]
    grad_enabled: bool
    random_state: torch.Tensor


def snapshot(target: Any, settings: Settings, args: Any, kwargs: Any) -> bytes | Exception:
    """The call as it is before it runs, or else why it cannot be saved."""
    from stator import _by_value  # most processes never need it

    kept = {name: getattr(config, name) for name in _KEPT_SETTINGS}
    ambient = kept, torch.is_grad_enabled(), torch.get_rng_state()
    call = Call(target, settings, tuple(args), dict(kwargs or {}), *ambient)
    buffer = io.BytesIO()
    try:
        torch.save(call, buffer, pickle_module=_by_value, pickle_protocol=4)
    except Exception as error:
        return error
    return buffer.getvalue()


def save(call: bytes | Exception) -> str | None:
    """Writes a snapshot, and returns its path. Failing to must not hide the call's own error."""
    problem = call
    if isinstance(call, bytes):
        try:
            path = _debug_dir.create_folder("record") / "call.record"
            path.write_bytes(_HEADER + call)
            return str(path)
        except OSError as error:
            problem = error
    _logs.warn_once("replay_record", f"Cannot save a replay record: {problem!s}")
    return None


def load(path: str | os.PathLike[str]) -> Call:
    with open(path, "rb") as file:
        header = file.readline(len(_HEADER) + 16)
        if not header.startswith(_MAGIC):
            raise IncorrectUsage(f"{path} is not a replay record.")
        if header != _HEADER:
            written_by = header.removeprefix(_MAGIC).decode(errors="replace").strip()
            raise IncorrectUsage(f"{path} was written by {written_by}, which alone can replay it.")
        body = io.BytesIO(file.read())
    try:
        call: Call = torch.load(body, weights_only=False)
    except Exception as error:
        raise IncorrectUsage(f"{path} cannot be loaded: {type(error).__name__}: {error}") from error
    return call
