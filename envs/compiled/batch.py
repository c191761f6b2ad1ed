"""A compiled environment for training: its rules, a time limit, and a reset within the step."""

import logging
from functools import cached_property

import tensorflow as tf

from rlapp.core.actions import action_spec, to_env
from rlapp.core.compilation import traced
from rlapp.core.environment import CompiledEnvironment, Outcome
from rlapp.core.known_rules import KnownRules
from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.core.randomness import subkey
from rlapp.core.records import Nest, Tensors, where_rows
from rlapp.core.symmetries import Symmetry
from rlapp.envs.compiled.environment import Step
from rlapp.envs.compiled.planning import PlanningRules
from rlapp.envs.compiled.rules import Rules
from rlapp.envs.compiled.symmetries import checked_symmetries

logger = logging.getLogger(__name__)

KEY = tf.TensorSpec([2], tf.int64)
# First states are drawn for a whole rollout at once, unless they would take more than this.
_MOST_BYTES_DRAWN = 2**25


class CompiledBatch(CompiledEnvironment):
    may_hide_state = True  # Finding out takes about a second.

    def __init__(self, rules: Rules, num_envs: int, time_limit: int | None) -> None:
        self.rules = rules
        self.description = rules.description
        self.num_envs = num_envs
        self.time_limit = time_limit
        self.trial = traced(self._try_rules, xla=False).get_concrete_function(KEY)
        step: Step = self.trial.structured_outputs[0]
        self.info_keys = list(step.info or ())
        self._state_bytes = sum(
            leaf.shape.num_elements() * leaf.dtype.size for leaf in tf.nest.flatten(step.state)
        )

    def reset(self, key: tf.Tensor) -> Nest:
        state = {
            "task": self.rules.reset(key, self.num_envs),
            "elapsed": tf.zeros([self.num_envs], tf.int64),
        }
        if keys := len(self.info_keys):
            state["info"] = {
                "episode": tf.zeros([self.num_envs, keys, 2], tf.float64),
                "totals": tf.zeros([keys, 5], tf.float64),  # As in `InfoTotals.sums`.
                "ended": tf.zeros([], tf.float64),
            }
        return state

    def observe(self, state: Nest) -> Tensors:
        return self.rules.observe(state["task"])

    def draw(self, key: tf.Tensor, steps: int) -> Nest:
        keys = tf.random.stateless_uniform([steps, 2], subkey(key, "steps"), 0, 2**62, tf.int64)
        if steps * self._state_bytes > _MOST_BYTES_DRAWN:
            return {"key": keys}
        fresh = tf.nest.map_structure(
            lambda x: tf.reshape(x, [steps, self.num_envs, *x.shape[1:]]),
            self.rules.reset(key, steps * self.num_envs),
        )
        return {"key": keys, "fresh": fresh}

    def step(self, state: Nest, action: Tensors, drawn: Nest) -> tuple[Nest, Outcome]:
        step = self.rules.step(state["task"], action, drawn["key"])
        elapsed, truncated = state["elapsed"] + 1, step.truncated
        if self.time_limit is not None:
            truncated |= elapsed >= self.time_limit
        ended = step.terminated | truncated
        if "fresh" in drawn:
            fresh = drawn["fresh"]
        else:
            fresh = self.rules.reset(subkey(drawn["key"], "reset"), self.num_envs)
        after = {
            "task": where_rows(ended, fresh, step.state),
            "elapsed": tf.where(ended, tf.zeros_like(elapsed), elapsed),
        }
        if step.info:
            after["info"] = _add_info(state["info"], tf.stack([*step.info.values()], 1), ended)
        return after, Outcome(
            observation=self.rules.observe(after["task"]),
            final_observation=self.rules.observe(step.state),
            reward=step.reward,
            terminated=step.terminated,
            truncated=truncated,
            success=tf.where(ended, step.success, float("nan")),
            moves_again=self.rules.moves_again(state["task"], step.state),
            info=step.info,
        )

    @cached_property
    def planning_rules(self) -> PlanningRules:
        return PlanningRules(
            self.rules, self.trial.structured_outputs[0].state, self.may_hide_state
        )

    def known_rules(self) -> KnownRules:
        # Training has refused hidden state, but a stored policy still plays.
        if secrets := self.planning_rules.secrets:
            logger.warning("%s So the policy acts with its network alone.", secrets)
        return self.planning_rules

    def symmetries(self) -> list[Symmetry]:
        return checked_symmetries(self.rules.env.symmetries(), self.description, self.rules.name)

    def task_state(self, state: Nest) -> Nest:
        return state["task"]

    def take_info(self, state: Nest) -> InfoTotals:
        if not self.info_keys:
            return InfoTotals()
        totals, ended = state["info"]["totals"], state["info"]["ended"]
        taken = InfoTotals(dict(zip(self.info_keys, totals.numpy().tolist(), strict=True)))
        taken.episodes = int(ended)
        for variable in (totals, ended):
            variable.assign(tf.zeros_like(variable))
        return taken

    def any_action(self) -> Tensors:
        specs = action_spec(self.description, self.num_envs).items()
        return to_env(self.description, {kind: tf.zeros(x.shape, x.dtype) for kind, x in specs})

    def _try_rules(self, key: tf.Tensor) -> tuple[Step, Tensors]:
        """Traces each of the rules once."""
        step = self.rules.step(self.rules.reset(key, self.num_envs), self.any_action(), key)
        return step, self.rules.observe(step.state)


def _add_info(kept: Tensors, values: tf.Tensor, ended: tf.Tensor) -> Tensors:
    """Counts `[B, keys]` values. A NaN is passed over, and the episode's last value stands."""
    values, given = tf.cast(values, tf.float64), tf.math.is_finite(values)
    values, over = tf.where(given, values, 0), tf.cast(ended, tf.float64)[:, None]
    total, last = tf.unstack(kept["episode"], axis=2)
    total, last = total + values, tf.where(given, values, last)
    terms = (values, tf.cast(given, tf.float64), over * total, over * last, over + 0 * last)
    return {
        "episode": (1 - over)[..., None] * tf.stack([total, last], axis=2),
        "totals": kept["totals"] + tf.reduce_sum(tf.stack(terms, axis=2), axis=0),
        "ended": kept["ended"] + tf.reduce_sum(over),
    }
