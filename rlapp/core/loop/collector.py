"""The one rollout loop: act, step, record. With a compiled environment it is one XLA program."""

from typing import NamedTuple

import tensorflow as tf

from rlapp.core.actions import action_spec, to_env
from rlapp.core.agent import Agent
from rlapp.core.compilation import traced
from rlapp.core.environment import Environment, Outcome
from rlapp.core.loop.clock import timestamp
from rlapp.core.loop.gaps import fill_gaps
from rlapp.core.metrics.episodes import EpisodeTracker, Tallies
from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.core.metrics.rollout_totals import RolloutTotals
from rlapp.core.randomness import subkey
from rlapp.core.records import Decision, Nest, Tensors, Transition, repeated, where_rows
from rlapp.errors import UsageError
from rlapp.spaces.packing import Packing


class Rollout(NamedTuple):
    steps: Transition  # [T, B, ...]
    discounted_return: tf.Tensor  # [T, B] of each episode so far, for the reward normaliser
    restarted: Nest  # [B] before the first step, if the environment may restart


class Collector:
    def __init__(
        self, env: Environment, agent: Agent, length: int, key: tf.Tensor, xla: bool
    ) -> None:
        self._env = env
        self._agent = agent
        self._length = length
        self._packing = Packing(agent.description)
        first_state = env.reset(key)
        self._env_dtypes = tf.nest.map_structure(lambda x: x.dtype, first_state)
        self._env_state = _variables(tf.nest.map_structure(_widened, first_state))
        self._first_carry = repeated(agent.initial_carry(), env.num_envs)
        self.carry = _variables(self._first_carry)
        self.episodes = EpisodeTracker(env.num_envs, agent.settings.gamma)
        self.totals = RolloutTotals(agent.description)
        self._count = traced(self._count_steps, xla=True)
        self._act = traced(self._decide, xla)
        self.unroll = traced(self._unroll, xla and env.compiled)
        self.step_spec = self._find_step_spec(first_state)

    def collect(self, key: tf.Tensor, progress: tf.Tensor, untrained_steps: tf.Tensor) -> Rollout:
        """Takes `length` steps. If a step fails, no variable has changed.

        Each environment has `untrained_steps` left before the first update.
        """
        noise = self._agent.draw_noise(subkey(key, "agent"), (self._length, self._env.num_envs))
        drawn = self._env.draw(subkey(key, "env"), self._length)
        steps, tallies, success, finished, restarted = self.unroll(
            noise, drawn, progress, untrained_steps
        )
        self.episodes.record(tallies, success, finished)
        return Rollout(steps, tallies.discounted_return, restarted)

    def forget_episodes(self, restarted: tf.Tensor) -> None:
        """Clears what is carried for the `[B]` environments that had to start afresh."""
        _assign(self.carry, where_rows(restarted, self._first_carry, self.carry))
        self.episodes.forget(restarted)

    def take_info(self) -> InfoTotals:
        return self._env.take_info(self._env_state)

    def state(self) -> Nest:
        return {"env": self._env_state, "carry": self.carry, "episodes": self.episodes.state()}

    def _decide(
        self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor
    ) -> tuple[Decision, Tensors]:
        decision = self._agent.act(observation, carry, noise, progress)
        self._check(decision)
        return decision, to_env(self._agent.description, decision.action)

    def _check(self, decision: Decision) -> None:
        """A wrong shape would otherwise fail far from its cause, or broadcast in silence."""
        agent, count = self._agent, self._env.num_envs
        if not isinstance(decision, Decision):
            raise UsageError(f"`act` of {agent.config.agent} must return a `Decision`.")
        wanted = {"action": action_spec(agent.description, count), "carry": _specs(self.carry)}
        for name, spec in wanted.items():
            if (found := _specs(getattr(decision, name))) != spec:
                raise UsageError(
                    f"For a batch of {count}, `act` of {agent.config.agent} returned the {name} "
                    f"{_spell(found)}, and it must be {_spell(spec)}."
                )
        if any(x.shape[:1] != [count] for x in tf.nest.flatten(decision.extras)):
            raise UsageError(f"Each extra from `act` of {agent.config.agent} needs a batch axis.")

    def _unroll(
        self, noise: Nest, drawn: Nest, progress: tf.Tensor, untrained_steps: tf.Tensor
    ) -> Nest:
        env, no_flags = self._env, tf.zeros([self._env.num_envs], tf.bool)

        def step(t: tf.Tensor, moment: Nest, records: Nest) -> Nest:
            env_state, observation, carry, restarted, env_seconds = moment
            noise_t, drawn_t = tf.nest.map_structure(lambda x: tf.gather(x, t), (noise, drawn))
            shown = observation | self._beside_observation(env_state)
            decision, env_action = self._act(shown, carry, noise_t, progress)
            env_state, outcome, seconds = self._timed_step(env_state, env_action, drawn_t)
            transition = Transition(
                observation,
                decision.action,
                outcome.reward,
                self._pack(outcome.final_observation),
                outcome.terminated,
                outcome.truncated,
                decision.extras,
            )
            if self._agent.description.names_turns:
                again = no_flags if outcome.moves_again is None else outcome.moves_again
                transition = transition._replace(moves_again=again)
            goes_on = outcome.goes_on if env.has_lives else ()
            idle = outcome.idle if env.may_idle else ()
            row = (transition, outcome.success, goes_on, restarted, idle)
            records = tf.nest.map_structure(lambda x, value: x.write(t, value), records, row)
            starts_next = transition.ended | idle if env.may_idle else transition.ended
            next_carry, next_t = where_rows(starts_next, self._first_carry, decision.carry), t + 1
            if env.may_restart:
                # The step is taken again, and its record is written over. Given the same inputs,
                # the environments that did not fail get the same decisions.
                again = tf.reduce_any(outcome.restarted) | no_flags
                carry = where_rows(outcome.restarted, self._first_carry, carry)
                next_carry, next_t = (
                    where_rows(again, carry, next_carry),
                    tf.where(again[0], t, t + 1),
                )
                restarted = again & (restarted | outcome.restarted)
            observation = self._pack(outcome.observation)
            moment = (env_state, observation, next_carry, restarted, env_seconds + seconds)
            return next_t, moment, records

        env_state, carry = tf.nest.map_structure(tf.identity, (self._env_state, self.carry))
        env_state = tf.nest.map_structure(tf.cast, env_state, self._env_dtypes)
        spec = self.step_spec._replace(weight=())
        notes = (env.has_lives, env.may_restart, env.may_idle)
        records = tf.nest.map_structure(
            lambda spec: tf.TensorArray(spec.dtype, self._length, element_shape=spec.shape),
            (spec, spec.reward, *(spec.terminated if has else () for has in notes)),
        )
        observation = self._pack(env.observe(env_state))
        restarted = no_flags if env.may_restart else ()
        _, (env_state, _, carry, _, env_seconds), records = tf.while_loop(
            lambda t, *_: t < self._length,
            step,
            (0, (env_state, observation, carry, restarted, tf.zeros([], tf.float64)), records),
            parallel_iterations=1,
        )
        steps, *noted = tf.nest.map_structure(lambda record: record.stack(), records)
        with tf.control_dependencies([steps.reward]):
            _assign(self._env_state, tf.nest.map_structure(_widened, env_state))
            _assign(self.carry, carry)
        return self._tally(steps, noted, untrained_steps, env_seconds)

    def _timed_step(
        self, state: Nest, action: Tensors, drawn: Nest
    ) -> tuple[Nest, Outcome, tf.Tensor | float]:
        """A compiled step is fused with acting, and has no time of its own."""
        if self._env.compiled:
            return *self._env.step(state, action, drawn), 0.0
        with tf.control_dependencies(list(action.values())):
            started = timestamp()
        state, outcome = self._env.step(state, action, drawn)  # Stateful ops keep their order.
        return state, outcome, timestamp() - started

    def _tally(
        self, steps: Transition, noted: Nest, untrained_steps: tf.Tensor, env_seconds: tf.Tensor
    ) -> Nest:
        """Scores are of whole episodes: not of lives, nor of what a restart has cut short."""
        success, goes_on, restarted, idle = noted
        finished = cleared = steps.ended & ~goes_on if self._env.has_lives else steps.ended
        at_first = ()
        if self._env.may_restart:
            at_first, cut = restarted[0], tf.pad(restarted[1:], [[0, 1], [0, 0]])
            self.episodes.forget(at_first)
            steps, cleared = steps._replace(truncated=steps.truncated | cut), finished | cut
        learned_reward = tf.sign(steps.reward) if self._agent.config.clip_rewards else steps.reward
        cleared = cleared | idle if self._env.may_idle else cleared
        # Without the observations, which an XLA call might copy.
        bare = steps._replace(observation={}, next_observation={}, extras=())
        flags = (cleared, finished, idle if self._env.may_idle else tf.constant(False))
        tallies, success = self._count(
            bare, learned_reward, success, flags, untrained_steps, env_seconds
        )
        steps = steps._replace(reward=learned_reward)
        if self._env.may_idle:
            steps, tallies = fill_gaps(steps, tallies, idle)
        return steps, tallies, success, finished, at_first

    def _count_steps(
        self,
        steps: Transition,
        learned_reward: tf.Tensor,
        success: tf.Tensor,
        flags: Nest,
        untrained_steps: tf.Tensor,
        env_seconds: tf.Tensor,
    ) -> tuple[Tallies, tf.Tensor]:
        cleared, finished, idle = flags
        tallies = self.episodes.tally(steps.reward, learned_reward, cleared)
        self.totals.add(steps, tallies, finished, idle, untrained_steps, env_seconds)
        if not self._env.compiled:  # A compiled one says it only where an episode ends.
            success = self.episodes.last_words(success, cleared)
        return tallies, success

    def _pack(self, observation: Tensors) -> Tensors:
        return self._packing.pack(observation, tf.reshape, tf.concat)

    def _beside_observation(self, env_state: Nest) -> Tensors:
        """For an agent that plans, the true state."""
        if rules := self._agent.rules:
            return rules.beside_observation(tf.nest.flatten(self._env.task_state(env_state)))
        return {}

    def _find_step_spec(self, env_state: Nest) -> Transition:
        count = self._env.num_envs
        observation = {
            name: tf.TensorSpec([count, *shape], dtype)
            for name, (shape, dtype) in self._packing.fields.items()
        }
        noise = tf.nest.map_structure(
            lambda x: tf.TensorSpec(x.shape[1:], x.dtype),
            self._agent.draw_noise(tf.zeros([2], tf.int64), (1, count)),
        )
        shown = observation | _specs(self._beside_observation(env_state))
        act = self._act.get_concrete_function(shown, _specs(self.carry), noise, tf.TensorSpec([]))
        action, _, extras = _specs(act.structured_outputs[0])
        flag = tf.TensorSpec([count], tf.bool)
        number = tf.TensorSpec([count])
        weight = number if self._env.may_idle else ()
        again = flag if self._agent.description.names_turns else ()
        return Transition(
            observation, action, number, observation, flag, flag, extras, weight, again
        )


def _specs(nest: Nest) -> Nest:
    return tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), nest)


def _spell(specs: Nest) -> Nest:
    return tf.nest.map_structure(lambda x: f"{x.dtype.name} {x.shape}", specs)


def _widened(value: tf.Tensor) -> tf.Tensor:
    """TensorFlow keeps an int32 variable on the host, and has few kernels for other integers."""
    is_narrow = value.dtype.is_integer and value.dtype not in (tf.uint8, tf.int64)
    return tf.cast(value, tf.int64) if is_narrow else value


def _variables(nest: Nest) -> Nest:
    return tf.nest.map_structure(lambda value: tf.Variable(value, trainable=False), nest)


def _assign(variables: Nest, values: Nest) -> None:
    tf.nest.map_structure(lambda variable, value: variable.assign(value), variables, values)
