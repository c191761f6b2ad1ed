"""The one rollout loop: act, step, record. With a compiled environment it is one XLA program."""

from typing import NamedTuple

import tensorflow as tf

from rlapp.core.agent import Agent
from rlapp.core.compilation import traced
from rlapp.core.episodes import EpisodeTracker
from rlapp.core.randomness import subkey
from rlapp.core.records import Environment, Nest, Tensors, Transition


class Rollout(NamedTuple):
    steps: Transition  # [T, B, ...]
    discounted_return: tf.Tensor  # [T, B] of each episode so far, for the reward normaliser


class Collector:
    def __init__(
        self, env: Environment, agent: Agent, length: int, key: tf.Tensor, xla: bool
    ) -> None:
        self._env = env
        self._agent = agent
        self._length = length
        self._env_state = {
            name: tf.Variable(value, trainable=False) for name, value in env.reset(key).items()
        }
        self._memory = tf.Variable(tf.zeros([env.num_envs, agent.memory_size]), trainable=False)
        self.episodes = EpisodeTracker(env.num_envs, agent.config.agent_settings.gamma)
        self._act = traced(agent.act, xla)
        self.unroll = traced(self._unroll, xla and env.compiled)
        self.step_spec = self._find_step_spec()

    def collect(self, key: tf.Tensor, progress: tf.Tensor) -> Rollout:
        """Takes `length` steps. If a step fails, no variable has changed."""
        noise = self._agent.draw_noise(subkey(key, "agent"), (self._length, self._env.num_envs))
        drawn = self._env.draw(subkey(key, "env"), self._length)
        steps, tallies, success = self.unroll(noise, drawn, progress)
        self.episodes.record(tallies, success, steps.ended)
        return Rollout(steps, tallies.discounted_return)

    def forget_episodes(self, restarted: tf.Tensor) -> None:
        """Clears what is carried for the `[B]` environments that had to start afresh."""
        self._memory.assign(tf.where(restarted[:, None], 0.0, self._memory))
        self.episodes.forget(restarted)

    def state(self) -> Nest:
        return {"env": self._env_state, "memory": self._memory, "episodes": self.episodes.state()}

    def _unroll(self, noise: Tensors, drawn: Tensors, progress: tf.Tensor) -> Nest:
        def step(t: tf.Tensor, carry: Nest, records: Nest) -> Nest:
            env_state, observation, memory = carry
            noise_t, drawn_t = tf.nest.map_structure(lambda x: tf.gather(x, t), (noise, drawn))
            decision = self._act(observation, memory, noise_t, progress)
            env_state, outcome = self._env.step(env_state, decision.action, drawn_t)
            transition = Transition(
                observation,
                outcome.final_observation,
                outcome.reward,
                outcome.terminated,
                outcome.truncated,
                decision.extras,
            )
            if self._agent.memory_size:
                memory = tf.where(transition.ended[:, None], 0.0, decision.memory)
            records = tf.nest.map_structure(
                lambda record, value: record.write(t, value), records, (transition, outcome.success)
            )
            return t + 1, (env_state, outcome.observation, memory), records

        env_state, memory = tf.nest.map_structure(tf.identity, (self._env_state, self._memory))
        records = tf.nest.map_structure(
            lambda spec: tf.TensorArray(spec.dtype, self._length, element_shape=spec.shape),
            (self.step_spec, self.step_spec.reward),
        )
        _, (env_state, _, memory), records = tf.while_loop(
            lambda t, *_: t < self._length,
            step,
            (0, (env_state, self._env.observe(env_state), memory), records),
            parallel_iterations=1,
        )
        steps, success = tf.nest.map_structure(lambda record: record.stack(), records)
        with tf.control_dependencies([steps.reward]):
            tf.nest.map_structure(
                lambda variable, value: variable.assign(value),
                (self._env_state, self._memory),
                (env_state, memory),
            )
        learned_reward = tf.sign(steps.reward) if self._agent.config.clip_rewards else steps.reward
        tallies = self.episodes.tally(steps.reward, learned_reward, steps.ended)
        return steps._replace(reward=learned_reward), tallies, success

    def _find_step_spec(self) -> Transition:
        count = self._env.num_envs
        observation = {
            name: tf.TensorSpec([count, *shape], dtype)
            for name, (shape, dtype) in self._env.description.observation_fields.items()
        }
        noise = tf.nest.map_structure(
            lambda x: tf.TensorSpec(x.shape[1:], x.dtype),
            self._agent.draw_noise(tf.zeros([2], tf.int64), (1, count)),
        )
        memory, progress = tf.TensorSpec(self._memory.shape), tf.TensorSpec([])
        act = self._act.get_concrete_function(observation, memory, noise, progress)
        extras = tf.nest.map_structure(
            lambda x: tf.TensorSpec(x.shape, x.dtype), act.structured_outputs.extras
        )
        flag = tf.TensorSpec([count], tf.bool)
        return Transition(observation, observation, tf.TensorSpec([count]), flag, flag, extras)
