"""PQN's settings."""

from typing import ClassVar

from rlapp.parts import (
    EpochSettings,
    Fraction,
    Positive,
    PositiveCount,
    Range,
    must_divide,
)


class PQNSettings(EpochSettings):
    rollout_steps: PositiveCount = 32
    """Steps that each environment takes between updates."""
    epochs: PositiveCount = 4
    """Passes over each rollout."""
    minibatches: PositiveCount = 8
    """Gradient steps in each pass."""
    learning_rate: Positive = 1e-3
    """Peak learning rate."""
    trace_decay: Fraction = 0.8
    """How far a target follows the real rewards before it trusts the values (lambda)."""
    exploration_fraction: Fraction = 0.2
    """Share of the run over which the chance of a random action (epsilon) falls from 1."""
    final_epsilon: Fraction = 0.05
    """The chance of a random action from then on."""

    title = "PQN"
    actions = "discrete"
    masks = True
    recurrent = True
    defaults: ClassVar = {
        "steps": 500_000,
        "num_envs": 32,
        "network.hidden": [128, 128],
        "network.activation": "relu",
        "optimizer.max_grad_norm": 10.0,
        "optimizer.epsilon": 1e-8,
    }
    tuning: ClassVar = {
        "learning_rate": Range(1e-4, 3e-3, log=True),
        "gamma": [0.98, 0.99, 0.995],
        "trace_decay": Range(0.3, 0.95),
        "exploration_fraction": Range(0.05, 0.5),
        "final_epsilon": Range(0.005, 0.2, log=True),
    }

    def problems(self, num_envs: int) -> list[str]:
        rollout = num_envs * self.rollout_steps
        return must_divide(
            "pqn.minibatches", self.minibatches, "num_envs x pqn.rollout_steps", rollout
        )
