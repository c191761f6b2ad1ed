"""What agents are written with. These names are public, and docs/agents.md explains them.

Those for settings need no TensorFlow. The others import it when they are first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rlapp.configs.agent_settings import (
    AgentSettings,
    OffPolicySettings,
    Range,
    ReplaySettings,
    Sizes,
    must_divide,
)
from rlapp.configs.fields import (
    AnyCase,
    Count,
    Fraction,
    NonNegative,
    Number,
    Positive,
    PositiveCount,
    Schedule,
)
from rlapp.configs.schema import Config
from rlapp.system.tf_import import import_tensorflow

if TYPE_CHECKING:
    from rlapp.core.actions import is_bounded
    from rlapp.core.actor_critic import ActorCritic
    from rlapp.core.agent import Agent, Targets
    from rlapp.core.buffer import Buffer
    from rlapp.core.compilation import traced
    from rlapp.core.distributions import PolicyHead
    from rlapp.core.networks import SubNetwork, chain
    from rlapp.core.off_policy import OffPolicyAgent
    from rlapp.core.randomness import subkey
    from rlapp.core.records import Decision, Nest, Tensors, Transition, merge_axes
    from rlapp.core.returns import (
        discounted_returns,
        explained_variance,
        generalized_advantages,
        linear_scan,
    )
    from rlapp.core.schedules import decay, piecewise
    from rlapp.core.spaces import MASK, EnvDescription
    from rlapp.core.stages import Loss, Stage
    from rlapp.core.transforms import (
        scalar_to_support,
        scale_gradient,
        support_limit,
        support_to_scalar,
    )
    from rlapp.core.transitions import Batch

__all__ = [
    "MASK",
    "ActorCritic",
    "Agent",
    "AgentSettings",
    "AnyCase",
    "Batch",
    "Buffer",
    "Config",
    "Count",
    "Decision",
    "EnvDescription",
    "Fraction",
    "Loss",
    "Nest",
    "NonNegative",
    "Number",
    "OffPolicyAgent",
    "OffPolicySettings",
    "PolicyHead",
    "Positive",
    "PositiveCount",
    "Range",
    "ReplaySettings",
    "Schedule",
    "Sizes",
    "Stage",
    "SubNetwork",
    "Targets",
    "Tensors",
    "Transition",
    "chain",
    "decay",
    "discounted_returns",
    "explained_variance",
    "generalized_advantages",
    "is_bounded",
    "linear_scan",
    "merge_axes",
    "must_divide",
    "piecewise",
    "scalar_to_support",
    "scale_gradient",
    "subkey",
    "support_limit",
    "support_to_scalar",
    "traced",
]

_IN_CORE = {
    "actions": ("is_bounded",),
    "actor_critic": ("ActorCritic",),
    "agent": ("Agent", "Targets"),
    "buffer": ("Buffer",),
    "compilation": ("traced",),
    "distributions": ("PolicyHead",),
    "networks": ("SubNetwork", "chain"),
    "off_policy": ("OffPolicyAgent",),
    "randomness": ("subkey",),
    "records": ("Decision", "Nest", "Tensors", "Transition", "merge_axes"),
    "returns": (
        "discounted_returns",
        "explained_variance",
        "generalized_advantages",
        "linear_scan",
    ),
    "schedules": ("decay", "piecewise"),
    "spaces": ("MASK", "EnvDescription"),
    "stages": ("Loss", "Stage"),
    "transforms": ("scalar_to_support", "scale_gradient", "support_limit", "support_to_scalar"),
    "transitions": ("Batch",),
}


def __getattr__(name: str) -> Any:
    for module, names in _IN_CORE.items():
        if name in names:
            import_tensorflow()
            return getattr(importlib.import_module(f"rlapp.core.{module}"), name)
    raise AttributeError(f"module 'rlapp.parts' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
