"""Starts a run from demonstrations: clones them, and puts them into the replay if there is one."""

import logging
import math
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from rlapp.configs.agent_settings import ReplaySettings
from rlapp.configs.schema import Config, OptimizerSettings, PruningSettings, section_of
from rlapp.core.actions import from_env
from rlapp.core.agent import Agent
from rlapp.core.compilation import traced
from rlapp.core.loop.replica import Replica
from rlapp.core.loop.training_loop import TrainingLoop
from rlapp.core.randomness import derive_seed, make_key
from rlapp.core.records import Demonstration, Nest, Transition
from rlapp.core.update.engine import Engine
from rlapp.core.update.stages import Stage
from rlapp.errors import RlappError, UsageError
from rlapp.runs.datasets.demonstrations import Demonstrations, require_same_units
from rlapp.runs.distributed.replication import read_weights, set_weights
from rlapp.spaces.packing import Packing

logger = logging.getLogger(__name__)

_PASSES, _LEAST_UPDATES = 20, 2000
# The data counts as this many observations, or the first rollouts would shift the clone's inputs.
_LEAST_COUNT = 100_000
_STEPS_AT_ONCE = 1024  # Bounds the memory that a pass over the data takes.


class RecordedSteps:
    """Demonstrations in the agent's terms, with their returns."""

    def __init__(self, data: Demonstrations, agent: Agent) -> None:
        self.count, self._data = len(data.reward), data
        self._observation = Packing(agent.description).pack(data.observation)
        self._action = from_env(agent.description, data.action)
        self.reward = np.sign(data.reward) if agent.config.clip_rewards else data.reward
        # [N] each: the first and the last step of each step's episode.
        self.first = np.searchsorted(data.episode, data.episode, "left")
        self.last = np.searchsorted(data.episode, data.episode, "right") - 1
        self._value, self.return_so_far = self._returns(agent)

    def at(self, steps: np.ndarray, is_real: np.ndarray | bool = True) -> Demonstration:
        data, rows = self._data, steps + self._data.episode[steps]
        real = np.broadcast_to(is_real, steps.shape).astype(np.float32)
        batch = Demonstration(
            {name: x[rows] for name, x in self._observation.items()},
            {kind: x[steps] for kind, x in self._action.items()},
            self.reward[steps],
            self._value[steps],
            {name: x[rows + 1] for name, x in self._observation.items()},
            data.terminated[steps],
            data.moves_again[steps],
            real,
            real * ~data.is_opponents[steps],
        )
        return tf.nest.map_structure(tf.constant, batch)

    def windows(self, starts: np.ndarray, length: int) -> Demonstration:
        steps, last = starts[:, None] + np.arange(length), self.last[starts, None]
        return self.at(np.minimum(steps, last), steps <= last)

    def _returns(self, agent: Agent) -> tuple[np.ndarray, np.ndarray]:
        """The discounted return after each step, and that before it, as the normaliser takes."""
        gamma, data, rewards = agent.settings.gamma, self._data, self.reward.tolist()
        discounts = np.where(data.moves_again, gamma, -gamma).tolist()
        after, before = np.zeros((2, self.count), np.float32)
        for first in np.unique(self.first).tolist():
            steps, total = range(first, self.last[first] + 1), 0.0
            for step in steps:
                before[step] = total = gamma * total + rewards[step]
            total = 0.0
            if gamma < 1 and agent.description.players == 1 and not data.terminated[steps[-1]]:
                # An episode that was cut off is taken to go on paying as it did at its end.
                horizon = 1 / (1 - gamma)
                total = float(self.reward[steps[-math.ceil(horizon) :]].mean()) * horizon
            for step in reversed(steps):
                after[step] = total = rewards[step] + discounts[step] * total
        return after, before


def learn_from(
    data: Demonstrations, loop: TrainingLoop, between_updates: Callable[[], None]
) -> None:
    """Every worker of a cluster does this, so that none waits, and then takes the chief's."""
    learner, collector = loop.learner, loop.collectors[0]
    agent, replica = learner.agent, learner.replicas[0]
    key = make_key(agent.config.seed, "first observations", 0)
    require_same_units(
        data, agent.config, agent.description, lambda: collector.first_observations(key)
    )
    steps = RecordedSteps(data, agent)
    if isinstance(agent.settings, ReplaySettings):
        _warn_if_too_many(steps, replica)
        for each in learner.replicas:
            with tf.device(each.buffer_device):
                _fill_replay(steps, each)
        learner.wait_for_buffers()
    updates = _count_updates(agent.config, steps.count)
    logger.info(
        f"Cloning {steps.count:,} steps of {data.episode[-1] + 1:,} episodes, "
        f"in {updates:,} updates."
    )
    with tf.device(replica.device):
        _update_normalizers(steps, agent)
        if updates:
            _clone(steps, replica, updates, between_updates)
    set_weights(learner, read_weights(learner))


