"""Starts a run from demonstrations: clones them, and puts them into the replay if there is one."""

import logging
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from rlapp.configs.agent_settings import ReplaySettings
from rlapp.configs.schema import Config, section_of
from rlapp.core.agent import Agent
from rlapp.core.loop.offline_loop import pieces_of
from rlapp.core.loop.replica import Replica
from rlapp.core.loop.training_loop import TrainingLoop
from rlapp.core.randomness import make_key
from rlapp.core.records import Decision, Demonstration, Nest, Tensors, Transition
from rlapp.core.replay.buffer import Buffer
from rlapp.core.update.stages import Loss, Stage
from rlapp.errors import RlappError, UsageError
from rlapp.runs.datasets.reading import Dataset, require_same_units
from rlapp.runs.datasets.steps import DivergedError, RecordedSteps
from rlapp.runs.distributed.replication import read_weights, set_weights

logger = logging.getLogger(__name__)

_PASSES, _LEAST_UPDATES = 20, 2000


class Cloner(Agent):
    """Trains another agent's networks by its `cloning_loss`."""

    def __init__(self, agent: Agent, trains: list[str], longest: int, config: Config) -> None:
        """`longest` is the length of the longest episode."""
        vars(self).update(vars(agent), config=config, settings=config.agent_settings)
        self.prioritized = self.tracks_episodes = self.standardize_advantages = False
        self._agent, self._trains, self._length = agent, trains, agent.cloning_steps
        self._has_carry = bool(self._length and tf.nest.flatten(agent.initial_carry()))
        if self._length and self._has_carry:
            self._length = min(self._length, longest)

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        return self._agent.draw_noise(key, shape)

    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        return self._agent.act(observation, carry, noise, progress)

    def read(self, buffer: Buffer, key: tf.Tensor) -> Demonstration:
        count = self.settings.rollout_steps * math.ceil(
            self.settings.batch_size / (self._length or 1)
        )
        slots = buffer.sample_windows(key, count, 1).slots[:, 0]
        if not self._length:
            return _demonstration(buffer.gather(buffer.fields, slots))
        first, last = (buffer.gather(buffer.fields.extras[x], slots) for x in ("first", "last"))
        if self._has_carry:  # A carry starts empty, as is right at an episode's start.
            slots -= (slots - first) % self._length
        slots = slots[:, None] + tf.range(self._length, dtype=tf.int64)
        steps = buffer.gather(buffer.fields, tf.minimum(slots, last[:, None]))
        return _demonstration(steps, slots <= last[:, None])

    def draw_loss_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        return tf.random.stateless_uniform([shape[0], 2], key, 0, 2**62, tf.int64)  # A key each.

    def stages(self) -> list[Stage]:
        return [Stage(self.loss, self._trains)]

    def loss(self, batch: Demonstration, key: tf.Tensor, progress: tf.Tensor) -> Loss:
        return self._agent.cloning_loss(batch, key)


def learn_from(data: Dataset, loop: TrainingLoop, between_updates: Callable[[], None]) -> None:
    """Every worker of a cluster does this, so that none waits, and then takes the chief's."""
    learner, collector = loop.learner, loop.collectors[0]
    agent, replica, config = learner.agent, learner.replicas[0], learner.agent.config
    key = make_key(config.seed, "first observations", 0)
    require_same_units(data, config, agent.description, lambda: collector.first_observations(key))
    steps, count = RecordedSteps(data, agent.description, config), len(data.reward)
    extras = extras_to_clone(steps, agent)
    if isinstance(agent.settings, ReplaySettings):
        _warn_if_too_many(count, replica)
        for each in learner.replicas:
            with tf.device(each.buffer_device):
                _fill_replay(steps, extras, each)
        learner.wait_for_buffers()
    settings = config.cloning
    enough = max(_LEAST_UPDATES, _PASSES * count // settings.batch_size)
    updates = enough if settings.updates == "auto" else settings.updates
    episodes = data.episode[-1] + 1
    logger.info(f"Cloning {count:,} steps of {episodes:,} episodes, in {updates:,} updates.")
    with tf.device(replica.device):
        steps.update_normalizers(agent)
        if updates:
            own = steps.config_to_fit(config, updates, settings.batch_size, settings.learning_rate)
            longest = int((steps.last - steps.first).max()) + 1
            cloner = Cloner(agent, list(replica.engine.optimizers), longest, own)
            try:
                steps.fit(cloner, replica.device, between_updates, **extras)
            except DivergedError:
                raise RlappError("Cloning diverged. Set a lower cloning.learning_rate.") from None
            agent.update_targets(1.0)
    set_weights(learner, read_weights(learner))


def extras_to_clone(steps: RecordedSteps, agent: Agent) -> dict[str, np.ndarray]:
    data, (value, _) = steps.data, steps.returns(agent.settings.gamma, agent.description.players)
    ends = {"first": steps.first, "last": steps.last}
    return ends | {"value": value, "moves_again": data.moves_again, "is_own": ~data.is_opponents}


def _demonstration(steps: Transition, is_real: tf.Tensor | bool = True) -> Demonstration:
    extras = steps.extras
    real = tf.cast(is_real, tf.float32) + tf.zeros_like(steps.reward)
    weight = real * tf.cast(extras["is_own"], tf.float32)
    outcome = (steps.reward, extras["value"], steps.next_observation, steps.terminated)
    return Demonstration(
        steps.observation, steps.action, *outcome, extras["moves_again"], real, weight
    )


def _warn_if_too_many(count: int, replica: Replica) -> None:
    if count > replica.buffer.capacity:
        logger.warning(
            f"The replay holds {replica.buffer.capacity:,} of the {count:,} demonstrated "
            f"steps. Raise {section_of(replica.agent.config.agent)}.replay_size to keep them all."
        )


def _fill_replay(steps: RecordedSteps, extras: Tensors, replica: Replica) -> None:
    """Cuts the steps into one column for each environment. The last one wraps around."""
    buffer, spec, count = replica.buffer, replica.step_spec, len(steps.whole)
    rows = min(math.ceil(count / buffer.num_envs), buffer.length)
    index = steps.whole[(np.arange(rows)[:, None] + rows * np.arange(buffer.num_envs)) % count]
    wide = tf.nest.map_structure(lambda x: tf.TensorSpec([1, *x.shape], x.dtype), spec)
    for times in pieces_of(np.arange(rows), wide):
        found = steps.at(index[times].reshape(-1), **extras)
        batch, is_last = _demonstration(found), np.repeat(times == rows - 1, buffer.num_envs)
        found = found._replace(
            truncated=found.truncated | (is_last & ~found.terminated),
            extras=_extras(replica.agent, batch, spec),
            weight=() if spec.weight == () else batch.is_real,
            moves_again=() if spec.moves_again == () else batch.moves_again,
        )
        shape = [-1, buffer.num_envs]
        buffer.write(
            tf.nest.map_structure(lambda x, s=shape: tf.reshape(x, [*s, *x.shape[1:]]), found)
        )


def _extras(agent: Agent, batch: Demonstration, spec: Transition) -> Nest:
    if not tf.nest.flatten(spec.extras):
        return spec.extras
    extras = agent.demonstration_extras(batch)
    found, wanted = (
        tf.nest.map_structure(lambda x: f"{x.dtype.name} {x.shape[1:]}", nest)
        for nest in (extras, spec.extras)
    )
    if found != wanted:
        raise UsageError(
            f"To put demonstrations into its replay, {agent.config.agent} needs a "
            f"`demonstration_extras` that returns {wanted} for each step, as `act` does."
        )
    return extras
