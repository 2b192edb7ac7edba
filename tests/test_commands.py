"""The demo and the benchmarks run, and report what they should."""

import re

import pytest
import torch

import architectures
import demo
import race
import sweep


def test_demo_checks_and_times_the_built_in_model(capsys, monkeypatch):
    monkeypatch.setattr(demo, "TIMING_ROUNDS", 1)
    demo.run(demo.built_in_task())
    report = capsys.readouterr().out
    assert re.search(r"First result +\d", report) and re.search(r"Speed-up +\d", report)
    assert float(re.search(r"Difference +(\S+)", report)[1]) < 1e-4


def test_demo_takes_a_saved_model(tmp_path):
    architectures.build("resnet")[0].save_pretrained(tmp_path)
    task = demo.pretrained_task(str(tmp_path), "unused")
    assert task.model(**task.inputs)[0].shape == (1, 32, 7, 7)


def test_race_times_each_contestant(monkeypatch):
    monkeypatch.setattr(race, "ROUNDS", 1)
    results = race.race("policy_mlp", ["eager", "stator"], warm_seconds=0)
    assert [set(each) for each in results.values()] == [{"start", "steady"}] * 2


def test_sweep_notices_a_difference():
    sweep.require_same({"a": [torch.ones(3)]}, {"a": [torch.ones(3)]})
    with pytest.raises(AssertionError, match="differs"):
        sweep.require_same({"a": [torch.ones(3)]}, {"a": [torch.ones(3) * 1.01]})
