import signal

import pytest
import torch

import stator

# A shell's background job ignores Ctrl-C, and the tests that wait for one would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def fresh(tmp_path):
    """Gives each test a seeded generator, no traces, and folders of its own."""
    torch.manual_seed(0)
    stator.reset()
    with stator.config.patch(debug_dir=tmp_path / "debug", cache_dir=tmp_path / "cache"):
        yield
