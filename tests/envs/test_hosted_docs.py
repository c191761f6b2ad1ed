"""Runs the examples of docs/environments.md as a reader would."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "environments.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def rlapp(folder, *arguments):
    # Like the installed command, -P leaves the current folder off the import path.
    return python(folder, "-P", "-m", "rlapp", *arguments)


def test_the_corridor_is_checked_trained_and_solved(tmp_path):
    environment, usage, _ = blocks("python")
    (tmp_path / "corridor.py").write_text(environment)
    commands = [shlex.split(line)[1:] for line in blocks("sh")[0].splitlines()]
    check, _, evaluation = (rlapp(tmp_path, *command) for command in commands)
    assert check.endswith("ready to train on.\n")
    assert "0.8" in evaluation
    assert python(tmp_path, "-c", usage) == "return 0.8\n"


def test_the_wrappers_and_the_game_pass_their_check(tmp_path):
    environment, _, game = blocks("python")
    (tmp_path / "corridor.py").write_text(f"{environment}{game}gym.register('Nim-v0', Nim)")
    (tmp_path / "wrapped.toml").write_text(blocks("toml")[0])
    report = rlapp(tmp_path, "check-env", "wrapped.toml")
    assert "observation.position: MultiDiscrete([9 9 9 9])" in report
    assert "From -0.05 to 1 a step" in report
    assert "Two, and the game can be copied" in rlapp(tmp_path, "check-env", "corridor:Nim-v0")
