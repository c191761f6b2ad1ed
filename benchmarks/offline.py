"""IQL beside d3rlpy's, on a log of a half-trained Hopper: `python -m benchmarks.offline`.

Both have the paper's sizes and rates, and normalise observations and rewards.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import minari
import numpy as np

from benchmarks.harness import ONE_CORE, Run, evaluate, print_heading, print_row, train
from benchmarks.peer_envs import run_peer

ENV = "Hopper-v5"
EQUAL = {"agent": "iql", "network.hidden": [256, 256]}
EQUAL |= {"iql.learning_rate": 3e-4, "iql.expectile": 0.7, "iql.tau": 0.005}
EQUAL |= {"iql.beta": 1.1}  # Per deviation. d3rlpy's is 3, on advantages that deviate by 0.36.


def record(folder: Path) -> None:
    """200 episodes of PPO's sampled actions, from when its return first passed 1,500."""
    train("hopper", folder / "ppo", ONE_CORE | {"stop.target_return": 1500, "eval.every": 20_000})
    evaluate(folder / "ppo", "--stochastic", "--episodes", 200, "--record", folder / "log")
    episodes = list(minari.MinariDataset(folder / "log" / "data"))
    columns = {
        "observations": [x.observations[:-1].astype(np.float32) for x in episodes],
        "actions": [x.actions for x in episodes],
        "rewards": [x.rewards for x in episodes],
        "terminals": [x.terminations for x in episodes],
        "timeouts": [x.truncations & ~x.terminations for x in episodes],
    }
    np.savez(folder / "log.npz", **{name: np.concatenate(x) for name, x in columns.items()})


def compare(folder: Path, steps: int, seed: int) -> None:
    def learn(settings: dict) -> tuple[Run, dict]:
        shared = {"dataset": str(folder / "log"), "steps": steps, "seed": seed, "eval.episodes": 0}
        run_dir = Path(tempfile.mkdtemp(dir=folder))
        run = train(ENV, run_dir, settings | shared)
        return run, evaluate(run_dir, "--episodes", 50, "--seed", 1)

    defaults = [learn({"agent": agent})[1]["mean"] for agent in ("iql", "bc")]
    run, ours = learn(EQUAL)
    job = {"env": ENV, "arrays": str(folder / "log.npz"), "steps": steps, "seed": seed}
    job |= {"threads": os.cpu_count(), "episodes": ours["seeds"]}
    theirs = run_peer("d3rlpy", "d3rlpy_iql.py", json.dumps(job))
    figures = (*defaults, ours["mean"], theirs["score"], run.speed(), theirs["rate"])
    print_row(seed, *map(round, figures), f"{run.speed() / theirs['rate']:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--folder", type=Path, help="Keep the log here, for the next time.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).resolve()
        if not (folder / "log.npz").exists():
            record(folder)
        rewards = np.load(folder / "log.npz")["rewards"]
        print(
            f"The log has {len(rewards):,} steps, and a mean return of {rewards.sum() / 200:,.0f}."
        )
        scores = ("default IQL", "default bc", "equal IQL", "d3rlpy's")
        print_heading("seed", *scores, "equal IQL's updates/s", "d3rlpy's", "ratio")
        for seed in range(args.seeds):
            compare(folder, args.steps, seed)
