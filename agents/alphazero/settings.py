"""AlphaZero's settings."""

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
    SearchSettings,
    Simulations,
    Sizes,
)


class AlphaZeroSettings(SearchSettings):
    rollout_steps: PositiveCount = 8
    """Steps that each environment takes between rounds of updates."""
    learning_rate: Positive = 3e-3
    """Peak learning rate."""
    gamma: Fraction = 0.99
    """Discount. Below 1, a quick win is better than a slow one."""
    updates_per_step: Positive = 1 / 32
    """Gradient steps for each environment step."""
    batch_size: PositiveCount = 128
    """Positions in each gradient step."""
    trace_decay: Fraction = 0.8
    """Lambda of the value target: 1 is the game's result, and 0 the search's value."""
    target_steps: Annotated[PositiveCount, Field(le=1000)] = 32
    """The most steps that a value target looks ahead."""
    value_support: PositiveCount = 10
    """Value bins span plus and minus this, after the transform: 10 reaches 117."""
    value_weight: NonNegative = 1.0
    """Weight of the value loss."""
    random_moves: Fraction = 0.05
    """Share of training's moves that are random, so that it meets positions of every kind."""
    symmetries: bool = True
    """Learn from the mirror images and turns that the game declares."""
    learning_starts: Count = 1000
    """Steps collected before learning starts."""
    search: Annotated[Literal["puct", "gumbel"], AnyCase] = "gumbel"
    """The search rule."""
    simulations: Simulations = 16
    """Simulations for each move."""

    title = "AlphaZero"
    actions = "one_choice"
    players = (1, 2)
    masks = True
    needs_rules = True
    architecture = ("value_support",)
    defaults: ClassVar = {
        "steps": 300_000,
        "num_envs": 64,
        "network.hidden": [128],
        "network.activation": "relu",
        "network.channels": 32,
        "network.blocks": 2,
        "optimizer.name": "adamw",
        "optimizer.max_grad_norm": 5.0,
        "optimizer.final_fraction": 0.05,
        "optimizer.epsilon": 1e-7,
    }
    tuning: ClassVar = {
        "learning_rate": Range(3e-4, 1e-2, log=True),
        "updates_per_step": Range(0.01, 0.125, log=True),
        "trace_decay": Range(0.3, 1.0),
        "random_moves": Range(0.0, 0.15),
    }

    def memory_needs(self, num_envs: int, sizes: Sizes) -> dict[str, int]:
        samples = self.updates_per_rollout(num_envs) * self.batch_size
        node = 8 * sizes.observation + 24 * sizes.outputs  # A state is larger than its observation.
        return super().memory_needs(num_envs, sizes) | {
            "updates_per_step or batch_size": samples * (2 * sizes.step + 32 * self.target_steps),
            "simulations": num_envs * self.simulations * node,
        }
