"""Records twenty episodes of a rule, clones them with each agent, trains on, and scores the result.

python -m benchmarks.cloning [--seeds 3] [--steps 1k] [AGENT:TASK ...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import rlapp


def balance(observation):
    _, _, angle, spin = observation
    return int(angle + spin > 0)


def swing_up(observation):
    cosine, sine, spin = observation
    if cosine > 0.85:
        return -12 * np.arctan2(sine, cosine) - 2.5 * spin
    return 2 * np.sign(spin + 1e-3) * np.sign(15 - 0.5 * spin**2 - 15 * cosine)


RULES = {"cartpole": balance, "pendulum": swing_up}
PAIRS = [f"{agent}:cartpole" for agent in ("ppo", "reinforce", "dqn", "muzero", "alphazero")]
PAIRS += [f"{agent}:pendulum" for agent in ("ppo", "sac", "muzero")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="*", default=PAIRS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", default="1k")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for pair in options.pairs:
            agent, task = pair.split(":")
            data = Path(scratch, task)
            if not data.exists():
                rlapp.evaluate(RULES[task], 20, env=task, record=data, seed=1)
                print(f"rule:{task}: {rlapp.evaluate(RULES[task], env=task).mean:.1f}")
            for seed in range(options.seeds):
                run = Path(scratch, f"{agent}-{task}-{seed}")
                settings = {"eval.every": options.steps}
                rlapp.train(
                    task,
                    agent=agent,
                    steps=options.steps,
                    seed=seed,
                    run_dir=run,
                    demonstrations=data,
                    settings=settings,
                )
                best, last = (rlapp.evaluate(rlapp.load(run, last=x)).mean for x in (False, True))
                print(f"{pair}, seed {seed}: best {best:.1f}, last {last:.1f}", flush=True)


if __name__ == "__main__":
    main()
