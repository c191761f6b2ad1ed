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
    Traits,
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
from rlapp.configs.search_settings import SearchSettings, Simulations
from rlapp.errors import UsageError
from rlapp.system.tf_import import import_tensorflow

if TYPE_CHECKING:
    from rlapp.core.actions import is_bounded
    from rlapp.core.actor_critic import ActorCritic
    from rlapp.core.agent import Agent, Targets
    from rlapp.core.compilation import traced
    from rlapp.core.known_rules import Symmetry
    from rlapp.core.networks.distributions import PolicyHead
    from rlapp.core.networks.subnetwork import SubNetwork, chain, flattened
    from rlapp.core.off_policy import OffPolicyAgent
    from rlapp.core.randomness import subkey
    from rlapp.core.records import (
        Decision,
        Demonstration,
        Estimates,
        Nest,
        Tensors,
        Transition,
        merge_axes,
        where_rows,
    )
    from rlapp.core.replay.buffer import Buffer
    from rlapp.core.replay.transitions import Batch
    from rlapp.core.returns import (
        discounted_returns,
        explained_variance,
        generalized_advantages,
        linear_scan,
    )
    from rlapp.core.search.loop import Expansion, Root, draw_search_noise, search
    from rlapp.core.search.report import explain_search
    from rlapp.core.search.tree import best_action
    from rlapp.core.transforms import (
        saturation_warnings,
        scalar_to_support,
        scale_gradient,
        share_saturated,
        support_limit,
        support_to_scalar,
    )
    from rlapp.core.update.schedules import decay, piecewise
    from rlapp.core.update.stages import Loss, Stage
    from rlapp.spaces.description import MASK, EnvDescription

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
    "Demonstration",
    "EnvDescription",
    "Estimates",
    "Expansion",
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
    "Root",
    "Schedule",
    "SearchSettings",
    "Simulations",
    "Sizes",
    "Stage",
    "SubNetwork",
    "Symmetry",
    "Targets",
    "Tensors",
    "Traits",
    "Transition",
    "UsageError",
    "best_action",
    "chain",
    "decay",
    "discounted_returns",
    "draw_search_noise",
    "explain_search",
    "explained_variance",
    "flattened",
    "generalized_advantages",
    "is_bounded",
    "linear_scan",
    "merge_axes",
    "must_divide",
    "piecewise",
    "saturation_warnings",
    "scalar_to_support",
    "scale_gradient",
    "search",
    "share_saturated",
    "subkey",
    "support_limit",
    "support_to_scalar",
    "traced",
    "where_rows",
]

_HOMES = {
    "core.actions": ("is_bounded",),
    "core.actor_critic": ("ActorCritic",),
    "core.agent": ("Agent", "Targets"),
    "core.replay.buffer": ("Buffer",),
    "core.compilation": ("traced",),
    "core.networks.distributions": ("PolicyHead",),
    "core.known_rules": ("Symmetry",),
    "core.networks.subnetwork": ("SubNetwork", "chain", "flattened"),
    "core.off_policy": ("OffPolicyAgent",),
    "core.randomness": ("subkey",),
    "core.records": (
        "Decision",
        "Demonstration",
        "Estimates",
        "Nest",
        "Tensors",
        "Transition",
        "merge_axes",
        "where_rows",
    ),
    "core.returns": (
        "discounted_returns",
        "explained_variance",
        "generalized_advantages",
        "linear_scan",
    ),
    "core.update.schedules": ("decay", "piecewise"),
    "core.search.loop": ("Expansion", "Root", "draw_search_noise", "search"),
    "core.search.report": ("explain_search",),
    "core.search.tree": ("best_action",),
    "spaces.description": ("MASK", "EnvDescription"),
    "core.update.stages": ("Loss", "Stage"),
    "core.transforms": (
        "scalar_to_support",
        "scale_gradient",
        "saturation_warnings",
        "share_saturated",
        "support_limit",
        "support_to_scalar",
    ),
    "core.replay.transitions": ("Batch",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            import_tensorflow()
            return getattr(importlib.import_module(f"rlapp.{module}"), name)
    raise AttributeError(f"module 'rlapp.parts' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
