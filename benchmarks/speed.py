"""Speed beside Stable-Baselines3, SBX and rejax: `python -m benchmarks.speed [PART...]`.

Run it while nothing else runs. Each peer gets the best of its thread and process settings. Every
side is timed from outside, as a whole process.
Figures are medians over the rounds, and ratios are taken within each round.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

import rlapp
from benchmarks.harness import ONLY_AT_THE_END, Run, evaluate, print_heading, print_row, train
from benchmarks.peer_envs import peer_python, run_peer

Measure = Callable[[], float]

ROUNDS = 3
CORES = os.cpu_count()
EQUAL = {"ppo.rollout_steps": 128, "ppo.epochs": 4, "ppo.minibatches": 4, "ppo.target_kl": 0}
EQUAL |= ONLY_AT_THE_END | {"network.hidden": [64, 64], "eval.max_episode_steps": 10}
# Multiply-adds for one sample of both 64x64 nets: forward, weight gradients and input gradients.
CARTPOLE_MULTIPLY_ADDS = 3 * (2 * 64 * 64 + 3 * 64) + 2 * (2 * 4 * 64)


def rate(run: Callable[[int], object], short: int, long: int) -> Measure:
    """Steps a second, from the difference between a long and a short process."""
    run(short)  # Untimed, as a first run installs a peer and fills the compile cache.
    return lambda: (long - short) / (seconds_of(run, long) - seconds_of(run, short))


def seconds_of(run: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    run(*arguments)
    return time.perf_counter() - started


def ours(target: str, folder: Path, settings: dict, short: int, long: int) -> Measure:
    def run(steps: int) -> Run:
        return fresh_run(target, folder, settings | {"steps": steps})

    return rate(run, short, long)


def sb3(**job) -> dict:
    return run_peer("sb3", "sb3_ppo.py", json.dumps(job))


def rejax(env: str, envs: int, short: int, long: int) -> Measure:
    return rate(lambda steps: run_peer("rejax", "rejax_ppo.py", env, envs, steps), short, long)


def quickest_sb3(env: str, envs: int, long: int, choices: list[tuple[int, bool]]) -> Measure:
    """Tries each choice of threads and subprocesses once, and keeps the best."""

    def measure(threads: int, subprocesses: bool) -> Measure:
        job = {"env": env, "envs": envs, "threads": threads, "subprocesses": subprocesses}
        return rate(lambda steps: sb3(job="speed", steps=steps, **job), 128 * envs, long)

    return max((measure(*choice) for choice in choices), key=lambda each: each())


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
    settings, work = EQUAL | {"num_envs": envs}, f"PPO CartPole, {envs} envs"

    def update_rate() -> float:
        rows = fresh_run("cartpole", folder, settings | {"steps": 2**19}).rows
        seconds = sum(row["time/update_seconds"] for row in rows[1:])
        samples = EQUAL["ppo.epochs"] * (rows[-1]["step"] - rows[0]["step"])
        return 2 * CARTPOLE_MULTIPLY_ADDS * samples / seconds / 1e9

    peers = {"rejax": rejax("CartPole-v1", envs, 2**16, 2**20 + 2**19)}
    if envs == 8:
        peers["SB3"] = quickest_sb3("CartPole-v1", envs, 2**16, [(1, False), (CORES, False)])
    own = ours("cartpole", folder, settings, 2**18, 3 * 2**20)
    found = in_turns(ours=own, **peers, update=update_rate, peak=matrix_multiply_rate)
    for peer in peers:
        compare(work, found["ours"], peer, found[peer], "steps/s")
    work = "its update, beside large matrix products on all cores"
    compare(work, found["update"], "NumPy", found["peak"], "GFLOP/s")


def cartpole_64(folder: Path) -> None:
    cartpole(folder, envs=64)


def own_cartpole(folder: Path) -> None:
    settings = EQUAL | {"num_envs": 8, "log.every": 2**14}
    kinds = {
        "built-in": "CartPole-v1",
        "a user's, in TensorFlow": "examples/environments/cartpole_tensorflow.py",
        "phys2d/CartPole-v1, in JAX": "phys2d/CartPole-v1",
    }
    found = in_turns(**{name: ours(x, folder, settings, 2**15, 2**21) for name, x in kinds.items()})
    for name in list(kinds)[1:]:
        compare(f"PPO CartPole: {name}", found[name], "built-in", found["built-in"], "steps/s")


def minatar(folder: Path, envs: int = 8) -> None:
    settings = EQUAL | {"num_envs": envs, "network.activation": "tanh", "log.every": 2**15}
    found = in_turns(
        ours=ours("minatar-breakout", folder, settings, 2**15, 2**19),
        rejax=rejax("Breakout-MinAtar", envs, 2**15, 2**19),
        SB3=quickest_sb3("MinAtar/Breakout-v1", envs, 2**16, [(1, False), (CORES, False)]),
    )
    for peer in ("rejax", "SB3"):
        compare(f"PPO MinAtar Breakout, {envs} envs", found["ours"], peer, found[peer], "steps/s")


def minatar_64(folder: Path) -> None:
    minatar(folder, envs=64)


def python_cartpole(folder: Path) -> None:
    settings = EQUAL | {"num_envs": 16, "compiled_env": False}
    found = in_turns(
        ours=ours("cartpole", folder, settings, 2**17, 2**20),
        sb3=quickest_sb3("CartPole-v1", 16, 2**17, [(1, False), (CORES, False)]),
    )
    compare("PPO CartPole as Python, 16 envs", found["ours"], "SB3", found["sb3"], "steps/s")


def lunarlander(folder: Path) -> None:
    settings, work = EQUAL | {"num_envs": 16}, "PPO LunarLander-v3, 16 envs"
    found = in_turns(
        ours=ours("lunarlander", folder, settings, 2**15, 2**19),
        sb3=quickest_sb3("LunarLander-v3", 16, 2**16, [(1, False), (CORES, False), (1, True)]),
    )
    compare(work, found["ours"], "SB3", found["sb3"], "steps/s")


def overlap(folder: Path) -> None:
    works = {
        "PPO CartPole, 8 envs": ("cartpole", EQUAL, 2**18, 2**21),
        "PPO, the `lunarlander` preset": ("lunarlander", ONLY_AT_THE_END, 2**12, 2**17),
    }
    for work, (target, settings, *steps) in works.items():
        found = in_turns(
            on=ours(target, folder, settings | {"overlap": True}, *steps),
            off=ours(target, folder, settings, *steps),
        )
        compare(f"{work}, overlap=true", found["on"], "without", found["off"], "steps/s")


def pong(folder: Path) -> None:
    """An early game takes about 900 steps, so each environment finishes one."""
    settings, long = EQUAL | {"log.every": 1024, "network.hidden": []}, 9 * 1024
    found = in_turns(
        ours=ours("pong", folder, settings, 1024, long),
        sb3=quickest_sb3("ALE/Pong-v5", 8, long, [(CORES, False), (CORES, True)]),
    )
    compare("PPO Pong, 8 envs", found["ours"], "SB3", found["sb3"], "steps/s")


def off_policy(folder: Path, agent: str, env: str, long: int) -> None:
    """With one update a step, so that steps a second are gradient steps a second."""
    own = {"batch_size": 256, "updates_per_step": 1, "rollout_steps": 8, "learning_starts": 1000}
    settings = {f"{agent}.{name}": value for name, value in own.items()} | ONLY_AT_THE_END
    settings |= {"agent": agent, "network.hidden": [256, 256], "num_envs": 4}
    settings |= {"eval.max_episode_steps": 10}
    short = 1088  # Every side has then compiled its update.

    def peer(name: str, library: str, envs: int, rollout_steps: int) -> Measure:
        job = {"library": library, "agent": agent, "env": env, "threads": CORES}
        job |= {"envs": envs, "rollout_steps": rollout_steps}

        def run(steps: int) -> dict:
            return run_peer(name, "sb3_off_policy.py", json.dumps(job | {"steps": steps}))

        return rate(run, short, long)

    peers = {
        "SB3": peer("sb3", "stable_baselines3", 4, 8),
        "SBX": peer("sbx", "sbx", 4, 8),
        "SBX, an update after each step": peer("sbx", "sbx", 1, 1),
    }
    found = in_turns(ours=ours(env, folder, settings, short, long), **peers)
    for name in peers:
        compare(f"{agent.upper()} {env}", found["ours"], name, found[name], "updates/s")


def sac(folder: Path) -> None:
    off_policy(folder, "sac", "Pendulum-v1", 2688)


def dqn(folder: Path) -> None:
    off_policy(folder, "dqn", "CartPole-v1", 5888)


def start_up(folder: Path) -> None:
    run_dir = fresh_run("cartpole", folder, {}).result["run_dir"]
    evaluate(run_dir, "--episodes", 1)  # The cache is now warm for both.
    bare = partial(subprocess.run, check=True, capture_output=True)
    found = in_turns(
        train=lambda: fresh_run("cartpole", folder, {}).seconds,
        bare=lambda: seconds_of(bare, [sys.executable, "-c", "import tensorflow"]),
        eval=lambda: seconds_of(evaluate, run_dir, "--episodes", 1),
    )
    for name, work in (("train", "train cartpole"), ("eval", "eval --episodes 1")):
        compare(f"`rlapp {work}`", found[name], "importing TensorFlow", found["bare"], "s")


def act(folder: Path) -> None:
    policy = rlapp.load(fresh_run("cartpole", folder, {"steps": 2048}).result["run_dir"])
    env = gymnasium.make("CartPole-v1").unwrapped
    observation, _ = env.reset(seed=0)

    def step() -> None:
        env.state = observation  # So that the pole never falls.
        env.step(0)

    def microseconds(call: Callable[[], object]) -> Measure:
        return lambda: min(timeit.repeat(call, number=1000, repeat=10)) * 1e3

    found = in_turns(act=microseconds(lambda: policy.act(observation)), step=microseconds(step))
    compare("`policy.act`, 64 x 64", found["act"], "a bare CartPole step", found["step"], "us")


def whole_process(folder: Path) -> None:
    cache, scores = folder / "cache", []

    def sb3_seconds(threads: int) -> float:
        job = {"threads": threads, "save": str(folder / "sb3")}
        return seconds_of(partial(sb3, job="tuned_cartpole", **job))

    def our_seconds(settings: dict, cold: bool = False) -> float:
        if cold:
            shutil.rmtree(cache, ignore_errors=True)
        run = fresh_run("cartpole", folder, settings, {"RLAPP_CACHE_DIR": str(cache)})
        if "stop.target_return" not in settings:
            scores.append(evaluate(run.result["run_dir"])["mean"])
        return run.seconds

    peer_python("sb3")  # Installs the peer now, not within its first timing.
    threads = min((1, CORES), key=sb3_seconds)
    found = in_turns(
        muzero=lambda: our_seconds({"agent": "muzero"}, cold=True),
        cold=lambda: our_seconds({}, cold=True),
        warm=lambda: our_seconds({}),
        first=lambda: our_seconds({"eval.every": 2048, "stop.target_return": 475}),
        sb3_first=lambda: sb3_seconds(threads),
    )
    for name, work in (("warm", "warm"), ("cold", "cold"), ("muzero", "MuZero, cold")):
        print_row(f"`rlapp train cartpole`, {work}", f"{np.median(found[name]):.1f} s", "", "")
    print_row("the lowest score of these runs", f"{min(scores):.0f}", "", "")
    compare("to the first evaluation of 475, warm", found["first"], "SB3", found["sb3_first"], "s")


if __name__ == "__main__":
    functions = (
        cartpole,
        cartpole_64,
        own_cartpole,
        minatar,
        minatar_64,
        python_cartpole,
        lunarlander,
        pong,
        overlap,
        sac,
        dqn,
        start_up,
        act,
        whole_process,
    )
    parts = {function.__name__: function for function in functions}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"There is no part {', '.join(unknown)}. Choose from {', '.join(parts)}.")
    print_heading("work", "rlapp", "peer", "rlapp / peer")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
