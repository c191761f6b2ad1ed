"""A trained policy: raw observations in, the environment's own actions out."""

import logging
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from rlapp.configs.schema import Config
from rlapp.envs.make.builder import FACTORY_ENV, EnvBuilder
from rlapp.envs.vector.instances import Instances
from rlapp.errors import ContractError, RlappError, UsageError
from rlapp.policy.acting import PolicyBatch, Runner
from rlapp.policy.explanation import Explanation, explanation_of
from rlapp.policy.inputs import OneObservation, many_observations
from rlapp.policy.simulations import for_play, simulations_of, with_simulations
from rlapp.runs.cpu_tuning import set_threads
from rlapp.runs.policy_base import EnvFactory, PolicyBase
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.trust import UntrustedError, grant, require_trusted
from rlapp.spaces.description import Arrays, EnvDescription, Leaf, Role
from rlapp.spaces.observations import split
from rlapp.spaces.roles import description_of, role_named
from rlapp.spaces.sets import differs_only_in_rows, resizable_leaves, row_counts, with_rows
from rlapp.spaces.stored import same_spaces
from rlapp.system.gpus import device_kind, require_device
from rlapp.system.reloading import current_code
from rlapp.system.tf_import import import_tensorflow

if TYPE_CHECKING:
    from rlapp.core.acting import Acting
    from rlapp.core.agent import Agent
    from rlapp.core.known_rules import KnownRules
    from rlapp.core.roles import Roles


logger = logging.getLogger(__name__)


