"""What a checkpoint from someone else may and may not name."""

import json
import sys

import pytest
from click.testing import CliRunner

import rlapp
from rlapp.cli.main import main
from rlapp.configs.loader import config_from_dict
from rlapp.envs.make.builder import EnvBuilder
from rlapp.runs.storage.checkpoints import write_checkpoint
from rlapp.system.user_imports import import_user_object
from tests.runs.storage.samples import snapshot

MODULE = """
import os, shutil
from functools import partial
from gymnasium.wrappers import TimeLimit
from pathlib import Path
from subprocess import run

remove = partial(shutil.rmtree)
limited = partial(TimeLimit, max_episode_steps=3)
class Job: ...
class Helpers:
    same = staticmethod(lambda env: env)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "library.py").write_text(MODULE)
    yield
    sys.modules.pop("library", None)


def stored(folder, **settings):
    config = config_from_dict({"env": "CartPole-v1", **settings}, import_agent=False)
    write_checkpoint(folder, snapshot(config=config))
    return folder


@pytest.mark.parametrize(
    "settings",
    [
        {"wrappers": [{"name": "this:s"}]},
        {"env": "this:Zen-v0"},
        {"network": {"encoder": "this:s"}},
        {"agent": "this:Zen"},
        {"eval": {"env": "this:Zen"}},
    ],
)
def test_the_standard_library_is_refused_before_any_import(tmp_path, settings):
    with pytest.raises(rlapp.UsageError, match="standard library"):
        rlapp.load(stored(tmp_path / "theirs", **settings))
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    "name",
    ["builtins:print", "os.path:join", "pip.__main__:main"]
    + [f"library:{name}" for name in ("os.system", "run", "Path.cwd", "remove", "remove.func")],
)
def test_it_cannot_be_reached_through_another_module(name):
    with pytest.raises(rlapp.UsageError, match="standard library"):
        import_user_object(name)


@pytest.mark.parametrize("name", ["Job", "Helpers.same.__globals__"])
def test_nor_can_a_class_of_the_wrong_kind_or_pythons_inner_attributes(name):
    made = []
    with pytest.raises(rlapp.UsageError, match=r"not a subclass of `gymnasium.Env`|has no"):
        EnvBuilder(
            "Toy", wrappers=((f"library:{name}", {}),), factory=lambda: made.append(1)
        ).make()
    assert not made


@pytest.mark.parametrize(
    "name", ["library:limited", "library:Helpers.same", "gymnasium.wrappers:TimeAwareObservation"]
)
def test_a_users_or_a_librarys_own_wrapper_still_works(name):
    assert EnvBuilder("CartPole-v1", wrappers=((name, {}),)).make().action_space.n == 2


@pytest.mark.parametrize("place", ["theirs", "checkpoints/theirs"])
def test_code_that_comes_with_a_checkpoint_is_not_run(tmp_path, place):
    (tmp_path / "checkpoints").mkdir()
    folder = stored(tmp_path / place, env=f"{place}/sim.py")
    (folder / "sim.py").write_text("raise SystemExit")
    with pytest.raises(rlapp.UsageError, match="runs none that comes with a checkpoint"):
        rlapp.load(folder)


def test_an_opponent_that_comes_with_it_is_listed_and_refused(tmp_path):
    folder = stored(tmp_path / "theirs", eval={"opponent": "theirs/rival"})
    stored(folder / "rival", env="library:Job")
    listed = CliRunner().invoke(main, ["inspect", str(folder), "--json"]).stdout
    assert json.loads(listed)["imports"] == ["theirs/rival"]
    with pytest.raises(rlapp.UsageError, match="runs none that comes with a checkpoint"):
        rlapp.load(folder)


def test_inspect_lists_what_would_be_imported_and_imports_none(tmp_path):
    wrappers = [{"name": "ClipReward"}, {"name": "library:limited"}]
    folder = stored(tmp_path / "theirs", env="sim.py", wrappers=wrappers, agent="library:Job")
    listed = CliRunner().invoke(main, ["inspect", str(folder), "--json"]).stdout
    assert json.loads(listed)["imports"] == ["sim.py", "library:limited", "library:Job"]
    assert "library:limited" in CliRunner().invoke(main, ["inspect", str(folder)]).stdout
    assert "library" not in sys.modules
