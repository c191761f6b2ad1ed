"""The settings of each learning algorithm."""

from typing import Annotated, Literal

from pydantic import Field

from rlapp.configs.fields import (
    AnyCase,
    Count,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Section,
)

Schedule = Annotated[Literal["constant", "linear", "cosine"], AnyCase]


class PPOSettings(Section):
    rollout_steps: PositiveCount = 128
    """Steps that each environment takes between updates."""
    epochs: PositiveCount = 8
    """Passes over each rollout."""
    minibatches: PositiveCount = 4
    """Gradient steps in each pass."""
    learning_rate: Positive = 1e-3
    """Peak learning rate."""
    gamma: Fraction = 0.99
    """Discount."""
    gae_lambda: Fraction = 0.95
    """Trace decay of the advantage estimate."""
    clip_range: Positive = 0.2
    """How far the probability ratio may leave 1."""
    clip_schedule: Schedule = "constant"
    """How the clip range falls to 0 over the run."""
    value_clip_range: NonNegative = 0.0
    """How far a value may move in one update; 0 is no limit."""
    value_weight: NonNegative = 0.5
    """Weight of the value loss."""
    entropy_weight: NonNegative = 0.0
    """Weight of the entropy bonus."""
    normalize_advantages: bool = True
    """Standardise advantages over the rollout."""
    target_kl: NonNegative = 0.0
    """End an update once the KL estimate passes 1.5 times this; 0 is never."""
    noise_correlation: Annotated[Fraction, Field(lt=1)] = 0.0
    """Correlation of continuous exploration noise from one step to the next."""


class ReinforceSettings(Section):
    rollout_steps: PositiveCount = 128
    """Steps that each environment takes between updates."""
    learning_rate: Positive = 1e-2
    """Peak learning rate."""
    gamma: Fraction = 0.99
    """Discount."""
    baseline: bool = True
    """Learn a value function, subtract it, and bootstrap from it at time limits."""
    value_weight: NonNegative = 0.5
    """Weight of the baseline's loss."""
    entropy_weight: NonNegative = 0.01
    """Weight of the entropy bonus."""
    normalize_advantages: bool = True
    """Standardise the returns, less the baseline, over the batch."""


class MuZeroSettings(Section):
    rollout_steps: PositiveCount = 8
    """Steps that each environment takes between rounds of updates."""
    learning_rate: Positive = 3e-3
    """Peak learning rate."""
    gamma: Fraction = 0.997
    """Discount."""
    updates_per_step: Positive = 0.25
    """Gradient steps for each environment step."""
    batch_size: PositiveCount = 128
    """Windows in each gradient step."""
    replay_size: PositiveCount = 100_000
    """Steps that the replay holds."""
    learning_starts: Count = 500
    """Steps collected before learning starts."""
    unroll_steps: Annotated[PositiveCount, Field(le=50)] = 5
    """Steps that the model is unrolled in training (K)."""
    target_steps: Annotated[PositiveCount, Field(le=1000)] = 10
    """Real rewards in a value target before it bootstraps (n)."""
    bootstrap: Annotated[Literal["network", "search"], AnyCase] = "network"
    """Bootstrap from the current value network, or from stored search values, which is cheaper."""
    state_size: PositiveCount = 64
    """Width of the hidden state."""
    value_support: PositiveCount = 20
    """Value bins span plus and minus this, after the transform: 20 reaches 423."""
    reward_support: PositiveCount = 5
    """Reward bins span plus and minus this, after the transform: 5 reaches 34."""
    value_weight: NonNegative = 0.5
    """Weight of the value loss."""
    reward_weight: NonNegative = 1.0
    """Weight of the reward loss."""
    consistency_weight: NonNegative = 0.0
    """Weight of the pull of unrolled states toward encoded observations."""
    priority_alpha: NonNegative = 0.0
    """Exponent of the priorities; 0 samples uniformly."""
    priority_beta: Fraction = 1.0
    """Exponent of the importance weights."""
    reanalyse: Fraction = 0.0
    """Share of each batch whose policy targets are searched again."""
    search: Annotated[Literal["puct", "gumbel"], AnyCase] = "puct"
    """The search rule."""
    simulations: Annotated[PositiveCount, Field(le=10_000)] = 25
    """Simulations for each move."""
    dirichlet_alpha: Positive = 0.3
    """pUCT: concentration of the root noise."""
    dirichlet_weight: Fraction = 0.25
    """pUCT: share of noise in the root prior."""
    temperatures: Annotated[tuple[NonNegative, ...], Field(min_length=1)] = (1.0, 0.5)
    """pUCT: acting temperatures, each for an equal share of the run."""
    unvisited_value: Annotated[Literal["parent", "zero"], AnyCase] = "parent"
    """pUCT: an unvisited action takes its node's value, or scores 0."""
    min_q_range: Positive = 0.5
    """pUCT: floor on the range by which Q is normalised."""
    considered_actions: PositiveCount = 16
    """Gumbel: root actions that enter sequential halving (m)."""
    c_visit: NonNegative = 50.0
    """Gumbel: visit offset in sigma(q)."""
    c_scale: Positive = 0.1
    """Gumbel: scale of sigma(q)."""
    rescale_q: bool = True
    """Gumbel: rescale completed Q to [0, 1]."""

    def updates_per_rollout(self, num_envs: int) -> int:
        return max(1, round(self.updates_per_step * self.rollout_steps * num_envs))
