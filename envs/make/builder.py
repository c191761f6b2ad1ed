"""How to make a run's environment: its id or factory, keyword arguments and wrappers."""

import contextlib
import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlapp.envs.adapters.batches import BatchAdapter
from rlapp.envs.adapters.foreign import (
    IN_TURNS,
    PARALLEL,
    VECTOR,
    accepts,
    adapter_for,
    as_gymnasium,
    build,
    named_parameters,
    sharing,
)
from rlapp.envs.adapters.shim import NO_TIME_LIMIT, ShimOptions, shim_under
from rlapp.envs.adapters.single import EnvAdapter, close_quietly
from rlapp.envs.adapters.wrappers import WeightedReward, with_padded_sequences
from rlapp.envs.arguments import own_copy
from rlapp.envs.faults import foreign_interface, require_space
from rlapp.envs.global_randomness import OwnRandomness
from rlapp.envs.make import atari
from rlapp.envs.make.frame_stack import FrameStack
from rlapp.envs.make.ids import AEC_ENV, PARALLEL_ENV, find_spec, install_hint
from rlapp.envs.make.left_out import watch_batch, with_fixed_size_keys
from rlapp.envs.make.not_made import why_not_made
from rlapp.envs.make.running_statistics import running_wrappers, unscale_rewards, warn_of_scores
from rlapp.errors import RlappError, UsageError, did_you_mean
from rlapp.spaces.description import EnvDescription
from rlapp.system.extras import missing_extra
from rlapp.system.tracebacks import user_traceback
from rlapp.system.user_imports import import_user_object

if TYPE_CHECKING:  # Workers start sooner without pydantic.
    from rlapp.configs.schema import Config

FACTORY_ENV = "<python factory>"  # What `config.env` holds for a run made from a factory.


class SeveralAgentsError(UsageError):
    pass


