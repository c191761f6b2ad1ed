"""A compiled environment's rules, in the form in which agents plan with them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.core.actions import to_env
from rlapp.core.compilation import traced
from rlapp.core.known_rules import KnownRules, Move
from rlapp.core.randomness import subkey
from rlapp.core.records import Nest, Tensors
from rlapp.core.state import named_leaves
from rlapp.envs.compiled.environment import defines
from rlapp.envs.compiled.hidden_state import NOTHING_HIDDEN, HiddenState, find_hidden_state
from rlapp.envs.compiled.rules import Rules
from rlapp.envs.compiled.symmetries import checked_symmetries
from rlapp.envs.faults import CompileError
from rlapp.spaces.packing import Packing


class PlanningRules(KnownRules):
    def __init__(self, rules: Rules, like: Nest, may_hide: bool) -> None:
        """`like` is a batch of states, which may be symbolic."""
        self._rules = rules
        self._packing = Packing(rules.description)
        self._like = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), like)
        self._names = [f"state.{index}" for index in range(len(tf.nest.flatten(like)))]
        self.symmetries = checked_symmetries(rules.env.symmetries(), rules.description, rules.name)
        fields = self._packing.fields.items()
        blank = {name: tf.TensorSpec([1, *shape], dtype) for name, (shape, dtype) in fields}
        trial = traced(self._rebuilt, xla=False).get_concrete_function(blank)
        self.rebuilds_state = trial.structured_outputs is not None
        self._hidden: HiddenState | None = None  # A state rebuilt from an observation has none.
        if not self.rebuilds_state:
            self._hidden = find_hidden_state(rules, self._like) if may_hide else NOTHING_HIDDEN

    @property
    def secrets(self) -> str | None:
        """Why no search with these rules would be honest, if that is so."""
        if not (self._hidden and self._hidden.secrets):
            return None
        specs = tf.nest.flatten(self._like)
        named = named_leaves(tf.nest.pack_sequence_as(self._like, list(range(len(specs)))), "state")
        names = getattr(self._rules.env, "state_names", sorted(named, key=named.__getitem__))
        parts = ", ".join(f"`{names[index]}`" for index in self._hidden.secrets)
        return (
            f"{self._rules.name} has hidden state: chance decides {parts}, which the observation "
            "does not show, and a search with the real rules would read it."
        )

    def state_behind(self, observation: Tensors) -> Nest | None:
        if self._hidden is None:
            return self._rebuilt(observation)
        if self._hidden.secrets or self._names[0] not in observation:
            return None
        state = tf.nest.pack_sequence_as(self._like, [observation[x] for x in self._names])
        return self._with_other_noise(state, None)

    def advance(self, state: Nest, action: Tensors, key: tf.Tensor) -> Move:
        rules = self._rules
        state = self._with_other_noise(state, key)
        step = rules.step(state, to_env(rules.description, action), key)
        again = rules.moves_again(state, step.state)
        if again is None:
            again = tf.fill(step.reward.shape, rules.description.players == 1)
        observation = self._packing.pack(rules.observe(step.state), tf.reshape, tf.concat)
        return Move(step.state, observation, step.reward, step.terminated, ~again)

    def beside_observation(self, leaves: Sequence[Any]) -> dict[str, Any]:
        return {} if self._hidden is None else dict(zip(self._names, leaves, strict=True))

    def _with_other_noise(self, state: Nest, key: tf.Tensor | None) -> Nest:
        """Its hidden noise is that of some first state, so each move of a search throws anew."""
        if self._hidden is None or not self._hidden.noise.any():
            return state
        leaves, (noise, firsts, _) = tf.nest.flatten(state), self._hidden
        rows = tf.zeros(leaves[0].shape[:1], tf.int32)
        if key is not None:
            key = subkey(key, "noise")
            rows = tf.random.stateless_uniform(rows.shape, key, 0, len(firsts[0]), tf.int32)
        by_leaf = np.split(noise, np.cumsum([first[0].size for first in firsts]))
        for index, (flags, first) in enumerate(zip(by_leaf, firsts, strict=False)):
            if flags.any():
                drawn = tf.gather(first, rows)
                leaves[index] = tf.where(flags.reshape(first.shape[1:]), drawn, leaves[index])
        return tf.nest.pack_sequence_as(state, leaves)

    def _rebuilt(self, observation: Tensors) -> Nest | None:
        env, layout = self._rules.env, self._rules.description.observations
        if self._packing.members:
            return None
        parts = [tf.cast(observation[leaf.name], leaf.space.dtype) for leaf in layout.leaves]
        if (state := env.state_from(layout.nest(parts))) is None:
            return None
        specs, leaves = tf.nest.flatten(self._like), tf.nest.flatten(state)
        wanted, found = [x.shape for x in specs], [x.shape[1:] for x in leaves]
        if found == wanted:
            cast = [tf.cast(leaf, spec.dtype) for leaf, spec in zip(leaves, specs, strict=True)]
            return tf.nest.pack_sequence_as(self._like, cast)
        if defines(env, "state_from"):
            raise CompileError(
                f"`state_from` of {self._rules.name} gives tensors of the shapes {found} after "
                f"the batch axis, but those of `reset` are {wanted}."
            )
        return None
