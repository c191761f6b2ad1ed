"""The policy as one TensorFlow function, from raw observations to the environment's actions."""

from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.core.actions import to_env
from rlapp.core.records import Tensors
from rlapp.core.state import named_leaves
from rlapp.runs.export.signature import CARRY, Signature
from rlapp.runs.policy import Policy
from rlapp.spaces.description import MASK, Leaf
from rlapp.spaces.packing import Packing
from rlapp.spaces.sets import beside_sets, picked_leaf, resizable_leaves


def signature_of(policy: Policy) -> Signature:
    leaves = tf.nest.flatten(carry := policy.agent.initial_carry())
    numbers = named_leaves(tf.nest.pack_sequence_as(carry, list(range(len(leaves)))), CARRY)
    paths = sorted(numbers, key=numbers.__getitem__)  # In the order in which `tf.nest` packs.
    description, config = policy.description, policy.config
    sets = {leaf.name for leaf in resizable_leaves(description, config)}
    if (picked := picked_leaf(description, config)) and picked.name in sets:
        sets |= {MASK, *beside_sets(description, config)}
    return Signature(description, dict(zip(paths, map(np.asarray, leaves), strict=True)), sets)


def serving_function(policy: Policy, signature: Signature) -> Any:
    """A `tf.function` of the signature's inputs, for any batch size, that returns its outputs.

    It is not compiled with XLA, which serving runtimes may lack.
    """
    description, first_carry = signature.description, policy.agent.initial_carry()

    def serve(*tensors: tf.Tensor) -> Tensors:
        inputs = {port.name: tensor for port, tensor in zip(signature.inputs, tensors, strict=True)}
        observation = {
            leaf.name: tf.cast(inputs[port.name], leaf.observation_dtype)
            for port, leaf in zip(
                signature.observations, description.observations.leaves, strict=True
            )
        }
        if description.masked:
            observation[MASK] = inputs[MASK]
        observation = Packing(description).pack(observation, tf.reshape, tf.concat)
        carried = [inputs[given.name] for given, _ in signature.carries]
        carry = tf.nest.pack_sequence_as(first_carry, carried)
        decision = policy.agent.act(observation, carry, None, tf.ones([]))
        action = to_env(description, decision.action)
        outputs = {
            port.name: _declared(action[leaf.name], leaf)
            for port, leaf in zip(signature.actions, description.actions.leaves, strict=True)
        }
        for (_, returned), value in zip(
            signature.carries, tf.nest.flatten(decision.carry), strict=True
        ):
            outputs[returned.name] = value
        return outputs

    specs = [tf.TensorSpec(port.batch_shape, port.dtype, port.name) for port in signature.inputs]
    return tf.function(serve, input_signature=specs, autograph=False)


def _declared(action: tf.Tensor, leaf: Leaf) -> tf.Tensor:
    """`action` in its space's own dtype and bounds."""
    if leaf.choices is None and leaf.space.dtype != np.float32:
        # LiteRT cannot clip in float64, so clip before the cast, to bounds rounded inward.
        low, high = (np.asarray(bound, np.float64) for bound in leaf.bounds)
        action = tf.minimum(tf.maximum(action, -_float32_at_most(-low)), _float32_at_most(high))
    return tf.cast(action, leaf.space.dtype)


def _float32_at_most(bound: np.ndarray) -> np.ndarray:
    largest = np.finfo(np.float32).max
    nearest = np.asarray(np.clip(bound, -largest, largest), np.float32)
    return np.where(nearest > bound, np.nextafter(nearest, -largest), nearest)
