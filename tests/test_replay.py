"""Saving a failing call, and making it again."""

import pathlib
import threading

import pytest
import torch

import stator
from support import assert_near, hates_tanh, run_python


def record_of(function, *args, **keywords):
    with stator.config.patch(replay_record=True), pytest.raises(stator.exc.StatorError) as caught:
        stator.compile(function, **keywords)(*args)
    assert caught.value.record_filename is None or caught.value.record_filename in str(caught.value)
    return caught.value.record_filename


def test_another_process_replays_a_scripts_own_classes_globals_and_cells(tmp_path):
    code = """
        import dataclasses, enum, os, torch, stator
        SCALE = 3

        class Sign(enum.IntEnum):
            MINUS = -1

        @dataclasses.dataclass
        class Options:
            sign: Sign = Sign.MINUS

        class Net(torch.nn.Module):
            def __init__(self, shift):
                super().__init__()
                self.step = lambda x: x + shift

            @property
            def scale(self):
                return SCALE

            def forward(self, x, options):
                return (self.step(x) * self.scale * int(dataclasses.replace(options).sign)).tanh()

        def picky(graph_module, inputs):
            if os.getenv("BROKEN"):
                raise ValueError("still broken")
            return graph_module

        try:
            stator.compile(Net(0.25), backend=picky)(torch.zeros(1), options=Options())
        except stator.exc.StatorError as error:
            print(error.record_filename)
    """
    settings = {"BROKEN": "1", "STATOR_DEBUG_DIR": str(tmp_path), "STATOR_MINIFY_SECONDS": "0"}
    recorded = run_python(tmp_path, code, STATOR_REPLAY_RECORD="1", **settings)
    path = recorded.stdout.strip()
    assert pathlib.Path(path).is_file(), recorded.stderr
    replayed = run_python(tmp_path, f"import stator; stator.replay({path!r})", **settings)
    assert "BackendCompilerFailed" in replayed.stderr and "still broken" in replayed.stderr
    assert_near(stator.replay(path), torch.tensor([-0.75]).tanh())


def test_record_holds_the_call_as_it_was_before_it_ran(monkeypatch):
    def step(x, view):
        x.add_(torch.rand(3))
        return view.clone().tanh()

    x = torch.zeros(3)
    monkeypatch.setitem(stator._backends._registered, "later_mended", hates_tanh)
    path = record_of(step, x, x[1:], backend="later_mended")
    stator.register_backend(lambda graph_module, _: graph_module, name="later_mended")
    assert_near(stator.replay(path), x[1:].tanh())


def test_call_that_cannot_be_saved_still_raises_its_own_error(caplog):
    assert (
        record_of(lambda x, _: x.tanh(), torch.ones(1), threading.Lock(), backend=hates_tanh)
        is None
    )
    assert "Cannot save a replay record" in caplog.text


def test_unwritable_folder_hides_nothing(tmp_path, caplog):
    (tmp_path / "file").touch()
    with stator.config.patch(debug_dir=tmp_path / "file" / "debug"):
        assert record_of(lambda x: x.tanh(), torch.ones(1), backend=hates_tanh) is None
    assert "Cannot save a replay record" in caplog.text


def test_damaged_records_are_refused():
    path = pathlib.Path(record_of(lambda x: x.tanh(), torch.ones(1), backend=hates_tanh))
    whole = path.read_bytes()
    for content, words in [
        (b"hello", "not a replay record"),
        (whole.replace(b"cpython-3", b"cpython-2", 1), "written by cpython-2"),
        (whole[:100], "cannot be loaded"),
    ]:
        path.write_bytes(content)
        with pytest.raises(stator.exc.IncorrectUsage, match=words):
            stator.replay(path)
