"""A trained policy: raw observations in, the environment's own actions out."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlapp.configs.agent_lookup import agent_title, built_in_agents
from rlapp.configs.loader import with_overrides
from rlapp.configs.schema import Config, section_of
from rlapp.core.spaces import MASK
from rlapp.core.stored_spaces import same_spaces
from rlapp.envs.hosted.faults import ContractError
from rlapp.envs.hosted.instances import Instances
from rlapp.envs.hosted.masks import flatten_mask
from rlapp.envs.hosted.observations import ObservationRows
from rlapp.envs.hosted.recipe import FACTORY_ENV, EnvRecipe
from rlapp.errors import RlappError, UsageError
from rlapp.runs.cpu_tuning import set_threads
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.system.gpus import device_kind
from rlapp.system.tf_import import import_tensorflow

if TYPE_CHECKING:
    from rlapp.core.agent import Agent
    from rlapp.core.known_rules import KnownRules
    from rlapp.runs.acting import Actor, PolicyBatch

EnvFactory = Callable[..., Any]  # Makes an environment of any kind.
_SIMULATIONS, _PLAY_SIMULATIONS = "simulations", "play_simulations"

logger = logging.getLogger(__name__)


class Policy:
    """Get one from `rlapp.load`. Only `act` and `reset` are public; the rest is internal."""

    def __init__(
        self,
        agent: "Agent",
        steps: int,
        device: str,
        env: str | EnvFactory | None = None,
        checkpoint: Checkpoint | None = None,
        instances: Instances | None = None,
    ) -> None:
        """`env` stands in for the config's. `instances` are those of a run in progress."""
        self.agent = agent
        self.config = agent.config
        self.description = agent.description
        self.steps = steps
        self.checkpoint = checkpoint
        self.instances = instances
        self.env = env
        self.device = device
        self._seeds = np.random.default_rng()
        self._episode: PolicyBatch | None = None
        self._stand_ins: dict[str, Policy | None] = {}  # By the recipe whose rules each has.

    def act(self, observation: Any, mask: Any = None, stochastic: bool = False) -> Any:
        """The action for one observation, as a value of the environment's action space.

        Args:
            observation: As the environment, with its wrappers, returned it.
            mask: The legal actions, such as `info["action_mask"]`. A policy that was trained
                with masks needs it, unless they are inside the observation.
            stochastic: Sample the action, instead of taking the likeliest.
        """
        if self._episode is None:
            self._episode = self._actor.batch(stochastic, width=1)
            self._episode.start(0, int(self._seeds.integers(2**62)))
        self._episode.stochastic = stochastic
        action = self._episode.act({0: self._as_arrays(observation, mask)})[0]
        layout = self.description.actions
        return layout.unflatten([action[leaf.name] for leaf in layout.leaves])

    def reset(self, seed: int | None = None) -> None:
        """Starts an episode: clears a recurrent policy's memory. `seed` fixes its sampling."""
        self._episode = None
        if seed is not None:
            self._seeds = np.random.default_rng(seed)

    def batch(self, stochastic: bool) -> "PolicyBatch":
        """Slots for several episodes side by side."""
        return self._actor.batch(stochastic)

    @cached_property
    def recipe(self) -> EnvRecipe:
        return self.recipe_for(None, {})

    def recipe_for(self, env: str | EnvFactory | None, env_kwargs: Mapping[str, Any]) -> EnvRecipe:
        return EnvRecipe.for_evaluation(self.config, self.env if env is None else env, env_kwargs)

    def playing_in(self, recipe: EnvRecipe) -> "Policy":
        """Itself or, if it plans with other rules than `recipe`'s, a copy that has those."""
        if not self.agent.rules or (key := repr(recipe)) == repr(self.recipe):
            return self
        from rlapp.core.state import assign_variables, read_variables

        if key not in self._stand_ins:
            self._stand_ins[key] = self._with_rules_of(recipe)
        if other := self._stand_ins[key]:
            assign_variables(other.agent.variables, read_variables(self.agent.variables))
        return other or self

    def _with_rules_of(self, recipe: EnvRecipe) -> "Policy | None":
        from rlapp.core.agent import make_agent
        from rlapp.envs.kinds import open_compiled

        with self.opened_instances() as instances, import_tensorflow().device(self.device):
            found = instances.check(recipe)
            if not same_spaces(found.description, self.description):
                return None  # Whoever plays in it refuses it.
            if not (env := open_compiled(self.config, recipe, found)):
                logger.warning(
                    "The rules of %s are not compiled, so the policy cannot search with them. It "
                    "keeps those that it was trained with.",
                    recipe.name,
                )
                return None
            other = Policy(make_agent(self.description, self.config), self.steps, self.device)
            other.agent.rules, other.recipe = env.known_rules(), recipe
        return other

    @contextmanager
    def opened_instances(self) -> Iterator[Instances]:
        with nullcontext(self.instances) if self.instances else Instances() as instances:
            instances.follow(self.config)
            yield instances

    @cached_property
    def _actor(self) -> "Actor":
        from rlapp.runs.acting import Actor

        return Actor(self.agent, self.device)

    def _as_arrays(self, observation: Any, mask: Any) -> dict[str, np.ndarray]:
        fields = self.description.observation_fields
        arrays = {name: np.ones((1, *shape), dtype) for name, (shape, dtype) in fields.items()}
        rows = ObservationRows(self.description, list(arrays.values()))
        try:
            rows.write(0, observation)
        except ContractError as error:
            raise UsageError(f"The policy cannot act on this observation: {error}") from None
        if fault := rows.find_fault():
            raise UsageError(f"The policy cannot act on this observation: {fault[1]}")
        unbatched = {name: array[0] for name, array in arrays.items()}
        if mask is not None:
            unbatched[MASK] = flatten_mask(self.description, mask)
        elif self.description.masked:
            raise UsageError(
                "This policy was trained with action masks. Pass the legal actions, as in "
                '`policy.act(observation, mask=info["action_mask"])`.'
            )
        return unbatched


