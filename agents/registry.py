"""The agents by name."""

from rlapp.agents.muzero.agent import MuZero
from rlapp.agents.ppo import PPO
from rlapp.agents.reinforce import Reinforce
from rlapp.configs.schema import Config
from rlapp.core.agent import Agent
from rlapp.core.spaces import EnvDescription

AGENTS: dict[str, type[Agent]] = {
    "ppo": PPO,
    "reinforce": Reinforce,
    "muzero": MuZero,
}


def make_agent(description: EnvDescription, config: Config) -> Agent:
    return AGENTS[config.agent](description, config)
