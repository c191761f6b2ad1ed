"""Environments without a preset, beside Stable-Baselines3: `python -m benchmarks.untuned`.

Both run PPO with their defaults, on seed 0, and are scored by their final weights.
"""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import ONE_CORE, evaluate, print_heading, print_row, train
from benchmarks.peer_envs import run_peer

STEPS = 51_200
# The episodes to score, and the cap on their length if the environment has none.
ENVS = {
    "Taxi-v4": (100, None),
    "Blackjack-v1": (2000, None),
    "FrozenLake-v1": (500, None),
    "CliffWalking-v1": (10, 200),
    "InvertedPendulum-v5": (20, None),
}

if __name__ == "__main__":
    print_heading("environment", "episodes", "rlapp", "Stable-Baselines3")
    with tempfile.TemporaryDirectory() as folder:
        for env, (episodes, cap) in ENVS.items():
            run_dir = Path(folder) / env
            limit = {"eval.max_episode_steps": cap} if cap else {}
            train(env, run_dir, ONE_CORE | limit | {"steps": STEPS, "eval.every": 0})
            ours = evaluate(run_dir, "--last", "--episodes", episodes)["mean"]
            job = {"job": "defaults", "threads": 1, "seed": 0, "steps": STEPS}
            job |= {"env": env, "episodes": episodes, "cap": cap}
            theirs = run_peer("sb3", "sb3_ppo.py", json.dumps(job))["score"]
            print_row(env, episodes, f"{ours:.4g}", f"{theirs:.4g}")
