"""`replay`: makes a recorded call again."""

import os
from typing import Any

import torch

from stator import _function, _records
from stator._config import config


def replay(path: str | os.PathLike[str]) -> Any:
    """Compiles and makes the call that `config.replay_record` saved, and returns its result.

    A record is code, and loading it runs that code: replay only records that you trust.
    """
    call = _records.load(path)
    with (
        config.patch(call.config, replay_record=False, suppress_errors=False),
        torch.set_grad_enabled(call.grad_enabled),
        torch.random.fork_rng(devices=[]),
    ):
        torch.set_rng_state(call.random_state)
        return _function.create(call.target, call.settings)(*call.args, **call.kwargs)
