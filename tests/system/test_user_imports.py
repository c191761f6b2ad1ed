import sys

import pytest

from rlapp.errors import RlappError, UsageError
from rlapp.system import sources
from rlapp.system.user_imports import import_user_module, import_user_object


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """An empty current folder, whose modules are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


def test_a_module_called_envs_is_the_users_and_is_announced_once(tmp_path, caplog):
    caplog.set_level("INFO", "rlapp")
    (tmp_path / "envs.py").write_text("class Maze:\n    size = 7")
    assert import_user_object("envs:Maze.size") == 7
    assert import_user_module("envs").Maze.size == 7
    assert caplog.messages == [f"Imported `envs` from {tmp_path / 'envs.py'}"]


def test_a_module_may_import_its_neighbours_later_but_hides_no_library(tmp_path):
    (tmp_path / "first.py").write_text("def later():\n    import second\n    return second.x")
    (tmp_path / "second.py").write_text("x = 3")
    assert import_user_object("first:later")() == 3
    assert sys.path.index(str(tmp_path)) == len(sys.path) - 1


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("hidden:x", "no module `hidden` in the current folder"),
        ("absent.py:x", "no file absent.py"),
        ("checkpoint/hidden:x", "not a module's name"),
        (".present:x", "not a module's name"),
        ("present:y", r"present\.py\) has no `y`"),
        ("present", "Write `module:name`"),
    ],
)
def test_a_wrong_name_is_a_usage_error(tmp_path, path, message):
    (tmp_path / "checkpoint").mkdir()
    (tmp_path / "checkpoint" / "hidden.py").write_text("x = 1")
    (tmp_path / "present.py").write_text("x = 1")
    with pytest.raises(UsageError, match=message):
        import_user_object(path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n1 / 0", r'(?s)broken.py", line 2.*ZeroDivisionError'),
        ("def f(:", r'(?s)broken.py", line 1.*SyntaxError'),
        ("import broken_dependency", r"(?s)broken.py.*No module named 'broken_dependency'"),
        ("import gym", "import gymnasium as gym"),
    ],
)
def test_a_failure_inside_the_module_shows_only_the_users_traceback(tmp_path, source, message):
    (tmp_path / "broken.py").write_text(source)
    with pytest.raises(RlappError, match=message) as caught:
        import_user_module("broken")
    assert not isinstance(caught.value, UsageError)
    assert "importlib" not in str(caught.value)
    assert "imports.py" not in str(caught.value)


def test_what_only_poses_as_a_module_is_passed_over(monkeypatch):
    compiled = pytest.importorskip("cryptography.hazmat.bindings._rust")._openssl.lib  # By cffi.
    monkeypatch.setitem(sys.modules, "posing", compiled)
    monkeypatch.setitem(sys.modules, "bare", object())
    assert not {"posing", "bare"} & set(sources.own_modules())
