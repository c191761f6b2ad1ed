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


class Chance(NamedTuple):
    """Of the afterstates that follow states 0..K-1, each `[K, N, ...]`."""

    outcome_logits: tf.Tensor  # as foreseen
    value_logits: tf.Tensor
    outcome: tf.Tensor  # the probabilities that the encoder gives, having seen what came next


class Unrolled(NamedTuple):
    """Step-major, so that joining the steps moves no data."""

    state: tf.Tensor  # [K + 1, N, ...]
    policy_outputs: tf.Tensor  # [K + 1, N, outputs]
    value_logits: tf.Tensor  # [K + 1, N, bins]
    reward_logits: tf.Tensor  # [K, N, bins], of the steps into states 1..K
    again_logits: tf.Tensor | None  # [K, N], in a game that names its turns
    chance: Chance | None


def unroll(
    model: Model,
    observation: Tensors,
    action: tf.Tensor,
    observed: tf.Tensor | None = None,
    gumbel: tf.Tensor | None = None,
) -> Unrolled:
    """With chance, `gumbel` `[N, K, outcomes]` draws the outcomes, given the `observed` states."""
    states, steps, chances = [model.represent(observation)], [], []
    for k, code in enumerate(tf.unstack(action, axis=1)):
        # Halving the gradient into each step keeps its total steady however long the unroll.
        state, cause = scale_gradient(states[-1], 0.5), model.actions.embed(code)
        if gumbel is not None and observed is not None:
            state = model.afterstate(state, cause)
            logits = model.encode_outcome(tf.stop_gradient(state), observed[k])
            outcome = tf.nn.softmax(logits)
            drawn = tf.one_hot(tf.argmax(logits + gumbel[:, k], -1), logits.shape[-1])
            cause = model.embed_outcome(drawn + outcome - tf.stop_gradient(outcome))
            chances.append((*model.predict_chance(state), outcome))
        state, *signals = model.advance(state, cause)
        states.append(state)
        steps.append(signals)
    state = tf.stack(states)
    outputs, value_logits = (
        tf.reshape(logits, [*state.shape[:2], -1]) for logits in model.predict(merge_axes(state))
    )
    reward_logits, again = (None if x[0] is None else tf.stack(x) for x in zip(*steps, strict=True))
    chance = Chance(*map(tf.stack, zip(*chances, strict=True))) if chances else None
    return Unrolled(state, outputs, value_logits, reward_logits, again, chance)


def muzero_loss(model: Model, batch: Tensors, noise: Nest, settings: MuZeroSettings) -> Loss:
    observed = _observed(model, batch)
    gumbel = noise if settings.chance_outcomes else None
    predicted = unroll(model, batch["observation"], batch["action"], observed, gumbel)
    policy, candidates, value, reward, masks = _step_major(
        tuple(batch[name] for name in ("policy", "candidates", "value", "reward", "masks"))
    )
    value = scalar_to_support(value, settings.value_support)
    reward = scalar_to_support(reward, settings.reward_support)
    log_probs = model.actions.log_probs(*merge_axes((predicted.policy_outputs, candidates)))
    steps = settings.unroll_steps
    step_weight = tf.constant([1.0] + [1.0 / steps] * steps)[:, None]

    def over_steps(term: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(term * (mask * step_weight)[-term.shape[0] :], axis=0)

    policy_loss = -tf.reduce_sum(policy * tf.reshape(log_probs, policy.shape), axis=-1)
    terms = {
        "policy_loss": over_steps(policy_loss, masks.policy),
        "value_loss": over_steps(_cross_entropy(value, predicted.value_logits), masks.value),
        "reward_loss": over_steps(_cross_entropy(reward, predicted.reward_logits), masks.reward),
    }
    weights = {"value_loss": settings.value_weight, "reward_loss": settings.reward_weight}
    if settings.consistency_weight:
        # States have unit variance, so this is one less their cosine.
        squares = tf.square(predicted.state[1:] - observed)
        distance = 0.5 * tf.reduce_mean(squares, axis=list(range(2, squares.shape.rank)))
        terms["consistency_loss"] = over_steps(distance, masks.observed)
        weights["consistency_loss"] = settings.consistency_weight
    if predicted.again_logits is not None:
        again = tf.cast(tf.transpose(batch["moves_again"]), tf.float32)
        wrong = tf.nn.sigmoid_cross_entropy_with_logits(again, predicted.again_logits)
        terms["turn_loss"] = over_steps(wrong, masks.observed)
    if chance := predicted.chance:
        surprise = _cross_entropy(tf.stop_gradient(chance.outcome), chance.outcome_logits)
        terms["chance_loss"] = over_steps(surprise, masks.observed)
        # An afterstate is worth what the state before it is, given the action that was taken.
        misvalued = _cross_entropy(value[:-1], chance.value_logits) * masks.value[:-1]
        terms["afterstate_value_loss"] = over_steps(misvalued, tf.ones_like(masks.value))
        weights["afterstate_value_loss"] = settings.value_weight
    first, *others = (term * weights[k] if k in weights else term for k, term in terms.items())
    fit = {
        "value": support_to_scalar(tf.nn.softmax(predicted.value_logits[0])),
        "value_target": batch["value"][:, 0],
    }
    return Loss(batch["importance"] * sum(others, first), terms | fit)


def prediction_histograms(model: Model, batch: Tensors, settings: MuZeroSettings) -> Tensors:
    """Predicted and target values at unroll steps 0, 1 and K, and rewards at 1 and K."""
    unroll_steps, outcomes = settings.unroll_steps, settings.chance_outcomes
    gumbel = tf.zeros([1, unroll_steps, outcomes]) if outcomes else None
    observed = _observed(model, batch) if outcomes else None
    predicted = unroll(model, batch["observation"], batch["action"], observed, gumbel)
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


def _observed(model: Model, batch: Tensors) -> tf.Tensor | None:
    """The states `[K, N, ...]` of the real observations 1..K, if the batch has those."""
    if not batch["next_observation"]:
        return None
    states = tf.stop_gradient(model.represent(merge_axes(_step_major(batch["next_observation"]))))
    return tf.reshape(states, [batch["action"].shape[1], -1, *states.shape[1:]])


def _cross_entropy(target: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(target * tf.nn.log_softmax(logits), axis=-1)


def _step_major(nest: Nest) -> Nest:
    return tf.nest.map_structure(lambda x: tf.transpose(x, [1, 0, *range(2, x.shape.rank)]), nest)
