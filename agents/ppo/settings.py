"""PPO's settings."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import Field

from rlapp.parts import (
    EpochSettings,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Range,
    Schedule,
    Traits,
    must_divide,
)


class PPOSettings(EpochSettings):
    rollout_steps: PositiveCount = 128
    """Steps that each environment takes between updates."""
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
    central_critic: bool = True
    """In a PettingZoo game, the critic also sees `state()`, or else every agent's observation."""

    title = "PPO"
    masks = True
    recurrent = True
    tuning: ClassVar = {
        "learning_rate": Range(5e-5, 5e-3, log=True),
        "rollout_steps": [32, 64, 128, 256, 512],
        "epochs": Range(3, 20, log=True),
        "gamma": [0.95, 0.98, 0.99, 0.995, 0.999],
        "gae_lambda": Range(0.8, 1.0),
        "clip_range": Range(0.1, 0.3),
        "entropy_weight": Range(1e-5, 5e-2, log=True),
    }

    @classmethod
    def defaults_for(cls, traits: Traits) -> Mapping[str, Any]:
        found: dict[str, Any] = {}
        if traits.several_roles:
            # A long trace buries what one role did for another, such as a signal, in their noise.
            found["ppo.gae_lambda"] = 0.7
        if traits.has_rivals:
            # Much of a return is then the rivals' doing, and a small sample is mostly noise.
            found |= {"ppo.rollout_steps": 512, "ppo.entropy_weight": 0.01, "eval.episodes": 40}
        if traits.discrete_observations:
            # What is learned in one state says nothing of the next. So each needs its own tries
            # and more gradient steps, and its value is soon a better guide than a long trace.
            own = {"entropy_weight": 0.05, "learning_rate": 2e-3, "epochs": 16, "gae_lambda": 0.8}
            found |= {f"ppo.{name}": x for name, x in own.items()} | {"exploration.bonus": True}
        return found

    def sees_state(self) -> bool:
        return self.central_critic

    def problems(self, num_envs: int) -> list[str]:
        rollout = num_envs * self.rollout_steps
        return must_divide(
            "ppo.minibatches", self.minibatches, "num_envs x ppo.rollout_steps", rollout
        )
