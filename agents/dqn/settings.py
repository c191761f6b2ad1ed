"""DQN's settings."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from rlapp.parts import Fraction, OffPolicySettings, Positive, PositiveCount, Range, Traits


class DQNSettings(OffPolicySettings):
    rollout_steps: PositiveCount = 16
    """Steps that each environment takes between rounds of updates."""
    learning_rate: Positive = 3e-4
    """Peak learning rate."""
    updates_per_step: Positive = 0.25
    """Gradient steps for each environment step."""
    batch_size: PositiveCount = 128
    """Samples in each gradient step."""
    target_steps: Annotated[PositiveCount, Field(le=1000)] = 3
    """Real rewards in a value target before it bootstraps (n)."""
    tau: Annotated[Fraction, Field(gt=0)] = 0.01
    """How far the target network moves toward the network at each step."""
    exploration_fraction: Fraction = 0.2
    """Share of the run over which the chance of a random action (epsilon) falls from 1."""
    final_epsilon: Fraction = 0.02
    """The chance of a random action from then on."""
    layer_norm: bool = True
    """Normalise the network's layers."""

    title = "DQN"
    recurrent = True
    actions = "discrete"
    masks = True
    architecture = ("layer_norm",)
    defaults: ClassVar = {
        "steps": 100_000,
        "num_envs": 4,
        "network.hidden": [128, 128],
        "network.activation": "relu",
        "optimizer.max_grad_norm": 10.0,
        "optimizer.final_fraction": 0.05,
        "optimizer.epsilon": 1e-8,
        # Each step is replayed many times, and the network would learn its luck by heart.
        "optimizer.weight_decay": 1.0,
    }
    tuning: ClassVar = {
        "learning_rate": Range(1e-4, 3e-3, log=True),
        "gamma": [0.98, 0.99, 0.995],
        "target_steps": Range(1, 10, log=True),
        "tau": Range(0.002, 0.05, log=True),
        "exploration_fraction": Range(0.05, 0.5),
        "final_epsilon": Range(0.005, 0.1, log=True),
    }

    @classmethod
    def defaults_for(cls, traits: Traits) -> dict[str, Any]:
        if traits.has_goals:  # Ever new goals leave nothing to learn by heart, and much to learn.
            found = {"dqn.learning_rate": 1e-3, "dqn.updates_per_step": 0.5}
            return found | {"optimizer.weight_decay": 0.0}
        # Values have not far to travel, and later rewards would only add their luck.
        return {"dqn.target_steps": 1} if traits.short_episodes or traits.few_rounds else {}
