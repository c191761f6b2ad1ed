"""What a study asks of its environment before any run starts."""

import sys
from contextlib import redirect_stdout

from gymnasium.envs.registration import EnvSpec

from rlapp.configs.schema import Config
from rlapp.envs.hosted.ids import find_spec
from rlapp.envs.hosted.pool import describe
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.errors import EnvError


def registration(config: Config) -> EnvSpec:
    """Refuses an unknown id once, where each run would otherwise fail on it."""
    with redirect_stdout(sys.stderr):  # The user's module may print, and stdout is for results.
        return find_spec(config.env)


def default_agent(config: Config) -> str:
    """MuZero for two-player games, else PPO."""
    try:
        with redirect_stdout(sys.stderr):
            players = describe(EnvRecipe.from_config(config), in_worker=False).players
    except EnvError:
        players = 1  # The fault may lie in one variant alone, whose runs will report it.
    return "muzero" if players > 1 else "ppo"
