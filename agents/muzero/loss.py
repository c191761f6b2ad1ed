"""Unrolls the model for K steps, and scores its predictions against their targets."""

from typing import NamedTuple

import tensorflow as tf

from rlapp.agents.muzero.model import Model
from rlapp.agents.muzero.settings import MuZeroSettings
from rlapp.parts import (
    Loss,
    Nest,
    Tensors,
    merge_axes,
    scalar_to_support,
    scale_gradient,
    support_to_scalar,
)


class Unrolled(NamedTuple):
    """Step-major, so that joining the steps moves no data."""

    state: tf.Tensor  # [K + 1, N, S]
    policy_logits: tf.Tensor  # [K + 1, N, A]
    value_logits: tf.Tensor  # [K + 1, N, bins]
    reward_logits: tf.Tensor  # [K, N, bins], of the steps into states 1..K


def unroll(model: Model, observation: Tensors, action: tf.Tensor) -> Unrolled:
    states, reward_logits = [model.represent(observation)], []
    for action_k in tf.unstack(action, axis=1):
        # Halving the gradient into each step keeps its total steady however long the unroll.
        state, logits = model.advance(scale_gradient(states[-1], 0.5), action_k)
        states.append(state)
        reward_logits.append(logits)
    state = tf.stack(states)
    policy_logits, value_logits = (
        tf.reshape(logits, [*state.shape[:2], -1]) for logits in model.predict(merge_axes(state))
    )
    return Unrolled(state, policy_logits, value_logits, tf.stack(reward_logits))


def muzero_loss(model: Model, batch: Tensors, settings: MuZeroSettings) -> Loss:
    predicted = unroll(model, batch["observation"], batch["action"])
    policy, value, reward, masks = _step_major(
        (batch["policy"], batch["value"], batch["reward"], batch["masks"])
    )
    value = scalar_to_support(value, settings.value_support)
    reward = scalar_to_support(reward, settings.reward_support)
    steps = settings.unroll_steps
    step_weight = tf.constant([1.0] + [1.0 / steps] * steps)[:, None]

    def over_steps(term: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(term * (mask * step_weight)[-term.shape[0] :], axis=0)

    terms = {
        "policy_loss": over_steps(_cross_entropy(policy, predicted.policy_logits), masks.policy),
        "value_loss": over_steps(_cross_entropy(value, predicted.value_logits), masks.value),
        "reward_loss": over_steps(_cross_entropy(reward, predicted.reward_logits), masks.reward),
    }
    total = (
        terms["policy_loss"]
        + settings.value_weight * terms["value_loss"]
        + settings.reward_weight * terms["reward_loss"]
    )
    if settings.consistency_weight:
        encoded = model.represent(merge_axes(_step_major(batch["next_observation"])))
        encoded = tf.stop_gradient(tf.reshape(encoded, predicted.state[1:].shape))
        # States have unit variance, so this is one less their cosine.
        distance = 0.5 * tf.reduce_mean(tf.square(predicted.state[1:] - encoded), axis=-1)
        terms["consistency_loss"] = over_steps(distance, masks.observed)
        total += settings.consistency_weight * terms["consistency_loss"]
    return Loss(batch["importance"] * total, terms)


def prediction_histograms(model: Model, batch: Tensors, unroll_steps: int) -> Tensors:
    """Predicted and target values at unroll steps 0, 1 and K, and rewards at 1 and K."""
    predicted = unroll(model, batch["observation"], batch["action"])
    masks, histograms = batch["masks"], {}
    for name, logits, mask, first_step in (
        ("value", predicted.value_logits, masks.value, 0),
        ("reward", predicted.reward_logits, masks.reward, 1),
    ):
        for step in {first_step, 1, unroll_steps}:
            trained = mask[:, step] > 0
            scalar = support_to_scalar(tf.nn.softmax(logits[step - first_step]))
            histograms[f"{name}/step_{step}/predicted"] = scalar[trained]
            histograms[f"{name}/step_{step}/target"] = batch[name][:, step - first_step][trained]
    return histograms


def _cross_entropy(target: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(target * tf.nn.log_softmax(logits), axis=-1)


def _step_major(nest: Nest) -> Nest:
    return tf.nest.map_structure(lambda x: tf.transpose(x, [1, 0, *range(2, x.shape.rank)]), nest)
