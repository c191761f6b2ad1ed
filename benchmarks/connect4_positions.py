"""Mistakes in solved positions: `python -m benchmarks.connect4_positions RUN POSITIONS.json`.

The file maps each set's name to its positions, each the columns 1 to 7 in the order played, and
those to the columns that keep the position's value. Any other move is a mistake.
"""

import argparse
import json
from pathlib import Path

import rlapp
from benchmarks.harness import print_heading, print_row
from rlapp.envs.games.connect4 import Connect4Env


def is_mistaken(policy: rlapp.Policy, played: str, best: str) -> bool:
    game = Connect4Env()
    observation, info = game.reset()
    for column in played:
        observation, *_, info = game.step(int(column) - 1)
    return str(policy.act(observation, info["action_mask"]) + 1) not in best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("positions", type=Path)
    parser.add_argument("--simulations", type=int)
    args = parser.parse_args()
    policy = rlapp.load(args.run, simulations=args.simulations)
    print_heading("set", "positions", "mistakes")
    for name, positions in json.loads(args.positions.read_text()).items():
        mistakes = sum(is_mistaken(policy, *position) for position in positions.items())
        print_row(name, len(positions), f"{mistakes / len(positions):.1%}")


if __name__ == "__main__":
    main()
