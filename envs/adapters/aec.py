"""A PettingZoo `AECEnv`: as a team, or for self-play as a Gymnasium game of two players."""

import copy
from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

import gymnasium as gym
import numpy as np

from rlapp.envs.adapters.foreign import with_render_mode
from rlapp.envs.adapters.shim import ShimOptions
from rlapp.envs.adapters.team import UNSEEN, Moved, Team
from rlapp.envs.adapters.team_shim import TeamShim
from rlapp.errors import ContractError
from rlapp.spaces.description import TO_PLAY

build = with_render_mode

_GAMES_TO_JUDGE = 12  # Before two players are taken for partners.


class TeamInTurns(Team):
    takes_turns = True

    def _begin(self, seed: int) -> None:
        self._reset_env(seed)
        self._last_looks: dict[Any, tuple[Any, Any]] = {}

    def _move(self, actions: dict[Any, Any]) -> Moved:
        """Also takes the turns of those who have ended, in which they only leave."""
        env, [action] = self.env, actions.values()
        rewards, terminated, truncated = Counter[Any](), dict[Any, Any](), dict[Any, Any]()
        self._last_looks = {}
        while True:
            count = len(env.agents)
            env.step(action)
            rewards.update(env.rewards)
            terminated |= env.terminations
            truncated |= env.truncations
            ended = [x for x in env.agents if terminated.get(x) or truncated.get(x)]
            if len(ended) == len(env.agents) or env.agent_selection not in ended:
                return Moved(rewards, terminated, truncated)
            if (
                action is None
                and len(env.agents) == count
                and env.agent_selection in self._last_looks
            ):
                raise ContractError(f"`{env.agent_selection}` has ended, and does not leave.")
            agent, action = env.agent_selection, None
            self._last_looks[agent] = copy.deepcopy((env.observe(agent), self._info_of(agent)))

    def observation_of(self, agent: Any) -> Any:
        if agent in self._last_looks:
            return self._last_looks[agent][0]
        return self.env.observe(agent) if agent in self.env.agents else UNSEEN

    def _info_of(self, agent: Any) -> Mapping[str, Any]:
        is_gone = agent in self._last_looks
        return (self._last_looks[agent][1] if is_gone else self.env.infos.get(agent)) or {}

    def _next_to_move(self) -> np.ndarray:
        mover = self._present & [agent == self.env.agent_selection for agent in self.agents]
        if not mover.any():
            raise ContractError(
                f"`agent_selection` is {self.env.agent_selection!r}, who is not in play."
            )
        return mover


class TwoPlayerGame(gym.Env):
    """Self-play needs a zero-sum game, so the mover gets half of its reward less the other's."""

    def __init__(self, env: Any, options: ShimOptions) -> None:
        self._env = env
        self._agents = list(env.possible_agents)
        self.observation_space = env.observation_space(self._agents[0])
        self.action_space = env.action_space(self._agents[0])
        self.metadata = {**getattr(env, "metadata", {}), "players": 2}
        self.render_mode, self._time_limit = options.render_mode, options.time_limit(None)
        self.may_be_partners = True  # Until a game shows that they are not.
        # Over games, the sums of products of 1 and the two returns. A copy of the game shares the
        # array, so it is replaced and never changed.
        self._moments = np.zeros((3, 3))
        self._is_paid_alike = True  # Whether each reward so far went to both, with one sign.
        self._are_tied = True  # Whether each game so far paid both the same.
        self._paydays = 0

    @property
    def adapted_env(self) -> Any:
        return self._env

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._env.reset(seed=seed, **({"options": options} if options else {}))
        self._returns, self._moves = np.zeros(2), 0
        return self._seen()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        env, mover = self._env, self._env.agent_selection
        env.step(action)
        reward = sum(x if agent == mover else -x for agent, x in env.rewards.items()) / 2
        observation, info = self._seen()
        terminated, truncated = any(env.terminations.values()), any(env.truncations.values())
        if self.may_be_partners:
            self._moves += 1
            self._refuse_partners(terminated or truncated or self._moves == self._time_limit)
        if terminated or truncated:
            self._require_both_ended()
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Layer by layer: PettingZoo's games pickle as their arguments, and lose their boards."""
        clone, layers = copy.copy(self), [self._env]
        while "env" in vars(layers[-1]) and layers[-1] is not self._env.unwrapped:
            layers.append(layers[-1].env)
        memo |= {id(layer): object.__new__(type(layer)) for layer in layers}
        for layer in layers:
            kept = (x for x in vars(layer).values() if type(x).__module__.startswith("pygame"))
            memo |= {id(part): part for part in kept}
            vars(memo[id(layer)]).update(copy.deepcopy(vars(layer), memo))
        clone._env = memo[id(self._env)]
        return clone

    def _refuse_partners(self, is_over: bool) -> None:
        paid = np.array([self._env.rewards.get(agent, 0) for agent in self._agents], float).ravel()
        self._returns = self._returns + paid
        self._is_paid_alike &= np.sign(paid[0]) == np.sign(paid[1])
        self._paydays += bool(paid.any())
        if not is_over:
            return
        self._are_tied &= bool(np.isclose(*self._returns))
        self.may_be_partners = self._is_paid_alike or self._are_tied
        terms = [1, *self._returns]
        self._moments = moments = self._moments + np.outer(terms, terms)
        games, means = moments[0, 0], moments[0, 1:] / moments[0, 0]
        covariance = moments[1:, 1:] / games - np.outer(means, means)
        if games < _GAMES_TO_JUDGE or (covariance.diagonal() <= 1e-9 * means**2).any():
            return
        correlation = covariance[0, 1] / np.sqrt(covariance.diagonal().prod())
        # Rivals may both be paid their points at the end, and have more after a long game.
        is_shared = self._is_paid_alike and self._paydays > games
        if self._are_tied or (is_shared and correlation > max(0.6, 3.3 / games**0.5)):
            raise ContractError(
                f"`{self._agents[0]}` and `{self._agents[1]}` are partners: their rewards rise and "
                "fall together. Self-play needs a zero-sum game, in which such rewards cancel. "
                "Leave out --agent, and each learns from its own."
            )

    def _require_both_ended(self) -> None:
        env = self._env

        def playing() -> list[Any]:
            return [
                x for x in env.agents if not (env.terminations.get(x) or env.truncations.get(x))
            ]

        if playing() and env.agent_selection not in playing():
            env.step(None)  # The other's end may be told only once the first has left.
        if left := playing():
            raise ContractError(
                f"one player is terminated or truncated, and `{left[0]}` plays on. In self-play a "
                "game ends for both at once. Leave out --agent, and each learns from its own turns."
            )

    def _seen(self) -> tuple[Any, dict[str, Any]]:
        agent = self._env.agent_selection
        if agent not in self._agents:
            raise ContractError(f"`agent_selection` is {agent!r}, which is no possible agent.")
        info = {**self._env.infos.get(agent, {}), TO_PLAY: str(agent)}
        return self._env.observe(agent), info


def shim_of(env: Any, options: ShimOptions) -> gym.Env:
    agents = getattr(env, "possible_agents", ())
    spaces = [(env.observation_space(agent), env.action_space(agent)) for agent in agents]
    if not (options.is_self_play and len(spaces) == 2 and spaces[0] == spaces[1]):
        return TeamShim(TeamInTurns(env, options), options)
    game, limit = TwoPlayerGame(env, options), options.time_limit(None)
    return gym.wrappers.TimeLimit(game, limit) if limit else game
