"""Calls a function in a forked process, where it can crash, hang or change state without harm."""

import contextlib
import faulthandler
import logging
import os
import pickle
import resource
import select
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

_LENGTH_BYTES = 8
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)


class Ending(NamedTuple):
    """How a child ended without an answer."""

    has_hung: bool
    description: str


def allow(seconds: float) -> None:
    """In a child: it has hung if it lasts this much longer, even should its parent be gone."""
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-3))


def _serve(function: Callable[[], Any], pipe: int) -> NoReturn:
    def answer() -> None:
        try:
            message = pickle.dumps(function())
        except Exception as error:
            message = pickle.dumps(ChildProcessError(f"{type(error).__name__}: {error}"))
        with open(pipe, "wb") as file:
            file.write(len(message).to_bytes(_LENGTH_BYTES, "little") + message)

    try:
        os.setpgid(0, 0)
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # A crash reporter's or a sanitizer's handler would disguise the ending, and delay it.
        for number in (signal.SIGALRM, *_CRASHES):
            signal.signal(number, signal.SIG_DFL)
        logging.disable()
        silence = open(os.devnull, "w")  # noqa: SIM115 (for the rest of this process)
        for descriptor in (1, 2):
            os.dup2(silence.fileno(), descriptor)
        sys.stdout = sys.stderr = silence
        # OpenMP would wait for the forking thread's team, which a child lacks. A new thread gets a
        # new team, and is outside any recording.
        thread = threading.Thread(target=answer)
        thread.start()
        thread.join()
    finally:
        os._exit(1)


def _receive(pipe: int, deadline: float | None) -> bytes | None:
    """None if the child closed the pipe first. What it started may keep that open after the end."""
    data = b""
    while len(data) < _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little"):
        waiting = select.poll()
        waiting.register(pipe, select.POLLIN)
        if not waiting.poll(
            None if deadline is None else max(0, deadline - time.monotonic()) * 1e3
        ):
            raise TimeoutError
        part = os.read(pipe, 1 << 16)
        if not part:
            return None
        data += part
    return data[_LENGTH_BYTES:]


def _ending(status: int) -> Ending:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return Ending(False, f"exit status {code}")
    return Ending(-code == signal.SIGALRM, f"signal {-code}, {signal.strsignal(-code)}")


def call(function: Callable[[], Any], deadline: float | None = None) -> Any:
    """The function's result, or an `Ending`. Whatever the child started ends with it.

    Raises `TimeoutError` at the deadline, and `ChildProcessError` if the function raises.
    """
    reading, writing = os.pipe()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, reading)
        try:
            with warnings.catch_warnings(action="ignore"):  # of the threads that a fork leaves out
                child = os.fork()
            if child == 0:
                _serve(function, writing)
        finally:
            os.close(writing)
        try:
            message = _receive(reading, deadline)
        finally:
            # It is not yet reaped, so its number cannot have passed to another process.
            for kill in (os.kill, os.killpg):
                with contextlib.suppress(OSError):
                    kill(child, signal.SIGKILL)
            _, status = os.waitpid(child, 0)
    answer = _ending(status) if message is None else pickle.loads(message)
    if isinstance(answer, ChildProcessError):
        raise answer
    return answer
