"""The size of the search with which a saved policy acts."""

from rlapp.configs.agent_lookup import agent_title, built_in_agents
from rlapp.configs.loader import with_overrides
from rlapp.configs.schema import Config, section_of
from rlapp.errors import UsageError

_SIMULATIONS, _PLAY_SIMULATIONS = "simulations", "play_simulations"


def simulations_of(config: Config) -> int:
    """The size of the agent's search. An agent that has one calls that setting `simulations`."""
    return getattr(config.agent_settings, _SIMULATIONS, 0)


def searches(config: Config) -> bool:
    return hasattr(config.agent_settings, _SIMULATIONS)


def with_simulations(config: Config, simulations: int) -> Config:
    """A config to act with. Unlike one to train with, it may have no simulations at all."""
    if not searches(config):
        able = built_in_agents(lambda settings: _SIMULATIONS in settings.model_fields)
        raise UsageError(
            f"{config.agent} does not search, as {' or '.join(map(agent_title, able))} does. "
            "Drop --simulations."
        )
    section = section_of(config.agent)
    with_overrides(config, {f"{section}.{_SIMULATIONS}": simulations or 1})  # Checks the range.
    unset = {_PLAY_SIMULATIONS: None} if hasattr(config.agent_settings, _PLAY_SIMULATIONS) else {}
    settings = config.agent_settings.model_copy(update={_SIMULATIONS: simulations} | unset)
    return config.model_copy(update={section: settings})


def for_play(config: Config) -> Config:
    simulations = getattr(config.agent_settings, _PLAY_SIMULATIONS, None)
    return with_simulations(config, simulations) if simulations else config
