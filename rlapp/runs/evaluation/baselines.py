"""What a policy is measured against: random actions, or a function that a user wrote."""

import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlapp.configs.agent_lookup import self_play_agent
from rlapp.configs.loader import resolve
from rlapp.configs.schema import Config
from rlapp.envs.adapters.foreign import named_parameters
from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.make.builder import FACTORY_ENV
from rlapp.envs.vector.instances import Instances
from rlapp.errors import RlappError, UsageError
from rlapp.runs.evaluation.episodes import Episode, Player
from rlapp.runs.policy_base import EnvFactory, PolicyBase
from rlapp.spaces.description import Arrays, EnvDescription, Leaf
from rlapp.spaces.masks import element_offsets
from rlapp.spaces.random_actions import random_action
from rlapp.spaces.roles import Part
from rlapp.system import paths
from rlapp.system.tracebacks import user_traceback
from rlapp.system.user_imports import import_user_object

RANDOM = "random"
Rule = Callable[..., Any]  # From an observation to an action.


def names_a_baseline(source: Any) -> bool:
    """A `Path` always means a folder, even one named `random`."""
    if not isinstance(source, str):
        return callable(source)
    is_function = re.fullmatch(r".+:[^\W\d][\w.]*", source.strip()) and not paths.is_folder(source)
    return source.strip().lower() == RANDOM or bool(is_function)


def find_rule(source: str | Rule) -> Rule | None:
    """None for random actions."""
    if isinstance(source, str) and source.strip().lower() == RANDOM:
        return None
    name = name_of(source)
    if isinstance(source, str) and not names_a_baseline(source):
        raise UsageError(f"`{source}` is not a baseline. Give `random`, or `module:function`.")
    rule = import_user_object(name) if isinstance(source, str) else source
    if isinstance(rule, type) or not callable(rule):
        raise UsageError(
            f"`{name}` is not a function. Give one that takes an observation and returns an action."
        )
    try:
        inspect.signature(rule).bind(
            None, **dict.fromkeys({"mask", "agent"} & set(named_parameters(rule)))
        )
    except TypeError as error:
        raise UsageError(f"`{name}` must take one argument, the observation: {error}.") from None
    except ValueError:
        pass  # Native code may have no signature to check.
    return rule


def name_of(source: str | Rule) -> str:
    if isinstance(source, str):
        return source.strip()
    return getattr(source, "__name__", type(source).__name__)


class Baseline(PolicyBase):
    """It sees the environment with a config's wrappers, one frame at a time."""

    def __init__(
        self,
        source: str | Rule,
        config: Config,
        env: str | EnvFactory | None,
        env_kwargs: Mapping[str, Any],
        instances: Instances | None = None,
        stored_in: Path | None = None,
    ) -> None:
        self.instances, self.stored_in = instances, stored_in
        self.name, self.rule = name_of(source), find_rule(source)
        self.config, self.env = config.model_copy(update={"frame_stack": 1}), env
        with self.opened_instances() as opened:
            self.description = opened.check(self.builder_for(None, env_kwargs)).description

    @classmethod
    def on(
        cls, source: str | Rule, env: str | EnvFactory | None, env_kwargs: Mapping[str, Any]
    ) -> "Baseline":
        """`env` is anything that `train` takes, and is set up as for training."""
        if env is None:
            raise UsageError(
                f"A baseline such as `{name_of(source)}` has no environment of its own. Give one "
                "with `--env`, or `env=` in Python."
            )
        factory = env if callable(env) else None
        target = FACTORY_ENV if callable(env) else env
        config = resolve(target)
        with Instances() as instances:  # So that the environment is checked only once.
            asked = config.model_copy(update={"env_kwargs": config.env_kwargs | dict(env_kwargs)})
            if instances.is_duel(asked, factory):
                config = resolve(target, overrides={"agent": self_play_agent()})
            baseline = cls(source, config, factory, env_kwargs, instances)
        baseline.instances = None
        return baseline

    def player(self) -> Player:
        return RandomPlayer() if self.rule is None else _RulePlayer(self.name, self.rule)