@dataclass(frozen=True)
class EnvBuilder:
    """Makes any number of like environments, in this process or in a worker."""

    env: str
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[tuple[str, Mapping[str, Any]], ...] = ()  # (name, kwargs), innermost first
    frame_stack: int = 1
    factory: Callable[..., gym.Env] | None = None
    reward_weights: tuple[float, ...] = ()
    # A run's arguments, where this is another environment than the run's. What the id registers
    # wins over them.
    inherited_kwargs: Mapping[str, Any] = field(default_factory=dict)
    reset_options: Mapping[str, Any] = field(default_factory=dict)
    is_self_play: bool = False  # As `ShimOptions` has these two.
    padding: tuple[int, str | None] = ShimOptions.padding
    # Why a `NormalizeReward` in it is switched off. If it is not, training relies on it.
    unscaled_for: Literal["scores", "training", None] = field(default="training", compare=False)

    @classmethod
    def from_config(
        cls, config: "Config", factory: Callable[[], gym.Env] | None = None
    ) -> "EnvBuilder":
        if factory is None and config.env == FACTORY_ENV:
            raise UsageError(
                "This run's environment came from a Python factory, so it must be given again: "
                "pass the factory in Python, or `--env module:Id-v0` to `rlapp eval`."
            )
        if factory is None and not config.has_env:
            raise UsageError(
                "This run learned from a dataset, and has no environment. Give it one with "
                "`--env`, or judge it from a log with `rlapp eval --dataset DIR`."
            )
        wrappers = tuple((wrapper.name, wrapper.kwargs) for wrapper in config.wrappers)
        relies = not config.normalize.rewards or "NormalizeReward" in dict(wrappers)
        return cls(
            config.env,
            config.env_kwargs,
            wrappers,
            config.frame_stack,
            factory,
            config.reward_weights,
            reset_options=config.reset_options,
            is_self_play=2 in getattr(config.agent_settings, "players", ()),
            padding=(config.network.max_items, config.network.picks),
            unscaled_for=None if relies else "training",
        )

    @classmethod
    def for_evaluation(
        cls,
        config: "Config",
        env: str | Callable[..., gym.Env] | None,
        env_kwargs: Mapping[str, Any],
    ) -> "EnvBuilder":
        """The run's environment, or `env` in its place, with `env_kwargs` on top."""
        return dataclasses.replace(cls._in_place(config, env, env_kwargs), unscaled_for="scores")

    @classmethod
    def _in_place(
        cls,
        config: "Config",
        env: str | Callable[..., gym.Env] | None,
        env_kwargs: Mapping[str, Any],
    ) -> "EnvBuilder":
        from rlapp.configs.catalog import preset_named  # As `Config` above.

        options = config.reset_options | config.eval.reset_options
        config = config.model_copy(update={"reset_options": options})
        if isinstance(env, str) and (preset := preset_named(env)):
            env = preset.env
        if env is None or env == config.env:
            own = cls.from_config(config)
            return dataclasses.replace(own, env_kwargs={**own.env_kwargs, **env_kwargs})
        if isinstance(env, str):
            other = cls.from_config(config.model_copy(update={"env": env}))
            return dataclasses.replace(
                other, env_kwargs=env_kwargs, inherited_kwargs=config.env_kwargs
            )
        # A factory gets none of the run's arguments, unless it stands in for the run's own factory.
        taken = config.env_kwargs if config.env == FACTORY_ENV else {}
        kwargs = {key: value for key, value in taken.items() if accepts(env, key)}
        other = cls.from_config(config, env)
        return dataclasses.replace(other, env=FACTORY_ENV, env_kwargs={**kwargs, **env_kwargs})

    @property
    def name(self) -> str:
        """What messages call the environment."""
        if self.factory is None:
            return self.env
        name = getattr(self.factory, "__name__", "")
        return name if name.isidentifier() else self.env

    @property
    def has_lives(self) -> bool:
        return any(name == atari.TerminalOnLifeLoss.__name__ for name, _ in self.wrappers)

    @property
    def changes(self) -> list[str]:
        """The settings that change the environment, and work on one Gymnasium instance."""
        given = {
            "wrappers": self.wrappers,
            "reward_weights": self.reward_weights,
            "frame_stack": self.frame_stack > 1,
        }
        return [name for name, value in given.items() if value]

    def arguments(self) -> dict[str, Any]:
        """All the keyword arguments that the environment is made with."""
        if self.factory is not None:
            return dict(self.env_kwargs)
        spec = find_spec(self.env)
        inherited = dict(self.inherited_kwargs)
        if spec.max_episode_steps is not None:
            inherited.pop("max_episode_steps", None)
        return {**inherited, **spec.kwargs, **self.env_kwargs}

    def make(self, render_mode: str | None = None, num_envs: int = 1) -> gym.Env:
        """A new environment, wrapped and not yet reset. `num_envs` is for a vector behind it."""
        wrappers = [find_wrapper(name) for name, _ in self.wrappers]  # Refused before any call.
        if self.factory is None:
            env = self._from_id(render_mode, num_envs)
        else:
            env = self._from_factory(self.factory, render_mode, num_envs)
        try:
            for attribute in ("observation_space", "action_space"):
                require_space(env, attribute, self.name)
                # Instances would disturb each other through the generator of a shared space.
                shared = getattr(type(env.unwrapped), attribute, None)
                if isinstance(shared, gym.Space) and shared is getattr(env.unwrapped, attribute):
                    setattr(env.unwrapped, attribute, copy.deepcopy(shared))
            if (shim := shim_under(env)) and shim.agents and self.changes:
                raise SeveralAgentsError(
                    f"{self.name} has several agents, and {self.changes[0]} is for one. Make that "
                    "change inside the environment."
                )
            atari.skip_rom_reloads(env)
            for wrapper, (name, kwargs) in zip(wrappers, self.wrappers, strict=True):
                env = self._wrap(env, wrapper, name, kwargs)
            if self.unscaled_for:
                unscale_rewards(env, is_for_scores=self.unscaled_for == "scores")
            if self.unscaled_for == "scores" and (names := running_wrappers(env)):
                warn_of_scores(self.name, names)
            env = WeightedReward(env, self.reward_weights) if self.reward_weights else env
            env = with_fixed_size_keys(with_padded_sequences(env, *self.padding))
            return FrameStack(env, self.frame_stack) if self.frame_stack > 1 else env
        except RlappError:
            with contextlib.suppress(Exception):
                env.close()
            raise

    def open(
        self,
        description: EnvDescription | None = None,
        seed: int = 0,
        render_mode: str | None = None,
        num_envs: int = 1,
    ) -> EnvAdapter:
        """Makes an instance. `seed` is for a constructor that draws from the global generators."""
        randomness = OwnRandomness()
        with randomness.seeded(seed):
            env = self.make(render_mode, num_envs)
        try:
            adapter = EnvAdapter(env, self.name, description, self.reset_options, seed)
        except BaseException:
            close_quietly(env)
            raise
        adapter.drew_when_made = randomness.is_used
        return adapter

    def open_batches(self, rows: int, seed: int) -> BatchAdapter:
        """Makes vectors or a team that fill `rows`, without their Gymnasium interface."""

        def make(free: int) -> Any:
            shim: Any = self.make(num_envs=free).unwrapped
            shim.batch.reset_options = self.reset_options
            return shim

        return BatchAdapter(make, self.name, rows, seed)

    def _from_id(self, render_mode: str | None, num_envs: int) -> gym.Env:
        # The adapter checks all that Gymnasium's checker and order enforcer would.
        spec = dataclasses.replace(find_spec(self.env), order_enforce=False)
        # Gymnasium copies the registered arguments for each instance, and would share those given.
        given = self.arguments()
        kwargs = {k: v for k, v in given.items() if k in self.env_kwargs or k not in spec.kwargs}
        kwargs["disable_env_checker"] = True
        if render_mode is not None:
            kwargs["render_mode"] = render_mode
        creator: Any = spec.entry_point or spec.vector_entry_point
        try:
            if isinstance(creator, str):
                creator = load_env_creator(creator)
            if hasattr(creator, "unpacked"):  # In a worker.
                creator = creator.unpacked()
            adapter = adapter_for(creator) if spec.entry_point else VECTOR
            if PARALLEL_ENV in (spec.id, getattr(creator, "__name__", "")):
                adapter = PARALLEL
            elif spec.id == AEC_ENV or getattr(creator, "__name__", "") == "aec_env":
                adapter = IN_TURNS
            if not adapter or spec.additional_wrappers:
                return _make_registered(spec, kwargs)
            if given.get("max_episode_steps") is None:
                given["max_episode_steps"] = spec.max_episode_steps
            return self._adapted(adapter, creator, given, render_mode, num_envs)
        except (gym.error.DependencyNotInstalled, ImportError) as error:
            hint = install_hint(spec) or missing_extra(self.name, error)
            raise (
                UsageError(hint) if hint else why_not_made(self.name, creator, error, kwargs)
            ) from error
        except Exception as error:
            raise why_not_made(self.name, creator, error, kwargs) from error

    def _from_factory(
        self, factory: Callable[..., gym.Env], render_mode: str | None, num_envs: int
    ) -> gym.Env:
        adapter = adapter_for(factory) or (VECTOR if _needs_num_envs(factory) else None)
        kwargs = dict(self.env_kwargs)
        try:
            env = self._adapted(adapter, factory, kwargs, render_mode, num_envs)
        except Exception as error:
            raise why_not_made(self.name, factory, error, kwargs) from error
        if not isinstance(env, gym.Env):
            raise UsageError(
                f"The factory returned a {type(env).__name__}, not a `gymnasium.Env`. "
                + (foreign_interface(type(env)) or "Return an environment.")
            )
        if env.render_mode is None and render_mode in env.metadata.get("render_modes", ()):
            env.unwrapped.render_mode = render_mode  # Most environments read it only to draw.
        return env

    def _adapted(
        self,
        adapter: str | None,
        creator: Any,
        kwargs: dict[str, Any],
        render_mode: str | None,
        num_envs: int,
    ) -> gym.Env:
        """Calls `creator`, and gives what it makes a shim if it needs one."""
        shared, limit = sharing(creator, kwargs), None
        if adapter or not accepts(creator, "max_episode_steps"):
            limit = kwargs.pop("max_episode_steps", None)
        if limit not in (None, NO_TIME_LIMIT) and not (type(limit) is int and 0 < limit < 2**63):
            raise UsageError(f"max_episode_steps is {limit!r}. Give a whole number from 1 up.")
        if render_mode is not None and "render_mode" in named_parameters(creator):
            kwargs["render_mode"] = render_mode
        options = ShimOptions(
            self.name,
            limit,
            render_mode,
            bool(self.wrappers),
            self.is_self_play,
            self.padding,
            shared=shared,
        )
        env, options = build(adapter, creator, own_copy(kwargs), options, num_envs)
        shim = as_gymnasium(env, options)
        if adapter_for(type(env)) in (VECTOR, PARALLEL):
            watch_batch(env, self.padding)
        limit = options.time_limit(None)
        if limit and isinstance(env, gym.vector.VectorEnv) and adapter != VECTOR:
            env.close()
            raise UsageError(f"{self.name} makes a vector, so it must take `max_episode_steps`.")
        is_plain = shim is env and isinstance(env, gym.Env)
        return gym.wrappers.TimeLimit(env, limit) if is_plain and limit else shim

    def _wrap(self, env: gym.Env, wrapper: Any, name: str, kwargs: Mapping[str, Any]) -> gym.Env:
        try:
            wrapped = wrapper(env, **own_copy(kwargs))
        except Exception as error:
            raise UsageError(
                f"The wrapper `{name}` could not wrap {self.name} with {dict(kwargs)}:\n"
                + user_traceback(error)
            ) from error
        if not isinstance(wrapped, gym.Env):
            raise UsageError(
                f"The wrapper `{name}` returned a {type(wrapped).__name__}. "
                "It must take an environment and return one."
            )
        return wrapped


