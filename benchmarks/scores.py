"""The presets' scores: `python -m benchmarks.scores [NAME...]`, a run on each core.

A score is the mean return of a run's best checkpoint over 100 greedy episodes of the real
Gymnasium environment, other episodes than those that chose it. Presets are tuned on seeds from 10.
"""

import argparse
import importlib.util
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import ONE_CORE, evaluate, print_heading, print_row, train
from rlapp.configs.documents import parse_assignments

# By name: the target, the agent and the score to reach.
JOBS = {
    "cartpole": ("cartpole", "ppo", 500),
    "acrobot": ("acrobot", "ppo", -85),
    "mountaincar": ("mountaincar", "ppo", -115),
    "mountaincar-continuous": ("mountaincar-continuous", "ppo", 90),
    "pendulum": ("pendulum", "ppo", -170),
    "lunarlander": ("lunarlander", "ppo", 250),
    "lunarlander-continuous": ("lunarlander-continuous", "ppo", 250),
    "hopper": ("hopper", "ppo", 2400),
    "halfcheetah": ("halfcheetah", "ppo", 3000),
    "cartpole-reinforce": ("cartpole", "reinforce", 475),
    "acrobot-reinforce": ("acrobot", "reinforce", -110),
    "cartpole-muzero": ("cartpole", "muzero", 475),
    "lunarlander-muzero": ("lunarlander", "muzero", 200),
    "catch": ("catch", "muzero", 1),
    "tictactoe": ("tictactoe", "muzero", "at most 2% lost"),
    "connect4": ("connect4", "muzero", "90% won against minimax"),
    "tictactoe-alphazero": ("tictactoe", "alphazero", "none lost"),
    "connect4-alphazero": ("connect4", "alphazero", "95% won against minimax"),
    "othello-alphazero": ("othello", "alphazero", "97.5% won against random"),
    "pendulum-muzero": ("pendulum", "muzero", -180),
    "lunarlander-continuous-muzero": ("lunarlander-continuous", "muzero", 200),
    "2048-muzero": ("2048", "muzero", 5000),
    "2048-muzero-without-chance": ("2048", "muzero", ""),
    "pendulum-sac": ("pendulum", "sac", -165),
    "lunarlander-continuous-sac": ("lunarlander-continuous", "sac", 250),
    "halfcheetah-sac": ("halfcheetah", "sac", 6000),
    "hopper-sac": ("hopper", "sac", 2600),
    "walker2d-sac": ("walker2d", "sac", 3200),
    "ant-sac": ("ant", "sac", 4200),
    "fetch-sac": ("benchmarks/fetch_reach.toml", "sac", 0.95),
    "cartpole-dqn": ("cartpole", "dqn", 475),
    "acrobot-dqn": ("acrobot", "dqn", -85),
    "mountaincar-dqn": ("mountaincar", "dqn", -115),
    "lunarlander-dqn": ("lunarlander", "dqn", 220),
    "frozenlake-dqn": ("FrozenLake-v1", "dqn", 0.7),
    "cliffwalking-dqn": ("CliffWalking-v1", "dqn", -13),
    "taxi-dqn": ("Taxi-v4", "dqn", 7),
    "cartpole-pqn": ("cartpole", "pqn", 475),
    "acrobot-pqn": ("acrobot", "pqn", -100),
    "cliffwalking": ("CliffWalking-v1", "ppo", -20),
    "spread": ("mpe2.simple_spread_v4:parallel_env", "ppo", -21),
    "speaker": ("mpe2.simple_speaker_listener_v4:parallel_env", "ppo", -12),
    "doorkey": ("minigrid:MiniGrid-DoorKey-5x5-v0", "ppo", 0.9),
    "reacher-sac": ("Reacher-v5", "sac", -5),
    "doorkey-bonus": ("minigrid:MiniGrid-DoorKey-8x8-v0", "ppo", 0.8),
    "multiroom-bonus": ("minigrid:MiniGrid-MultiRoom-N4-S5-v0", "ppo", 0.5),
    "cartpole-bonus": ("cartpole", "ppo", 475),
    "memory-dqn": ("benchmarks.hidden_speeds:Pole-v0", "dqn", 400),
    "memory-sac": ("benchmarks.hidden_speeds:Swing-v0", "sac", -250),
}
MINATAR = ("asterix", "breakout", "freeway", "seaquest", "space-invaders")
JOBS |= {f"{x}-{y}": (f"minatar-{x}", y, "") for x in MINATAR for y in ("ppo", "dqn", "pqn")}
NEEDS = {"fetch-sac": "gymnasium_robotics", "spread": "mpe2", "speaker": "mpe2"}
NEEDS |= dict.fromkeys(("doorkey", "doorkey-bonus", "multiroom-bonus"), "minigrid")
BONUS, MEMORY = {"exploration.bonus": True}, {"network.recurrent": True}
SETTINGS = {f"{x}-dqn": {"steps": 200_000} for x in ("frozenlake", "cliffwalking", "taxi")} | {
    "2048-muzero-without-chance": {"muzero.chance_outcomes": 0},
    "cliffwalking": {"steps": 50_000},
    "spread": {"steps": 300_000},
    "speaker": {"steps": 500_000},
    "doorkey": {"steps": 100_000},
    "reacher-sac": {"steps": 30_000},
    "doorkey-bonus": BONUS | {"steps": 500_000},
    "multiroom-bonus": BONUS | {"steps": 1_000_000},
    "cartpole-bonus": BONUS,
    "memory-dqn": MEMORY | {"steps": 150_000},
    "memory-sac": MEMORY | {"steps": 50_000},
}
BY_SUCCESS = {"fetch-sac"}
OPPONENTS = {"tictactoe": ["perfect"], "connect4": ["random", "minimax"]}
OPPONENTS["othello"] = OPPONENTS["connect4"]


def score(name: str, seed: int, folder: Path, changes: dict) -> tuple[float | str, int, float]:
    target, agent, _ = JOBS[name]
    run_dir = folder / f"{name}-{seed}"
    settings = ONE_CORE | SETTINGS.get(name, {}) | changes | {"agent": agent, "seed": seed}
    run = train(target, run_dir, settings)
    if target in OPPONENTS:
        games = {
            o: evaluate(run_dir, "--opponent", o, "--episodes", 200) for o in OPPONENTS[target]
        }
        value = "; ".join(f"{o}: {g['wins']}-{g['draws']}-{g['losses']}" for o, g in games.items())
    else:
        value = round(evaluate(run_dir)["success_rate" if name in BY_SUCCESS else "mean"], 2)
    return value, run.result["steps"], run.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(JOBS), metavar="NAME")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    changes = parse_assignments(args.set)
    if unknown := set(args.names) - set(JOBS):
        parser.error(f"there is no {', '.join(unknown)}. Choose from {', '.join(JOBS)}.")
    for name in set(args.names) & set(NEEDS):
        if not importlib.util.find_spec(NEEDS[name]):
            parser.error(f"{name} needs the package {NEEDS[name]}.")
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    print_heading("preset", "steps", "aim", "median", "each seed", "seconds a run")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.jobs) as pool:
        runs = {
            name: [pool.submit(score, name, seed, Path(folder), changes) for seed in seeds]
            for name in args.names
        }
        for name, futures in runs.items():
            values, steps, seconds = zip(*(future.result() for future in futures), strict=True)
            median = "" if JOBS[name][0] in OPPONENTS else statistics.median(values)
            each = ", ".join(map(str, values))
            print_row(name, f"{steps[0]:,}", JOBS[name][2], median, each, round(max(seconds)))


if __name__ == "__main__":
    main()
