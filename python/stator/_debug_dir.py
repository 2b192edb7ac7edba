"""Folders for what a failure leaves behind: repros and replay records."""

import os
import pathlib
import tempfile

from stator._config import config, expanded


def create_folder(prefix: str) -> pathlib.Path:
    """Makes a new, private folder in `config.debug_dir`, or raises `OSError`.

    What goes there is code that the user will run, and the default lies in a shared place. So a
    `debug_dir` in which another user could swap the folder for their own is refused.
    """
    root = pathlib.Path(expanded(config.debug_dir)).absolute()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not {root.lstat().st_uid, root.stat().st_uid} <= {0, os.getuid()}:
        raise PermissionError(f"{root} belongs to another user")
    return pathlib.Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=root))
