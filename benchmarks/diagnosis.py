"""Diagnoses runs that are broken on purpose, and healthy runs of the quick presets.

python -m benchmarks.diagnosis [broken|healthy] [--seed N] [--keep DIR]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gymnasium.envs.classic_control import CartPoleEnv

import rlapp
from benchmarks.harness import ONE_CORE, print_heading, print_row, start

CONSTANT_RATE = {"optimizer.schedule": "constant"}
NO_CRITIC = {"optimizer.networks.critic.learning_rate": 0}
LIMIT = "env_kwargs.max_episode_steps"

# The finding that is due, the target, the agent, the steps, and the fault.
BROKEN = [
    ("diverged", "cartpole", "reinforce", 100_000, {"reinforce.learning_rate": 1e30}),
    ("constant_reward", "benchmarks.diagnosis:Unpaid", "ppo", 20_000, {}),
    ("constant_reward", "benchmarks.diagnosis:Unpaid", "muzero", 3000, {}),
    ("goal_never_reached", "mountaincar", "ppo", 50_000, {LIMIT: 60}),
    ("no_episode_ends", "pendulum", "ppo", 40_000, {LIMIT: 10**9, "eval.max_episode_steps": 200}),
    ("updates_too_large", "pendulum", "ppo", 100_000, {"ppo.learning_rate": 0.1}),
    ("updates_too_large", "cartpole", "dqn", 10_000, {"dqn.learning_rate": 1.0}),
    ("entropy_collapsed", "pendulum", "ppo", 100_000, {"network.log_std": -8}),
    ("entropy_collapsed", "cartpole", "reinforce", 100_000, {"reinforce.learning_rate": 1.0}),
    ("actions_at_bounds", "pendulum", "ppo", 50_000, {"ppo.learning_rate": 1.0}),
    ("actions_at_bounds", "pendulum", "ppo", 20_000, {"network.log_std": 3}),
    ("episodes_cut_off", "FrozenLake-v1", "ppo", 60_000, {LIMIT: 10}),
    ("episodes_cut_off", "Taxi-v4", "ppo", 100_000, {LIMIT: 12}),
    ("no_better_than_random", "cartpole", "ppo", 60_000, {"ppo.learning_rate": 1e-8}),
    ("no_better_than_random", "cartpole", "dqn", 10_000, {"dqn.learning_rate": 1e-8}),
    ("values_explain_nothing", "pendulum", "ppo", 100_000, NO_CRITIC),
    ("values_explain_nothing", "pendulum", "sac", 6000, NO_CRITIC),
    (
        *("score_fell", "pendulum", "ppo", 300_000),
        {"ppo.learning_rate": 0.1, "optimizer.warmup_steps": 1_000_000} | CONSTANT_RATE,
    ),
    ("still_rising", "pendulum", "ppo", 20_000, CONSTANT_RATE),
    ("still_rising", "pendulum", "sac", 2600, CONSTANT_RATE),
    ("slow_environment", "benchmarks.diagnosis:Slow", "ppo", 10_000, {LIMIT: 500}),
]
HEALTHY = {
    "cartpole": ("ppo", "reinforce", "dqn", "muzero"),
    "pendulum": ("ppo", "sac", "muzero"),
    "acrobot": ("ppo", "reinforce", "dqn"),
    "mountaincar": ("ppo", "dqn"),
    "mountaincar-continuous": ("ppo",),
    "catch": ("muzero",),
    "tictactoe": ("alphazero",),
}


class Unpaid(CartPoleEnv):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 0.0, *rest


class Slow(CartPoleEnv):
    def step(self, action):
        time.sleep(0.003)
        return super().step(action)


def diagnosed(run_dir: Path, target: str, settings: dict) -> list[str]:
    """Trains, unless the run is there already."""
    if not run_dir.exists():
        arguments = ("train", target, "--run-dir", run_dir)
        process = start(*arguments, settings=ONE_CORE | settings, stderr=subprocess.PIPE)
        result, messages = process.communicate()
        if not result:  # A run that diverges has a result too.
            raise RuntimeError(messages.decode())
    return [finding.kind for finding in rlapp.diagnose(run_dir).findings]


def broken(folder: Path, seed: int) -> int:
    print_heading("Due", "Run", "Fault", "Found")
    misses = 0
    for due, target, agent, steps, fault in BROKEN:
        name = target.rpartition(":")[2]
        settings = {"agent": agent, "steps": steps, "seed": seed, **fault}
        found = diagnosed(folder / f"{due}-{name}-{agent}-{steps}-{seed}", target, settings)
        misses += due not in found
        changes = ", ".join(f"{key}={value}" for key, value in fault.items())
        print_row(due, f"{name}, {agent}, {steps:,} steps", changes, ", ".join(found) or "nothing")
    print(f"\n{misses} of {len(BROKEN)} faults were missed.")
    return misses


def healthy(folder: Path, seed: int) -> int:
    print_heading("Preset", "Agent", "Found")
    runs = [(preset, agent) for preset, agents in HEALTHY.items() for agent in agents]
    alarms = 0
    for preset, agent in runs:
        found = diagnosed(
            folder / f"{preset}-{agent}-{seed}", preset, {"agent": agent, "seed": seed}
        )
        alarms += bool(found)
        print_row(preset, agent, ", ".join(found) or "nothing")
    print(f"\n{alarms} of {len(runs)} runs had a finding.")
    return alarms


def main() -> None:
    parts = {"broken": broken, "healthy": healthy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="Keep the runs here, and reuse those that are.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        chosen = [options.part] if options.part else parts
        sys.exit(bool(sum(parts[name](folder, options.seed) for name in chosen)))


if __name__ == "__main__":
    main()
