"""The structured log that `STATOR_TRACE` asks for, in the format that `tlparse` reads.

Each entry is a glog prefix and a JSON object on one line, then a payload of lines that start with
a tab. File names are given once, in a `str` entry, and by number after that.
"""

import datetime
import hashlib
import json
import os
import threading
import traceback
from collections.abc import Iterator
from typing import Any

from stator import _frames, _logs
from stator._attempt import Attempt


class _Log:
    """One process's file in one folder."""

    def __init__(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)
        name = f"dedicated_log_torch_trace_stator_{os.getpid()}_{os.urandom(4).hex()}.log"
        self._path = os.path.join(folder, name)
        self._file_numbers: dict[str, int] = {}
        self._lock = threading.Lock()

    def append(self, attempt: Attempt, record: dict[str, Any]) -> None:
        frame_id, frame_compile_id = map(int, record["compile_id"].split("/"))
        context = {"frame_id": frame_id, "frame_compile_id": frame_compile_id, "attempt": 0}
        root = traceback.FrameSummary(
            record["co_filename"], record["co_firstlineno"], record["co_name"]
        )
        stack = [*_frames.callers(), root]
        with self._lock, open(self._path, "a", encoding="utf-8") as file:
            for frame in stack:
                if frame.filename not in self._file_numbers:
                    number = self._file_numbers[frame.filename] = len(self._file_numbers)
                    file.write(_entry({"str": [frame.filename, number]}))
            file.write(_entry({"dynamo_start": {"stack": [*map(self._frame, stack)]}} | context))
            for header, payload in _contents(attempt, record):
                file.write(_entry(header | context, payload))

    def _frame(self, frame: traceback.FrameSummary) -> dict[str, Any]:
        number = self._file_numbers[frame.filename]
        return {"filename": number, "line": frame.lineno, "name": frame.name, "loc": frame.line}


def _artifact(name: str) -> dict[str, Any]:
    return {"artifact": {"name": name, "encoding": "string"}}


def _contents(attempt: Attempt, record: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    if attempt.recompile_reasons:
        yield _artifact("recompile_reasons"), "\n".join(attempt.recompile_reasons)
    for segment in attempt.graphs():
        yield {"dynamo_output_graph": {}}, segment.get("graph") or ""
        yield _artifact("stator_plan"), segment.get("plan") or ""
    if guards := attempt.guards():
        yield {"dynamo_cpp_guards_str": {}}, "\n".join(guards)
    for reason in dict.fromkeys(map(str, attempt.breaks)):
        yield _artifact("dynamo_graph_break_reason"), reason
    for reason in dict.fromkeys(map(str, attempt.fallbacks)):
        yield _artifact("stator_fallback_reason"), reason
    if attempt.failed_graph:
        yield {"dynamo_output_graph": {}}, attempt.failed_graph
    if attempt.error:
        yield _artifact("dynamo_error"), "\n".join(record["exception_stack_trace"])
    # tlparse lists these beside the failures, where a reader looks for graph breaks.
    restarts = {"restart_reasons": record["graph_break_reasons"]}
    yield {"compilation_metrics": record | restarts}, ""


def _entry(header: dict[str, Any], payload: str = "") -> str:
    lines = payload.strip("\n").splitlines()
    if lines:
        digest = hashlib.md5("\n".join(lines).encode(), usedforsecurity=False).hexdigest()
        header = header | {"has_payload": digest}
    prefix = f"V{datetime.datetime.now():%m%d %H:%M:%S.%f} {os.getpid()} stator/_trace.py:1]"
    return "\n\t".join([f"{prefix} {json.dumps(header)}", *lines]) + "\n"


_open_logs: dict[tuple[int, str], _Log] = {}


def write(folder: str, attempt: Attempt, record: dict[str, Any]) -> None:
    """Adds one recording to the log. A log that cannot be written costs only a warning."""
    key = os.getpid(), folder
    try:
        if key not in _open_logs:
            _open_logs.setdefault(key, _Log(folder))
        _open_logs[key].append(attempt, record)
    except (OSError, UnicodeError) as error:
        _logs.warn_once("trace", f"Cannot write a trace to {folder}: {error}", folder)
