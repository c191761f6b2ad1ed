"""The rules of a compiled environment, for an agent to plan with."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from rlapp.core.records import Nest, Tensors
from rlapp.core.symmetries import Symmetry


class Move(NamedTuple):
    state: Nest  # [B, ...]
    observation: Tensors  # [B, ...] as `act` is given it
    reward: tf.Tensor  # [B] raw, for the one who moved
    terminated: tf.Tensor  # [B] bool
    turn_passes: tf.Tensor  # [B] bool: whether the other player is now to move


class KnownRules(ABC):
    """Its methods take a batch of any size that is known when they are traced."""

    symmetries: Sequence[Symmetry]  # Without the identity.
    rebuilds_state: bool  # Whether an observation is enough for `state_behind`.

    @abstractmethod
    def state_behind(self, observation: Tensors) -> Nest | None:
        """The state that came with the observation or can be rebuilt from it, if any.

        It holds nothing that chance has decided and the observations have not shown.
        """

    @abstractmethod
    def advance(self, state: Nest, action: Tensors, key: tf.Tensor) -> Move:
        """`action` is in the agent's units."""

    @abstractmethod
    def beside_observation(self, leaves: Sequence[Any]) -> dict[str, Any]:
        """A state's leaves, as the entries that `state_behind` finds in an observation."""
