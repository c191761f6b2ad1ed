"""Environments without a preset, beside Stable-Baselines3: `python -m benchmarks.untuned`.

Both run PPO with their defaults, on each seed, and are scored by their final weights.
"""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import ONE_CORE, evaluate, print_heading, print_row, train
from benchmarks.peer_envs import run_peer

STEPS = 51_200
SEEDS = range(3)
# The episodes to score, and the cap on their length if the environment has none.
ENVS = {
    "Taxi-v4": (100, None),
    "Blackjack-v1": (2000, None),
    "FrozenLake-v1": (500, None),
    "CliffWalking-v1": (10, 200),
    "InvertedPendulum-v5": (20, None),
}


def our_score(env: str, seed: int) -> float:
    episodes, cap = ENVS[env]
    settings = {
        "steps": STEPS,
        "seed": seed,
        "eval.every": 0,
        "eval.max_episode_steps": cap or "None",
    }
    with tempfile.TemporaryDirectory() as folder:
        train(env, Path(folder), ONE_CORE | settings)
        return evaluate(Path(folder), "--last", "--episodes", episodes)["mean"]


def sb3_score(env: str, seed: int) -> float:
    episodes, cap = ENVS[env]
    job = {"job": "defaults", "threads": 1, "seed": seed, "steps": STEPS}
    job |= {"env": env, "episodes": episodes, "cap": cap}
    return run_peer("sb3", "sb3_ppo.py", json.dumps(job))["score"]


if __name__ == "__main__":
    print_heading("environment", "episodes", "rlapp", "Stable-Baselines3")
    for env, (episodes, _) in ENVS.items():
        scores = [[f"{score(env, seed):.4g}" for seed in SEEDS] for score in (our_score, sb3_score)]
        print_row(env, episodes, *map(", ".join, scores))
