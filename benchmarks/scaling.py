"""Time and memory at ten times the work: `python -m benchmarks.scaling`, on an idle machine."""

import tempfile
from pathlib import Path

from benchmarks.harness import print_heading, print_row, train
from benchmarks.speed import EQUAL

PPO = EQUAL | {"steps": 400_000}
MUZERO = {"agent": "muzero", "steps": 20_000, "eval.every": 0, "eval.episodes": 1}
RUNS = {
    "PPO, 400k steps, 8 envs": PPO,
    "ten times the steps": PPO | {"steps": 4_000_000},
    "ten times the environments": PPO | {"num_envs": 80},
    "MuZero, 20k steps, replay of 10k": MUZERO | {"muzero.replay_size": 10_000},
    "replay of 1M": MUZERO | {"muzero.replay_size": 1_000_000},
    "prioritised, replay of 1M": MUZERO | {"muzero.replay_size": 10**6, "muzero.priority_alpha": 1},
}

if __name__ == "__main__":
    print_heading("CartPole", "steps/s early", "steps/s late", "peak memory")
    for name, settings in RUNS.items():
        with tempfile.TemporaryDirectory() as folder:
            run = train("cartpole", Path(folder), settings, {"RLAPP_CACHE_DIR": "off"})
        speeds = (f"{run.speed(*span):,.0f}" for span in ((0.05, 0.35), (0.7, 1.0)))
        print_row(name, *speeds, f"{run.peak_bytes / 1e6:,.0f} MB")
