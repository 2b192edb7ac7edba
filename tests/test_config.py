"""Settings, from code and from the environment."""

import pathlib
import tomllib

import pytest
import torch

import stator
from stator import _config


def test_patch_restores_even_after_an_error():
    with pytest.raises(KeyError), stator.config.patch(verbose=True, recompile_limit=3):
        assert (stator.config.verbose, stator.config.recompile_limit) == (True, 3)
        raise KeyError
    assert (stator.config.verbose, stator.config.recompile_limit) == (False, 64)


def test_patch_decorates():
    read = stator.config.patch({"break_on": "print"})(lambda: stator.config.break_on)
    assert (stator.config.break_on, read(), read()) == (None, "print", "print")


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"verbos": True}, "no setting 'verbos'.*suppress_errors"),
        ({"recompile_limit": "8"}, "whole number"),
        ({"recompile_limit": -1}, "at least 0"),
        ({"verify": "no"}, "on or off"),
        ({"debug_dir": None}, "a path"),
    ],
)
def test_bad_setting_is_an_error_and_changes_nothing(changes, words):
    with pytest.raises(stator.exc.IncorrectUsage, match=words):
        with stator.config.patch(verbose=True, **changes):
            pass
    assert not stator.config.verbose


def test_takes_paths():
    with stator.config.patch(trace=pathlib.Path("logs")):
        assert stator.config.trace == "logs"


def test_folders_may_begin_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    settings = {"trace": "~/logs", "debug_dir": "~/bugs", "fault": "neg:lowering"}
    with stator.config.patch(settings, suppress_errors=True):
        stator.compile(torch.neg)(torch.ones(2))
    assert {each.name for each in tmp_path.iterdir()} == {"logs", "bugs"}


def test_version_is_the_projects():
    project = pathlib.Path(__file__).parents[1] / "pyproject.toml"
    assert stator.__version__ == tomllib.loads(project.read_text())["project"]["version"]


def test_environment_gives_the_first_values(monkeypatch):
    monkeypatch.setenv("STATOR_SUPPRESS_ERRORS", "True")
    monkeypatch.setenv("STATOR_VERBOSE", "0")
    monkeypatch.setenv("STATOR_MINIFY_SECONDS", "0.5")
    monkeypatch.setenv("STATOR_BREAK_ON", "")
    found = _config._from_environment()
    assert found.suppress_errors and not found.verbose
    assert (found.minify_seconds, found.break_on) == (0.5, None)
    monkeypatch.setenv("STATOR_RECOMPILE_LIMIT", "many")
    with pytest.raises(stator.exc.IncorrectUsage, match="STATOR_RECOMPILE_LIMIT must be"):
        _config._from_environment()