def _count_updates(config: Config, steps: int) -> int:
    updates = config.cloning.updates
    enough = max(_LEAST_UPDATES, _PASSES * steps // config.cloning.batch_size)
    return enough if updates == "auto" else updates


def _pieces(count: int, size: int) -> Iterator[np.ndarray]:
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def _update_normalizers(steps: RecordedSteps, agent: Agent) -> None:
    observations, rewards = agent.observation_normalizer, agent.reward_normalizer
    weight = max(1.0, _LEAST_COUNT / steps.count)
    for piece in _pieces(steps.count, _STEPS_AT_ONCE):
        batch = steps.at(piece)
        sums = observations.measure(batch.observation)
        observations.update(tf.nest.map_structure(lambda x: weight * x, sums))
        so_far = tf.constant(steps.return_so_far[piece])
        ends = (batch.terminated, ~batch.terminated & (steps.last[piece] == piece))
        rewards.update(rewards.measure(batch.reward, so_far, *ends))
    observations.refresh()


def _clone(
    steps: RecordedSteps, replica: Replica, updates: int, between_updates: Callable[[], None]
) -> None:
    agent, config = replica.agent, replica.agent.config
    settings, length = config.cloning, agent.cloning_steps
    # Optimizers of its own, so that the run's start afresh and keep their settings.
    optimizer = OptimizerSettings(precision=config.optimizer.precision, max_grad_norm=5.0)
    own = config.model_copy(update={"optimizer": optimizer, "pruning": PruningSettings()})
    stage = Stage(lambda batch, key, _: agent.cloning_loss(batch, key), replica.engine.optimizers)
    engine = Engine(agent.networks, [stage], own)
    engine.rate_scale.assign(settings.learning_rate / agent.settings.learning_rate)
    [runner] = engine.stages

    def update(batch: Demonstration, number: tf.Tensor) -> None:
        progress = tf.cast(number / updates, tf.float32)
        engine.begin_update(progress, number)
        runner.apply(runner.gradients(batch, make_key(config.seed, "cloning", number), progress))

    compiled = traced(update, replica.learns_in_xla)
    rng = np.random.default_rng(derive_seed(config.seed, "cloning"))
    has_carry = bool(tf.nest.flatten(agent.initial_carry()))
    if length and has_carry:
        length = min(length, int((steps.last - steps.first).max()) + 1)
    for number in range(updates):
        between_updates()
        starts = rng.integers(steps.count, size=math.ceil(settings.batch_size / (length or 1)))
        if length and has_carry:  # A carry starts empty, as is right at an episode's start.
            starts -= (starts - steps.first[starts]) % length
        batch = steps.windows(starts, length) if length else steps.at(starts)
        compiled(batch, tf.constant(number, tf.int64))
    if 2 * int(runner.steps_skipped) > updates:
        raise RlappError("Cloning diverged. Set a lower cloning.learning_rate.")
    agent.update_targets(1.0)


def _warn_if_too_many(steps: RecordedSteps, replica: Replica) -> None:
    if steps.count > replica.buffer.capacity:
        logger.warning(
            f"The replay holds {replica.buffer.capacity:,} of the {steps.count:,} demonstrated "
            f"steps. Raise {section_of(replica.agent.config.agent)}.replay_size to keep them all."
        )


def _fill_replay(steps: RecordedSteps, replica: Replica) -> None:
    """Cuts the steps into one column for each environment. The last one wraps around."""
    buffer, spec = replica.buffer, replica.step_spec
    rows = min(math.ceil(steps.count / buffer.num_envs), buffer.length)
    for times in _pieces(rows, max(1, _STEPS_AT_ONCE // buffer.num_envs)):
        index = ((times[:, None] + rows * np.arange(buffer.num_envs)) % steps.count).reshape(-1)
        batch = steps.at(index)
        is_cut = (index == steps.last[index]) | np.repeat(times == rows - 1, buffer.num_envs)
        transition = Transition(
            batch.observation,
            batch.action,
            batch.reward,
            batch.next_observation,
            batch.terminated,
            is_cut & ~batch.terminated,
            _extras(replica.agent, batch, spec),
            () if spec.weight == () else batch.is_real,
            () if spec.moves_again == () else batch.moves_again,
        )
        buffer.write(
            tf.nest.map_structure(
                lambda x: tf.reshape(x, [-1, buffer.num_envs, *x.shape[1:]]), transition
            )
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
