"""The demo and the benchmarks run, and report what they should."""

import re
from xml.etree import ElementTree

import pytest
import torch

import architectures
import demo
import race
import report
import sweep


def test_demo_checks_and_times_the_built_in_model(capsys, monkeypatch):
    monkeypatch.setattr(demo, "TIMING_ROUNDS", 1)
    demo.run(demo.built_in_task())
    output = capsys.readouterr().out
    assert re.search(r"First result +\d", output) and re.search(r"Speed-up +\d", output)
    assert float(re.search(r"Difference +(\S+)", output)[1]) < 1e-4


def test_demo_takes_a_saved_model(tmp_path):
    architectures.build("resnet")[0].save_pretrained(tmp_path)
    task = demo.pretrained_task(str(tmp_path), "unused")
    assert task.model(**task.inputs)[0].shape == (1, 32, 7, 7)


def test_race_times_each_contestant(monkeypatch):
    monkeypatch.setattr(race, "ROUNDS", 1)
    results = race.race("policy_mlp", ["eager", "stator"])
    assert [set(each) for each in results.values()] == [{"start", "steady"}] * 2


def test_report_rewrites_only_its_figures(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"before\n{report.BEGIN}stale\n{report.END}after\n")
    seconds = {"eager": 0.008, "inductor": 0.006, "onnxruntime": 0.001, "stator": 0.002}
    results = {who: {"start": 1.0, "steady": each} for who, each in seconds.items()}
    report.write({"n_body": results}, page)
    text = page.read_text()
    assert text.startswith("before\n") and text.endswith("after\n") and "stale" not in text
    assert "against eager and Inductor | 3 |" in text and "`n_body` (ONNX Runtime)" in text
    labels = [each.text for each in ElementTree.parse(tmp_path / "page.svg").iter()]
    assert {"n_body", "4.00", "8.00"} <= set(labels)


def test_sweep_notices_a_difference():
    sweep.require_same({"a": [torch.ones(3)]}, {"a": [torch.ones(3)]})
    with pytest.raises(AssertionError, match="differs"):
        sweep.require_same({"a": [torch.ones(3)]}, {"a": [torch.ones(3) * 1.01]})
