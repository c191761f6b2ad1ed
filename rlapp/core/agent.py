"""What an algorithm supplies: its settings, its networks, `act`, its targets and its stages."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf

from rlapp.configs.agent_settings import AgentSettings, OfflineSettings, ReplaySettings
from rlapp.configs.schema import Config
from rlapp.core.environment import Ask
from rlapp.core.known_rules import KnownRules
from rlapp.core.memory import Memory
from rlapp.core.networks.encoders import Encoder, MapEncoder
from rlapp.core.networks.normalizers import ObservationNormalizer, RewardNormalizer
from rlapp.core.networks.sets import PickHead, WithoutRows, row_width
from rlapp.core.networks.subnetwork import Forward, SubNetwork, chain
from rlapp.core.randomness import subkey
from rlapp.core.records import Decision, Demonstration, Estimates, Nest, Tensors, repeated
from rlapp.core.replay.buffer import Buffer
from rlapp.core.state import find_variables
from rlapp.core.symmetries import Symmetry
from rlapp.core.update.stages import Loss, Stage
from rlapp.errors import UsageError
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.images import convolved_images
from rlapp.spaces.packing import Packing
from rlapp.spaces.sets import picked_leaf, set_leaves

_LEAST_CLONING_STEPS = 32  # Of the windows from which a memory is cloned.


class Targets(NamedTuple):
    """What an agent learns from after one rollout."""

    samples: Nest  # [N, ...], cut into minibatches for the stages' losses
    metrics: Tensors | None = None  # scalars, by their full tags
    priorities: tuple[tf.Tensor, tf.Tensor] | None = None  # buffer slots, and their new values


class Agent(ABC):
    """After each rollout the learner calls `read`, `ask_environment`, `targets`, `minibatch_order`
    and `draw_loss_noise` once, and then runs the `stages` on each minibatch.

    The methods are traced once, not run at every step. Only those that take a `key` may draw random
    numbers: the others may be compiled by XLA. `progress` is the share of the run that is done.
    """

    Settings: ClassVar[type[AgentSettings]] = AgentSettings
    prioritized = False  # Whether the buffer samples by the priorities that `targets` gives.
    tracks_episodes = False  # Whether it needs `Buffer.sample_later`.
    standardize_advantages = False  # Of `samples["advantage"]`, by `samples["weight"]` if any.
    normalizes_rewards_by = "returns"  # Or "rewards": see `RewardNormalizer`.
    cloning_steps: int | None = None  # The length of the windows that `cloning_loss` takes, if any.
    # If its settings say `needs_rules`: set after `__init__`, unless a saved policy has none.
    rules: KnownRules | None = None
    symmetries: Sequence[Symmetry] = ()  # The game's, after `__init__`, if its settings say so.
    has_head = False  # Whether it has called `make_head`.
    _first_memory: Memory | None = None  # With a GRU. Its carry is the agent's.

    def __init__(self, description: EnvDescription, config: Config) -> None:
        self.description = description
        self.config = config
        self.settings: Any = config.agent_settings
        self.networks: dict[str, SubNetwork] = {}
        self.observation_normalizer = ObservationNormalizer(description, config)
        self.reward_normalizer = RewardNormalizer(
            self.normalizes_rewards_by if config.normalize.rewards else None, description.encoding
        )

    # What an agent builds with.

    def add_network(self, name: str) -> SubNetwork:
        """An empty sub-network. If a stage trains it, it gets a tape and an optimizer."""
        return self._add(SubNetwork(name, self.config))

    def add_target(self, network: SubNetwork) -> SubNetwork:
        """An empty sub-network that, given the same layers, starts with `network`'s weights."""
        return self._add(SubNetwork(f"target_{network.name}", self.config, follows=network))

    def update_targets(self, rate: float | tf.Tensor) -> None:
        """Moves each target network this share of the way to the one that it follows."""
        for network in self.networks.values():
            network.follow(rate)

    def make_encoder(self, network: SubNetwork) -> Callable[[Tensors], tf.Tensor]:
        """From raw observations to features `[B, F]`. Any layers go into `network`."""
        encoder = Encoder(network, self.description, self.config)
        return lambda observation: encoder(self.observation_normalizer(observation), observation)

    def make_memory(self, network: SubNetwork, sees_actions: bool = True) -> Memory:
        """An encoder, and with `network.recurrent` a GRU after it."""
        encode, settings = self.make_encoder(network), self.config.network
        # The last action would be the number of a row, which means nothing.
        sees_actions &= not picked_leaf(self.description, self.config)
        without_rows = self.without_rows()
        memory = Memory(encode, network, self.description, settings, sees_actions, without_rows)
        if memory.size and not self._first_memory:
            self._first_memory = memory
            self.cloning_steps = max(self.settings.rollout_steps, _LEAST_CLONING_STEPS)
        return memory

    def make_head(
        self, network: SubNetwork, body: Forward, name: str, gain: float, leading: int = 0
    ) -> Forward:
        """From features through `body` to `leading` outputs, and then those of a `PolicyHead`.

        With `network.picks`, it scores each row with the same weights.
        """
        self.has_head, description = True, self.description
        if not (picked := picked_leaf(description, self.config)):
            size = leading + description.mask_size + description.continuous_size
            return chain(body, network.head(name, size, gain))
        rows = min(picked.shape[0], description.mask_size)
        sizes = (leading, rows, description.mask_size - rows)
        return PickHead(network, body, name, gain, sizes, row_width(self.config.network))

    def without_rows(self) -> Forward:
        """For other layers that read features. It leaves out what only `make_head` needs."""
        picked = picked_leaf(self.description, self.config)
        rows = min(picked.shape[0], self.description.mask_size) if picked else 0
        return WithoutRows(rows * row_width(self.config.network))

    def make_map_encoder(self, network: SubNetwork) -> Callable[[Tensors], tf.Tensor] | None:
        """To features `[B, rows, columns, channels]`. None if no board or image is convolved."""
        images = convolved_images(self.description, self.config)
        has_sets = set_leaves(self.description, self.config)
        if has_sets or not images or self.config.network.encoder != "auto":
            return None
        encoder = MapEncoder(network, self.description, self.config)
        return lambda observation: encoder(self.observation_normalizer(observation))

    def blank_observation(self) -> Tensors:
        """A batch of one, all zeros, on which to call new layers so that they build."""
        fields = Packing(self.description).fields
        return {name: tf.zeros([1, *shape], dtype) for name, (shape, dtype) in fields.items()}

    # Acting.

    def initial_carry(self) -> Nest:
        """What `act` is given at an episode's first step, without the batch axis."""
        return self._first_memory.initial_carry() if self._first_memory else ()

    @abstractmethod
    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        """The randomness `[T, B, ...]` of `shape = (T, B)` decisions."""

    @abstractmethod
    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        """Decides on raw `[B, ...]` observations; greedily if `noise` is None."""

    # Learning.

    def read(self, buffer: Buffer, key: tf.Tensor) -> Nest:
        """Takes from the buffer what `targets` needs.

        By default that is the latest rollout, `[T, B, ...]`. With a replay or a dataset it is
        `[N, ...]` transitions drawn uniformly, a batch for each gradient step.
        """
        settings = self.settings
        if isinstance(settings, ReplaySettings | OfflineSettings):
            updates = settings.updates_per_rollout(self.config.num_envs)
            return buffer.sample(key, updates * settings.batch_size)
        return buffer.latest(settings.rollout_steps)

    def ask_environment(self, steps: Nest, ask: Ask) -> Nest:
        """May change values in what `read` returned, with answers from `Environment.ask`."""
        return steps

    def targets(self, steps: Nest) -> Targets:
        """Turns what `read` returned into samples: by default, as they are."""
        return Targets(steps)

    def minibatch_order(self, key: tf.Tensor, sample_count: int) -> tf.Tensor:
        """The samples of each gradient step, `[steps, minibatch]`: by default each once."""
        updates = self.settings.updates_per_rollout(self.config.num_envs)
        return tf.reshape(tf.range(sample_count), [updates, -1])

    def draw_loss_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        """The randomness `[steps, minibatch, ...]` that the losses need."""
        return ()

    @abstractmethod
    def stages(self) -> Sequence[Stage]:
        """What each gradient step does, in order."""

    # Learning from demonstrations.

    def cloning_loss(self, batch: Demonstration, key: tf.Tensor) -> Loss:
        """Trains all its networks before the run. By default, pulls `act` toward each action."""
        if self.description.mask_size or tf.nest.flatten(self.initial_carry()):
            raise UsageError(
                f"To learn from demonstrations, {self.config.agent} needs a `cloning_loss`. The "
                "default serves only continuous actions, and an agent with no carry."
            )
        action = self.act(batch.observation, (), None, tf.ones([])).action["continuous"]
        distance = tf.reduce_sum(tf.square(action - batch.action["continuous"]), axis=1)
        return Loss(batch.weight * distance)

    def demonstration_extras(self, steps: Demonstration) -> Nest:
        """For the replay: the `extras` that `act` would have given with these `[N]` steps."""
        memory = self._first_memory
        return memory.extras(repeated(memory.initial_carry(), len(steps.reward))) if memory else {}

    # Reporting.

    def explain(self, observation: Tensors, carry: Nest) -> Estimates:
        """What lies behind the greedy action, for `Policy.explain`."""
        return Estimates()

    def summary(self) -> dict[str, str]:
        """Labelled lines to show as the run starts."""
        return {}

    def histograms(self, batch: Nest) -> Tensors:
        """Values whose distributions are logged at each evaluation."""
        return {}

    def warnings(self, scalars: dict[str, float]) -> list[str]:
        """Advice to the user on a row of the log. Each text is shown once."""
        return []

    @cached_property
    def variables(self) -> Nest:
        """Those of the networks and normalisers, and any others that its attributes hold.

        A checkpoint stores them, and every replica has the same values in them.
        """
        known = {
            "networks": {name: network.state() for name, network in self.networks.items()},
            "normalizers": {
                "observations": self.observation_normalizer.state(),
                "rewards": self.reward_normalizer.state(),
            },
        }
        return known | {
            "state": find_variables(self, besides=[self.rules, *tf.nest.flatten(known)])
        }

    def _add(self, network: SubNetwork) -> SubNetwork:
        if self.networks.setdefault(network.name, network) is not network:
            raise UsageError(f"{self.config.agent} has two sub-networks named `{network.name}`.")
        return network


def shuffled_minibatches(key: tf.Tensor, count: int, epochs: int, minibatches: int) -> tf.Tensor:
    """A `minibatch_order` in which each epoch takes all `count` samples, in a new order."""
    shuffles = [
        tf.random.experimental.stateless_shuffle(tf.range(count), subkey(key, str(epoch)))
        for epoch in range(epochs)
    ]
    return tf.reshape(shuffles, [-1, count // minibatches])
