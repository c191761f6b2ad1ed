"""A PettingZoo `AECEnv` of two players, as a Gymnasium game."""

import copy
from typing import Any, Self

import gymnasium as gym

from rlapp.core.spaces import TO_PLAY
from rlapp.envs.hosted.faults import ContractError
from rlapp.envs.hosted.foreign import with_render_mode
from rlapp.envs.hosted.view import ViewOptions
from rlapp.errors import UsageError

build = with_render_mode


class TwoPlayerGame(gym.Env):
    """Self-play needs a zero-sum game, so the mover gets half of its reward less the other's."""

    def __init__(self, env: Any, options: ViewOptions) -> None:
        self._env = env
        self._agents = agents = list(getattr(env, "possible_agents", ()))
        if len(agents) != 2:
            raise UsageError(
                f"{options.name} has {len(agents)} agents that take turns, and self-play needs 2. "
                "If they work together, name its `ParallelEnv`, as in `module:parallel_env`."
            )
        for kind in ("observation_space", "action_space"):
            first, second = map(getattr(env, kind), agents)
            if first != second:
                raise UsageError(
                    f"The players of {options.name} share one policy, so they need the same "
                    f"`{kind}`. That of `{agents[0]}` is {first}, and that of `{agents[1]}` is "
                    f"{second}."
                )
            setattr(self, kind, first)
        self.metadata = {**getattr(env, "metadata", {}), "players": 2}
        self.render_mode = options.render_mode

    @property
    def adapted_env(self) -> Any:
        return self._env

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._env.reset(seed=seed)
        return self._seen()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        env, mover = self._env, self._env.agent_selection
        env.step(action)
        reward = sum(x if agent == mover else -x for agent, x in env.rewards.items()) / 2
        observation, info = self._seen()
        return (
            observation,
            reward,
            any(env.terminations.values()),
            any(env.truncations.values()),
            info,
        )

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Layer by layer: PettingZoo's games pickle as their arguments, and lose their boards."""
        twin, layers = copy.copy(self), [self._env]
        while "env" in vars(layers[-1]) and layers[-1] is not self._env.unwrapped:
            layers.append(layers[-1].env)
        memo |= {id(layer): object.__new__(type(layer)) for layer in layers}
        for layer in layers:
            kept = (x for x in vars(layer).values() if type(x).__module__.startswith("pygame"))
            memo |= {id(part): part for part in kept}
            vars(memo[id(layer)]).update(copy.deepcopy(vars(layer), memo))
        twin._env = memo[id(self._env)]
        return twin

    def _seen(self) -> tuple[Any, dict[str, Any]]:
        agent = self._env.agent_selection
        if agent not in self._agents:
            raise ContractError(f"`agent_selection` is {agent!r}, which is no possible agent.")
        info = {**self._env.infos.get(agent, {}), TO_PLAY: str(agent)}
        return self._env.observe(agent), info


def view_of(env: Any, options: ViewOptions) -> gym.Env:
    game, limit = TwoPlayerGame(env, options), options.time_limit(None)
    return gym.wrappers.TimeLimit(game, limit) if limit else game
