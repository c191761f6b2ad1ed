"""What an algorithm supplies: its networks, `act`, its targets and its loss."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlapp.configs.schema import Config
from rlapp.core.buffer import Buffer
from rlapp.core.networks import SubNetwork
from rlapp.core.normalizers import ObservationNormalizer, RewardNormalizer
from rlapp.core.records import Decision, Nest, Tensors
from rlapp.core.spaces import EnvDescription


class Loss(NamedTuple):
    """Per-sample terms. The engine takes their weighted mean over all chunks and replicas."""

    total: tf.Tensor  # [N]
    metrics: Tensors  # [N] each, logged as `train/<name>`
    weight: tf.Tensor | None = None  # [N]; 0 leaves a sample out


class Targets(NamedTuple):
    """What an agent learns from after one rollout."""

    samples: Tensors  # [N, ...], cut into minibatches for `Agent.loss`
    metrics: Tensors  # scalars, by their full tags
    priorities: tuple[tf.Tensor, tf.Tensor] | None = None  # buffer slots, and their new values


class Agent(ABC):
    """After each rollout the learner calls `read`, `targets` and `minibatch_order` once, then
    `loss` on each minibatch. `act`, `targets` and `loss` may be compiled by XLA; the methods that
    take a key never are. `progress` is the share of the run that is done.
    """

    networks: dict[str, SubNetwork]
    buffer_length: int  # Steps of each environment that the buffer keeps.
    memory_size = 0
    prioritized = False
    learning_starts = 0  # Steps to collect before the first update.
    standardize_advantages = False  # Of `samples["advantage"]`, by `samples["weight"]` if any.
    normalizes_rewards_by = "returns"

    def __init__(self, description: EnvDescription, config: Config) -> None:
        self.description = description
        self.config = config
        self.observation_normalizer = ObservationNormalizer(
            description, config.normalize.observations
        )
        self.reward_normalizer = RewardNormalizer(
            self.normalizes_rewards_by if config.normalize.rewards else None
        )

    @abstractmethod
    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Tensors:
        """The randomness `[T, B, ...]` of `shape = (T, B)` decisions."""

    @abstractmethod
    def act(
        self,
        observation: Tensors,
        memory: tf.Tensor,
        noise: Tensors | None = None,
        progress: tf.Tensor | float = 1.0,
    ) -> Decision:
        """Decides on raw `[B, ...]` observations; greedily if there is no noise."""

    def read(self, buffer: Buffer, key: tf.Tensor) -> Nest:
        """Takes from the buffer what `targets` needs: by default, the latest rollout."""
        return buffer.latest(self.config.agent_settings.rollout_steps)

    @abstractmethod
    def targets(self, steps: Nest) -> Targets:
        """Turns what `read` returned into samples."""

    def minibatch_order(self, key: tf.Tensor, sample_count: int) -> tf.Tensor:
        """The samples of each gradient step, `[steps, minibatch]`: by default one step on all."""
        return tf.range(sample_count)[None]

    @abstractmethod
    def loss(self, batch: Tensors, progress: tf.Tensor) -> Loss:
        """One forward pass. A sample's terms must not depend on the other samples."""

    def ends_update(self, metrics: Tensors) -> tf.Tensor | None:
        """Whether this minibatch, and the rest of the update, should be dropped."""
        return None

    def histograms(self, batch: Tensors) -> Tensors:
        """Values whose distributions are logged at each evaluation."""
        return {}

    def warnings(self, scalars: dict[str, float]) -> list[str]:
        """Advice to the user on a row of the log. Each text is shown once."""
        return []

    def weights(self) -> Nest:
        """The variables that a trained policy needs."""
        return {
            "networks": {name: network.state() for name, network in self.networks.items()},
            "normalizers": {
                "observations": self.observation_normalizer.state(),
                "rewards": self.reward_normalizer.state(),
            },
        }

    def parameter_counts(self) -> dict[str, int]:
        return {
            name: sum(int(np.prod(variable.shape)) for variable in network.trainable.values())
            for name, network in self.networks.items()
        }
