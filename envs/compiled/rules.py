"""A `CompiledEnv` in the flat arrays that rlapp uses, checked as it is traced."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from rlapp.core.metrics.info_numbers import MOST_KEYS
from rlapp.core.records import Nest, Tensors
from rlapp.core.state import named_leaves
from rlapp.envs.compiled.environment import CompiledEnv, Step
from rlapp.envs.faults import CompileError
from rlapp.errors import ContractError, RlappError
from rlapp.spaces.description import MASK, EnvDescription, Leaf
from rlapp.spaces.observations import split
from rlapp.system.tracebacks import user_traceback


class Rules:
    def __init__(self, env: CompiledEnv, description: EnvDescription, name: str) -> None:
        self.env = env
        self.description = description
        self.name = name
        if description.observations.has_one_of or description.actions.has_one_of:
            raise CompileError(f"{name} cannot be compiled: it has a OneOf space. Use a Dict.")

    def reset(self, key: tf.Tensor, count: int) -> Nest:
        with self._tracing("reset"):
            state = tf.nest.map_structure(tf.convert_to_tensor, self.env.reset(key, count))
            for name, leaf in named_leaves(state, "state").items():
                if leaf.shape[:1] != [count] or not leaf.shape.is_fully_defined():
                    raise ContractError(
                        f"`{name}` has the shape {leaf.shape}. Give every tensor of the state a "
                        f"fixed shape, with a first axis of `count`, here {count}."
                    )
        return state

    def step(self, state: Nest, action: Tensors, key: tf.Tensor) -> Step:
        """Fills in all that may be None. `success` becomes float32, and NaN if it is not given."""
        layout = self.description.actions
        nested = layout.nest([_as_declared(leaf, action[leaf.name]) for leaf in layout.leaves])
        count = tf.nest.flatten(state)[0].shape[0]

        def column(name: str, value: Any, dtype: tf.DType) -> tf.Tensor:
            value = tf.cast(value, dtype)
            if value.shape.rank and not value.shape.is_compatible_with([count]):
                raise ContractError(
                    f"`{name}` has the shape {value.shape}. Give one value for each environment, "
                    f"here in the shape ({count},)."
                )
            return tf.broadcast_to(value, [count]) if value.shape != [count] else value

        with self._tracing("step"):
            # A copy of the nest, as `step` may assign to a dict.
            step = self.env.step(tf.nest.map_structure(lambda x: x, state), nested, key)
            if not isinstance(step, Step):
                raise ContractError(f"it returned a {type(step).__name__}. Return an `rlapp.Step`.")
            truncated = False if step.truncated is None else step.truncated
            info = list((step.info or {}).items())[:MOST_KEYS]
            return Step(
                _like(state, step.state),
                column("reward", step.reward, tf.float32),
                column("terminated", step.terminated, tf.bool),
                column("truncated", truncated, tf.bool),
                column("success", math.nan if step.success is None else step.success, tf.float32),
                {name: column(f"info[{name!r}]", x, tf.float32) for name, x in sorted(info)},
            )

    def observe(self, state: Nest) -> Tensors:
        layout, count = self.description.observations, tf.nest.flatten(state)[0].shape[0]
        fields, arrays = self.description.observation_fields, {}
        with self._tracing("observe"):
            parts = split(layout, self.env.observe(state))
        if self.description.masked:
            with self._tracing("action_mask"):
                parts.append(self.env.action_mask(state))
        with self._tracing("observe"):
            for (name, (shape, dtype)), part in zip(fields.items(), parts, strict=True):
                if not tf.is_tensor(part) or not part.shape.is_compatible_with([count, *shape]):
                    found = part.shape if tf.is_tensor(part) else f"of a {type(part).__name__}"
                    source = "the action space" if name == MASK else "`observation_space`"
                    raise ContractError(
                        f"`{name}` has the shape {found}, but for {count} environments {source} "
                        f"asks for {(count, *shape)}."
                    )
                arrays[name] = _with_shape(tf.cast(part, dtype), [count, *shape])
        return arrays

    def moves_again(self, before: Nest, after: Nest) -> tf.Tensor | None:
        """Bool `[B]`, or None if turns alternate."""
        with self._tracing("to_play"):
            mover = self.env.to_play(before) if self.description.players == 2 else None
            if mover is not None and mover.shape.rank != 1:
                raise ContractError(
                    f"it has the shape {mover.shape}. Give one value for each game."
                )
            return None if mover is None else tf.equal(mover, self.env.to_play(after))

    @contextlib.contextmanager
    def _tracing(self, method: str) -> Iterator[None]:
        try:
            yield
        except RlappError:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, ContractError) else _explain(error)
            raise CompileError(f"`{method}` of {self.name} cannot be compiled: {cause}") from error


def _explain(error: Exception) -> str:
    hint = "it raised an exception."
    if isinstance(error, tf.errors.OperatorNotAllowedInGraphError):
        hint = (
            "Python's `if`, `and`, `or` or `for` is used on a tensor. Use `tf.where`, `&` or `|`."
        )
    elif "numpy" in str(error).lower() and "symbolic" in str(error).lower():
        hint = "NumPy is used on a tensor, which has no value while it is traced. Use `tf` ops."
    return f"{hint}\n{user_traceback(error)}"


def _as_declared(leaf: Leaf, action: tf.Tensor) -> tf.Tensor:
    is_rounded = leaf.choices is None and leaf.space.dtype.kind != "f"
    return tf.cast(tf.round(action) if is_rounded else action, leaf.space.dtype)


def _like(before: Nest, after: Nest) -> Nest:
    """`after`, if a loop can carry it in place of `before`."""
    old, new = named_leaves(before, "state"), named_leaves(after, "state")
    if old.keys() != new.keys():
        raise ContractError(
            f"its state holds {', '.join(new)}, but that of `reset` holds {', '.join(old)}."
        )
    for name, leaf in old.items():
        found = tf.convert_to_tensor(new[name])
        if found.dtype != leaf.dtype or not found.shape.is_compatible_with(leaf.shape):
            raise ContractError(
                f"`{name}` is {found.dtype.name} {found.shape}, but from `reset` it is "
                f"{leaf.dtype.name} {leaf.shape}. Keep its dtype and shape."
            )
    pairs = zip(tf.nest.flatten(before), tf.nest.flatten(after), strict=True)
    leaves = [_with_shape(tf.convert_to_tensor(leaf), like.shape) for like, leaf in pairs]
    return tf.nest.pack_sequence_as(before, leaves)


def _with_shape(tensor: tf.Tensor, shape: Any) -> tf.Tensor:
    return tensor if tensor.shape == shape else tf.ensure_shape(tensor, shape)
