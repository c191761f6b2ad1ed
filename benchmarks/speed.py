"""Speed beside Stable-Baselines3, SBX and rejax: `python -m benchmarks.speed [PART...]`.

Run it while nothing else runs. Each peer gets the best of its thread and process settings.
Figures are medians over the rounds, and ratios are taken within each round.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.harness import ONLY_AT_THE_END, Run, evaluate, print_heading, print_row, train
from benchmarks.peer_envs import run_peer

Measure = Callable[[], float]

ROUNDS = 3
CORES = os.cpu_count()
EQUAL = {"ppo.rollout_steps": 128, "ppo.epochs": 4, "ppo.minibatches": 4, "ppo.target_kl": 0}
EQUAL |= ONLY_AT_THE_END | {"network.hidden": [64, 64], "eval.max_episode_steps": 10}
# Multiply-adds for one sample of both 64x64 nets: forward, weight gradients and input gradients.
CARTPOLE_MULTIPLY_ADDS = 3 * (2 * 64 * 64 + 3 * 64) + 2 * (2 * 4 * 64)


def sb3(**job) -> dict:
    return run_peer("sb3", "sb3_ppo.py", json.dumps(job))


def rejax(env: str, envs: int, steps: int) -> Measure:
    return lambda: run_peer("rejax", "rejax_ppo.py", env, envs, steps)["steps_per_second"]


def quickest_sb3(env: str, envs: int, steps: int, choices: list[tuple[int, bool]]) -> Measure:
    """Tries each choice of threads and subprocesses once, and keeps the best."""

    def speed(threads: int, subprocesses: bool) -> float:
        job = {"env": env, "envs": envs, "steps": steps}
        return sb3(job="speed", threads=threads, subprocesses=subprocesses, **job)[
            "steps_per_second"
        ]

    best = max(choices, key=lambda choice: speed(*choice))
    return lambda: speed(*best)


def in_turns(**measures: Measure) -> dict[str, list[float]]:
    """The sides take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(ROUNDS)]
    return {name: [each[name] for each in rounds] for name in measures}


def compare(work: str, ours: list[float], peer: str, theirs: list[float], unit: str) -> None:
    ratios = np.divide(ours, theirs)
    spread = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
    print_row(work, f"{np.median(ours):,.1f} {unit}", f"{peer} {np.median(theirs):,.1f}", spread)


def fresh_run(target: str, folder: Path, settings: dict, env: dict | None = None) -> Run:
    return train(target, Path(tempfile.mkdtemp(dir=folder)), settings, env)


def matrix_multiply_rate() -> float:
    """In GFLOP/s."""
    matrix, seconds = np.ones((2048, 2048), np.float32), []
    for _ in range(5):
        started = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - started)
    return 2 * 2048**3 / min(seconds) / 1e9


