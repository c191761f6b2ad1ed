"""What an agent declares without TensorFlow: its settings, and what it can be used on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from rlapp.configs.fields import Count, Fraction, NonNegative, Positive, PositiveCount, Section


@dataclass(frozen=True)
class Range:
    """Values for `rlapp tune` to try. They are whole numbers if the ends are."""

    low: float
    high: float
    log: bool = False


class Sizes(NamedTuple):
    """What an estimate of memory builds on."""

    observation: int  # Bytes of one observation.
    step: int  # Bytes of one step as it is read, with both its observations.
    stored_step: int  # Bytes of one step in a replay, which keeps each frame once.
    outputs: int  # Choices and continuous values in an action.
    output_unit: int  # Bytes that training needs for each further output of a network.


class Traits(NamedTuple):
    """What an agent's defaults may depend on."""

    one_choice: bool  # Whether an action is a single discrete choice.
    large_images: bool  # Whether it sees pictures, as opposed to boards.
    discrete_observations: bool  # Whether it sees only choices, such as a state's number.
    short_episodes: bool = False  # Whether a time limit ends them early, within 64 steps.
    several_roles: bool = False  # Whether unlike agents learn side by side.
    has_rivals: bool = False  # Whether some of those gain what others lose.
    has_goals: bool = False  # Whether hindsight can replay its steps with other goals.
    few_rounds: bool = False  # Whether all episodes terminate at the same step, within 64.


class AgentSettings(Section):
    """An agent's section of the config. The docstring under each field is its line of help."""

    rollout_steps: PositiveCount = 128
    """Steps that each environment takes between updates."""
    learning_rate: Positive = 1e-3
    """Peak learning rate."""
    gamma: Fraction = 0.99
    """Discount."""

    # What it takes. An environment or a config that needs more is refused.
    actions: ClassVar[Literal["any", "continuous", "discrete", "one_choice"]] = "any"
    players: ClassVar[tuple[int, ...]] = (1,)
    masks: ClassVar[bool] = False  # Whether it keeps to an action mask.
    recurrent: ClassVar[bool] = False  # Whether it follows `network.recurrent`.
    needs_rules: ClassVar[bool] = False  # Whether it plans with `Agent.rules`.
    stores_policy: ClassVar[bool] = False  # Whether a step keeps a number for every choice.

    title: ClassVar[str] = ""  # How a built-in agent's name is written in text.
    defaults: ClassVar[Mapping[str, Any]] = {}  # For the shared settings, by their dotted keys.
    # What `rlapp tune` searches: its own settings by name, and shared ones by their dotted keys.
    tuning: ClassVar[Mapping[str, Range | list[Any]]] = {
        "learning_rate": Range(1e-5, 1e-2, log=True)
    }
    # Its settings that decide what the weights mean, and so must match for `--init-from`.
    architecture: ClassVar[tuple[str, ...]] = ()
    # Its settings that are no part, at their defaults, of the name of a format 1 or 2 study.
    added_later: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def defaults_for(cls, traits: Traits) -> Mapping[str, Any]:
        """More `defaults`, for this kind of environment. Its own keys start with its section."""
        return {}

    def buffer_length(self, num_envs: int) -> int:
        """Steps of each environment that the buffer keeps."""
        return self.rollout_steps

    def updates_per_rollout(self, num_envs: int) -> int:
        """The minibatches into which `Agent.minibatch_order` cuts the samples by default."""
        return 1

    def minibatch_size(self, num_envs: int) -> int:
        """The samples in one gradient step of one replica."""
        return num_envs * self.rollout_steps // self.updates_per_rollout(num_envs)

    def network_passes(self) -> float:
        """The memory that a sample takes in a gradient step, with that of an actor-critic as 1."""
        return 1

    def steps_before_learning(self) -> int:
        return 0

    def sees_state(self) -> bool:
        """Whether, in a team, each observation that it learns from is to hold `STATE`."""
        return False

    def problems(self, num_envs: int) -> list[str]:
        """A message for each way in which the settings cannot be used together."""
        return []

    def memory_needs(self, num_envs: int, sizes: Sizes) -> dict[str, int]:
        """Bytes beyond a rollout and the usual networks, by the settings that decide them."""
        return {}


