"""Kills one run at random moments: `python -m benchmarks.faults [KILLS]`.

After each SIGKILL the newest checkpoint must open, and at the end the weights and the log must be
those of a run that was left alone. The run saves after every rollout, so that many kills land in
the middle of a save. One kill in five lands while the process is starting.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import ONE_CORE, finish, start, train
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics


def curve(rows: list[dict]) -> list[tuple]:
    return [(row["step"], row.get("rollout/ep_rew_mean"), row["train/loss"]) for row in rows]


def main(kills: int, folder: Path) -> None:
    settings = ONE_CORE | {"steps": kills * 16_384, "log.every": 1024, "eval.episodes": 1}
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
        process.kill()
        process.wait()
        mid_save += any(run_dir.glob("checkpoints/.*"))
        steps = find_checkpoint(run_dir, last=True, verify=True).steps
        assert steps >= saved, "a checkpoint was lost"
        saved = steps
    result, _ = finish(start("train", "--resume", run_dir, stderr=subprocess.DEVNULL))
    assert result["weights_sha256"] == alone.result["weights_sha256"], "the weights differ"
    assert curve(read_metrics(run_dir)) == curve(alone.rows), "the logs differ"
    print(f"{kills} kills, {mid_save} of them during a save: the same weights and the same log.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 50, Path(folder))
