"""Training loses no file that the user wrote, and takes paths as users type them."""

import re
import shlex
from pathlib import Path

import pytest

QUICK = {"steps": 128, "num_envs": 4, "ppo.rollout_steps": 32, "eval.episodes": 1}


def survives(text, folder):
    return any(text.encode() in x.read_bytes() for x in Path(folder).rglob("*") if x.is_file())


@pytest.mark.parametrize("name", ["config.toml", ".tmp-notes", ".lock", "metrics.jsonl"])
@pytest.mark.parametrize("flags", ["--resume=mine", "CartPole-v1 --run-dir=mine"])
def test_a_folder_of_the_users_is_left_as_it_was(cli, project, name, flags):
    Path("mine").mkdir()
    Path("mine", name).write_text(text := 'env = "CartPole-v1"  # Mine.\n')
    assert cli("train", *flags.split(), **QUICK).refuses("mine")
    assert {x.name: x.read_text() for x in Path("mine").iterdir()} == {name: text}


def test_a_resume_keeps_what_was_added_to_the_run(cli, project):
    cli("train", "CartPole-v1", "--run-dir=run", checkpoint__keep=1, **QUICK)
    (checkpoint,) = Path("run/checkpoints").iterdir()
    Path("run/videos").mkdir()
    added = ["config.toml", ".tmp-notes", "checkpoints/.tmp-notes", "videos/step-000000384.mp4"]
    added += ["metrics.jsonl", checkpoint.relative_to("run") / "notes.txt"]
    for name in added:
        with Path("run", name).open("a") as file:
            file.write(f"# My note in {name}\n")
    assert cli("train", "--resume=run", "--steps=384", eval__video_every=0).status == 0
    assert [name for name in added if not survives(f"My note in {name}", "run")] == []


@pytest.mark.slow
def test_a_tilde_is_home_and_advice_can_be_pasted(cli, project, monkeypatch):
    monkeypatch.setenv("HOME", str(home := project.parent / "home"))
    start = ("train", "CartPole-v1", "--run-dir=~/my run")
    assert cli(*start, **QUICK).status == 0
    for command in (
        ("train", "--resume=~/my run", "--steps=256"),
        ("eval", "--checkpoint=~/my run", "--episodes=1", "--video=~/a.gif", "--record=~/data"),
        ("export", "~/my run", "--format=onnx", "--output=~/a.onnx"),
    ):
        assert cli(*command).status == 0
    assert {"my run", "a.gif", "data", "a.onnx"} <= {x.name for x in home.iterdir()}
    assert list(project.iterdir()) == []

    for refusal in (cli(*start, **QUICK), cli("train", "--resume=~/my run", "--seed=1")):
        advice = re.search("`(rlapp train .*?)`", refusal.said)[1]
        assert str(home / "my run") in shlex.split(advice)
