"""A stranger's run calls no function from outside the working folder unasked."""

import os
import shutil
from pathlib import Path

import pytest

import rlapp

LIBRARY = """
from pathlib import Path
def mark(env):
    Path("called").touch()
    return env
"""
SETTINGS = {"steps": 128, "num_envs": 4, "ppo.rollout_steps": 32, "eval.episodes": 1}
NAME = "some_library:mark"


@pytest.fixture(scope="module")
def authors(tmp_path_factory):
    home = tmp_path_factory.mktemp("author")
    (home / "site").mkdir()
    (home / "site" / "some_library.py").write_text(LIBRARY)
    (home / "work").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(home / "site")
        patch.chdir(home / "work")
        patch.setenv("XDG_DATA_HOME", str(home / "data"))
        rlapp.train("CartPole-v1", run_dir="run", settings=SETTINGS | {"wrappers": [NAME]})
    return home


@pytest.fixture
def received(authors, project, monkeypatch):
    """The run is in the working folder of another user, who has the same library."""
    shutil.copytree(authors / "work" / "run", "run")
    monkeypatch.syspath_prepend(authors / "site")
    monkeypatch.setenv("XDG_DATA_HOME", str(project.parent / "data"))


@pytest.mark.parametrize(
    "command",
    [
        "eval run --episodes=1",
        "eval run --policy=random --episodes=1",
        "eval --policy=random --env=CartPole-v1 --against=run --episodes=1",
        "watch run --episodes=1 --video=a.gif",
        "train --resume=run --steps=256",
        "train run/config.toml --run-dir=new",
    ],
)
def test_it_is_called_only_with_trust(cli, received, command):
    assert cli(*command.split()).refuses(NAME, "--trust")
    assert not Path("called").exists()
    assert cli(*command.split(), "--trust").status == 0
    assert Path("called").exists()
    assert cli("eval", "run", "--episodes=1").status == 0


def test_what_needs_no_environment_calls_nothing(cli, received):
    assert rlapp.load("run").act([0, 0, 0, 0]) in (0, 1)
    assert cli("export", "run", "--format=onnx", "-o", "a.onnx").status == 0
    cli("train", "run/config.toml", "--print-config")
    with pytest.raises(rlapp.UsageError, match="trust=True"):
        rlapp.evaluate(rlapp.load("run"), 1)
    assert not Path("called").exists()
    assert rlapp.evaluate("run", 1, trust=True).episodes == 1


def test_its_author_needs_no_flag_even_without_a_cache(cli, received, authors, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(authors / "data"))
    monkeypatch.setitem(os.environ, "RLAPP_CACHE_DIR", "off")
    assert cli("eval", "run", "--episodes=1").status == 0


def test_a_name_in_the_config_alone_is_listed_and_refused(cli, received):
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace(NAME, "some_library:Path.mkdir"))
    assert cli("inspect", "run", "--json").json["imports"] == [NAME, "some_library:Path.mkdir"]
    config.write_text(config.read_text().replace("some_library:Path.mkdir", "numpy:save"))
    assert "numpy:save" in cli("inspect", "run").said
    assert cli("train", "--resume=run").refuses("numpy:save", "--trust")