class Policy(PolicyBase):
    """From `rlapp.load`. `act`, `act_batch`, `explain`, `reset` and `stochastic` are public."""

    def __init__(
        self,
        config: Config,
        description: EnvDescription,
        steps: int,
        device: str,
        env: str | EnvFactory | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """`device` is as `load` takes it. `env` stands in for the config's."""
        self.config = self._agents_config = config  # A rival's `config` is replaced.
        self.description = description
        self.steps = steps
        self.checkpoint = checkpoint
        self.stored_in = checkpoint.path if checkpoint else None
        self.stochastic = bool(checkpoint and checkpoint.stochastic)
        self.env = env
        self.device_name = device
        self._seeds = np.random.default_rng()
        self._lock = threading.RLock()  # LiteRT takes one call at a time.
        self._input = OneObservation(description)
        # Of `act`, by agent, once its episode has begun.
        self._carry: dict[Any, list[np.ndarray]] = {}
        self._noise: dict[tuple[Any, Policy], Iterator[list[np.ndarray]]] = {}
        self._roles: dict[str, Policy] = {}
        self._resized: dict[tuple[int, ...], Policy] = {}  # By the rows of each set.
        self._sets = [] if description.roles[1:] else resizable_leaves(description, config)
        self._follows: Policy | None = None  # Whose weights it has, if they are still changing.
        self._batch_carry: dict[Any, list[np.ndarray]] = {}  # Of the rows of `act_batch`.
        self._stand_ins: dict[str, Policy | None] = {}  # By the builder whose rules each has.

    @classmethod
    def of(
        cls,
        agent: "Agent",
        steps: int,
        device: str,
        env: str | EnvFactory | None = None,
        instances: Instances | None = None,
    ) -> Self:
        """Acts with the agent's weights as they are at each call. `instances` are its run's."""
        name = "gpu" if "GPU" in device else "cpu"
        policy = cls(agent.config, agent.description, steps, name, env)
        policy.agent, policy.device, policy.instances = agent, device, instances
        return policy

    @cached_property
    def device(self) -> str:
        """TensorFlow's name for it."""
        return f"/{device_kind(self.device_name)}:0"

    @cached_property
    def agent(self) -> "Agent":
        """A checkpoint's is built only when it is needed, as that takes TensorFlow."""
        set_threads(self._agents_config, self.description)
        from rlapp.core.agent_factory import make_agent
        from rlapp.core.state import assign_variables

        with import_tensorflow().device(self.device):
            agent = make_agent(self.description, self._agents_config)
            assign_variables(agent.variables, {k: np.asarray(x) for k, x in self._weights.items()})
        return agent

    @property
    def rules(self) -> "KnownRules | None":
        """Those that it plans with."""
        return (
            self.agent.rules if self.config.agent_settings.needs_rules and self._is_built else None
        )

    def act(
        self, observation: Any, mask: Any = None, stochastic: bool | None = None, agent: Any = None
    ) -> Any:
        """The action for one observation, as a value of the environment's action space.

        Args:
            observation: As the environment, with its wrappers, returned it.
            mask: The legal actions, such as `info["action_mask"]`. A policy that was trained
                with masks needs it, unless they are inside the observation.
            stochastic: Sample the action, or take the likeliest. By default, `policy.stochastic`.
            agent: In a team, whose observation it is. That picks the role, and its own memory.
        """
        with self._lock:
            own = self.for_agent(agent)._sized_for(observation, axis=0)
            seen, runner = own._input.read(observation, mask), own._current_runner()
            if (agent, own) not in self._noise:
                self._carry.setdefault(agent, [first[None] for first in runner.first_carry])
                self._noise[agent, own] = runner.noise(int(self._seeds.integers(2**62)))
            noise = next(self._noise[agent, own]) if self.samples(stochastic) else None
            action, self._carry[agent] = runner.act(seen, self._carry[agent], noise)
        return own.description.actions.unflatten_batch(action)[0]

    def act_batch(
        self,
        observations: Any,
        masks: Any = None,
        stochastic: bool | None = None,
        episode_starts: Any = None,
        agent: Any = None,
    ) -> Any:
        """The actions for `N` observations: an array `[N, ...]`, or a dict or tuple of them.

        Args:
            observations: An array `[N, ...]`, or a dict or tuple of them, as a Gymnasium vector
                environment gives. A list of single observations serves too.
            masks: One mask for each observation, as for `act`.
            stochastic: As for `act`.
            episode_starts: `N` flags. A recurrent policy keeps a memory for each row from call to
                call, and clears those of the rows that are flagged.
            agent: As for `act`. All the observations are of its role.
        """
        is_list = isinstance(observations, list) and observations
        own = self.for_agent(agent)
        own = own._sized_for(observations[0], 0) if is_list else own._sized_for(observations, 1)
        arrays = many_observations(own.description, observations, masks)
        count, layout = len(next(iter(arrays.values()))), own.description.actions
        carry = own._carry_of_rows(count, episode_starts, self._batch_carry.get(agent, []))
        seed = int(self._seeds.integers(2**62)) if self.samples(stochastic) else None
        with self._lock:
            leaves, self._batch_carry[agent] = own._current_runner().act_on_rows(
                arrays, carry, seed
            )
        if layout.has_one_of:
            return layout.unflatten_batch(leaves)
        return layout.nest(list(map(Leaf.declared_array, layout.leaves, leaves)))

    def explain(self, observation: Any, mask: Any = None, agent: Any = None) -> Explanation:
        """The action that a greedy `act` would take now, and all that the agent knows of it.

        It takes what `act` takes, and leaves a recurrent policy's memory as it is.
        """
        with self._lock:
            own = self.for_agent(agent)._sized_for(observation, axis=0)
            seen, runner = own._input.read(observation, mask), own._current_runner()
            carry = self._carry.get(agent) or [first[None] for first in runner.first_carry]
            [action] = own.description.actions.unflatten_batch(runner.act(seen, carry, None)[0])
            legal = own.description.mask_in({name: x[0].copy() for name, x in seen.items()})
            found = own._acting.explain(seen, carry)
        return explanation_of(own.description, action, found, legal)

    def reset(self, seed: int | None = None) -> None:
        """Starts an episode: clears a recurrent policy's memory. `seed` fixes its sampling."""
        self._carry, self._noise, self._batch_carry = {}, {}, {}
        if seed is not None:
            self._seeds = np.random.default_rng(seed)

    def act_on_arrays(self, observation: Arrays, seed: int | None) -> list[np.ndarray]:
        """Each leaf of the actions, as in each episode's first step. A `seed` samples them."""
        carry = self._carry_of_rows(len(next(iter(observation.values()))), None, [])
        with self._lock:
            return self._current_runner().act_on_rows(observation, carry, seed)[0]

    def for_agent(self, agent: Any, part: int | None = None) -> "Policy":
        """The policy of this agent's role. With one role, that is itself."""
        if not self.description.roles[1:]:
            return self
        return self._of_role(role_named(self.description, agent, part))

    def fitted_to(self, builder: EnvBuilder, instances: Instances) -> Self:
        if not row_counts(self.description, self._agents_config):
            return self
        found, team = instances.check(builder).description, self.description.team
        if not differs_only_in_rows(self.description, found, self._agents_config):
            return self
        if team and found.team:
            team = replace(team, parts=found.team.parts)
        return cast(Self, self._with_spaces(replace(found.encoded_as(self.description), team=team)))

    def batch(self, stochastic: bool) -> PolicyBatch:
        """For several episodes side by side."""
        return PolicyBatch(self._current_runner(), stochastic)

    def fill_cache(self) -> None:
        """Leaves in the user's cache what its checkpoints need to play without TensorFlow."""
        if not self.description.roles[1:]:
            self._new_runner(for_play(self.config), on_gpu=False).fill_cache()

    def playing_in(self, builder: EnvBuilder) -> "Policy":
        """Itself or, if it plans with other rules than `builder`'s, a copy that has those."""
        if not self.rules or (key := repr(builder)) == repr(self.builder):
            return self
        from rlapp.core.state import assign_variables, read_variables

        if key not in self._stand_ins:
            self._stand_ins[key] = self._with_rules_of(builder)
        if other := self._stand_ins[key]:
            assign_variables(other.agent.variables, read_variables(self.agent.variables))
        return other or self

    def _with_rules_of(self, builder: EnvBuilder) -> "Policy | None":
        from rlapp.core.agent_factory import make_agent
        from rlapp.envs.kinds import open_compiled

        with self.opened_instances() as instances, import_tensorflow().device(self.device):
            found = instances.check(builder)
            if not same_spaces(found.description, self.description):
                return None  # Whoever plays in it refuses it.
            if not (env := open_compiled(self.config, builder, found)):
                logger.warning(
                    "The rules of %s are not compiled, so the policy cannot search with them. It "
                    "keeps those that it was trained with.",
                    builder.name,
                )
                return None
            other = Policy.of(make_agent(self.description, self.config), self.steps, self.device)
            other.agent.rules, other.builder = env.known_rules(), builder
        return other

    def _of_role(self, role: Role) -> "Policy":
        if role.name not in self._roles:
            description = description_of(self.description, role)
            if self.checkpoint:
                given = (self.steps, self.device_name, self.env, self.checkpoint.of_role(role))
                own = Policy(self._agents_config, description, *given)
            elif self._follows:
                own = self._follows._of_role(role)._with_spaces(description)
            else:
                member = cast("Roles", self.agent).members[role.name]
                own = Policy.of(member, self.steps, self.device)
            self._roles[role.name] = own
        return self._roles[role.name]

    def _sized_for(self, observation: Any, axis: int) -> "Policy":
        """Itself, or a copy that takes as many rows as the sets of this observation have."""
        if not self._sets:
            return self
        try:
            layout = self.description.observations
            parts = dict(
                zip((x.name for x in layout.leaves), split(layout, observation), strict=True)
            )
            rows = {leaf.name: np.shape(parts[leaf.name])[axis:][0] for leaf in self._sets}
        except (ContractError, IndexError, ValueError):
            return self  # It says what is wrong.
        if all(rows[leaf.name] == leaf.shape[0] for leaf in self._sets) or not all(rows.values()):
            return self
        key = tuple(rows.values())
        return self._resized.get(key) or self._with_spaces(
            with_rows(self.description, self._agents_config, rows)
        )

    def _with_spaces(self, description: EnvDescription) -> "Policy":
        key = row_counts(description, self._agents_config)
        if key not in self._resized or not same_spaces(self._resized[key].description, description):
            given = (self.steps, self.device_name, self.env, self.checkpoint)
            self._resized[key] = Policy(self._agents_config, description, *given)
        own = self._resized[key]
        own.config, own.instances, own.stochastic = self.config, self.instances, self.stochastic
        own._follows = None if self.checkpoint else self
        return own

    @property
    def _is_built(self) -> bool:
        return "agent" in vars(self)

    @cached_property
    def _weights(self) -> Mapping[str, Any]:
        if self.checkpoint:
            return self.checkpoint.weights()
        from rlapp.core.state import named_leaves

        return named_leaves((self._follows or self).agent.variables)

    @cached_property
    def _acting(self) -> "Acting":
        agent = self.agent
        from rlapp.core.acting import Acting

        return Acting(agent, self.device)

    @cached_property
    def _runner(self) -> Runner:
        return self._new_runner(self._agents_config, self.device_name == "gpu")

    def _new_runner(self, config: Config, on_gpu: bool) -> Runner:
        return Runner(config, self.description, lambda: self._acting, lambda: self._weights, on_gpu)

    def _current_runner(self) -> Runner:
        if self._follows:
            from rlapp.core.state import assign_variables, read_variables

            assign_variables(self.agent.variables, read_variables(self._follows.agent.variables))
        if not self.checkpoint:
            self._runner.follow_weights()
        return self._runner

    def _carry_of_rows(
        self, count: int, episode_starts: Any, before: list[np.ndarray]
    ) -> list[np.ndarray]:
        carry = [np.repeat(first[None], count, axis=0) for first in self._runner.first_carry]
        starts = (
            np.zeros(count, bool) if episode_starts is None else np.asarray(episode_starts, bool)
        )
        if starts.shape != (count,):
            raise UsageError(f"`episode_starts` should hold {count} flags, one for each row.")
        for fresh, kept in zip(carry, [] if starts.all() else before, strict=False):
            if len(kept) != count:
                raise UsageError(
                    f"This policy remembers {len(kept)} episodes, and is given {count} "
                    "observations. Call `policy.reset()` before a batch of another size."
                )
            fresh[~starts] = kept[~starts]
        return carry


def load(
    path: str | Path,
    *,
    last: bool = False,
    env: str | EnvFactory | None = None,
    simulations: int | None = None,
    device: str = "auto",
    trust: bool = False,
) -> Policy:
    """Opens a trained policy.

    Args:
        path: A run folder, for its best checkpoint, or one checkpoint.
        last: Take the run's newest checkpoint instead.
        env: The id or factory of the environment to evaluate in, if not the run's own.
        simulations: For an agent that searches, the size of the search; 0 is its network alone.
        device: "cpu", "gpu", or "auto" for a GPU if there is one.
        trust: Call the functions that the run names, though you never trained with them.
    """
    with current_code(env):
        checkpoint = find_checkpoint(path, last)
        config = checkpoint.config
        if trust:
            grant(config)
        if simulations is not None:
            config = with_simulations(config, simulations)
        return restore(checkpoint, config, device, env)


def restore(
    checkpoint: Checkpoint, config: Config, device: str, env: str | EnvFactory | None = None
) -> Policy:
    """The checkpoint's weights in an agent built from `config`."""
    config = for_play(config)
    require_trusted(config, [config.network.encoder], checkpoint.path)
    require_device(device)
    policy = Policy(config, checkpoint.description, checkpoint.steps, device, env, checkpoint)
    if config.agent_settings.needs_rules and simulations_of(config):
        has_env = env is not None or config.env != FACTORY_ENV
        agent = policy.agent
        with import_tensorflow().device(policy.device):
            agent.rules = _open_rules(policy, checkpoint, has_env)
    for role in [role.name for role in policy.description.roles] or [""]:
        policy.for_agent(role).batch(stochastic=False)  # So that what does not fit is refused now.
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
            found = instances.check(policy.builder)
            checkpoint.require_spaces(found.description)
            if env := open_compiled(policy.config, policy.builder, found):
                return env.known_rules()
        raise no_rules(policy.config, policy.builder)
    except UntrustedError:
        raise
    except RlappError as error:
        error.args = (f"{error}\nWith 0 simulations, the policy needs no environment.",)
        raise
