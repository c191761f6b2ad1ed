"""Builds the agent that a config names."""

from rlapp.configs.agent_lookup import agent_class, agent_title, built_in_agents
from rlapp.configs.schema import Config
from rlapp.configs.search_settings import SearchSettings
from rlapp.core.agent import Agent
from rlapp.core.roles import Roles
from rlapp.errors import UsageError
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.sets import picked_leaf


def make_agent(description: EnvDescription, config: Config) -> Agent:
    """For a team with several roles, it holds one for each."""
    if description.roles[1:]:
        return Roles(description, config, make_agent)
    kind = agent_class(config.agent)
    if not issubclass(kind, Agent):
        raise UsageError(
            f"{config.agent} is not an agent. Make it a subclass of rlapp.parts.Agent."
        )
    if missing := ", ".join(f"`{name}`" for name in sorted(kind.__abstractmethods__)):
        raise UsageError(f"{config.agent} lacks {missing}, which every agent defines.")
    agent = kind(description, config)
    for network in agent.networks.values():
        network.require_built()
    if picked_leaf(description, config) and not agent.has_head:
        able = built_in_agents(lambda x: x.masks and not issubclass(x, SearchSettings))
        raise UsageError(
            f"network.picks does not work with {agent_title(config.agent)}, which scores its "
            f"choices without `make_head`. Use {', '.join(map(agent_title, able))}."
        )
    return agent
