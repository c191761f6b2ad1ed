"""Speed beside other libraries: `python -m benchmarks.speed [PART...]`, while nothing else runs.

A rate is taken by the wall clock, once a side has compiled. A time is that of a whole process.
Figures are medians over the rounds, and ratios are taken within each round.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import ONLY_AT_THE_END, Run, print_heading, print_row, quietly, train
from benchmarks.peer_envs import peer_python, run_peer

Measure = Callable[[], float]

CORES = os.cpu_count()
EQUAL = {"ppo.rollout_steps": 128, "ppo.epochs": 4, "ppo.minibatches": 4, "ppo.target_kl": 0}
EQUAL |= ONLY_AT_THE_END | {"network.hidden": [64, 64], "eval.max_episode_steps": 10}
EQUAL |= {"log.every": "auto", "network.activation": "tanh"}


class Table:
    def __init__(self, folder: Path, rounds: int) -> None:
        self._folder, self._rounds = folder, rounds

    def compare(self, work: str, unit: str, ours: Measure, peers: dict[str, Measure]) -> None:
        """The sides take turns, so that a slow spell of the machine falls on all of them."""
        rounds = [[measure() for measure in (ours, *peers.values())] for _ in range(self._rounds)]
        own, *others = np.transpose(rounds)
        for peer, theirs in zip(peers, others, strict=True):
            ratios = own / theirs
            spread = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
            print_row(work, f"{_figure(own)} {unit}", f"{peer} {_figure(theirs)}", spread)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def run(self, target: str, settings: dict) -> Run:
        return train(target, self.new_folder(), settings)

    def rate(self, target: str, settings: dict, steps: int) -> Measure:
        return lambda: self.run(target, settings | {"steps": steps}).speed(start=0.3)


def _figure(values: np.ndarray) -> str:
    median = float(f"{np.median(values):.3g}")
    return f"{median:,.0f}" if median >= 100 else f"{median:g}"


def seconds_of(run: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    run(*arguments)
    return time.perf_counter() - started


def peer(name: str, script: str, **job: object) -> Measure:
    return lambda: run_peer(name, script, json.dumps(job))["rate"]


def rejax(env: str, envs: int, steps: int) -> Measure:
    return peer("rejax", "rejax_ppo.py", env=env, envs=envs, steps=steps)


def sb3(env: str, envs: int, steps: int, *choices: tuple[int, bool]) -> Measure:
    """Tries each choice of threads and subprocesses once, and keeps the best."""
    job = partial(peer, "sb3", "sb3_ppo.py", job="speed", env=env, envs=envs, steps=steps)
    measures = (job(threads=threads, subprocesses=split) for threads, split in choices)
    return max(measures, key=lambda measure: measure())


def cartpole(table: Table) -> None:
    settings, steps = EQUAL | {"num_envs": 8}, 2**21
    peers = {
        "rejax": rejax("CartPole-v1", 8, 2**19),
        "`native_kernels=false`": table.rate(
            "cartpole", settings | {"native_kernels": False}, steps
        ),
    }
    table.compare(
        "PPO, CartPole, 8 envs", "steps/s", table.rate("cartpole", settings, steps), peers
    )
    ours = table.rate("cartpole", EQUAL | {"num_envs": 64}, steps)
    table.compare(
        "PPO, CartPole, 64 envs", "steps/s", ours, {"rejax": rejax("CartPole-v1", 64, 2**19)}
    )


def minatar(table: Table) -> None:
    for envs in (8, 64):
        ours = table.rate("minatar-breakout", EQUAL | {"num_envs": envs}, 2**19)
        peers = {"rejax": rejax("Breakout-MinAtar", envs, 2**18)}
        table.compare(f"PPO, MinAtar Breakout, {envs} envs", "steps/s", ours, peers)


def gymnasium(table: Table) -> None:
    settings = EQUAL | {"num_envs": 16, "compiled_env": False}
    peers = {"SB3": sb3("CartPole-v1", 16, 2**16, (1, False), (CORES, False))}
    ours = table.rate("cartpole", settings, 2**19)
    table.compare("PPO, CartPole as Python, 16 envs", "steps/s", ours, peers)
    peers = {"SB3": sb3("LunarLander-v3", 16, 2**15, (1, False), (CORES, False), (1, True))}
    ours = table.rate("lunarlander", settings, 2**18)
    table.compare("PPO, LunarLander-v3, 16 envs", "steps/s", ours, peers)


def pong(table: Table) -> None:
    ours = table.rate("pong", EQUAL | {"network.hidden": []}, 10 * 1024)
    peers = {"SB3": sb3("ALE/Pong-v5", 8, 4 * 1024, (CORES, False), (CORES, True))}
    table.compare("PPO, Pong, 8 envs", "steps/s", ours, peers)


def off_policy(table: Table) -> None:
    """With one update a step, so that steps a second are gradient steps a second."""
    own = {"batch_size": 256, "updates_per_step": 1, "rollout_steps": 8, "learning_starts": 1000}
    for agent, env, steps in (("sac", "Pendulum-v1", 1024), ("dqn", "CartPole-v1", 3072)):
        settings = {f"{agent}.{name}": value for name, value in own.items()} | ONLY_AT_THE_END
        settings |= {"agent": agent, "network.hidden": [256, 256], "num_envs": 4}
        settings |= {"eval.max_episode_steps": 10, "log.every": 256}
        job = {"agent": agent, "env": env, "threads": CORES, "steps": steps}
        peers = {
            "SBX": peer("sbx", "sb3_off_policy.py", library="sbx", **job),
            "SB3": peer("sb3", "sb3_off_policy.py", library="stable_baselines3", **job),
        }
        ours = table.rate(env, settings, 3072 + steps)
        table.compare(f"{agent.upper()}, {env}", "updates/s", ours, peers)


def whole_process(table: Table) -> None:
    def our_seconds(settings: dict) -> Measure:
        return lambda: table.run("cartpole", settings).seconds

    def sb3_seconds() -> float:
        job = {"job": "tuned_cartpole", "threads": 1, "save": str(table.new_folder() / "model")}
        return seconds_of(run_peer, "sb3", "sb3_ppo.py", json.dumps(job))

    def sweep() -> float:
        return seconds_of(
            quietly, "sweep", "cartpole", "--seeds", 12, "--run-dir", table.new_folder()
        )

    peer_python("sb3")  # Neither installing nor a cold cache is timed.
    table.run("cartpole", {})
    peers = {"one `rlapp train cartpole`": our_seconds({})}
    table.compare("`rlapp sweep cartpole --seeds 12`", "s", sweep, peers)
    ours = our_seconds({"eval.every": 2048, "stop.target_return": 475})
    table.compare("CartPole, until an evaluation reaches 475", "s", ours, {"SB3": sb3_seconds})


def search(table: Table) -> None:
    from benchmarks.search import measures  # It imports TensorFlow.

    for rule, title in (("puct", "pUCT"), ("gumbel", "Gumbel")):
        ours, theirs = measures(table.new_folder(), rule)
        table.compare(f"{title} search, 64 trees", "simulations/s", ours, {"mctx": theirs})


if __name__ == "__main__":
    functions = (cartpole, minatar, gymnasium, pong, off_policy, whole_process, search)
    parts = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts), default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {', '.join(unknown)}.")
    print_heading("work", "rlapp", "beside", "ratio (range)")
    for name in args.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Table(Path(folder), args.rounds))
