"""MuZero's settings."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from rlapp.parts import (
    AnyCase,
    Count,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Range,
    ReplaySettings,
    Sizes,
)


class MuZeroSettings(ReplaySettings):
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

    title = "MuZero"
    actions = "one_choice"
    players = (1, 2)
    masks = True
    architecture = ("state_size", "value_support", "reward_support")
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
        observations += states * (bool(self.consistency_weight) + self.reanalyse)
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
