"""Learns the model, the policy and the values from demonstrations, as if a search had made them."""

import tensorflow as tf

from rlapp.agents.muzero.actions import GAIN, Choices
from rlapp.agents.muzero.loss import muzero_loss
from rlapp.agents.muzero.model import Model
from rlapp.agents.muzero.settings import MuZeroSettings
from rlapp.agents.muzero.targets import Span, loss_masks
from rlapp.parts import Demonstration, Loss, Nest, merge_axes, subkey

_SWAPPED = 0.25  # The share of steps that get a random action.
_MARGIN = 1.0  # The most that it costs, in normalised rewards.


def recorded_search(model: Model, steps: Demonstration) -> tuple[tf.Tensor, Nest]:
    """The policy targets and candidates of `[N]` steps. An opponent's move has no target."""
    policy, candidates = model.actions.only(steps.action)
    return policy * steps.weight[:, None], candidates


def cloning_loss(
    model: Model, batch: Demonstration, noise: Nest, key: tf.Tensor, settings: MuZeroSettings
) -> Loss:
    """`batch` is `[N, K + 1]`, with normalised rewards and values."""
    count, unroll = batch.reward.shape[0], settings.unroll_steps
    span = Span(tf.cast(tf.reduce_sum(batch.is_real, axis=1), tf.int32), batch.terminated[:, -1])
    policy, candidates = tf.nest.map_structure(
        lambda x: tf.reshape(x, [count, unroll + 1, *x.shape[1:]]),
        recorded_search(model, merge_axes(batch)),
    )
    real_action = model.actions.code(batch.action)[:, :-1]
    random_action = model.actions.random_codes(subkey(key, "other"), (count, unroll))
    # A search would trust the model's guess about actions that were never shown. So some steps get
    # a random action, and the same future with less reward.
    is_swapped = tf.random.stateless_uniform([count, unroll], subkey(key, "swap")) < _SWAPPED
    is_kept = (batch.is_real[:, :-1] > 0) & ~is_swapped
    action = tf.where(
        is_kept[(..., *[None] * (real_action.shape.rank - 2))], real_action, random_action
    )
    gap = tf.norm(model.actions.embed(action) - model.actions.embed(real_action), axis=-1) / GAIN
    penalty = _MARGIN * tf.minimum(gap, 1.0) * batch.weight[:, :-1]
    successors = batch.next_observation if settings.reads_successors else {}
    samples = {
        "observation": {name: x[:, 0] for name, x in batch.observation.items()},
        "next_observation": {name: x[:, :-1] for name, x in successors.items()},
        "action": action,
        "policy": policy,
        "candidates": candidates,
        "moves_again": batch.moves_again[:, :-1],
        "value": batch.value * batch.is_real,
        "reward": (batch.reward * batch.is_real)[:, :-1] - penalty,
        "masks": loss_masks(span, unroll),
        "importance": tf.ones([count]),
    }
    loss = muzero_loss(model, samples, noise, settings)
    if isinstance(model.actions, Choices) or "continuous" not in batch.action:
        return loss
    # Likelihood alone would widen the policy where the action is hard to fit, and leave it unfit.
    steps = merge_axes(batch)
    miss = model.actions.miss(model.predict(model.represent(steps.observation))[0], steps.action)
    miss = tf.reduce_mean(tf.reshape(miss, batch.weight.shape) * batch.weight, axis=1)
    return loss._replace(total=loss.total + miss)
