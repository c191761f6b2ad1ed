"""What a study asks of its environment before any run starts.

The user's code may print, and stdout is for results, so each question sends that to stderr.
"""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

from rlapp.configs.schema import Config
from rlapp.envs.hosted.ids import find_spec
from rlapp.errors import EnvError
from rlapp.runs.training.plan import check_fit, describe_env, resolve_config


def reward_threshold(config: Config) -> float | None:
    """Also refuses an unknown id once, where each run would otherwise fail on it."""
    with redirect_stdout(sys.stderr):
        return find_spec(config.env).reward_threshold


def default_agent(target: str, overrides: Mapping[str, Any]) -> str:
    """The agent that `rlapp train` would use."""
    try:
        with redirect_stdout(sys.stderr):
            return resolve_config(target, overrides).agent
    except EnvError:
        return "ppo"  # The fault may lie in one variant alone, whose runs will report it.


def trainable_config(target: str, overrides: Mapping[str, Any]) -> Config:
    """The config of `rlapp train`, or the refusal that it would give."""
    with redirect_stdout(sys.stderr):
        config = resolve_config(target, overrides)
        check_fit(config, describe_env(config, None))
    return config
