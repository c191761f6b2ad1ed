"""Every kind of toy environment, with every agent's defaults: `python -m benchmarks.env_kinds`.

A kind is learned once an evaluation of 20 episodes has come nine tenths of the way from the random
return to the best. Schedules span the whole budget, and the run stops there.
"""

import sys
import tempfile

import rlapp
from benchmarks.harness import print_heading, print_row
from rlapp.configs.agent_lookup import settings_class
from rlapp.runs.training.fit import misfit
from rlapp.spaces.description import EnvDescription
from tests import toy_envs as toys

BUDGETS = {"ppo": 60_000, "recurrent": 100_000, "reinforce": 150_000, "muzero": 15_000}
BUDGETS |= {"sac": 15_000, "dqn": 15_000, "pqn": 60_000}


def steps_to_learn(toy: type, agent: str) -> int | None:
    settings = {
        "agent": "ppo" if agent == "recurrent" else agent,
        "steps": BUDGETS[agent],
        "network.recurrent": agent == "recurrent",
        "stop.target_return": toy.best_return - 0.1 * (toy.best_return - toy.random_return),
        "eval.every": BUDGETS[agent] // 15,
        "eval.episodes": 20,
        "num_workers": 0,
    }
    with tempfile.TemporaryDirectory() as folder:
        result = rlapp.train(toys.env_id(toy), run_dir=folder, settings=settings)
    return result.steps if result.status == "target_return" else None


def kinds_for(agent: str) -> list[type]:
    if agent == "recurrent":
        return list(toys.MEMORY)
    return [
        toy
        for toy in toys.LEARNABLE
        if not misfit(
            settings_class(agent), EnvDescription(toy.observation_space, toy.action_space)
        )
    ]


if __name__ == "__main__":
    print_heading("agent", "budget", "kinds learned", "most steps needed", "not learned")
    for agent in sys.argv[1:] or BUDGETS:
        steps = {toy.__name__: steps_to_learn(toy, agent) for toy in kinds_for(agent)}
        learned = [count for count in steps.values() if count]
        missed = ", ".join(name for name, count in steps.items() if not count)
        share = f"{len(learned)} of {len(steps)}"
        print_row(agent, f"{BUDGETS[agent]:,}", share, f"{max(learned, default=0):,}", missed)
