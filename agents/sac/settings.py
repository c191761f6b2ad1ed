"""SAC's settings."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field

from rlapp.parts import (
    Count,
    Fraction,
    Number,
    OffPolicySettings,
    Positive,
    PositiveCount,
    Range,
    Traits,
)


class SACSettings(OffPolicySettings):
    rollout_steps: PositiveCount = 8
    """Steps that each environment takes between rounds of updates."""
    learning_rate: Positive = 1e-3
    """Peak learning rate of the actor, the critics and the temperature."""
    replay_size: PositiveCount = 300_000
    """Steps that the replay holds."""
    learning_starts: Count = 1000
    """Steps collected before learning starts."""
    target_steps: Annotated[PositiveCount, Field(le=1000)] = 3
    """Real rewards in a value target before it bootstraps (n)."""
    tau: Annotated[Fraction, Field(gt=0)] = 0.01
    """How far the target critics move toward the critics at each step."""
    actor_period: PositiveCount = 2
    """Steps of the critics for each step of the actor and the temperature."""
    initial_temperature: Positive = 0.01
    """First weight of the entropy (alpha), beside scaled rewards."""
    target_entropy: Number = -1.0
    """The entropy that the temperature steers toward, for each element of an action."""
    layer_norm: bool = True
    """Normalise the critics' layers."""

    title = "SAC"
    recurrent = True
    actions = "continuous"
    architecture = ("layer_norm",)
    defaults: ClassVar = {
        "steps": 100_000,
        "num_envs": 4,
        "network.hidden": [128, 128],
        "network.activation": "relu",
        "optimizer.max_grad_norm": 0,
        "optimizer.final_fraction": 0.1,
        "optimizer.epsilon": 1e-8,
        # With many inputs, critics would learn each step by heart, and miss what the action does.
        "optimizer.weight_decay": 0.5,
    }
    tuning: ClassVar = {
        "learning_rate": Range(2e-4, 3e-3, log=True),
        "gamma": [0.95, 0.98, 0.99, 0.995],
        "target_steps": Range(1, 5),
        "tau": Range(0.003, 0.05, log=True),
        "target_entropy": Range(-2.0, 0.0),
    }

    @classmethod
    def defaults_for(cls, traits: Traits) -> Mapping[str, Any]:
        # Most of a long horizon would be a guess about steps past the time limit. A short one can
        # do without later rewards, which are those of older policies.
        return {"sac.gamma": 0.98, "sac.target_steps": 1} if traits.short_episodes else {}
