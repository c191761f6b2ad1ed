"""Collects from a compiled environment: act, step and record, as one XLA program."""

import tensorflow as tf

from rlapp.core.acting import Acting
from rlapp.core.compilation import traced
from rlapp.core.environment import CompiledEnvironment
from rlapp.core.loop.collector import Collector, Moment, assign, variables_from
from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.core.randomness import subkey
from rlapp.core.records import Nest, Rollout, Tensors, Transition, where_rows


class CompiledCollector(Collector):
    env: CompiledEnvironment

    def __init__(self, env: CompiledEnvironment, acting: Acting, key: tf.Tensor) -> None:
        super().__init__(env, acting)
        first_state = env.reset(key)
        self._env_dtypes = tf.nest.map_structure(lambda x: x.dtype, first_state)
        self._env_state = variables_from(tf.nest.map_structure(_widened, first_state))
        self._count = traced(self._tally, xla=True)
        self.unroll = traced(self._unroll, acting.xla)
        self.step_spec = self._find_step_spec(self._beside_observation(first_state), False)

    def begin(self, key: tf.Tensor, moment: Moment) -> Rollout:
        """It does all the work."""
        noise = self.agent.draw_noise(subkey(key, "agent"), (self._length, self.env.num_envs))
        drawn = self.env.draw(subkey(key, "env"), self._length)
        rollout, tallies, success = self.unroll(
            noise, drawn, moment.progress, moment.untrained_steps
        )
        self.episodes.record(tallies, success, rollout.steps.ended)
        return rollout

    def finish(self, collected: Rollout, moment: Moment) -> Rollout:
        return collected

    def first_observations(self, key: tf.Tensor) -> Tensors:
        return self.env.observe(self.env.reset(key))

    def take_info(self) -> InfoTotals:
        return self.env.take_info(self._env_state)

    def state(self) -> Nest:
        return super().state() | {"env": self._env_state}

    def _unroll(
        self, noise: Nest, drawn: Nest, progress: tf.Tensor, untrained_steps: tf.Tensor
    ) -> Nest:
        env, keys = self.env, [limit.key for limit in self.agent.config.limits]

        def step(t: tf.Tensor, before: Nest, records: Nest) -> Nest:
            env_state, observation, carry = before
            noise_t, drawn_t = tf.nest.map_structure(lambda x: tf.gather(x, t), (noise, drawn))
            shown = observation | self._beside_observation(env_state)
            decision, env_action = self._act(shown, carry, noise_t, progress)
            env_state, outcome = env.step(env_state, env_action, drawn_t)
            transition = Transition(
                observation,
                decision.action,
                outcome.reward,
                self._pack(outcome.final_observation),
                outcome.terminated,
                outcome.truncated,
                decision.extras,
            )
            if self.agent.description.names_turns:
                again = outcome.moves_again
                never = tf.zeros([env.num_envs], tf.bool)
                transition = transition._replace(moves_again=never if again is None else again)
            row = (transition, outcome.success, [(outcome.info or {})[key] for key in keys])
            records = tf.nest.map_structure(lambda x, value: x.write(t, value), records, row)
            carry = where_rows(transition.ended, self._first_carry, decision.carry)
            return t + 1, (env_state, self._pack(outcome.observation), carry), records

        env_state, carry = tf.nest.map_structure(tf.identity, (self._env_state, self.carry))
        env_state = tf.nest.map_structure(tf.cast, env_state, self._env_dtypes)
        records = tf.nest.map_structure(
            lambda spec: tf.TensorArray(spec.dtype, self._length, element_shape=spec.shape),
            (self.step_spec, self.step_spec.reward, [self.step_spec.reward] * len(keys)),
        )
        _, (env_state, _, carry), records = tf.while_loop(
            lambda t, *_: t < self._length,
            step,
            (0, (env_state, self._pack(env.observe(env_state)), carry), records),
            parallel_iterations=1,
        )
        steps, success, numbers = tf.nest.map_structure(lambda record: record.stack(), records)
        assign(self._env_state, tf.nest.map_structure(_widened, env_state))
        assign(self.carry, carry)
        # Without the observations, which an XLA call might copy.
        bare = steps._replace(observation={}, next_observation={}, extras=())
        numbers = tf.stack(numbers, axis=-1) if keys else ()
        rollout, tallies = self._count(bare, numbers, steps.ended, steps.ended, untrained_steps)
        steps = steps._replace(reward=rollout.steps.reward)
        return rollout._replace(steps=steps), tallies, success

    def _pack(self, observation: Tensors) -> Tensors:
        return self._packing.pack(observation, tf.reshape, tf.concat)

    def _beside_observation(self, env_state: Nest) -> Tensors:
        """For an agent that plans, the true state."""
        if rules := self.agent.rules:
            return rules.beside_observation(tf.nest.flatten(self.env.task_state(env_state)))
        return {}


def _widened(value: tf.Tensor) -> tf.Tensor:
    """TensorFlow keeps an int32 variable on the host, and has few kernels for other integers."""
    is_narrow = value.dtype.is_integer and value.dtype not in (tf.uint8, tf.int64)
    return tf.cast(value, tf.int64) if is_narrow else value
