"""Checks a run's environment, and that the agent and the config fit it. Needs no TensorFlow."""

import logging

from rlapp.configs.agent_lookup import DEFAULT_AGENT, agent_title, built_in_agents
from rlapp.configs.agent_settings import AgentSettings
from rlapp.configs.schema import Config, section_of
from rlapp.core.spaces import EnvDescription
from rlapp.envs.hosted.pool import quick_check
from rlapp.envs.hosted.probe import Probe
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.errors import UsageError
from rlapp.runs.evaluation.evaluate import check_eval_settings
from rlapp.runs.policy import EnvFactory
from rlapp.runs.training.memory import check_memory

logger = logging.getLogger(__name__)

_ACTIONS = {
    "continuous": "a continuous one",
    "discrete": "a discrete one",
    "one_choice": "one discrete choice",
}


class EnvChecker:
    """Makes the quick check once, though choosing an agent needs it before the config is final."""

    def __init__(self, factory: EnvFactory | None = None) -> None:
        self._factory = factory
        self._latest: tuple[EnvRecipe, Probe] | None = None

    def check(self, config: Config) -> Probe:
        recipe = EnvRecipe.from_config(config, self._factory)
        if self._latest is None or self._latest[0] != recipe:
            in_worker = config.num_workers not in ("auto", 0)
            self._latest = recipe, quick_check(recipe, in_worker, config.env_timeout)
        return self._latest[1]

    def default_agent(self, config: Config) -> str:
        return next(iter(fitting_agents(self.check(config).description)), DEFAULT_AGENT)


def fitting_agents(description: EnvDescription) -> list[str]:
    return built_in_agents(lambda settings: misfit(settings, description) is None)


def misfit(settings: type[AgentSettings], description: EnvDescription) -> str | None:
    """What the environment is, if an agent with these settings cannot take it."""
    if description.players not in settings.players:
        return "is a two-player game" if description.players == 2 else "has one player"
    leaves = description.actions.leaves
    discrete = [leaf.choices is not None for leaf in leaves]
    takes_the_actions = {
        "any": True,
        "continuous": not any(discrete),
        "discrete": all(discrete),
        "one_choice": discrete == [True] and leaves[0].size == 1,
    }
    if not takes_the_actions[settings.actions]:
        return f"has the action space {description.action_space}, not {_ACTIONS[settings.actions]}"
    return "has action masks" if description.masked and not settings.masks else None


def check_fit(config: Config, description: EnvDescription) -> None:
    """Refuses an agent, a size or an evaluation that does not fit the environment."""
    settings, title = config.agent_settings, agent_title(config.agent)
    if cause := misfit(type(settings), description):
        others = " or ".join(f"--agent {name}" for name in fitting_agents(description))
        raise UsageError(
            f"{title} cannot learn {config.env}, which {cause}. "
            + (f"Use {others}." if others else "No built-in agent can.")
        )
    if config.steps < settings.steps_before_learning():
        logger.warning(
            "The run ends before %s.learning_starts, so it will learn nothing.",
            section_of(config.agent),
        )
    check_memory(config, description)
    check_eval_settings(config, description)