class EpochSettings(AgentSettings):
    """For an agent that passes over each rollout several times, in shuffled minibatches."""

    epochs: PositiveCount = 8
    """Passes over each rollout."""
    minibatches: PositiveCount = 4
    """Gradient steps in each pass."""

    def minibatch_size(self, num_envs: int) -> int:
        return num_envs * self.rollout_steps // self.minibatches

    def memory_needs(self, num_envs: int, sizes: Sizes) -> dict[str, int]:
        return {"epochs": self.epochs * (4 * num_envs * self.rollout_steps + 100_000)}


class ReplaySettings(AgentSettings):
    """The settings of an agent that learns from samples of a replay."""

    rollout_steps: PositiveCount = 8
    """Steps that each environment takes between rounds of updates."""
    updates_per_step: Positive = 1.0
    """Gradient steps for each environment step."""
    batch_size: PositiveCount = 256
    """Samples in each gradient step."""
    replay_size: PositiveCount = 100_000
    """Steps that the replay holds."""
    learning_starts: Count = 1000
    """Steps collected before learning starts."""

    def buffer_length(self, num_envs: int) -> int:
        return self.replay_size // num_envs

    def updates_per_rollout(self, num_envs: int) -> int:
        return max(1, round(self.updates_per_step * self.rollout_steps * num_envs))

    def minibatch_size(self, num_envs: int) -> int:
        return self.batch_size

    def steps_before_learning(self) -> int:
        return self.learning_starts

    def problems(self, num_envs: int) -> list[str]:
        rollout = num_envs * self.rollout_steps
        if self.replay_size >= rollout:
            return []
        return [
            f"replay_size ({self.replay_size}) must hold num_envs x rollout_steps. "
            f"Raise it to {rollout} or more."
        ]

    def memory_needs(self, num_envs: int, sizes: Sizes) -> dict[str, int]:
        samples = self.updates_per_rollout(num_envs) * self.batch_size
        return {
            "replay_size": 2 * self.replay_size * sizes.stored_step,  # Resuming reads a copy.
            "updates_per_step or batch_size": samples * sizes.step,
        }


class OfflineSettings(AgentSettings):
    """The settings of an agent that learns from a `dataset`, and collects nothing."""

    rollout_steps: PositiveCount = 100
    """Gradient steps whose samples are drawn at once."""
    batch_size: PositiveCount = 256
    """Samples in each gradient step."""

    defaults: ClassVar = {
        "steps": 20_000,
        "num_envs": 1,
        "network.hidden": [128, 128],
        "network.activation": "relu",
        "optimizer.max_grad_norm": 0,
        "optimizer.epsilon": 1e-8,
    }

    def updates_per_rollout(self, num_envs: int) -> int:
        return self.rollout_steps

    def minibatch_size(self, num_envs: int) -> int:
        return self.batch_size

    def problems(self, num_envs: int) -> list[str]:
        return ["A run on a dataset has no use for num_envs. Drop it."] * (num_envs != 1)

    def memory_needs(self, num_envs: int, sizes: Sizes) -> dict[str, int]:
        return {
            "rollout_steps or batch_size": 2 * self.rollout_steps * self.batch_size * sizes.step
        }


class OffPolicySettings(ReplaySettings):
    """The settings of an `OffPolicyAgent`."""

    target_steps: Annotated[PositiveCount, Field(le=1000)] = 1
    """Real rewards in a value target before it bootstraps (n)."""
    priority_alpha: NonNegative = 0.0
    """Exponent of the priorities; 0 samples uniformly."""
    priority_beta: Fraction = 0.5
    """Exponent of the importance weights."""
    hindsight: bool = True
    """Replay with achieved goals too, if the environment has goals and `compute_reward`."""

    def memory_needs(self, num_envs: int, sizes: Sizes) -> dict[str, int]:
        samples = self.updates_per_rollout(num_envs) * self.batch_size
        return super().memory_needs(num_envs, sizes) | {
            "updates_per_step or batch_size": samples * (2 * sizes.step + 32 * self.target_steps)
        }


def must_divide(key: str, parts: int, name: str, total: int) -> list[str]:
    """For `problems`: nothing if the setting `key` divides `total`, or else a value that does."""
    if total % parts == 0:
        return []
    divisors = (n for n in range(1, min(total, 4096) + 1) if total % n == 0)
    nearest = min(divisors, key=lambda n: abs(n - parts))
    return [f"{key} ({parts}) must divide {name} ({total}). Try {key}={nearest}."]