def cartpole(folder: Path, envs: int = 8) -> None:
    steps, work, update_rates = 2**20, f"PPO CartPole, {envs} envs", []

    def ours() -> float:
        run = fresh_run("cartpole", folder, EQUAL | {"num_envs": envs, "steps": steps})
        rows = run.rows[len(run.rows) // 5 :]
        seconds = sum(row["time/update_seconds"] for row in rows[1:])
        samples = EQUAL["ppo.epochs"] * (rows[-1]["step"] - rows[0]["step"])
        update_rates.append(2 * CARTPOLE_MULTIPLY_ADDS * samples / seconds / 1e9)
        return run.speed()

    peers = {"rejax": rejax("CartPole-v1", envs, steps)}
    if envs == 8:
        peers["SB3"] = quickest_sb3("CartPole-v1", envs, 30_000, [(1, False), (CORES, False)])
    found = in_turns(ours=ours, **peers, peak=matrix_multiply_rate)
    for peer in peers:
        compare(work, found["ours"], peer, found[peer], "steps/s")
    work = "its update, beside large matrix products on all cores"
    compare(work, update_rates, "NumPy", found["peak"], "GFLOP/s")


def cartpole_64(folder: Path) -> None:
    cartpole(folder, envs=64)


def own_cartpole(folder: Path) -> None:
    settings = EQUAL | {"num_envs": 8, "steps": 2**19, "log.every": 2**14}
    kinds = {
        "twin": "CartPole-v1",
        "a user's, in TensorFlow": "examples/environments/cartpole_tensorflow.py",
        "phys2d/CartPole-v1, in JAX": "phys2d/CartPole-v1",
    }

    def ours(target: str) -> Measure:
        return lambda: fresh_run(target, folder, settings).speed()

    found = in_turns(**{name: ours(target) for name, target in kinds.items()})
    for name in list(kinds)[1:]:
        compare(f"PPO CartPole: {name}", found[name], "our twin", found["twin"], "steps/s")


def minatar(folder: Path, envs: int = 8) -> None:
    steps = 2**19
    settings = EQUAL | {"num_envs": envs, "steps": steps, "network.activation": "tanh"}
    settings |= {"log.every": 2**15}
    found = in_turns(
        ours=lambda: fresh_run("minatar-breakout", folder, settings).speed(),
        rejax=rejax("Breakout-MinAtar", envs, steps // 2),
        SB3=quickest_sb3("MinAtar/Breakout-v1", envs, 40_000, [(1, False), (CORES, False)]),
    )
    for peer in ("rejax", "SB3"):
        compare(f"PPO MinAtar Breakout, {envs} envs", found["ours"], peer, found[peer], "steps/s")


def minatar_64(folder: Path) -> None:
    minatar(folder, envs=64)


def lunarlander(folder: Path) -> None:
    settings = EQUAL | {"num_envs": 16, "steps": 100_000}
    found = in_turns(
        ours=lambda: fresh_run("lunarlander", folder, settings).speed(),
        sb3=quickest_sb3("LunarLander-v3", 16, 50_000, [(1, False), (CORES, False), (1, True)]),
    )
    compare("PPO LunarLander-v3, 16 envs", found["ours"], "SB3", found["sb3"], "steps/s")


def pong(folder: Path) -> None:
    settings = EQUAL | {"steps": 7 * 1024, "log.every": 1024, "network.hidden": []}
    found = in_turns(
        ours=lambda: fresh_run("pong", folder, settings).speed(),
        sb3=quickest_sb3("ALE/Pong-v5", 8, 5 * 1024, [(CORES, False), (CORES, True)]),
    )
    compare("PPO Pong, 8 envs", found["ours"], "SB3", found["sb3"], "steps/s")


def off_policy(folder: Path, agent: str, env: str, steps: int) -> None:
    """With one update a step, so that steps a second are gradient steps a second."""
    own = {"batch_size": 256, "updates_per_step": 1, "rollout_steps": 8}
    settings = {f"{agent}.{name}": value for name, value in own.items()} | ONLY_AT_THE_END
    settings |= {"agent": agent, "network.hidden": [256, 256], "num_envs": 4, "steps": 2 * steps}
    settings |= {"eval.max_episode_steps": 10}

    def peer(name: str, library: str, envs: int, rollout_steps: int) -> Measure:
        job = {"library": library, "agent": agent, "env": env, "steps": steps, "threads": CORES}
        job |= {"envs": envs, "rollout_steps": rollout_steps}
        return lambda: run_peer(name, "sb3_off_policy.py", json.dumps(job))["steps_per_second"]

    peers = {
        "SB3": peer("sb3", "stable_baselines3", 4, 8),
        "SBX": peer("sbx", "sbx", 4, 8),
        "SBX, an update after each step": peer("sbx", "sbx", 1, 1),
    }
    found = in_turns(ours=lambda: fresh_run(env, folder, settings).speed(start=0.4), **peers)
    for name in peers:
        compare(f"{agent.upper()} {env}", found["ours"], name, found[name], "updates/s")


def sac(folder: Path) -> None:
    off_policy(folder, "sac", "Pendulum-v1", 2500)


def dqn(folder: Path) -> None:
    off_policy(folder, "dqn", "CartPole-v1", 4000)


def whole_process(folder: Path) -> None:
    cache, scores = folder / "cache", []

    def sb3_seconds(threads: int, until_solved: bool = False) -> float:
        started, save = time.perf_counter(), str(folder / "sb3")
        sb3(job="tuned_cartpole", threads=threads, until_solved=until_solved, save=save)
        return time.perf_counter() - started

    def our_seconds(settings: dict, cold: bool = False) -> float:
        if cold:
            shutil.rmtree(cache, ignore_errors=True)
        run = fresh_run("cartpole", folder, settings, {"RLAPP_CACHE_DIR": str(cache)})
        if "stop.target_return" not in settings:
            scores.append(evaluate(run.result["run_dir"])["mean"])
        return run.seconds

    threads = min((1, CORES), key=sb3_seconds)
    found = in_turns(
        muzero=lambda: our_seconds({"agent": "muzero"}, cold=True),
        cold=lambda: our_seconds({}, cold=True),
        warm=lambda: our_seconds({}),
        sb3=lambda: sb3_seconds(threads),
        first=lambda: our_seconds({"eval.every": 2048, "stop.target_return": 475}),
        sb3_first=lambda: sb3_seconds(threads, until_solved=True),
    )
    for name, work in (("warm", "warm"), ("cold", "cold"), ("muzero", "MuZero, cold")):
        compare(f"`rlapp train cartpole`, {work}", found[name], "SB3, tuned", found["sb3"], "s")
    print_row("the lowest score of these runs", f"{min(scores):.0f}", "", "")
    compare("to the first evaluation of 475, warm", found["first"], "SB3", found["sb3_first"], "s")


if __name__ == "__main__":
    functions = (
        cartpole,
        cartpole_64,
        own_cartpole,
        minatar,
        minatar_64,
        lunarlander,
        pong,
        sac,
        dqn,
        whole_process,
    )
    parts = {function.__name__: function for function in functions}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"There is no part {', '.join(unknown)}. Choose from {', '.join(parts)}.")
    print_heading("work", "rlapp", "peer", "rlapp / peer")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
