"""The memory of a full replay of stacked Atari frames: `python -m benchmarks.replay_memory`.

It is the difference in the peak resident memory of two whole runs, which fill and save a large and
a small replay. Nothing is learned, to save time.
"""

import tempfile
from pathlib import Path

from benchmarks.harness import ONLY_AT_THE_END, print_heading, print_row, train

LARGE, SMALL = 200_000, 1000


def peak_bytes(size: int) -> int:
    settings = {"agent": "dqn", "steps": size + 1000, "dqn.replay_size": size}
    settings |= {"dqn.learning_starts": 10**9, "eval.max_episode_steps": 10, "num_envs": 16}
    with tempfile.TemporaryDirectory() as folder:
        return train("pong", Path(folder), ONLY_AT_THE_END | settings).peak_bytes


if __name__ == "__main__":
    print_heading("replay", "memory")
    growth = (peak_bytes(LARGE) - peak_bytes(SMALL)) * LARGE / (LARGE - SMALL)
    print_row(f"{LARGE:,} steps of Pong, in stacks of 4", f"{growth / 1e9:.2f} GB")
