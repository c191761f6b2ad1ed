"""Each agent learns, in one short run with its default settings."""

import pytest

import rlapp

CUE = "tests.toy_envs:Cue-v0"  # Random play scores 2 of 8.
# The task, the steps, and the least score.
RUNS = {
    "ppo": (CUE, 4000, 7.5),
    "reinforce": (CUE, 12_000, 7.5),
    "dqn": (CUE, 2000, 7.5),
    "pqn": (CUE, 8000, 7.5),
    "muzero": (CUE, 3000, 5.5),
    "sac": ("tests.toy_envs:HalfBoundedAction-v0", 3000, 7),
    "alphazero": ("tests.defaults.compiled_envs:Shown", 3000, 5.5),  # Random play scores 2 of 6.
}


@pytest.mark.parametrize("agent", RUNS)
def test_it_learns(project, agent):
    env, steps, least = RUNS[agent]
    settings = {"eval.episodes": 0, "num_workers": 0}
    rlapp.train(env, agent=agent, steps=steps, run_dir="run", settings=settings)
    # A search with the real rules would score with no learning at all.
    policy = rlapp.load("run", simulations=0) if agent == "alphazero" else rlapp.load("run")
    assert rlapp.evaluate(policy, 20).mean >= least
