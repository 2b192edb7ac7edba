"""Choosing a backend by name."""

import pytest
import torch

import stator
from support import assert_near


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(stator._backends, "_registered", dict(stator._backends._registered))


def check(backend, **keywords):
    fast = stator.compile(lambda x: x.relu() + 1, backend=backend, **keywords)
    for _ in range(3):
        x = torch.randn(4)
        assert_near(fast(x), x.relu() + 1)
    assert stator.metrics()[-1]["backend"] == backend


@pytest.mark.parametrize("name", ["eager", "aot_eager"])
def test_built_in_and_pytorchs_names(name):
    check(name)
    assert stator.counters["calls"]["compiled"] == 2


def test_registered_backend_is_listed_and_given_mode_and_options():
    given = []

    @stator.register_backend
    def watcher(graph_module, example_inputs, **keywords):
        given.append(keywords)
        return graph_module

    stator.register_backend(name="alias")(watcher)
    check("watcher")
    check("alias", mode="max-autotune", options={"level": 3})
    assert given == [{}, {"mode": "max-autotune", "options": {"level": 3}}]
    assert {"stator", "eager", "inductor", "watcher", "alias"} <= set(stator.list_backends())
