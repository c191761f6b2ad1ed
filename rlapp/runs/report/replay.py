"""Plays an episode of an evaluation again, to plot and film it."""

import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np

from rlapp.errors import RlappError
from rlapp.runs.evaluation.episodes import Episode
from rlapp.runs.evaluation.scoring import Episodes, PlayOptions, score
from rlapp.runs.policy import Policy
from rlapp.spaces.description import Arrays, Layout
from rlapp.spaces.roles import Part

MOST_SERIES = 12  # Of observations, and of actions.
_LARGEST_LEAF = 256  # Single pixels say nothing.
_MOST_FRAMES = 1000


class Trace:
    """Call it with each state of one episode. Of several agents, it follows the first."""

    def __init__(self, policy: Policy, seed: int) -> None:
        self.seed, self.total, self.is_cut = seed, 0.0, False
        self.agent: str | None = None
        self.series = defaultdict[str, list[tuple[int, float]]](list)  # By name: step and value.
        self._is_stacked = policy.config.frame_stack > 1
        self._mover: Part | None = None  # Of the last state, if the agent was to act in it.
        self._step = 0

    def __call__(self, episode: Episode) -> None:
        if self._mover and episode.last_step:
            taken = {own: episode.last_step[0][x] for own, x in self._mover.actions.items()}
            self._add(self._mover.description.actions, taken, self._step, is_stacked=False)
        self.total, self._step, self._mover = episode.total, episode.length, None
        turn = episode.turn
        self.agent = self.agent or (turn and turn.agent)
        if not episode.opponent_to_move and (turn is None or turn.agent == self.agent):
            part = self._mover = Part(episode.description, turn.part if turn else 0)
            seen = part.observation(episode.observation)
            self._add(part.description.observations, seen, self._step, self._is_stacked)
            so_far = turn.returns.get(turn.agent, 0.0) if turn else episode.total
            self.series["return so far"].append((self._step, so_far))

    def _add(self, layout: Layout, arrays: Arrays, step: int, is_stacked: bool) -> None:
        numbers = {}
        for leaf in layout.leaves:
            array = np.asarray(arrays[leaf.name])
            array = array[-1] if is_stacked and array.ndim else array
            if array.size <= _LARGEST_LEAF and not leaf.is_text:
                for at, value in np.ndenumerate(array):
                    numbers[leaf.name + (str(list(at)) if array.size > 1 else "")] = float(value)
            else:
                self.is_cut = True
        self.is_cut |= len(numbers) > MOST_SERIES
        for name in list(numbers)[:MOST_SERIES]:
            self.series[name].append((step, numbers[name]))


def trace_of(policy: Policy, seed: int) -> Trace:
    trace = Trace(policy, seed)
    _play(policy, seed, PlayOptions(policy.stochastic, recorder=trace))
    return trace


def film_of(policy: Policy, seed: int, length: int) -> bytes | None:
    """An MP4 of the episode's start, or None if the environment cannot be filmed here."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*render_mode")
        path = Path(folder, "film.mp4")
        try:
            cap = min(length, _MOST_FRAMES)
            _play(policy, seed, PlayOptions(policy.stochastic, cap, video=path))
        except RlappError:
            return None
        return path.read_bytes()


def _play(policy: Policy, seed: int, options: PlayOptions) -> None:
    score(policy, policy.builder_for(None, {}), Episodes(1, seed, alone=True), options)
