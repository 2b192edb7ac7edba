"""Looking inside: `explain`, counters, metrics, logs and the structured trace."""

import json
import logging
import pathlib
import shutil
import subprocess
import sys

import pytest
import torch

import stator
from support import hates_tanh, line_of, run_python, small_net


def noisy(x):
    x = x + 1
    print("here")
    return x.tanh() * 2


def test_explain_runs_once_and_names_the_break(capsys):
    report = stator.explain(noisy)(torch.ones(3))
    assert capsys.readouterr().out == "here\n"
    assert (report.graph_count, report.graph_break_count, report.op_count) == (2, 1, 3)
    assert report.kernel_count == 2 and report.host_ops == [] and report.guards
    [why] = report.break_reasons
    assert (why.filename, why.lineno) == (__file__, line_of(noisy, 2)) and "print" in why.reason
    assert "Graph Break Count: 1" in str(report) and 'print("here")' in str(report)


def test_explain_sees_through_a_warm_module():
    fast, x = stator.compile(small_net()), torch.randn(2, 8)
    fast(x)
    report = stator.explain(fast)(x)
    assert (report.graph_count, report.graph_break_count) == (1, 0) and "tanh" in report.graphs[0]


def test_explain_lists_host_operators():
    report = stator.explain(lambda x: torch.special.bessel_j0(x) + 1)(torch.rand(4))
    [name] = report.host_ops
    assert "bessel_j0" in name and name in str(report) and report.graph_break_count == 0
    assert stator.counters["host_ops"] == {name: 1}


def test_explain_always_tells_why_a_call_is_eager():
    explain = stator.explain(lambda x: x.sin())
    for _ in range(2):
        [why] = explain(torch.ones(2, dtype=torch.cfloat, requires_grad=True)).fallback_reasons
        assert why.kind == "autograd"


def test_side_exits_and_item_are_not_breaks():
    def branchy(x):
        return x * x.max().item() if x.sum() > 0 else -x

    assert stator.explain(branchy)(torch.ones(3)).graph_break_count == 0


def test_counters():
    fast = stator.compile(noisy)
    for length in (3, 3, 3, 4):
        fast(torch.ones(length))
    assert stator.counters["calls"] == {"recorded": 2, "compiled": 2}
    assert stator.counters["recompiles"].total() == 1
    [reason] = stator.counters["graph_break"]
    assert "print" in reason
    stator.counters.clear()
    fast(torch.ones(3))
    assert {k: v for k, v in stator.counters.items() if v} == {"calls": {"compiled": 1}}


def test_one_metrics_record_for_each_recording():
    fast = stator.compile(noisy)
    for length in (3, 3, 7, 7):
        fast(torch.ones(length))
    first, second = json.loads(json.dumps(stator.metrics()))
    assert (first["co_name"], first["co_filename"]) == ("noisy", __file__)
    assert first["co_firstlineno"] == line_of(noisy, 0)
    assert [each["compile_id"].split("/")[1] for each in (first, second)] == ["0", "1"]
    assert (first["cache_size"], second["cache_size"]) == (0, 1)
    assert first["recompile_reason"] is None and "7" in second["recompile_reason"]
    assert first["graph_op_count"] == 3 and first["guard_count"] and first["graph_input_count"]
    assert first["entire_frame_compile_time_s"] >= first["backend_compile_time_s"] > 0
    assert "fast(torch.ones(length))" in first["stack_trace"][-1]
    assert first["fail_type"] is first["exception_stack_trace"] is None


def test_metrics_are_bounded():
    stator._metrics.records.extend({"compile_id": index} for index in range(5000))
    stator.compile(torch.sin)(torch.ones(1))
    assert len(stator.metrics()) == 1024 and stator.metrics()[-1]["co_name"] == "sin"


@pytest.mark.parametrize(
    "topic, words",
    [
        ("graph_breaks", 'print("here")'),
        ("recompiles", "guards failed"),
        ("dynamic", "specialised anew"),
        ("guards", "float32"),
        ("graph", "tanh"),
        ("output_code", "tanh"),
    ],
)
def test_topic_logs_only_when_asked(topic, words, caplog):
    def run():
        fast = stator.compile(noisy)
        fast(torch.ones(3)), fast(torch.ones(4))

    with caplog.at_level(logging.DEBUG):
        run()
    assert not caplog.records
    with caplog.at_level(logging.INFO, f"stator.{topic}"):
        run()
    assert {each.name for each in caplog.records} == {f"stator.{topic}"} and words in caplog.text


def test_environment_switches_topics_on(tmp_path):
    code = """
        import torch, stator
        fast = stator.compile(lambda x: print(end="") or x + 1)
        fast(torch.ones(1)), fast(torch.ones(2))
    """
    log = run_python(
        tmp_path, code, STATOR_LOGS="graph_breaks,gards", TORCH_LOGS="recompiles"
    ).stderr
    assert "[stator.graph_breaks]" in log and "[stator.recompiles]" in log
    assert "no topic 'gards'" in log and "[stator.guards]" not in log


def test_tlparse_renders_the_trace(tmp_path):
    tlparse = shutil.which("tlparse", path=pathlib.Path(sys.executable).parent) or "tlparse"
    with stator.config.patch(trace=tmp_path / "log", suppress_errors=True, minify_seconds=0):
        fast = stator.compile(noisy)
        fast(torch.ones(3)), fast(torch.ones(4))
        stator.compile(noisy, backend=hates_tanh)(torch.ones(3))
    [log] = (tmp_path / "log").iterdir()
    report = tmp_path / "report"
    subprocess.run([tlparse, log, "--no-browser", "--strict", "-o", report], check=True)

    def text_of(kind):
        return "".join(path.read_text() for path in report.rglob(f"{kind}*"))

    assert "tanh" in text_of("dynamo_output_graph") and "float32" in text_of("dynamo_cpp_guards")
    assert "print" in text_of("dynamo_graph_break_reason") and "4" in text_of("recompile_reasons")
    assert "no tanh here" in text_of("failures_and_restarts") and "noisy" in text_of("index")
    assert len(list(report.rglob("compilation_metrics*"))) == 3


def test_unwritable_trace_folder_costs_one_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    with stator.config.patch(trace=tmp_path / "file" / "log"):
        fast = stator.compile(torch.neg)
        assert fast(torch.ones(1)) == -1 and fast(torch.ones(2)).sum() == -2
    assert caplog.text.count("Cannot write a trace") == 1
