"""REINFORCE's settings."""

from typing import ClassVar

from rlapp.parts import AgentSettings, Fraction, NonNegative, Positive, PositiveCount, Range


class ReinforceSettings(AgentSettings):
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

    title = "REINFORCE"
    recurrent = True
    masks = True
    architecture = ("baseline",)
    defaults: ClassVar = {"steps": 500_000}
    tuning: ClassVar = {
        "learning_rate": Range(3e-4, 3e-2, log=True),
        "rollout_steps": [32, 64, 128, 256, 512],
        "gamma": [0.95, 0.98, 0.99, 0.995, 0.999],
        "entropy_weight": Range(1e-5, 5e-2, log=True),
    }

    def buffer_length(self, num_envs: int) -> int:
        return 2 * self.rollout_steps  # A step may wait one rollout for its episode's end.

    def minibatch_size(self, num_envs: int) -> int:
        return num_envs * self.buffer_length(num_envs)
