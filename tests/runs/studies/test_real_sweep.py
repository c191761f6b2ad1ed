"""Sweeps with the real trainer, real processes and a real SIGKILL."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.runs.studies.hparams_tab import read_tab

SWEEP = "sweep CartPole-v1 --agent reinforce --seeds 1 --steps 50k --set eval.episodes=2 --json"


@pytest.mark.slow
def test_a_killed_sweep_leaves_no_trainer_and_ends_as_one_left_alone(rlapp):
    command = [sys.executable, "-m", "rlapp", *SWEEP.split(), "--run-dir", "killed"]
    run = Path("killed/reinforce/seed-0")
    with subprocess.Popen(command) as sweep:
        while not ((run / "metrics.jsonl").exists() and (run / "metrics.jsonl").stat().st_size):
            assert sweep.poll() is None
            time.sleep(0.02)
        trainer = psutil.Process(sweep.pid).children(recursive=True)[-1]
        sweep.kill()

    # At once, while the orphan still holds the run's folder.
    resumed = json.loads(rlapp(f"{SWEEP} --run-dir killed").stdout)["results"][0]
    assert not trainer.is_running() or trainer.status() == psutil.STATUS_ZOMBIE
    assert "Saving and stopping" in (run / "train.log").read_text()

    alone = json.loads(rlapp(f"{SWEEP} --run-dir alone").stdout)["results"][0]
    assert resumed["iqm"] == alone["iqm"] > 0
    assert resumed["steps_to_target"] == alone["steps_to_target"]
    first, second = (json.loads(path.read_text()) for path in Path().glob("*/*/*/result.json"))
    assert first["weights_sha256"] == second["weights_sha256"]
    (row,) = read_tab("killed").values()
    assert row["status"] == "completed"
    assert row["eval/mean_reward"] == row["comparison/score"] == resumed["iqm"]
    rlapp("plot killed alone --output curves.png")


STATEFUL = """
import os, signal
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

STEPS = [0]
CartPoleEnv.bonus = getattr(CartPoleEnv, "bonus", 0) + 1  # It changes a library too.
if os.environ.get("ASKS_FOR_FLAGS"):
    os.environ["TF_SOME_FLAG"] = "1"

class Counting(CartPoleEnv):
    def __init__(self, crashes=False):
        super().__init__()
        self.crashes = crashes

    def step(self, action):
        STEPS[0] += 1
        if self.crashes and STEPS[0] > 2000:
            os.kill(os.getpid(), signal.SIGSEGV)
        with open(f"parent-{os.getppid()}", "w"):
            pass
        observation, reward, *rest = super().step(action)
        return observation, reward * self.bonus + STEPS[0] * 1e-3, *rest
"""
SMALL = "--steps 3k --set xla=never --set eval.every=0 --set eval.episodes=2 --json"


def command_line(line):
    command = [sys.executable, "-m", "rlapp", *line.split()]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks its trainers.")
@pytest.mark.parametrize("flags", ["", pytest.param("yes", marks=pytest.mark.slow)])
def test_runs_share_one_import_and_nothing_else(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ASKS_FOR_FLAGS", flags)
    Path("stateful.py").write_text(STATEFUL)
    grid = "--grid env_kwargs.crashes=true,false --seeds 2 --jobs 1"
    crashed, healthy = command_line(f"sweep stateful.py:Counting {grid} {SMALL}")["results"]
    assert [run["error"].split(" (")[0] for run in crashed["runs"]] == ["Segmentation fault"] * 2
    assert len(list(Path().glob("parent-*"))) == 2  # That of the study, and that of all its runs.

    last = Path(healthy["runs"][-1]["run_dir"])
    alone = command_line(f"train {last / 'config.toml'} --json")
    assert (
        json.loads((last / "result.json").read_text())["weights_sha256"] == alone["weights_sha256"]
    )
