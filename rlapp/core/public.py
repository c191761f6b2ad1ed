"""The names of `rlapp.parts` that need TensorFlow."""

from rlapp.core.actions import is_bounded
from rlapp.core.actor_critic import ActorCritic
from rlapp.core.agent import Agent, Targets, shuffled_minibatches
from rlapp.core.compilation import traced
from rlapp.core.memory import Memory
from rlapp.core.networks.distributions import PolicyHead
from rlapp.core.networks.subnetwork import SubNetwork, chain, flattened
from rlapp.core.off_policy import OffPolicyAgent
from rlapp.core.q_network import QNetwork, epsilon_at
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
from rlapp.core.symmetries import Mirror, Symmetry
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
from rlapp.spaces.description import MASK, STATE, EnvDescription
