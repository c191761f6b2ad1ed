"""MuZero's settings."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from rlapp.parts import (
    AnyCase,
    Count,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Range,
    SearchSettings,
    Sizes,
    Traits,
)


class MuZeroSettings(SearchSettings):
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
    state: Annotated[Literal["vector", "map"], AnyCase] = "vector"
    """A `map` keeps the rows and columns of a board or image, in `network.channels` planes."""
    sampled_actions: Annotated[PositiveCount, Field(ge=2, le=1024)] = 8
    """Actions drawn at each node (K), unless an action is one discrete choice."""
    min_std: Annotated[Positive, Field(lt=1)] = 0.15
    """Least standard deviation of continuous actions, whose bounds are scaled to 1."""
    chance_outcomes: Annotated[Count, Field(le=1024)] = 0
    """Outcomes that chance may pick after each action; 0 is a model without chance."""
    symmetries: bool = True
    """Learn from the mirror images and turns that a compiled game declares."""

    title = "MuZero"
    players = (1, 2)
    masks = True
    architecture = ("state_size", "value_support", "reward_support", "state", "chance_outcomes")
    defaults: ClassVar = {
        "steps": 50_000,
        "num_envs": 16,
        "network.hidden": [64],
        "network.activation": "relu",
        "optimizer.max_grad_norm": 5.0,
        "optimizer.final_fraction": 0.1,
        "optimizer.epsilon": 1e-7,
    }
    tuning: ClassVar = {
        "learning_rate": Range(3e-4, 1e-2, log=True),
        "updates_per_step": Range(0.05, 0.5, log=True),
        "unroll_steps": Range(3, 8),
        "target_steps": Range(5, 30, log=True),
        "value_weight": Range(0.25, 1.0),
        "consistency_weight": [0.0, 0.5, 2.0],
    }

    @property
    def reads_successors(self) -> bool:
        return bool(self.consistency_weight or self.chance_outcomes)

    @classmethod
    def defaults_for(cls, traits: Traits) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if not traits.one_choice:  # Visit counts say little of a few samples with equal priors.
            found |= {"muzero.search": "gumbel", "muzero.simulations": 16}
        if traits.large_images:  # Encoding an image costs more than all the rest.
            found |= {"muzero.batch_size": 32, "muzero.updates_per_step": 0.125}
            found |= {"muzero.bootstrap": "search", "muzero.learning_rate": 5e-4}
            found |= {"muzero.search": "gumbel", "muzero.simulations": 16}
            found |= {"muzero.state_size": 128, "network.hidden": [128]}
        return found

    def network_passes(self) -> float:
        return (self.unroll_steps + 1) * (2 if self.chance_outcomes else 1)

    def problems(self, num_envs: int) -> list[str]:
        least = num_envs * (self.rollout_steps + self.unroll_steps + self.target_steps + 1)
        if self.replay_size >= least:
            return []
        return [
            f"muzero.replay_size ({self.replay_size}) must hold num_envs x (rollout_steps + "
            f"unroll_steps + target_steps + 1). Raise it to {least} or more."
        ]

    def memory_needs(self, num_envs: int, sizes: Sizes) -> dict[str, int]:
        states = self.unroll_steps + 1
        observations: float = 1 + (states if self.bootstrap == "network" else 1)
        observations += states * (self.reads_successors + self.reanalyse)
        window = int(observations * sizes.observation)
        window += 16 * (states * sizes.outputs + self.target_steps)
        windows = self.updates_per_rollout(num_envs) * self.batch_size
        nodes = max(num_envs, self.batch_size) * self.simulations
        heads = self.state_size + self.value_support + self.reward_support
        return super().memory_needs(num_envs, sizes) | {
            "updates_per_step or batch_size": windows * window,
            "simulations": 4 * nodes * (self.state_size + 6 * sizes.outputs),
            "state_size or value_support or reward_support": 2 * heads * sizes.output_unit,
        }
