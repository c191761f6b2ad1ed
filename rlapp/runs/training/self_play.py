"""Judges a run of rivals against fixed opponents, and against its own best checkpoint so far.

A score is the mean result against the fixed opponents, plus a margin. That is the result against
the best checkpoint, added to that checkpoint's own margin, so it still rises once they are beaten.
"""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import tensorflow as tf
from gymnasium import spaces

from rlapp.configs.schema import EARLIER, EVEN_MATCH
from rlapp.core.agent_factory import make_agent
from rlapp.core.state import assign_variables
from rlapp.runs.evaluation.report import AGAINST, EvalReport
from rlapp.runs.evaluation.scoring import PlayOptions
from rlapp.runs.policy import Policy
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.runs.training.rules import evaluates_compiled


class Standing(NamedTuple):
    score: float | None  # None if `eval.metric` is not one that adds up.
    margin: float
    scalars: dict[str, float]


class SelfPlayScorer:
    def __init__(self, policy: Policy, is_compiled: bool) -> None:
        self._policy = policy
        self._settings = settings = policy.config.eval
        names = settings.opponents
        if names is None:
            # Minimax steps copies of the game, which is known to be safe only of compiled ones.
            fixed = ["random", *["minimax"] * evaluates_compiled(policy.config, is_compiled)]
            is_numbered = isinstance(policy.description.action_space, spaces.Discrete)
            names = (*fixed * (is_numbered or bool(policy.description.team)), EARLIER)
        self._names = [name for name in dict.fromkeys(names) if name != settings.opponent]

    def score(
        self, first: EvalReport, play: Callable[[PlayOptions], EvalReport], best: Checkpoint | None
    ) -> Standing:
        """`first` is the match against `eval.opponent`. Only the chief knows the `best`."""
        reports, metric = {self._settings.opponent: first}, self._settings.metric
        reports |= {x: play(PlayOptions(opponent=x)) for x in self._names if x != EARLIER}
        adds_up = self._settings.adds_up
        score = fmean(report.metric(metric) for report in reports.values()) if adds_up else None
        margin = 0.0
        if EARLIER in self._names:
            if best:
                assign_variables(self._rival.agent.variables, best.weights())
                margin = best.progress.get("lead", 0.0)
            # Two greedy players would repeat the same two games.
            reports[EARLIER] = play(PlayOptions(stochastic=True, opponent=self._rival))
            margin += reports[EARLIER].metric(metric) - EVEN_MATCH[metric] if adds_up else 0.0
        scalars = {AGAINST + Path(name).name: x.metric("win_rate") for name, x in reports.items()}
        if score is None:
            return Standing(None, margin, scalars)
        return Standing(score + margin, margin, scalars | {"eval/score": score + margin})

    @cached_property
    def _rival(self) -> Policy:
        """Until a checkpoint has been scored, it is an untrained agent."""
        own = self._policy
        with tf.device(own.device):
            agent = make_agent(own.description, own.config)
        agent.rules = own.agent.rules
        return Policy.of(agent, 0, own.device, own.env)
