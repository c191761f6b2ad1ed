"""Kills one run at random moments: `python -m benchmarks.faults [ppo|dqn|workers] [KILLS]`.

After each SIGKILL the newest checkpoint must open, and at the end the weights and the log must be
those of a run that was left alone. The run saves after every rollout, so that many kills land in
the middle of a save. One kill in five lands while the process is starting.
"""

import argparse
import contextlib
import random
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness import ONE_CORE, finish, start, train
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics

# Each with enough steps for a kill. DQN's replay wraps around, and has priorities.
RUNS = {
    "workers": (16_384, {"log.every": 1024, "compiled_env": False, "num_workers": 2}),
    "ppo": (16_384, {"log.every": 1024}),
    "dqn": (
        1024,
        {"agent": "dqn", "log.every": 2048, "dqn.replay_size": 10_000, "dqn.priority_alpha": 0.5},
    ),
}


def curve(rows: list[dict]) -> list[tuple]:
    return [(row["step"], row.get("rollout/ep_rew_mean"), row["train/loss"]) for row in rows]


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def main(name: str, kills: int, folder: Path) -> None:
    steps_a_kill, own = RUNS[name]
    settings = ONE_CORE | own | {"steps": kills * steps_a_kill, "eval.episodes": 1}
    alone = train("cartpole", folder / "alone", settings)
    run_dir, chance, saved, mid_save = folder / "killed", random.Random(0), 0, 0
    first = ("cartpole", "--run-dir", run_dir, "--set=checkpoint.every=1")
    for kill in range(kills):
        arguments = ("--resume", run_dir) if kill else first
        process = start("train", *arguments, settings=settings, stderr=subprocess.DEVNULL)
        if kill % 5 == 4:
            time.sleep(chance.uniform(0, 8))
        else:
            while all(int(p.name[5:14]) <= saved for p in run_dir.glob("checkpoints/step-*")):
                assert process.poll() is None, "the run ended before it could be killed"
                time.sleep(0.01)
            time.sleep(chance.uniform(0, 0.3))
        assert process.poll() is None, "the run ended before it could be killed"
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.wait()
        time.sleep(0.2 * bool(workers))
        assert not any(map(is_alive, workers)), "a worker outlived the run"
        mid_save += any(run_dir.glob("checkpoints/.*"))
        steps = find_checkpoint(run_dir, last=True, verify=True).steps
        assert steps >= saved, "a checkpoint was lost"
        saved = steps
    result, _ = finish(start("train", "--resume", run_dir, stderr=subprocess.DEVNULL))
    assert result["weights_sha256"] == alone.result["weights_sha256"], "the weights differ"
    assert curve(read_metrics(run_dir)) == curve(alone.rows), "the logs differ"
    print(f"{kills} kills, {mid_save} of them during a save: the same weights and the same log.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", choices=RUNS, default="ppo")
    parser.add_argument("kills", nargs="?", type=int, default=50)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(options.run, options.kills, Path(folder))
