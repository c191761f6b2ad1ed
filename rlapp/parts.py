"""What agents are written with. These names are public, and docs/agents.md explains them.

Those for settings need no TensorFlow. The others import it when they are first used.
"""

from typing import TYPE_CHECKING, Any

from rlapp.configs.agent_settings import (
    AgentSettings,
    EpochSettings,
    OfflineSettings,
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
    from rlapp.core.public import *

__all__ = [
    "MASK",
    "STATE",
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
    "EpochSettings",
    "Estimates",
    "Expansion",
    "Fraction",
    "Loss",
    "Memory",
    "Mirror",
    "Nest",
    "NonNegative",
    "Number",
    "OffPolicyAgent",
    "OffPolicySettings",
    "OfflineSettings",
    "PolicyHead",
    "Positive",
    "PositiveCount",
    "QNetwork",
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
    "epsilon_at",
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
    "shuffled_minibatches",
    "subkey",
    "support_limit",
    "support_to_scalar",
    "traced",
    "where_rows",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'rlapp.parts' has no attribute {name!r}")
    import_tensorflow()
    from rlapp.core import public

    return getattr(public, name)


def __dir__() -> list[str]:
    return __all__
