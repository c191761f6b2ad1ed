"""The checks that use an agent as a user does: its config, a run, a resume and an export."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rlapp.configs.agent_settings import Range
from rlapp.configs.loader import config_from_dict, differences, with_overrides
from rlapp.configs.schema import Config
from rlapp.errors import RlappError
from rlapp.runs.export.exporter import export
from rlapp.runs.policy import Policy, load
from rlapp.runs.storage.lookup import CHECKPOINTS, find_checkpoint, step_paths
from rlapp.runs.studies.search_space import agents_own_space
from rlapp.runs.training.callbacks import Callback, RunState
from rlapp.runs.training.launch import train

_MOST_STEPS = 100_000
_STEPS_BETWEEN_SCORES = 256
_SCORED_STEPS = 100
_GOOD_SCORE = 0.85  # Random actions get at most 0.5 a step, and the best get 1.
_HIDDEN_STATE = "Keep each variable in an attribute of the agent, where a checkpoint finds it."


class RunChecks:
    """Each returns what it found, or raises. `learning` comes before those that use its run."""

    def __init__(self, config: Config, task: Callable[[], gymnasium.Env], folder: Path) -> None:
        self._config = config
        self._task = task
        self._folder = folder

    def settings(self) -> str:
        config = self._config
        if lost := differences(config, config_from_dict(config.as_table())):
            raise RlappError(f"{', '.join(lost)} would change when a run is stored and read again.")
        for key, values in agents_own_space(config).items():
            for value in (values.low, values.high) if isinstance(values, Range) else values[:1]:
                with_overrides(config, {key: value})
        return "They survive being stored, and the ranges for `tune` are valid."

    def learning(self) -> str:
        steps = min(self._config.steps, _MOST_STEPS)
        own = {"steps": steps, "checkpoint.every": _STEPS_BETWEEN_SCORES, "checkpoint.keep": 2}
        own |= {"eval.every": 0, "eval.episodes": 1}
        scorer = _StopOnceLearned()
        result = train(
            self._task,
            run_dir=self._folder / "run",
            settings=with_overrides(self._config, own).as_table(),
            callbacks=[scorer],
        )
        if result.status != "callback":
            raise RlappError(
                f"After {result.steps:,} steps of a task with two states, the run is "
                f"{result.status} and gets {scorer.score:.2f} a step. Random actions get up to "
                "0.5, and the best get 1. Check the signs of the losses, and the learning rate."
            )
        if _score(load(result.run_dir, last=True, env=self._task, device="cpu")) != scorer.score:
            raise RlappError(f"Its checkpoint acts otherwise than it did. {_HIDDEN_STATE}")
        return f"It learned a small task in {result.steps:,} steps, and so did its checkpoint."

    def resuming(self) -> str:
        whole = find_checkpoint(self._folder / "run", last=True)
        copy = shutil.copytree(self._folder / "run", self._folder / "resumed")
        shutil.rmtree(step_paths(copy / CHECKPOINTS)[-1])
        train(self._task, resume=copy, callbacks=[_StopAt(whole.steps)])
        resumed = find_checkpoint(copy, last=True)
        expected, found = (each.weights() | each.training() for each in (whole, resumed))
        if differing := [
            name for name in expected if expected[name].tobytes() != found[name].tobytes()
        ]:
            raise RlappError(
                f"A resumed run differs in {', '.join(differing[:3])}. Draw random numbers only "
                f"from the keys that the agent is given. {_HIDDEN_STATE}"
            )
        return "A resumed run reaches the very same state."

    def export(self) -> str:
        checkpoint = find_checkpoint(self._folder / "run", last=True)
        export(checkpoint, "saved_model", self._folder / "model", env=self._task)
        return "Its SavedModel acts as it does, on one observation and on a batch."


class _StopOnceLearned(Callback):
    """At the second good score in a row, so that a resume has learning on both sides."""

    score = 0.0

    def on_checkpoint(self, run: RunState, path: Path) -> None:
        earlier, self.score = self.score, _score(run.policy)
        if min(earlier, self.score) >= _GOOD_SCORE:
            run.stop()


class _StopAt(Callback):
    def __init__(self, steps: int) -> None:
        self._steps = steps

    def on_update(self, run: RunState) -> None:
        if run.steps >= self._steps:
            run.stop()


def _score(policy: Policy) -> float:
    """The mean reward of a step."""
    env, ended = policy.builder.make(), True
    rewards: list[Any] = []
    while len(rewards) < _SCORED_STEPS:
        if ended:
            observation, info = env.reset(seed=len(rewards))
            policy.reset()
        action = policy.act(observation, info.get("action_mask"))
        observation, reward, terminated, truncated, info = env.step(action)
        ended = terminated or truncated
        rewards.append(reward)
    return float(np.mean(rewards))
