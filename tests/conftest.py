import pytest
import torch

import stator


@pytest.fixture(autouse=True)
def fresh(tmp_path):
    """Gives each test a seeded generator, no traces, and folders of its own."""
    torch.manual_seed(0)
    stator.reset()
    with stator.config.patch(debug_dir=tmp_path / "debug", cache_dir=tmp_path / "cache"):
        yield
