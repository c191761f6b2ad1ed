"""Runs the examples of docs/environments.md as a reader would."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "environments.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def run_script(folder, commands, then=""):
    """Runs `rlapp` commands, and then some Python, in one process: TensorFlow is slow to import."""
    calls = "".join(f"main({command!r}, standalone_mode=False)\n" for command in commands)
    script = f"from rlapp.cli.main import main\n{calls}{then}"
    # Like the installed command, -P leaves the current folder off the import path.
    done = subprocess.run(
        [sys.executable, "-P", "-c", script], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Error" not in done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_corridor_is_checked_trained_and_solved(tmp_path):
    environment, usage, _ = blocks("python")
    (tmp_path / "corridor.py").write_text(environment)
    commands = [shlex.split(line)[1:] for line in blocks("sh")[0].splitlines()]
    output = run_script(tmp_path, commands, then=usage)
    assert "corridor:Corridor-v0 is ready to train on.\n" in output
    assert re.search(r"Mean return +0\.8 ", output)
    assert output.endswith("\nreturn 0.8\n")


def test_the_wrappers_and_the_game_pass_their_check(tmp_path):
    environment, _, game = blocks("python")
    (tmp_path / "corridor.py").write_text(f"{environment}{game}gym.register('Nim-v0', Nim)")
    (tmp_path / "wrapped.toml").write_text(blocks("toml")[0])
    report = run_script(tmp_path, [["check-env", "wrapped.toml"], ["check-env", "corridor:Nim-v0"]])
    assert "observation.position: MultiDiscrete([9 9 9 9])" in report
    assert "From -0.05 to 1 a step" in report
    assert "Two, and the game can be copied" in report