class RandomPlayer:
    width = 16

    def __init__(self) -> None:
        self._generators: dict[int, np.random.Generator] = {}

    def start(self, index: int, seed: int) -> None:
        self._generators[index] = np.random.default_rng(seed)

    def act(self, episodes: dict[int, Episode]) -> dict[int, Arrays]:
        return {
            index: random_action(
                x.description, x.description.mask_in(x.observation), self._generators[index]
            )
            for index, x in episodes.items()
        }


class _RulePlayer:
    width = 1  # One episode after another, as a rule may remember what it has seen.

    def __init__(self, name: str, rule: Rule) -> None:
        self._name, self._rule = name, rule
        self._takes = set(named_parameters(rule)[1:])
        self._reset: Any = getattr(rule.__self__ if inspect.ismethod(rule) else rule, "reset", None)
        self.has_one_memory = callable(self._reset)

    def start(self, index: int, seed: int) -> None:
        if self.has_one_memory:
            self._call(self._reset, "as an episode began")

    def act(self, episodes: dict[int, Episode]) -> dict[int, Arrays]:
        ((index, episode),) = episodes.items()
        description, observation = episode.description, episode.apply(raw_observation)
        part = Part(description, episode.turn.part if episode.turn else 0)
        if episode.turn and part.description is not description:
            description, observation = part.description, observation[episode.turn.part]
        mask = description.mask_in(part.observation(episode.observation))
        moment = f"at step {episode.length} of the episode with seed {episode.seed}"
        more = {"mask": mask, "agent": episode.turn and episode.turn.agent}
        more = {name: value for name, value in more.items() if name in self._takes}
        value = self._call(lambda: self._rule(observation, **more), moment)
        try:
            action = _as_arrays(description, value)
        except (TypeError, ValueError, KeyError, IndexError):
            raise UsageError(
                f"`{self._name}` returned {value!r:.100} {moment}, which is not an action of "
                f"{description.action_space}."
            ) from None
        if mask is not None and not _is_legal(description, action, mask):
            raise UsageError(
                f"`{self._name}` returned {value!r:.100} {moment}, which the action mask forbids. "
                "If it has an argument named `mask`, it is given the legal choices."
            )
        return {index: part.whole_action(action)}

    def _call(self, function: Callable[[], Any], moment: str) -> Any:
        try:
            return function()
        except Exception as error:
            raise RlappError(f"`{self._name}` failed {moment}:\n{user_traceback(error)}") from error


def raw_observation(game: EnvAdapter) -> Any:
    """As the environment gave it: the agents' arrays have lost float64's precision."""
    return game.observation


def _as_arrays(description: EnvDescription, value: Any) -> Arrays:
    layout = description.actions
    parts = zip(layout.leaves, layout.flatten(value), strict=True)
    return {leaf.name: _as_leaf(leaf, part) for leaf, part in parts}


def _as_leaf(leaf: Leaf, part: Any) -> np.ndarray:
    """A continuous value past its bounds is clipped later, as a policy's is."""
    array = np.asarray(part).reshape(leaf.shape)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError("not finite numbers")
    low, high = leaf.bounds
    if leaf.choices is not None and not np.array_equal(array, np.clip(array + 0, low, high) // 1):
        raise ValueError("not one of the choices")
    return array.astype(np.float64 if leaf.choices is None else np.int64)


def _is_legal(description: EnvDescription, action: Arrays, mask: np.ndarray) -> bool:
    leaves = (leaf for leaf in description.actions.leaves if leaf.choices is not None)
    picks = np.concatenate([np.ravel(action[leaf.name] - leaf.bounds[0]) for leaf in leaves])
    return bool(mask[element_offsets(description).astype(np.int64) + picks].all())