def _make_registered(spec: EnvSpec, kwargs: dict[str, Any]) -> gym.Env:
    wrappers = (dataclasses.replace(x, kwargs=own_copy(x.kwargs)) for x in spec.additional_wrappers)
    env = gym.make(dataclasses.replace(spec, additional_wrappers=(*wrappers,)), **own_copy(kwargs))
    if made := env.unwrapped.spec:  # A recorded dataset makes the environment again from this.
        made.kwargs |= {key: own_copy(kwargs[key]) for key in kwargs.keys() & made.kwargs.keys()}
    return env


def find_wrapper(name: str) -> Any:
    if ":" in name:
        return import_user_object(name, gym.Env)
    if name in atari.WRAPPERS:
        return atari.WRAPPERS[name]
    known = [known for known in gym.wrappers.__all__ if known[0].isupper()]
    if name not in known:
        hint = (
            did_you_mean(name, [*known, *atari.WRAPPERS]) or "Name your own as `module:callable`."
        )
        raise UsageError(f"There is no wrapper `{name}` in `gymnasium.wrappers`. {hint}")
    try:
        return getattr(gym.wrappers, name)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise UsageError(f"The wrapper `{name}` needs a package: {error}") from error


def _needs_num_envs(factory: Any) -> bool:
    if "num_envs" not in named_parameters(factory):
        return False
    parameter = inspect.signature(factory).parameters["num_envs"]
    return parameter.default is parameter.empty
