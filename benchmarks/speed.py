"""Speed beside Stable-Baselines3 and rejax: `python -m benchmarks.speed [PART...]`.

Run it while nothing else runs. Each peer gets the best of its thread and process settings.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import ONLY_AT_THE_END, evaluate, print_heading, print_row, train
from benchmarks.peer_envs import run_peer

CORES = os.cpu_count()
EQUAL = {"ppo.rollout_steps": 128, "ppo.epochs": 4, "ppo.minibatches": 4, "ppo.target_kl": 0}
EQUAL |= ONLY_AT_THE_END | {"eval.max_episode_steps": 10}
# Multiply-adds for one sample of both 64x64 nets: forward, weight gradients and input gradients.
CARTPOLE_MULTIPLY_ADDS = 3 * (2 * 64 * 64 + 3 * 64) + 2 * (2 * 4 * 64)


def sb3(**job) -> dict:
    return run_peer("sb3", "sb3_ppo.py", json.dumps(job))


def sb3_speed(env: str, envs: int, steps: int, choices: list[tuple[int, bool]]) -> float:
    runs = (
        sb3(job="speed", env=env, envs=envs, steps=steps, threads=threads, subprocesses=processes)
        for threads, processes in choices
    )
    return max(run["steps_per_second"] for run in runs)


def compare(work: str, ours: float, peer: str, theirs: float) -> None:
    print_row(work, f"{ours:,.0f} steps/s", f"{peer} {theirs:,.0f}", f"{ours / theirs:.2f}x")


def matrix_multiply_rate() -> float:
    matrix, seconds = np.ones((2048, 2048), np.float32), []
    for _ in range(5):
        started = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - started)
    return 2 * 2048**3 / min(seconds)


def cartpole(folder: Path) -> None:
    for envs in (8, 64):
        steps, work = 2**20, f"PPO CartPole, {envs} envs"
        run = train("cartpole", folder / str(envs), EQUAL | {"num_envs": envs, "steps": steps})
        rejax = run_peer("rejax", "rejax_ppo.py", envs, steps)["steps_per_second"]
        compare(work, run.speed(), "rejax", rejax)
        if envs == 8:
            choices = [(1, False), (CORES, False)]
            compare(work, run.speed(), "SB3", sb3_speed("CartPole-v1", envs, 30_000, choices))
        rows = run.rows[len(run.rows) // 5 :]
        seconds = sum(row["time/update_seconds"] for row in rows[1:])
        rate = 2 * CARTPOLE_MULTIPLY_ADDS * 4 * (rows[-1]["step"] - rows[0]["step"]) / seconds
        peak = matrix_multiply_rate()
        figures = (f"{rate / 1e9:.0f} GFLOP/s", f"NumPy {peak / 1e9:.0f}", f"{rate / peak:.0%}")
        print_row("its update, beside large matrix products on all cores", *figures)


def lunarlander(folder: Path) -> None:
    run = train("lunarlander", folder / "run", EQUAL | {"num_envs": 16, "steps": 100_000})
    choices = [(1, False), (CORES, False), (1, True)]
    theirs = sb3_speed("LunarLander-v3", 16, 50_000, choices)
    compare("PPO LunarLander-v3, 16 envs", run.speed(), "SB3", theirs)


def pong(folder: Path) -> None:
    run = train("pong", folder / "run", EQUAL | {"steps": 7 * 1024, "log.every": 1024})
    theirs = sb3_speed("ALE/Pong-v5", 8, 5 * 1024, [(CORES, False), (CORES, True)])
    compare("PPO Pong, 8 envs", run.speed(), "SB3", theirs)


def whole_process(folder: Path) -> None:
    def sb3_seconds(threads: int, until_solved: bool) -> float:
        started, save = time.perf_counter(), str(folder / "sb3")
        sb3(job="tuned_cartpole", threads=threads, until_solved=until_solved, save=save)
        return time.perf_counter() - started

    theirs, threads = min((sb3_seconds(threads, False), threads) for threads in (1, CORES))
    cache = {"RLAPP_CACHE_DIR": str(folder / "cache")}
    jobs = {"cold": {}, "warm": {}, "MuZero, cold": {"agent": "muzero", "steps": 20_000}}
    for name, settings in jobs.items():
        run = train("cartpole", folder / name, settings, cache)
        work = f"`rlapp train cartpole`, {name}; scores {evaluate(folder / name)['mean']:.0f}"
        ratio = f"{run.seconds / theirs:.2f} of its time"
        print_row(work, f"{run.seconds:.1f} s", f"SB3, tuned, {theirs:.1f} s", ratio)
    until_solved = {"eval.every": 2048, "stop.target_return": 475}
    ours, theirs = (
        train("cartpole", folder / "first", until_solved, cache),
        sb3_seconds(threads, True),
    )
    ratio = f"{ours.seconds / theirs:.2f} of its time"
    print_row(
        "to the first evaluation of 475, warm",
        f"{ours.seconds:.1f} s",
        f"SB3 {theirs:.1f} s",
        ratio,
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cartpole, lunarlander, pong, whole_process)}
    print_heading("work", "rlapp", "peer", "ratio")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
