"""Waiting for native code, which is built in the background."""

import math
import time

from stator import _C, _logs
from stator._metrics import counters
from stator.exc import IncorrectUsage

# Python handles an interrupt only between two waits.
_SLICE_SECONDS = 0.05


def wait(timeout: float | None = None) -> bool:
    """Builds the native code of all that has been compiled, hot or not, and waits for it.

    Results never depend on this; it is for timing, or for warming up before serving. A build that
    failed costs speed only, and is reported here as a warning.

    Args:
        timeout: The most seconds to wait. The builds go on after that.

    Returns:
        Whether every build has ended.
    """
    if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
        raise IncorrectUsage(f"timeout must be None or a number, at least 0, not {timeout!r}.")
    _C.start_builds()
    return finish_started(math.inf if timeout is None else timeout)


def finish_started(seconds: float = math.inf) -> bool:
    deadline = time.monotonic() + seconds
    while not _C.wait_for_builds(max(0, min(deadline - time.monotonic(), _SLICE_SECONDS))):
        if time.monotonic() >= deadline:
            return False
    if counters["builds"]["failed"]:
        reason = _C.last_build_failure()
        _logs.warn_once("build", f"Stator runs without native code, and so slower: {reason}")
    return True
