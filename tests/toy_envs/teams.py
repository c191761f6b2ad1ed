"""Games of several agents. Each set of rules is played at once, or in turns."""

from typing import ClassVar

import numpy as np
import pettingzoo
from gymnasium import spaces

LAMPS = np.eye(3, dtype=np.float32)


class Rules:
    """An agent plays in the rounds of its `shifts`. `pay` gives anyone's reward for some moves."""

    shifts: dict[str, range]

    def observation_space(self, agent):
        return spaces.Box(0, 1, (3,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def begin(self, seed):
        self.rng, self.round = np.random.default_rng(seed), -1
        self.next_round()

    def next_round(self):
        self.round, self.lamp = self.round + 1, int(self.rng.integers(3))

    def playing(self):
        return [agent for agent, rounds in self.shifts.items() if self.round in rounds]

    def observe(self, agent):
        return LAMPS[self.lamp]

    def info(self, agent):
        return {}


class Game:
    metadata: ClassVar = {}

    def __init__(self, **options):
        self.rules = self.kind(**options)
        self.possible_agents = list(self.rules.shifts)

    def observation_space(self, agent):
        return self.rules.observation_space(agent)

    def action_space(self, agent):
        return self.rules.action_space(agent)

    def observe(self, agent):
        return self.rules.observe(agent)

    def each(self, value):
        return {agent: value(agent) for agent in self.agents}


class AtOnce(Game, pettingzoo.ParallelEnv):
    def reset(self, seed=None, options=None):
        self.rules.begin(seed)
        self.agents = self.rules.playing()
        return self.each(self.observe), self.each(self.rules.info)

    def step(self, actions):
        assert list(actions) == self.agents
        rewards = self.rules.pay(actions)
        self.rules.next_round()
        self.agents = self.rules.playing()
        ended = {agent: agent not in self.agents for agent in actions}
        cut = dict.fromkeys(actions, False)
        return self.each(self.observe), rewards, ended, cut, self.each(self.rules.info)


class InTurns(Game, pettingzoo.AECEnv):
    def reset(self, seed=None, options=None):
        self.rules.begin(seed)
        self.agents, self.waiting = [], []
        self.seat({})

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            assert action is None
            self.agents.remove(mover)
            return self.seat({})
        assert self.waiting.pop(0) == mover
        rewards = self.rules.pay({mover: action})
        if not self.waiting:
            self.rules.next_round()
        return self.seat(rewards)

    def seat(self, rewards):
        """Those who have ended are asked first, and leave."""
        playing = self.rules.playing()
        self.agents += [agent for agent in playing if agent not in self.agents]
        self.waiting, self.rewards = self.waiting or playing, rewards
        self.terminations = self.each(lambda agent: agent not in playing)
        self.truncations, self.infos = self.each(lambda _: False), self.each(self.rules.info)
        ended = [agent for agent in self.agents if agent not in playing]
        self.agent_selection = next(iter(ended + self.waiting), None)


def playable(kind):
    members = {"kind": kind, "__module__": kind.__module__}
    return (type(kind.__name__ + way.__name__, (way,), members) for way in (AtOnce, InTurns))


def game_id(kind, in_turns=False):
    return f"{kind.__module__}:{kind.__name__}{'InTurns' if in_turns else 'AtOnce'}"


class Shifts(Rules):
    """Each sees the round. Whoever has ever moved is paid a new power of two at every step."""

    shifts: ClassVar = {"early": range(1), "steady": range(4), "late": range(2, 3)}

    def observation_space(self, agent):
        return spaces.Box(0, 4, (1,))

    def begin(self, seed):
        super().begin(seed)
        self.steps, self.hired = 0, set()

    def observe(self, agent):
        return np.float32([self.round])

    def pay(self, actions):
        self.steps, self.hired = self.steps + 1, self.hired | set(actions)
        return dict.fromkeys(self.hired, 2.0 ** (self.steps - 1))


class Quiz(Rules):
    """For four rounds everyone names the lamp. `rule` says whom a right answer pays."""

    def __init__(self, rule, players=2):
        self.rule = rule
        self.shifts = dict.fromkeys(["ann", "bob", "cy"][:players], range(4))

    def pay(self, actions):
        right = np.array([actions.get(agent) == self.lamp for agent in self.shifts], float)
        paid = {
            "own": right,
            "shared": right * 0 + right.sum(),
            "zero-sum": len(right) * right - right.sum(),
        }[self.rule]
        return dict(zip(self.shifts, paid.tolist(), strict=True))


class Crew(Rules):
    """Two scouts name the lamp, and a pilot, who has other spaces, the one after it.

    It raises on an action that is illegal. With `recall`, the lamp is shown once and then stays.
    """

    shifts: ClassVar = {"scout_0": range(4), "pilot": range(4), "scout_1": range(2)}

    def __init__(self, continuous=False, masks=False, recall=False):
        self.continuous, self.masks, self.recall = continuous, masks, recall

    def observation_space(self, agent):
        return spaces.Discrete(4) if agent == "pilot" else spaces.Box(0, 1, (3,))

    def action_space(self, agent):
        if self.continuous:
            return spaces.Box(-1, 4, (2 if agent == "pilot" else 1,))
        return spaces.Discrete(5 if agent == "pilot" else 3)

    def next_round(self):
        lamp = self.lamp if self.recall and self.round >= 0 else None
        super().next_round()
        self.lamp = self.lamp if lamp is None else lamp
        self.barred = (self.lamp + self.rng.integers(1, 3)) % 3

    def observe(self, agent):
        is_dark = self.recall and self.round > 0
        if agent == "pilot":
            return 3 if is_dark else self.lamp
        return LAMPS[self.lamp] * (not is_dark)

    def info(self, agent):
        if not self.masks:
            return {}
        return {
            "action_mask": np.arange(self.action_space(agent).n)
            != self.barred + self.is_pilot(agent)
        }

    def pay(self, actions):
        rewards = {}
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action)
            assert not self.masks or self.info(agent)["action_mask"][action]
            miss = np.abs(action - self.lamp - self.is_pilot(agent)).mean()
            rewards[agent] = float(1 - miss if self.continuous else miss == 0)
        return rewards

    def is_pilot(self, agent):
        return int(agent == "pilot")


class Contest(Rules):
    """`stakes` says by name how each is paid for the lead of the first agent over the second."""

    def __init__(self, stakes):
        self.stakes, self.shifts = stakes, dict.fromkeys(stakes, range(4))

    def pay(self, actions):
        first, second = (actions.get(agent) == self.lamp for agent in list(self.stakes)[:2])
        return {agent: stake * (int(first) - int(second)) for agent, stake in self.stakes.items()}


class Race(Rules):
    """Whoever alone names the lamp is paid."""

    shifts: ClassVar = {f"runner_{n}": range(1) for n in range(4)}

    def pay(self, actions):
        right = [agent for agent, action in actions.items() if action == self.lamp]
        return {agent: float(right == [agent]) for agent in actions}


ContestAtOnce, _ = playable(Contest)
RaceAtOnce, _ = playable(Race)
ShiftsAtOnce, ShiftsInTurns = playable(Shifts)
QuizAtOnce, QuizInTurns = playable(Quiz)
CrewAtOnce, CrewInTurns = playable(Crew)