def load(
    path: str | Path,
    *,
    last: bool = False,
    env: str | EnvFactory | None = None,
    simulations: int | None = None,
    device: str = "auto",
) -> Policy:
    """Opens a trained policy.

    Args:
        path: A run folder, for its best checkpoint, or one checkpoint.
        last: Take the run's newest checkpoint instead.
        env: The id or factory of the environment to evaluate in, if not the run's own.
        simulations: For an agent that searches, the size of the search; 0 is its network alone.
        device: "cpu", "gpu", or "auto" for a GPU if there is one.
    """
    checkpoint = find_checkpoint(path, last)
    config = checkpoint.config
    if simulations is not None:
        config = with_simulations(config, simulations)
    return restore(checkpoint, config, device, env)


def restore(
    checkpoint: Checkpoint, config: Config, device: str, env: str | EnvFactory | None = None
) -> Policy:
    """The checkpoint's weights in an agent built from `config`."""
    tf = import_tensorflow()
    if simulations := getattr(config.agent_settings, _PLAY_SIMULATIONS, None):
        config = with_simulations(config, simulations)
    set_threads(config, checkpoint.description)
    from rlapp.core.agent import make_agent
    from rlapp.core.state import assign_variables

    place = f"/{device_kind(device)}:0"
    with tf.device(place):
        agent = make_agent(checkpoint.description, config)
        assign_variables(agent.variables, checkpoint.weights())
        policy = Policy(agent, checkpoint.steps, place, env, checkpoint)
        if config.agent_settings.needs_rules and simulations_of(config):
            agent.rules = _open_rules(
                policy, checkpoint, env is not None or config.env != FACTORY_ENV
            )
    return policy


def _open_rules(policy: Policy, checkpoint: Checkpoint, has_env: bool) -> "KnownRules | None":
    from rlapp.envs.kinds import no_rules, open_compiled

    if not has_env:
        logger.warning(
            "This policy searches with the rules of an environment that came from a Python "
            "factory. Until that is given as `env`, it acts with its network alone."
        )
        return None
    try:
        with policy.opened_instances() as instances:
            found = instances.check(policy.recipe)
            checkpoint.require_spaces(found.description)
            if env := open_compiled(policy.config, policy.recipe, found):
                return env.known_rules()
        raise no_rules(policy.config, policy.recipe)
    except RlappError as error:
        error.args = (f"{error}\nWith 0 simulations, the policy needs no environment.",)
        raise


def simulations_of(config: Config) -> int:
    """The size of the agent's search. An agent that has one calls that setting `simulations`."""
    return getattr(config.agent_settings, _SIMULATIONS, 0)


def with_simulations(config: Config, simulations: int) -> Config:
    """A config to act with. Unlike one to train with, it may have no simulations at all."""
    if not hasattr(config.agent_settings, _SIMULATIONS):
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
