"""A sweep with the real trainer, real processes and a real SIGKILL."""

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
        (trainer,) = psutil.Process(sweep.pid).children()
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
